package main

import (
	"context"
	"errors"
	"fmt"

	"k8s.io/client-go/tools/clientcmd"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	"github.com/kdumgr/kdumgr/test/sandbox"
)

// The exit statuses of the fleet commands.
const complete, waiting = 0, 2

// fleetStartCalls start to roll the example fleet out to three sites, and end before its last approval.
// The sites are namespaces of the demo's one cluster.
func fleetStartCalls(ctx context.Context, server *sandbox.Server, binary string, kubeconfig []byte) []demoCall {
	addSite := func(id string, labels map[string]string) demoCall {
		return demoCall{fmt.Sprintf("InitCluster cluster_id=%s labels=%v", id, labels), func() (string, error) {
			namespace := demoNamespace + "-" + id
			own, err := withNamespace(kubeconfig, namespace)
			if err != nil {
				return "", err
			}
			_, err = server.InitCluster(ctx, &kdumgrv1.InitClusterRequest{ClusterId: id, Kubeconfig: string(own), Labels: labels})
			return "registered, with the namespace " + namespace, err
		}}
	}
	return []demoCall{
		addSite("edge-1", map[string]string{"tier": "edge", "region": "north", "mnc": "01", "canary": "true"}),
		addSite("edge-2", map[string]string{"tier": "edge", "region": "north", "mnc": "02"}),
		addSite("edge-3", map[string]string{"tier": "edge", "region": "south", "mnc": "03"}),
		commandCall(ctx, server, binary, "fleet apply -f examples/fleet/fleet.yaml", waiting),
		commandCall(ctx, server, binary, "fleet approve nrf regions/north --revision 1", waiting),
	}
}

func fleetEndCalls(ctx context.Context, server *sandbox.Server, binary string) []demoCall {
	return []demoCall{
		commandCall(ctx, server, binary, "fleet approve nrf regions/south --revision 1", complete),
		commandCall(ctx, server, binary, "fleet delete nrf --uninstall", complete),
	}
}

// withNamespace returns a kubeconfig whose current context has another namespace.
func withNamespace(kubeconfig []byte, namespace string) ([]byte, error) {
	config, err := clientcmd.Load(kubeconfig)
	if err != nil {
		return nil, err
	}
	current := config.Contexts[config.CurrentContext]
	if current == nil {
		return nil, errors.New("the kubeconfig has no current context")
	}
	current.Namespace = namespace
	return clientcmd.Write(*config)
}
