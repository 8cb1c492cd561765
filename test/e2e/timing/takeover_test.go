package timing

import (
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
)

func TestAnotherReplicaResumesWithinTwoLeasesAndJoinsTheRunningHook(t *testing.T) {
	f := newTimedFixture(t)
	recorder := f.NewRecorder()
	first := f.StartReplica().RegisterCluster(recorder.Kubeconfig)
	second := first.StartReplica()
	id := first.Install(f.ChartOf(ConfigMap, Job("helm.sh/hook: pre-install")), Set("tag=creating"), Async).GetOperation().GetId()
	second.AwaitEvent(id, 0, "waiting for Job")
	first.KillServer()
	killed := time.Now()
	require.WithinRange(t, second.AwaitEvent(id, 0, "resumed").GetTime().AsTime(), killed, killed.Add(2*ShortLease))

	f.Eventually("the hook has its pod", func() bool { return len(f.Pods()) == 1 })
	f.Patch("Pod", f.Pods()[0].Name, "status: {phase: Succeeded}", "status")
	second.AwaitSuccess(id)
	require.Equal(t, []string{"POST namespaces/" + f.Namespace, "POST jobs/task", "POST configmaps/config"}, recorder.TakeObjectWrites())
}

func TestSIGTERMHandsOverAtOnceAndIsNoAttempt(t *testing.T) {
	f := newTimedFixture(t)
	const longLease = "--lease-ttl=10m"
	f = f.StartReplica(longLease).RegisterCluster(string(Env.Cluster.Kubeconfig))
	archive := f.ChartOf(LoadBalancer)
	install := func(f *Fixture) error { return ErrOf(f.TryInstall(archive, RequestID("once"))) }
	id := f.Install(archive, RequestID("once"), Async).GetOperation().GetId()
	last := f.AwaitEvent(id, 0, "no address").GetNumber()
	for range 6 {
		old := f
		_, err := grpc_health_v1.NewHealthClient(old.Server.Conn).Watch(f.Ctx, &grpc_health_v1.HealthCheckRequest{})
		require.NoError(t, err, "an open stream must not delay the shutdown")
		caller := InBackground(func() error { return install(old) })
		f = f.StartReplica(longLease)
		start := time.Now()
		require.NoError(t, old.Server.Signal(syscall.SIGTERM))
		require.Equal(t, id, f.RequireError(caller(), codes.Unavailable, kdu.ShuttingDown, "request_id").OperationID)
		last = f.AwaitEvent(id, last, "resumed").GetNumber()
		require.NoError(t, old.Server.Wait())
		require.Less(t, time.Since(start), 10*time.Second)
	}
	f.ReadyLoadBalancer()
	require.NoError(t, install(f))
	require.Equal(t, "1 deployed", f.History())
}

func TestResumedOperationKeepsItsFirstDeadlineAndUndoes(t *testing.T) {
	f := newTimedFixture(t)
	const allowed = 5 * time.Second
	data, k := "--data-dir="+t.TempDir(), &Killer{}
	f = f.OnServer(f.StartServer(data)).RegisterCluster(f.Proxy(k.Wrap))
	f.Install(f.ChartOf(ConfigMap), Set("value=old"))
	hooked := f.Named("hooked").Install(f.ChartOf(Job("helm.sh/hook: pre-install")), Set("tag=creating"), Timeout(allowed),
		Async).GetOperation().GetId()
	f.AwaitEvent(hooked, 0, "waiting for Job")
	// The server is killed right after the upgrade's second write, which is the patch.
	k.Arm(f.Server, 2, true)
	require.Error(t, ErrOf(f.TryUpgrade(Set("value=new"), Timeout(allowed), RequestID("a"))))
	require.Equal(t, "new", f.ConfigMap("config")["value"])
	time.Sleep(allowed)

	f = f.OnServer(f.StartServer(data))
	restarted := time.Now()
	f.RequireError(ErrOf(f.TryUpgrade(Set("value=new"), Timeout(allowed), RequestID("a"))),
		codes.DeadlineExceeded, kdu.Timeout, "The upgrade was undone")
	op := f.AwaitEnd(hooked)
	require.Equal(t, kdumgrv1.UndoState_UNDO_STATE_SUCCEEDED, op.GetUndo())
	require.Contains(t, op.GetError().GetMessage(), "waiting for Job "+f.Namespace+"/task")
	require.Equal(t, "task", op.GetDiagnosis()[0].GetName())
	require.Less(t, time.Since(restarted), allowed)
	require.Equal(t, "old", f.ConfigMap("config")["value"])
	require.Nil(t, f.Get("Job.batch", "task"))
}

func TestLeasesThatLivingServersLoseAreNoAttempts(t *testing.T) {
	f := newTimedFixture(t)
	owner := f.StartReplica().RegisterCluster(string(Env.Cluster.Kubeconfig))
	other := owner.StartReplica()
	id := owner.Install(f.ChartOf(LoadBalancer), Async).GetOperation().GetId()
	last := other.AwaitEvent(id, 0, "no address").GetNumber()
	for round := range 5 {
		require.NoError(t, owner.Server.Signal(syscall.SIGSTOP))
		last = other.AwaitEvent(id, other.AwaitEvent(id, last, "resumed").GetNumber(), "no address").GetNumber()
		require.NoError(t, owner.Server.Signal(syscall.SIGCONT))
		f.Eventually("the old owner has noticed", func() bool { return strings.Count(owner.Server.Log(), "operation suspended") > round/2 })
		owner, other = other, owner
	}
	f.ReadyLoadBalancer()
	owner.AwaitSuccess(id)
}
