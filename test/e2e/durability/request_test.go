package durability

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
)

func threeReplicas(f *Fixture) []*Fixture {
	f.Helper()
	const lease = "--lease-ttl=15s"
	first := f.StartReplica(lease).RegisterCluster(string(Env.Cluster.Kubeconfig))
	return []*Fixture{first, first.StartReplica(lease), first.StartReplica(lease)}
}

func TestFiftyCallsWithOneRequestIDMakeOneOperation(t *testing.T) {
	f := NewFixture(t)
	replicas, archive := threeReplicas(f), f.ChartOf(ConfigMap, Deployment)
	// With a generated name, only the request id tells the server that the calls are the same.
	installs, errs := Concurrently(50, func(i int) (*kdumgrv1.InstallResponse, error) {
		return replicas[i%3].Named("").TryInstall(archive, RequestID("a"))
	})
	for i := range installs {
		require.NoError(t, errs[i])
		RequireProtosEqual(t, installs[0], installs[i])
	}
	name := installs[0].GetInstance().GetName()
	upgrades, errs := Concurrently(50, func(i int) (*kdumgrv1.UpgradeResponse, error) {
		return replicas[i%3].Named(name).TryUpgrade(Set("tag=2"), RequestID("a"))
	})
	for i := range upgrades {
		require.NoError(t, errs[i])
		RequireProtosEqual(t, upgrades[0], upgrades[i])
	}
	require.Equal(t, "1 superseded, 2 deployed", f.Named(name).History())
	operations, err := replicas[0].Server.ListOperations(f.Ctx, &kdumgrv1.ListOperationsRequest{Namespace: f.Namespace})
	require.NoError(t, err)
	require.Len(t, operations.GetOperations(), 2)
}

func TestFiftyDifferentUpgradesSucceedOrAreAborted(t *testing.T) {
	f := NewFixture(t)
	replicas := threeReplicas(f)
	replicas[0].Install(f.ChartOf(ConfigMap))
	upgrades, errs := Concurrently(50, func(i int) (*kdumgrv1.UpgradeResponse, error) {
		time.Sleep(time.Duration(i) * 20 * time.Millisecond)
		return replicas[i%3].TryUpgrade(Set(fmt.Sprint("value=", i)),
			func(r *kdumgrv1.UpgradeRequest) { r.Options.MaxHistory = new(int32(0)) })
	})
	var revisions []int32
	for i, err := range errs {
		if err != nil {
			f.RequireError(err, codes.Aborted, kdu.Busy)
			continue
		}
		revision := upgrades[i].GetInstance().GetRevision()
		require.Contains(t, f.Helm3().Run("get values", fmt.Sprint("--revision=", revision)), fmt.Sprintf("value: %d\n", i))
		revisions = append(revisions, revision)
	}
	require.NotEmpty(t, revisions)
	require.Len(t, slices.Compact(slices.Sorted(slices.Values(revisions))), len(revisions))
	require.Equal(t, len(revisions), strings.Count(f.History(), "superseded"))
	require.Len(t, strings.Split(f.History(), ","), len(revisions)+1)
}

func TestRequestIDReturnsTheFirstOutcomeAndRefusesOtherContent(t *testing.T) {
	f := NewFixture(t).RegisterCluster(string(Env.Cluster.Kubeconfig))
	archive := f.ChartOf(ConfigMap)
	accepted := f.Install(archive, RequestID("$id"), Async)
	require.Equal(t, f.Release, accepted.GetInstance().GetName())
	oldForm := *f
	oldForm.ClusterID = "kube-system:" + f.ClusterID
	installed := oldForm.Install(archive, RequestID("$id"))
	require.Equal(t, accepted.GetOperation().GetId(), installed.GetOperation().GetId())
	for _, err := range []error{ErrOf(f.TryInstall(archive, RequestID("$id"), Set("value=1"))), ErrOf(f.TryUninstall(RequestID("$id")))} {
		f.RequireError(err, codes.InvalidArgument, kdu.RequestIDReused, installed.GetOperation().GetId())
	}
	f.RequireError(ErrOf(f.TryUpgrade(RequestID(strings.Repeat("x", 257)))), codes.InvalidArgument, kdu.InvalidArgument, "request_id")
	f.Named("other").Install(f.ChartOf(), RequestID("$id"))

	broken := Chart(f.ChartOf("{{ fail `no` }}"))
	failed := f.RequireError(ErrOf(f.TryUpgrade(broken, RequestID("fails"))), codes.InvalidArgument, kdu.TemplateError)
	upgraded := f.InNamespace("").Upgrade(RequestID("upgrade"))
	removed := f.InNamespace("").Uninstall(RequestID("uninstall"))
	f.Install(archive)

	require.Equal(t, failed, f.RequireError(ErrOf(f.TryUpgrade(broken, RequestID("fails"))), codes.InvalidArgument, kdu.TemplateError))
	RequireProtosEqual(t, installed, f.Install(archive, RequestID("$id")))
	RequireProtosEqual(t, upgraded, f.InNamespace("").Upgrade(RequestID("upgrade")))
	RequireProtosEqual(t, removed, f.InNamespace("").Uninstall(RequestID("uninstall")))
	require.Equal(t, "1 deployed", f.History())

	generated := &kdumgrv1.InitClusterRequest{Kubeconfig: string(Env.Cluster.Kubeconfig), RequestId: f.Namespace}
	RequireProtosEqual(t, f.InitCluster(generated), f.InitCluster(generated))
}

func TestExpectedRevisionGuardsAChange(t *testing.T) {
	f := NewFixture(t)
	expect := func(n int32) Option { return func(r *kdumgrv1.UpgradeRequest) { r.ExpectedRevision = n } }
	f.Install(f.ChartOf(ConfigMap))
	f.Upgrade(expect(1))
	f.Helm3().Run("rollback", "1")
	for _, err := range []error{ErrOf(f.TryUpgrade(expect(2))), ErrOf(f.TryUninstall(expect(2)))} {
		f.RequireError(err, codes.Aborted, kdu.RevisionMismatch, "revision 3, not 2")
	}
	require.Equal(t, "1 superseded, 2 superseded, 3 deployed", f.History())
	f.Uninstall(expect(3))
}

func TestEndedOperationsExpire(t *testing.T) {
	f := NewFixture(t)
	f = f.OnServer(f.StartServer("--operation-retention=2s")).RegisterCluster(string(Env.Cluster.Kubeconfig))
	running := f.Named("running").Install(f.ChartOf(LoadBalancer), Async).GetOperation().GetId()
	f.Install(f.ChartOf(ConfigMap))
	id := f.Upgrade(RequestID("a")).GetOperation().GetId()
	f.Eventually("the operation is gone", func() bool {
		return ErrOf(f.Server.GetOperation(f.Ctx, &kdumgrv1.GetOperationRequest{OperationId: id})) != nil
	})
	require.EqualValues(t, 3, f.Upgrade(RequestID("a")).GetInstance().GetRevision())
	require.Nil(t, f.Operation(running).GetEndTime())
}

func TestWorkIsBoundedAndWaitingHoldsNoWorker(t *testing.T) {
	f := NewFixture(t)
	server := f.OnServer(f.StartServer("--workers=2", "--workers-per-cluster=1", "--max-operations=5", "--max-operations-per-cluster=3"))
	held, proceed := make(chan struct{}), make(chan struct{})
	hold := sync.OnceFunc(func() { close(held) })
	slow := server.RegisterCluster(f.Proxy(func(forward http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodPost {
				hold()
				<-proceed
			}
			forward.ServeHTTP(w, r)
		})
	}))
	release := sync.OnceFunc(func() { close(proceed) })
	defer release()
	other := server.RegisterCluster(string(Env.Cluster.Kubeconfig))
	waits := f.ChartOf(strings.Replace(LoadBalancer, "name: gate", "name: {{ .Release.Name }}", 1))
	start := func(f *Fixture, name string) string {
		return f.Named(name).Install(waits, Async).GetOperation().GetId()
	}

	start(slow, "a")
	<-held
	queued := []string{start(slow, "b"), start(slow, "c")}
	f.RequireError(ErrOf(slow.Named("d").TryInstall(waits)), codes.ResourceExhausted, kdu.QueueFull, "3 per cluster")
	for _, name := range []string{"e", "f"} {
		server.AwaitEvent(start(other, name), 0, "no address")
	}
	f.RequireError(ErrOf(other.Named("g").TryInstall(waits)), codes.ResourceExhausted, kdu.QueueFull, "5 in total")
	for _, id := range queued {
		require.Equal(t, kdumgrv1.OperationState_OPERATION_STATE_PENDING, server.Operation(id).GetState())
	}

	server.Cancel(queued[0], false)
	require.Equal(t, kdumgrv1.OperationState_OPERATION_STATE_CANCELLED, server.AwaitEnd(queued[0]).GetState())
	release()
	server.AwaitEvent(queued[1], 0, "no address")
	require.Empty(t, f.Named("b").History())
}

func TestCancelWithSkipUndoLeavesWhatWasDone(t *testing.T) {
	f := NewFixture(t)
	id := f.Install(f.ChartOf(LoadBalancer), Async).GetOperation().GetId()
	f.AwaitLoadBalancer()
	f.Cancel(id, true)
	op := f.AwaitEnd(id)
	require.Equal(t, kdumgrv1.OperationState_OPERATION_STATE_CANCELLED, op.GetState())
	require.Equal(t, kdumgrv1.UndoState_UNDO_STATE_NOT_ATTEMPTED, op.GetUndo())
	require.Equal(t, "1 failed", f.History())
	require.NotNil(t, f.Get("Service", "gate"))
	f.RequireError(ErrOf(f.Server.CancelOperation(f.Ctx, &kdumgrv1.CancelOperationRequest{OperationId: "none"})),
		codes.NotFound, kdu.OperationNotFound)
}

func TestCancelStopsAnUninstallAndNotAnUndo(t *testing.T) {
	f := NewFixture(t)
	held := `{apiVersion: v1, kind: ConfigMap, metadata: {name: "{{ .Release.Name }}", finalizers: [example.com/hold]}}`
	f.Install(f.ChartOf(held))
	uninstall := f.Uninstall(Async).GetOperation().GetId()
	undo := f.Named("undone").Install(f.ChartOf(held, Job("")), Set("tag=fails"), Async).GetOperation().GetId()
	for _, id := range []string{undo, uninstall} {
		f.AwaitEvent(id, 0, "example.com/hold")
		f.Cancel(id, false)
	}
	require.Equal(t, kdumgrv1.OperationState_OPERATION_STATE_CANCELLED, f.AwaitEnd(uninstall).GetState())
	require.Equal(t, "1 uninstalling", f.History())

	f.Patch("ConfigMap", "undone", "metadata: {finalizers: null}")
	op := f.AwaitEnd(undo)
	require.Equal(t, string(kdu.ObjectFailed), op.GetError().GetReason())
	require.Equal(t, kdumgrv1.UndoState_UNDO_STATE_SUCCEEDED, op.GetUndo())
}
