// This example client installs a chart on a registered cluster, prints the addresses of the
// release's Services, and uninstalls the release.
//
//	go run ./examples/go 127.0.0.1:50051 edge1 core nrf.tgz
package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"log"
	"os"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// retryConfig lets gRPC retry a call when the server is unavailable.
// Retrying a change is safe because each change below has a request id.
const retryConfig = `{"methodConfig": [{"name": [{}], "retryPolicy": {"maxAttempts": 5,
  "initialBackoff": "1s", "maxBackoff": "8s", "backoffMultiplier": 2, "retryableStatusCodes": ["UNAVAILABLE"]}}]}`

func main() {
	if len(os.Args) != 5 {
		log.Fatal("usage: go run ./examples/go SERVER CLUSTER NAMESPACE CHART.tgz")
	}
	if err := run(context.Background(), os.Args[1], os.Args[2], os.Args[3], os.Args[4]); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, server, cluster, namespace, chart string) error {
	archive, err := os.ReadFile(chart)
	if err != nil {
		return err
	}
	conn, err := grpc.NewClient(server,
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultServiceConfig(retryConfig),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(kdumgrv1.MaxMessageSize)))
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	kdus := kdumgrv1.NewKDUServiceClient(conn)

	install := &kdumgrv1.InstallRequest{
		ClusterId: cluster, Namespace: namespace, Name: "north", RequestId: rand.Text(),
		Chart:  &kdumgrv1.Chart{Source: &kdumgrv1.Chart_Archive{Archive: archive}},
		Values: []*kdumgrv1.ValuesLayer{{Source: &kdumgrv1.ValuesLayer_Set{Set: "replicaCount=2"}}},
	}
	installed, err := kdus.Install(ctx, install)
	if err != nil {
		return err
	}
	fmt.Println("installed revision", installed.GetInstance().GetRevision())

	state, err := kdus.Status(ctx, &kdumgrv1.StatusRequest{ClusterId: cluster, Namespace: namespace, Name: "north"})
	if err != nil {
		return err
	}
	for _, service := range state.GetServices() {
		fmt.Println("service", service.GetName(), "at", service.GetClusterIp())
	}

	// With a new request id, the same install counts as a new request, and fails because the name is taken.
	// Programs should check the error's reason, not its message.
	install.RequestId = rand.Text()
	_, err = kdus.Install(ctx, install)
	for _, detail := range status.Convert(err).Details() {
		if info, ok := detail.(*errdetails.ErrorInfo); ok {
			fmt.Println("a second install fails with", info.GetReason())
		}
	}

	uninstall := &kdumgrv1.UninstallRequest{ClusterId: cluster, Namespace: namespace, Name: "north", RequestId: rand.Text()}
	if _, err := kdus.Uninstall(ctx, uninstall); err != nil {
		return err
	}
	fmt.Println("uninstalled")
	return nil
}
