// Package server is kdumgr's gRPC face: its handlers, its interceptors and the one error mapper.
package server

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/reflection"

	"github.com/kdumgr/kdumgr/internal/lifecycle"
	"github.com/kdumgr/kdumgr/internal/stack"
	"github.com/kdumgr/kdumgr/internal/store"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

const (
	// drainTime is what calls get to finish once no operation is left. Streams would stay for ever.
	drainTime = 2 * time.Second
	// pingTime is how long the store may be silent before the server counts as unhealthy.
	pingTime = 3 * time.Second
)

// Listen binds an address, which must be on loopback: callers are not authenticated, and they
// command clusters.
func Listen(address string) (net.Listener, error) {
	resolved, err := net.ResolveTCPAddr("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("--listen: %w", err)
	}
	if !resolved.IP.IsLoopback() {
		return nil, fmt.Errorf("--listen: %s is not a loopback address, and kdumgr does not authenticate its callers: use 127.0.0.1:%d",
			address, resolved.Port)
	}
	return net.ListenTCP("tcp", resolved)
}

// Serve starts the service, and answers calls until ctx ends. Then it refuses new changes, hands the running ones over,
// tells their callers so, and returns.
func Serve(ctx context.Context, listener net.Listener, service *lifecycle.Service, records *store.Store, log *slog.Logger) error {
	server := grpc.NewServer(append(interceptors(log),
		grpc.MaxRecvMsgSize(kdumgrv1.MaxMessageSize),
		grpc.MaxSendMsgSize(kdumgrv1.MaxMessageSize),
		// A change may be silent for minutes, and its caller may ping meanwhile.
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second, PermitWithoutStream: true}),
	)...)
	kdumgrv1.RegisterClusterServiceServer(server, clusterService{lifecycle: service, store: records})
	kdumgrv1.RegisterKDUServiceServer(server, kduService{lifecycle: service, store: records})
	kdumgrv1.RegisterOperationServiceServer(server, operationService{runner: service.Operations(), store: records})
	kdumgrv1.RegisterChartServiceServer(server, chartService{lifecycle: service, catalog: service.Catalog()})
	kdumgrv1.RegisterStackServiceServer(server, stackService{stacks: stack.New(service, records), store: records})
	service.Start()
	serving := health.NewServer()
	services := append(slices.Collect(maps.Keys(server.GetServiceInfo())), "")
	reportHealth(serving, services, nil)
	service.Operations().Every(time.Second, func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, pingTime)
		defer cancel()
		err := records.Ping(ctx)
		reportHealth(serving, services, err)
		return err
	})
	grpc_health_v1.RegisterHealthServer(server, serving)
	reflection.Register(server)

	served := make(chan error, 1)
	go func() { served <- server.Serve(listener) }()
	log.InfoContext(ctx, "serving", "address", listener.Addr().String())
	select {
	case err := <-served:
		service.Close()
		return err
	case <-ctx.Done():
	}

	log.InfoContext(ctx, "stopping")
	serving.Shutdown()
	service.Close()
	defer time.AfterFunc(drainTime, server.Stop).Stop()
	server.GracefulStop()
	if err := <-served; !errors.Is(err, grpc.ErrServerStopped) {
		return err
	}
	return nil
}

// reportHealth says that the services are serving unless the store has a fault.
func reportHealth(serving *health.Server, services []string, fault error) {
	status := grpc_health_v1.HealthCheckResponse_SERVING
	if fault != nil {
		status = grpc_health_v1.HealthCheckResponse_NOT_SERVING
	}
	for _, name := range services {
		serving.SetServingStatus(name, status)
	}
}
