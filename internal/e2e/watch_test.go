package e2e

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/sandbox"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func TestStatusHasServicesNetworksEventsAndHooks(t *testing.T) {
	s := newSite(t)
	s.install(s.chartOf(deployment, job("helm.sh/hook: 'pre-install,test', helm.sh/hook-weight: '2'"), loadBalancer,
		`{apiVersion: v1, kind: Service, metadata: {name: n2}, spec: {type: NodePort, externalIPs: [192.0.2.9], ports: [{name: ngap, port: 38412, protocol: SCTP, targetPort: ngap}]}}`,
		strings.ReplaceAll(deployment, "main", "picky")+"\n      nodeSelector: {sriov: 'yes'}"), skipWait)
	var status *kdumgrv1.StatusResponse
	s.eventually("the scheduler has spoken", func() bool {
		status = s.status()
		return len(status.GetEvents()) > 0 && len(status.GetPods()) == 2
	})
	event := status.GetEvents()[0]
	require.Equal(t, "Pod "+status.GetPods()[1].GetName()+" FailedScheduling", event.GetKind()+" "+event.GetName()+" "+event.GetReason())
	require.Contains(t, event.GetMessage(), "affinity/selector")
	require.Empty(t, status.GetServices()[0].GetExternalAddresses())
	hook := status.GetHooks()[0]
	requireProtosEqual(t, &kdumgrv1.Hook{
		Kind: "Job", Name: "task", Events: []string{"pre-install", "test"}, Weight: 2, Phase: "Succeeded", StartTime: hook.GetStartTime(), EndTime: hook.GetEndTime(),
	}, hook)

	s.openGate()
	s.patch("Pod", status.GetPods()[0].GetName(), `metadata: {annotations: {k8s.v1.cni.cncf.io/network-status: '[{"name": "cbr0", "ips": ["198.18.0.9"], "default": true, "dns": {}},
  {"name": "core/n2", "interface": "n2", "ips": ["198.18.2.1", "2001:db8::1"], "mac": "02:00:00:00:00:01", "device-info": {"pci": {"pci-address": "0000:03:02.1"}}}]'}}`)
	s.patch("Pod", status.GetPods()[1].GetName(), `metadata: {annotations: {k8s.v1.cni.cncf.io/network-status: broken}}`)
	status = s.status()
	requireProtosEqual(t, []*kdumgrv1.Network{
		{Name: "cbr0", Ips: []string{"198.18.0.9"}, Default: true},
		{Name: "core/n2", Interface: "n2", Ips: []string{"198.18.2.1", "2001:db8::1"}, Mac: "02:00:00:00:00:01", PciAddress: "0000:03:02.1"},
	}, status.GetPods()[0].GetNetworks())
	require.Equal(t, []string{"gate.invalid"}, status.GetServices()[0].GetExternalAddresses())
	live, err := lab.cluster.Client.CoreV1().Services(s.namespace).Get(s.ctx, "n2", metav1.GetOptions{})
	require.NoError(t, err)
	requireProtosEqual(t, &kdumgrv1.Service{
		Namespace: s.namespace, Name: "n2", Type: "NodePort", ClusterIp: live.Spec.ClusterIP, ClusterIps: live.Spec.ClusterIPs, ExternalAddresses: []string{"192.0.2.9"},
		Ports: []*kdumgrv1.ServicePort{{Name: "ngap", Port: 38412, Protocol: "SCTP", TargetPort: "ngap", NodePort: live.Spec.Ports[0].NodePort}},
	}, status.GetServices()[1])
}

func TestKindThatMayNotBeReadIsUnknown(t *testing.T) {
	s := newSite(t)
	limited := s.register(s.limitedKubeconfig())
	s.install(s.chartOf(`{apiVersion: v1, kind: ServiceAccount, metadata: {name: nf}}`, configMap))
	status := limited.status()
	require.Equal(t, kdumgrv1.Health_HEALTH_UNKNOWN, status.GetResources()[0].GetHealth())
	require.Contains(t, status.GetResources()[0].GetMessage(), "forbidden")
	require.Equal(t, kdumgrv1.Health_HEALTH_READY, status.GetResources()[1].GetHealth())
	require.False(t, status.GetReady())
	require.Empty(t, limited.drift())
	s.refused(errOf(limited.tryUpgrade()), codes.PermissionDenied, kdu.ClusterForbidden)

	next := limited.watch()
	s.delete("ConfigMap", "config")
	seen := next(func(w *kdumgrv1.WatchStatusResponse) bool { return len(w.GetStatus().GetDrift()) > 0 })
	require.Equal(t, kdumgrv1.Health_HEALTH_UNKNOWN, seen.GetStatus().GetResources()[0].GetHealth())
}

// watch returns the function that reads on until a response is as wanted, or with nil to the stream's end.
func (s *site) watch() func(wanted func(*kdumgrv1.WatchStatusResponse) bool) *kdumgrv1.WatchStatusResponse {
	s.Helper()
	ctx, cancel := context.WithTimeout(s.ctx, 3*patience)
	s.Cleanup(cancel)
	stream, err := s.server.WatchStatus(ctx, &kdumgrv1.WatchStatusRequest{ClusterId: s.cluster, Namespace: s.namespace, Name: s.name, CheckDrift: true})
	require.NoError(s, err)
	last, err := stream.Recv()
	require.NoError(s, err)
	return func(wanted func(*kdumgrv1.WatchStatusResponse) bool) *kdumgrv1.WatchStatusResponse {
		s.Helper()
		for wanted == nil || !wanted(last) {
			next, err := stream.Recv()
			if wanted == nil && errors.Is(err, io.EOF) {
				break
			}
			require.NoError(s, err, last)
			require.False(s, proto.Equal(last, next))
			last = next
		}
		return last
	}
}

// It is not parallel, as it measures a delay.
func TestWatchSendsEachChangeWithinASecond(t *testing.T) {
	s := newSerialSite(t)
	recorder := s.newRecorder()
	s = s.register(recorder.kubeconfig)
	s.install(s.chartOf(deployment, loadBalancer, configMap), async)
	next := s.watch()
	next(func(w *kdumgrv1.WatchStatusResponse) bool {
		return len(w.GetStatus().GetPods()) == 1 && w.GetStatus().GetPods()[0].GetReady() && w.GetStatus().GetOperation() != nil
	})
	s.openGate()
	next(func(w *kdumgrv1.WatchStatusResponse) bool {
		return w.GetStatus().GetReady() && w.GetStatus().GetOperation() == nil
	})

	before := recorder.count()
	for i := range 3 {
		s.patch("ConfigMap", "config", fmt.Sprintf("data: {value: edit%d}", i))
		edited := time.Now()
		next(func(w *kdumgrv1.WatchStatusResponse) bool { return strings.Contains(w.String(), fmt.Sprint("edit", i)) })
		require.Less(t, time.Since(edited), time.Second)
	}
	require.Equal(t, before, recorder.count())

	s.upgrade(chart(s.chartOf(`{apiVersion: v1, kind: Secret, metadata: {name: later}}`)))
	next(func(w *kdumgrv1.WatchStatusResponse) bool {
		return w.GetStatus().GetReady() && w.GetStatus().GetResources()[0].GetName() == "later"
	})
	s.uninstall()
	require.Equal(t, kdumgrv1.InstanceState_INSTANCE_STATE_UNINSTALLED, next(nil).GetStatus().GetInstance().GetState())
}

func TestSlowWatcherHoldsUpNobodyAndSkipsToTheLatest(t *testing.T) {
	s := newSite(t)
	// Each response is larger than a stream's window.
	s.install(s.pack(files{"templates/config.yaml": configMap, "templates/NOTES.txt": `{{ repeat 6000000 "x" }}`}), skipWait)
	slow, quick := s.watch(), s.watch()
	const edits = 12
	for i := range edits {
		s.patch("ConfigMap", "config", fmt.Sprintf("data: {value: edit%d.}", i))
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
	s := newSite(t)
	box := sandbox.ForTest(t)
	cluster, err := box.StartAPIServer(s.ctx)
	require.NoError(t, err)
	s = s.register(string(cluster.Kubeconfig))
	s.install(s.chartOf(configMap))
	next := s.watch()
	cluster.KillAPIServer()
	stale := next(func(w *kdumgrv1.WatchStatusResponse) bool { return w.GetStale() != "" })
	require.Contains(t, stale.GetStale(), "unreachable")
	require.Len(t, stale.GetStatus().GetResources(), 1)
	require.NoError(t, box.RunAPIServer(s.ctx, cluster))
	require.NoError(t, cluster.Client.CoreV1().ConfigMaps(s.namespace).Delete(s.ctx, "config", metav1.DeleteOptions{}))
	require.Empty(t, next(func(w *kdumgrv1.WatchStatusResponse) bool { return !w.GetStatus().GetReady() }).GetStale())
}
