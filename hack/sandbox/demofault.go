package main

import (
	"context"
	"fmt"
	"os/exec"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	"github.com/kdumgr/kdumgr/test/sandbox"
)

const demoDeployment = "nrf-" + demoName

// faultCalls break the instance without kdumgr, show that kdumgr has noticed, and heal the instance.
func faultCalls(ctx context.Context, server *sandbox.Server, binary string, kubeconfig []byte) []demoCall {
	command := func(line string) demoCall {
		return demoCall{"kdumgr " + line, func() (string, error) {
			cmd := exec.CommandContext(ctx, binary, strings.Fields(line)...)
			// The user's own KDUMGR_ variables are for another server.
			cmd.Env = []string{"KDUMGR_SERVER=" + server.Address}
			output, err := cmd.CombinedOutput()
			if err != nil {
				return "", fmt.Errorf("%w: %s", err, output)
			}
			return strings.ReplaceAll("\n"+strings.TrimSpace(string(output)), "\n", "\n    "), nil
		}}
	}
	return []demoCall{
		{"Somebody scales the Deployment " + demoDeployment + " to 0, without kdumgr", func() (string, error) {
			return scaleToZeroAndAwaitEvent(ctx, server, kubeconfig)
		}},
		command("list"),
		{"Heal " + demoInstance, func() (string, error) {
			resp, err := server.Heal(ctx, &kdumgrv1.HealRequest{ClusterId: demoCluster, Namespace: demoNamespace, Name: demoName})
			return describeInstance(resp.GetInstance()), err
		}},
		command("events " + demoName),
	}
}

func scaleToZeroAndAwaitEvent(ctx context.Context, server *sandbox.Server, kubeconfig []byte) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	config, err := clientcmd.RESTConfigFromKubeConfig(kubeconfig)
	if err != nil {
		return "", err
	}
	cluster, err := kubernetes.NewForConfig(config)
	if err != nil {
		return "", err
	}
	before, err := server.ListEvents(ctx, &kdumgrv1.ListEventsRequest{})
	if err != nil {
		return "", err
	}
	_, err = cluster.AppsV1().Deployments(demoNamespace).
		Patch(ctx, demoDeployment, types.MergePatchType, []byte(`{"spec": {"replicas": 0}}`), metav1.PatchOptions{})
	if err != nil {
		return "", err
	}
	events, err := server.WatchEvents(ctx,
		&kdumgrv1.WatchEventsRequest{AfterCursor: before.GetLatestCursor(), Types: []string{"instance.degraded"}})
	if err != nil {
		return "", err
	}
	resp, err := events.Recv()
	return "kdumgr reports " + resp.GetEvent().GetType() + ": " + resp.GetEvent().GetMessage(), err
}
