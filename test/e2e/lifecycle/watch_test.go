package lifecycle

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
	"github.com/kdumgr/kdumgr/test/sandbox"
)

func TestStatusHasServicesNetworksEventsAndHooks(t *testing.T) {
	f := NewFixture(t)
	f.Install(f.ChartOf(Deployment, Job("helm.sh/hook: 'pre-install,test', helm.sh/hook-weight: '2'"), LoadBalancer,
		`{apiVersion: v1, kind: Service, metadata: {name: n2}, spec: {type: NodePort, externalIPs: [192.0.2.9], ports: [{name: ngap, `+
			`port: 38412, protocol: SCTP, targetPort: ngap}]}}`,
		strings.ReplaceAll(Deployment, "main", "picky")+"\n      nodeSelector: {sriov: 'yes'}"), SkipWait)
	var status *kdumgrv1.StatusResponse
	f.Eventually("the scheduler has spoken", func() bool {
		status = f.Status()
		return len(status.GetEvents()) > 0 && len(status.GetPods()) == 2
	})
	event := status.GetEvents()[0]
	require.Equal(t, "Pod "+status.GetPods()[1].GetName()+" FailedScheduling", event.GetKind()+" "+event.GetName()+" "+event.GetReason())
	require.Contains(t, event.GetMessage(), "affinity/selector")
	require.Empty(t, status.GetServices()[0].GetExternalAddresses())
	hook := status.GetHooks()[0]
	RequireProtosEqual(t, &kdumgrv1.Hook{
		Kind: "Job", Name: "task", Events: []string{"pre-install", "test"}, Weight: 2, Phase: "Succeeded", StartTime: hook.GetStartTime(),
		EndTime: hook.GetEndTime(),
	}, hook)

	f.ReadyLoadBalancer()
	f.Patch("Pod", status.GetPods()[0].GetName(),
		`metadata: {annotations: {k8s.v1.cni.cncf.io/network-status: '[{"name": "cbr0", "ips": ["198.18.0.9"], "default": true, "dns": {}},
  {"name": "core/n2", "interface": "n2", "ips": ["198.18.2.1", "2001:db8::1"], "mac": "02:00:00:00:00:01",
  "device-info": {"pci": {"pci-address": "0000:03:02.1"}}}]'}}`)
	f.Patch("Pod", status.GetPods()[1].GetName(), `metadata: {annotations: {k8s.v1.cni.cncf.io/network-status: broken}}`)
	status = f.Status()
	RequireProtosEqual(t, []*kdumgrv1.Network{
		{Name: "cbr0", Ips: []string{"198.18.0.9"}, Default: true},
		{Name: "core/n2", Interface: "n2", Ips: []string{"198.18.2.1", "2001:db8::1"}, Mac: "02:00:00:00:00:01",
			PciAddress: "0000:03:02.1"},
	}, status.GetPods()[0].GetNetworks())
	require.Equal(t, []string{"gate.invalid"}, status.GetServices()[0].GetExternalAddresses())
	live, err := Env.Cluster.Client.CoreV1().Services(f.Namespace).Get(f.Ctx, "n2", metav1.GetOptions{})
	require.NoError(t, err)
	RequireProtosEqual(t, &kdumgrv1.Service{
		Namespace: f.Namespace, Name: "n2", Type: "NodePort", ClusterIp: live.Spec.ClusterIP, ClusterIps: live.Spec.ClusterIPs,
		ExternalAddresses: []string{"192.0.2.9"},
		Ports: []*kdumgrv1.ServicePort{{Name: "ngap", Port: 38412, Protocol: "SCTP", TargetPort: "ngap",
			NodePort: live.Spec.Ports[0].NodePort}},
	}, status.GetServices()[1])
}

func TestKindThatMayNotBeReadIsUnknown(t *testing.T) {
	f := NewFixture(t)
	limited := f.RegisterCluster(f.NamespacedKubeconfig())
	f.Install(f.ChartOf(`{apiVersion: v1, kind: ServiceAccount, metadata: {name: nf}}`, ConfigMap))
	status := limited.Status()
	require.Equal(t, kdumgrv1.Health_HEALTH_UNKNOWN, status.GetResources()[0].GetHealth())
	require.Contains(t, status.GetResources()[0].GetMessage(), "forbidden")
	require.Equal(t, kdumgrv1.Health_HEALTH_READY, status.GetResources()[1].GetHealth())
	require.False(t, status.GetReady())
	require.Empty(t, limited.Drift())
	f.RequireError(ErrOf(limited.TryUpgrade()), codes.PermissionDenied, kdu.ClusterForbidden)

	next := limited.Watch()
	f.Delete("ConfigMap", "config")
	seen := next(func(w *kdumgrv1.WatchStatusResponse) bool { return len(w.GetStatus().GetDrift()) > 0 })
	require.Equal(t, kdumgrv1.Health_HEALTH_UNKNOWN, seen.GetStatus().GetResources()[0].GetHealth())
}

func TestSlowWatcherHoldsUpNobodyAndSkipsToTheLatest(t *testing.T) {
	f := NewFixture(t)
	// Each response is larger than a gRPC stream's flow-control window.
	f.Install(f.Pack(Files{"templates/config.yaml": ConfigMap, "templates/NOTES.txt": `{{ repeat 6000000 "x" }}`}), SkipWait)
	slow, quick := f.Watch(), f.Watch()
	const edits = 12
	for i := range edits {
		f.Patch("ConfigMap", "config", fmt.Sprintf("data: {value: edit%d.}", i))
		quick(func(w *kdumgrv1.WatchStatusResponse) bool {
			return strings.Contains(fmt.Sprint(w.GetStatus().GetDrift()), fmt.Sprint("edit", i, "."))
		})
	}
	read := 0
	slow(func(w *kdumgrv1.WatchStatusResponse) bool {
		read++
		return strings.Contains(fmt.Sprint(w.GetStatus().GetDrift()), fmt.Sprint("edit", edits-1, "."))
	})
	require.Less(t, read, edits)
}

func TestWatchSurvivesARestartOfTheAPIServer(t *testing.T) {
	f := NewFixture(t)
	box := sandbox.ForTest(t)
	cluster, err := box.StartAPIServer(f.Ctx)
	require.NoError(t, err)
	f = f.RegisterCluster(string(cluster.Kubeconfig))
	f.Install(f.ChartOf(ConfigMap))
	next := f.Watch()
	cluster.KillAPIServer()
	stale := next(func(w *kdumgrv1.WatchStatusResponse) bool { return w.GetStale() != "" })
	require.Contains(t, stale.GetStale(), "unreachable")
	require.Len(t, stale.GetStatus().GetResources(), 1)
	require.NoError(t, box.RunAPIServer(f.Ctx, cluster))
	require.NoError(t, cluster.Client.CoreV1().ConfigMaps(f.Namespace).Delete(f.Ctx, "config", metav1.DeleteOptions{}))
	require.Empty(t, next(func(w *kdumgrv1.WatchStatusResponse) bool { return !w.GetStatus().GetReady() }).GetStale())
}
