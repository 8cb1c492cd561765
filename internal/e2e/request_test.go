package e2e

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
)

func (s *site) threeReplicas() []*site {
	s.Helper()
	const lease = "--lease-ttl=15s"
	first := s.startReplica(lease).register(string(lab.cluster.Kubeconfig))
	return []*site{first, first.startReplica(lease), first.startReplica(lease)}
}

// atOnce makes n calls at the same time.
func atOnce[R any](n int, call func(i int) (R, error)) ([]R, []error) {
	responses, errs := make([]R, n), make([]error, n)
	var callers sync.WaitGroup
	for i := range n {
		callers.Go(func() { responses[i], errs[i] = call(i) })
	}
	callers.Wait()
	return responses, errs
}

func TestFiftyCallsWithOneRequestIDMakeOneOperation(t *testing.T) {
	s := newSite(t)
	replicas, archive := s.threeReplicas(), s.chartOf(configMap, deployment)
	// With a generated name, only the request id keeps the calls together.
	installs, errs := atOnce(50, func(i int) (*kdumgrv1.InstallResponse, error) {
		return replicas[i%3].named("").tryInstall(archive, requestID("a"))
	})
	for i := range installs {
		require.NoError(t, errs[i])
		requireProtosEqual(t, installs[0], installs[i])
	}
	name := installs[0].GetInstance().GetName()
	upgrades, errs := atOnce(50, func(i int) (*kdumgrv1.UpgradeResponse, error) {
		return replicas[i%3].named(name).tryUpgrade(set("tag=2"), requestID("a"))
	})
	for i := range upgrades {
		require.NoError(t, errs[i])
		requireProtosEqual(t, upgrades[0], upgrades[i])
	}
	require.Equal(t, "1 superseded, 2 deployed", s.named(name).history())
	operations, err := replicas[0].server.ListOperations(s.ctx, &kdumgrv1.ListOperationsRequest{Namespace: s.namespace})
	require.NoError(t, err)
	require.Len(t, operations.GetOperations(), 2)
}

func TestFiftyDifferentUpgradesSucceedOrAreAborted(t *testing.T) {
	s := newSite(t)
	replicas := s.threeReplicas()
	replicas[0].install(s.chartOf(configMap))
	upgrades, errs := atOnce(50, func(i int) (*kdumgrv1.UpgradeResponse, error) {
		time.Sleep(time.Duration(i) * 20 * time.Millisecond)
		return replicas[i%3].tryUpgrade(set(fmt.Sprint("value=", i)), func(r *kdumgrv1.UpgradeRequest) { r.Options.MaxHistory = new(int32(0)) })
	})
	var revisions []int32
	for i, err := range errs {
		if err != nil {
			s.refused(err, codes.Aborted, kdu.Busy)
			continue
		}
		revision := upgrades[i].GetInstance().GetRevision()
		require.Contains(t, s.helm3().run("get values", fmt.Sprint("--revision=", revision)), fmt.Sprintf("value: %d\n", i))
		revisions = append(revisions, revision)
	}
	require.NotEmpty(t, revisions)
	require.Len(t, slices.Compact(slices.Sorted(slices.Values(revisions))), len(revisions))
	require.Equal(t, len(revisions), strings.Count(s.history(), "superseded"))
	require.Len(t, strings.Split(s.history(), ","), len(revisions)+1)
}

func TestRequestIDReturnsTheFirstOutcomeAndRefusesOtherContent(t *testing.T) {
	s := newSite(t).register(string(lab.cluster.Kubeconfig))
	archive := s.chartOf(configMap)
	accepted := s.install(archive, requestID("$id"), async)
	require.Equal(t, s.name, accepted.GetInstance().GetName())
	oldForm := *s
	oldForm.cluster = "kube-system:" + s.cluster
	installed := oldForm.install(archive, requestID("$id"))
	require.Equal(t, accepted.GetOperation().GetId(), installed.GetOperation().GetId())
	for _, err := range []error{errOf(s.tryInstall(archive, requestID("$id"), set("value=1"))), errOf(s.tryUninstall(requestID("$id")))} {
		s.refused(err, codes.InvalidArgument, kdu.RequestIDReused, installed.GetOperation().GetId())
	}
	s.refused(errOf(s.tryUpgrade(requestID(strings.Repeat("x", 257)))), codes.InvalidArgument, kdu.InvalidArgument, "request_id")
	s.named("other").install(s.chartOf(), requestID("$id"))

	broken := chart(s.chartOf("{{ fail `no` }}"))
	failed := s.refused(errOf(s.tryUpgrade(broken, requestID("fails"))), codes.InvalidArgument, kdu.TemplateError)
	upgraded := s.in("").upgrade(requestID("upgrade"))
	removed := s.in("").uninstall(requestID("uninstall"))
	s.install(archive)

	require.Equal(t, failed, s.refused(errOf(s.tryUpgrade(broken, requestID("fails"))), codes.InvalidArgument, kdu.TemplateError))
	requireProtosEqual(t, installed, s.install(archive, requestID("$id")))
	requireProtosEqual(t, upgraded, s.in("").upgrade(requestID("upgrade")))
	requireProtosEqual(t, removed, s.in("").uninstall(requestID("uninstall")))
	require.Equal(t, "1 deployed", s.history())

	generated := &kdumgrv1.InitClusterRequest{Kubeconfig: string(lab.cluster.Kubeconfig), RequestId: s.namespace}
	requireProtosEqual(t, s.initCluster(generated), s.initCluster(generated))
}

func TestExpectedRevisionGuardsAChange(t *testing.T) {
	s := newSite(t)
	expect := func(n int32) arg { return func(r *kdumgrv1.UpgradeRequest) { r.ExpectedRevision = n } }
	s.install(s.chartOf(configMap))
	s.upgrade(expect(1))
	s.helm3().run("rollback", "1")
	for _, err := range []error{errOf(s.tryUpgrade(expect(2))), errOf(s.tryUninstall(expect(2)))} {
		s.refused(err, codes.Aborted, kdu.RevisionMismatch, "revision 3, not 2")
	}
	require.Equal(t, "1 superseded, 2 superseded, 3 deployed", s.history())
	s.uninstall(expect(3))
}

func TestEndedOperationsExpire(t *testing.T) {
	s := newSite(t)
	s = s.on(s.startServer("--operation-retention=2s")).register(string(lab.cluster.Kubeconfig))
	running := s.named("running").install(s.chartOf(loadBalancer), async).GetOperation().GetId()
	s.install(s.chartOf(configMap))
	id := s.upgrade(requestID("a")).GetOperation().GetId()
	s.eventually("the operation is gone", func() bool {
		return errOf(s.server.GetOperation(s.ctx, &kdumgrv1.GetOperationRequest{OperationId: id})) != nil
	})
	require.EqualValues(t, 3, s.upgrade(requestID("a")).GetInstance().GetRevision())
	require.Nil(t, s.operation(running).GetEndTime())
}

func TestWorkIsBoundedAndWaitingHoldsNoWorker(t *testing.T) {
	s := newSite(t)
	server := s.on(s.startServer("--workers=2", "--workers-per-cluster=1", "--max-operations=5", "--max-operations-per-cluster=3"))
	held, proceed := make(chan struct{}), make(chan struct{})
	hold := sync.OnceFunc(func() { close(held) })
	slow := server.register(s.behind(func(forward http.Handler) http.Handler {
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
	other := server.register(string(lab.cluster.Kubeconfig))
	waits := s.chartOf(strings.Replace(loadBalancer, "name: gate", "name: {{ .Release.Name }}", 1))
	start := func(s *site, name string) string { return s.named(name).install(waits, async).GetOperation().GetId() }

	start(slow, "a")
	<-held
	queued := []string{start(slow, "b"), start(slow, "c")}
	s.refused(errOf(slow.named("d").tryInstall(waits)), codes.ResourceExhausted, kdu.QueueFull, "3 on one cluster")
	for _, name := range []string{"e", "f"} {
		server.awaitEvent(start(other, name), 0, "no address")
	}
	s.refused(errOf(other.named("g").tryInstall(waits)), codes.ResourceExhausted, kdu.QueueFull, "5 in all")
	for _, id := range queued {
		require.Equal(t, kdumgrv1.OperationState_OPERATION_STATE_PENDING, server.operation(id).GetState())
	}

	server.cancel(queued[0], false)
	require.Equal(t, kdumgrv1.OperationState_OPERATION_STATE_CANCELLED, server.ended(queued[0]).GetState())
	release()
	server.awaitEvent(queued[1], 0, "no address")
	require.Empty(t, s.named("b").history())
}

func (s *site) cancel(id string, skipUndo bool) *kdumgrv1.Operation {
	s.Helper()
	resp, err := s.server.CancelOperation(s.ctx, &kdumgrv1.CancelOperationRequest{OperationId: id, SkipUndo: skipUndo})
	require.NoError(s, err)
	return resp.GetOperation()
}

// TestCancelAndWatchFromAnotherReplica is serial, because it measures the 2 s that callers are promised.
func TestCancelAndWatchFromAnotherReplica(t *testing.T) {
	s := newSerialSite(t)
	recorder := s.newRecorder()
	s = s.register(recorder.kubeconfig)
	other := s.on(s.startServer("--mongo-uri=" + lab.mongo + "shared"))
	s.install(s.chartOf(configMap), set("value=old"))
	args := []arg{chart(s.chartOf(configMap, loadBalancer, job("helm.sh/hook: pre-upgrade"))), set("value=new"), requestID("a")}
	id := s.upgrade(append(args, async)...).GetOperation().GetId()
	waiting := other.awaitEvent(id, 0, "no address")
	require.Equal(t, "NoAddress", waiting.GetAwaited()[0].GetReason())

	asked := time.Now()
	require.True(t, other.cancel(id, false).GetCancelRequested())
	require.WithinRange(t, other.awaitEvent(id, waiting.GetNumber(), "cancelled").GetTime().AsTime(), asked, asked.Add(2*time.Second))
	var story []string
	for i, event := range other.events(id, 0) {
		require.EqualValues(t, i+1, event.GetNumber())
		story = append(story, event.GetMessage())
	}
	recorder.take()
	require.Regexp(t, `(?s)^accepted\nstarted\nbeginning revision 2\nrunning the pre-upgrade hook task\n.*hook task succeeded\napplying the objects of revision 2\n`+
		`.*waiting for Service .*/gate \(the load balancer has no address\)\nthe operation was cancelled while waiting.*\nundoing.*revision 3 has the content of revision 1$`,
		strings.Join(story, "\n"))
	require.Empty(t, other.events(id, int32(len(story))))

	op := other.cancel(id, true)
	require.Equal(t, kdumgrv1.OperationState_OPERATION_STATE_CANCELLED, op.GetState())
	require.Equal(t, kdumgrv1.UndoState_UNDO_STATE_SUCCEEDED, op.GetUndo())
	s.refused(errOf(other.tryUpgrade(args...)), codes.Canceled, kdu.Cancelled)
	require.Equal(t, "1 superseded, 2 failed, 3 deployed", s.history())
	require.Equal(t, "old", s.config("config")["value"])
	require.Nil(t, s.get("Service", "gate"))
	require.Never(t, func() bool { return len(recorder.take()) > 0 }, 2*time.Second, 50*time.Millisecond)
}

func TestCancelWithSkipUndoLeavesWhatWasDone(t *testing.T) {
	s := newSite(t)
	id := s.install(s.chartOf(loadBalancer), async).GetOperation().GetId()
	s.awaitGate()
	s.cancel(id, true)
	op := s.ended(id)
	require.Equal(t, kdumgrv1.OperationState_OPERATION_STATE_CANCELLED, op.GetState())
	require.Equal(t, kdumgrv1.UndoState_UNDO_STATE_NOT_ATTEMPTED, op.GetUndo())
	require.Equal(t, "1 failed", s.history())
	require.NotNil(t, s.get("Service", "gate"))
	s.refused(errOf(s.server.CancelOperation(s.ctx, &kdumgrv1.CancelOperationRequest{OperationId: "none"})), codes.NotFound, kdu.OperationNotFound)
}

func TestCancelStopsAnUninstallAndNotAnUndo(t *testing.T) {
	s := newSite(t)
	held := `{apiVersion: v1, kind: ConfigMap, metadata: {name: "{{ .Release.Name }}", finalizers: [example.com/hold]}}`
	s.install(s.chartOf(held))
	uninstall := s.uninstall(async).GetOperation().GetId()
	undo := s.named("undone").install(s.chartOf(held, job("")), set("tag=fails"), async).GetOperation().GetId()
	for _, id := range []string{undo, uninstall} {
		s.awaitEvent(id, 0, "example.com/hold")
		s.cancel(id, false)
	}
	require.Equal(t, kdumgrv1.OperationState_OPERATION_STATE_CANCELLED, s.ended(uninstall).GetState())
	require.Equal(t, "1 uninstalling", s.history())

	s.patch("ConfigMap", "undone", "metadata: {finalizers: null}")
	op := s.ended(undo)
	require.Equal(t, string(kdu.ObjectFailed), op.GetError().GetReason())
	require.Equal(t, kdumgrv1.UndoState_UNDO_STATE_SUCCEEDED, op.GetUndo())
}
