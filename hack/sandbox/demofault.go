package main

import (
	"context"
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
	var cursor string
	return []demoCall{
		breakCall(ctx, server, kubeconfig, &cursor),
		commandCall(ctx, server, binary, "list", 0),
		{"Heal " + demoInstance, func() (string, error) {
			resp, err := server.Heal(ctx, &kdumgrv1.HealRequest{ClusterId: demoCluster, Namespace: demoNamespace, Name: demoName})
			if err != nil {
				return "", err
			}
			recovery, err := awaitEvent(ctx, server, cursor, "instance.healthy")
			return describeInstance(resp.GetInstance()) + "; " + recovery, err
		}},
		commandCall(ctx, server, binary, "events "+demoName, 0),
	}
}

// breakCall sets cursor to the latest one before the fault.
func breakCall(ctx context.Context, server *sandbox.Server, kubeconfig []byte, cursor *string) demoCall {
	return demoCall{"Somebody scales the Deployment " + demoDeployment + " to 0, without kdumgr", func() (string, error) {
		before, err := server.ListEvents(ctx, &kdumgrv1.ListEventsRequest{})
		if err != nil {
			return "", err
		}
		*cursor = before.GetLatestCursor()
		if err := scaleToZero(ctx, kubeconfig); err != nil {
			return "", err
		}
		return awaitEvent(ctx, server, *cursor, "instance.degraded")
	}}
}

func scaleToZero(ctx context.Context, kubeconfig []byte) error {
	config, err := clientcmd.RESTConfigFromKubeConfig(kubeconfig)
	if err != nil {
		return err
	}
	cluster, err := kubernetes.NewForConfig(config)
	if err != nil {
		return err
	}
	_, err = cluster.AppsV1().Deployments(demoNamespace).
		Patch(ctx, demoDeployment, types.MergePatchType, []byte(`{"spec": {"replicas": 0}}`), metav1.PatchOptions{})
	return err
}

// awaitEvent waits for the first event of a type after a cursor, and describes that event.
func awaitEvent(ctx context.Context, server *sandbox.Server, cursor, eventType string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	events, err := server.WatchEvents(ctx, &kdumgrv1.WatchEventsRequest{AfterCursor: cursor, Types: []string{eventType}})
	if err != nil {
		return "", err
	}
	resp, err := events.Recv()
	return "kdumgr reports " + eventType + ": " + resp.GetEvent().GetMessage(), err
}
