package e2e

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/sandbox"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

const shortLease = 3 * time.Second

// startReplica starts a server on a database that only this test's replicas share.
func (s *site) startReplica(args ...string) *site {
	s.Helper()
	return s.on(s.startServer(append([]string{"--mongo-uri=" + lab.mongo + s.namespace, "--lease-ttl=" + shortLease.String()}, args...)...))
}

func (s *site) kill() {
	s.Helper()
	require.NoError(s, s.server.Signal(syscall.SIGKILL))
	require.Error(s, s.server.Wait())
}

// events returns an operation's events after a number, once it has ended.
func (s *site) events(id string, after int32) (events []*kdumgrv1.OperationEvent) {
	s.Helper()
	stream, err := s.server.WatchOperation(s.ctx, &kdumgrv1.WatchOperationRequest{OperationId: id, AfterEvent: after})
	require.NoError(s, err)
	for {
		resp, err := stream.Recv()
		require.NoError(s, err)
		if resp.GetEvent() != nil {
			events = append(events, resp.GetEvent())
		}
		if resp.GetOperation().GetEndTime() != nil {
			require.ErrorIs(s, errOf(stream.Recv()), io.EOF)
			return events
		}
	}
}

// awaitEvent returns the first event after a number that has the text.
func (s *site) awaitEvent(id string, after int32, text string) *kdumgrv1.OperationEvent {
	s.Helper()
	ctx, cancel := context.WithTimeout(s.ctx, patience)
	defer cancel()
	stream, err := s.server.WatchOperation(ctx, &kdumgrv1.WatchOperationRequest{OperationId: id, AfterEvent: after})
	require.NoError(s, err)
	for {
		resp, err := stream.Recv()
		require.NoError(s, err, "no event has %q", text)
		if strings.Contains(resp.GetEvent().GetMessage(), text) {
			return resp.GetEvent()
		}
	}
}

// The tests that measure a promised time are serial.

func TestAnotherReplicaResumesWithinTwoLeasesAndJoinsTheRunningHook(t *testing.T) {
	s := newSerialSite(t)
	recorder := s.newRecorder()
	first := s.startReplica().register(recorder.kubeconfig)
	second := first.startReplica()
	id := first.install(s.chartOf(configMap, job("helm.sh/hook: pre-install")), set("tag=creating"), async).GetOperation().GetId()
	second.awaitEvent(id, 0, "waiting for Job")
	first.kill()
	killed := time.Now()
	require.WithinRange(t, second.awaitEvent(id, 0, "resumed").GetTime().AsTime(), killed, killed.Add(2*shortLease))

	s.eventually("the hook has its pod", func() bool { return len(s.pods()) == 1 })
	s.patch("Pod", s.pods()[0].Name, "status: {phase: Succeeded}", "status")
	second.succeeds(id)
	require.Equal(t, []string{"POST namespaces/" + s.namespace, "POST jobs/task", "POST configmaps/config"}, recorder.takeObjectWrites())
}

func TestSIGTERMHandsOverAtOnceAndIsNoAttempt(t *testing.T) {
	s := newSerialSite(t)
	const longLease = "--lease-ttl=10m"
	s = s.startReplica(longLease).register(string(lab.cluster.Kubeconfig))
	archive := s.chartOf(loadBalancer)
	install := func(s *site) error { return errOf(s.tryInstall(archive, requestID("once"))) }
	id := s.install(archive, requestID("once"), async).GetOperation().GetId()
	last := s.awaitEvent(id, 0, "no address").GetNumber()
	for range 6 {
		old := s
		_, err := grpc_health_v1.NewHealthClient(old.server.Conn).Watch(s.ctx, &grpc_health_v1.HealthCheckRequest{})
		require.NoError(t, err, "an open stream must not hold up the stop")
		caller := inBackground(func() error { return install(old) })
		s = s.startReplica(longLease)
		start := time.Now()
		require.NoError(t, old.server.Signal(syscall.SIGTERM))
		require.Equal(t, id, s.refused(caller(), codes.Unavailable, kdu.ShuttingDown, "request_id").operationID)
		last = s.awaitEvent(id, last, "resumed").GetNumber()
		require.NoError(t, old.server.Wait())
		require.Less(t, time.Since(start), 10*time.Second)
	}
	s.openGate()
	require.NoError(t, install(s))
	require.Equal(t, "1 deployed", s.history())
}

func TestResumedOperationKeepsItsFirstDeadlineAndUndoes(t *testing.T) {
	s := newSerialSite(t)
	const allowed = 5 * time.Second
	data, k := "--data-dir="+t.TempDir(), &killer{}
	s = s.on(s.startServer(data)).register(s.behind(k.wrap))
	s.install(s.chartOf(configMap), set("value=old"))
	hooked := s.named("hooked").install(s.chartOf(job("helm.sh/hook: pre-install")), set("tag=creating"), timeout(allowed), async).GetOperation().GetId()
	s.awaitEvent(hooked, 0, "waiting for Job")
	// The upgrade's server dies as its second write, the patch, lands.
	k.arm(s.server, 2, true)
	require.Error(t, errOf(s.tryUpgrade(set("value=new"), timeout(allowed), requestID("a"))))
	require.Equal(t, "new", s.config("config")["value"])
	time.Sleep(allowed)

	s = s.on(s.startServer(data))
	restarted := time.Now()
	s.refused(errOf(s.tryUpgrade(set("value=new"), timeout(allowed), requestID("a"))), codes.DeadlineExceeded, kdu.Timeout, "The upgrade was undone")
	op := s.ended(hooked)
	require.Equal(t, kdumgrv1.UndoState_UNDO_STATE_SUCCEEDED, op.GetUndo())
	require.Contains(t, op.GetError().GetMessage(), "waiting for Job "+s.namespace+"/task")
	require.Equal(t, "task", op.GetDiagnosis()[0].GetName())
	require.Less(t, time.Since(restarted), allowed)
	require.Equal(t, "old", s.config("config")["value"])
	require.Nil(t, s.get("Job.batch", "task"))
}

func TestOperationThatKeepsKillingItsServerIsGivenUp(t *testing.T) {
	s := newSite(t)
	data := "--data-dir=" + t.TempDir()
	s = s.on(s.startServer(data)).register(string(lab.cluster.Kubeconfig))
	s.install(s.chartOf(configMap))
	id := s.upgrade(chart(s.chartOf(loadBalancer)), async).GetOperation().GetId()
	var last int32
	for range 4 {
		last = s.awaitEvent(id, last, "no address").GetNumber()
		s.kill()
		s = s.on(s.startServer(data))
	}
	failure := s.ended(id).GetError()
	require.Equal(t, string(kdu.Interrupted), failure.GetReason())
	require.Contains(t, failure.GetMessage(), "4 servers died")
	require.Equal(t, "1 deployed, 2 failed", s.history())
	s.upgrade()
	require.Nil(t, s.get("Service", "gate"))
}

func TestLeasesThatLivingServersLoseAreNoAttempts(t *testing.T) {
	s := newSerialSite(t)
	owner := s.startReplica().register(string(lab.cluster.Kubeconfig))
	other := owner.startReplica()
	id := owner.install(s.chartOf(loadBalancer), async).GetOperation().GetId()
	last := other.awaitEvent(id, 0, "no address").GetNumber()
	for round := range 5 {
		require.NoError(t, owner.server.Signal(syscall.SIGSTOP))
		last = other.awaitEvent(id, other.awaitEvent(id, last, "resumed").GetNumber(), "no address").GetNumber()
		require.NoError(t, owner.server.Signal(syscall.SIGCONT))
		s.eventually("the old owner has noticed", func() bool { return strings.Count(owner.server.Log(), "operation suspended") > round/2 })
		owner, other = other, owner
	}
	s.openGate()
	owner.succeeds(id)
}

// TestFrozenOwnerChangesNothing freezes a replica at each kind of write, and lets that write arrive
// only after another replica has finished and upgraded again.
func TestFrozenOwnerChangesNothing(t *testing.T) {
	t.Parallel()
	for name, held := range map[string]string{
		"at a hook":         "POST configmaps/hook",
		"at a patch":        "PATCH configmaps/config",
		"at a delete":       "DELETE secrets/odd",
		"at the record":     "PUT secrets/" + recordPrefix + "nf.v2",
		"at the new record": "POST secrets/" + recordPrefix + "nf.v2",
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			var victim atomic.Pointer[sandbox.Server]
			frozen, arrive, arrived := make(chan struct{}), make(chan struct{}), make(chan struct{})
			recorder := s.newRecorderBehind(func(forward http.Handler) http.Handler {
				return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					if r.Method != http.MethodGet && describeWrite(r) == held {
						if server := victim.Swap(nil); server != nil {
							body, _ := io.ReadAll(r.Body)
							r.Body = io.NopCloser(bytes.NewReader(body))
							_ = server.Signal(syscall.SIGSTOP)
							close(frozen)
							<-arrive
							defer close(arrived)
						}
					}
					forward.ServeHTTP(w, r)
				})
			})
			release := sync.OnceFunc(func() { close(arrive) })
			defer release()
			first := s.startReplica().register(recorder.kubeconfig)
			defer func() { _ = first.server.Signal(syscall.SIGCONT) }()
			first.install(s.chartOf(configMap, `{apiVersion: v1, kind: ConfigMap, metadata: {name: hook, annotations: {helm.sh/hook: pre-upgrade}}}`,
				`{{ if mod .Release.Revision 2 }}{apiVersion: v1, kind: Secret, metadata: {name: odd}}{{ end }}`), set("value=1"))
			victim.Store(first.server)
			caller := inBackground(func() error { return errOf(first.tryUpgrade(set("value=2"), requestID("frozen"))) })
			<-frozen

			second := first.startReplica()
			second.upgrade(set("value=2"), requestID("frozen"))
			second.upgrade(set("value=3"))
			recorder.take()
			before := second.instances()
			release()
			<-arrived
			require.NoError(t, first.server.Signal(syscall.SIGCONT))
			require.NoError(t, caller(), "its caller still gets the outcome")
			s.eventually("the first has noticed", func() bool { return strings.Contains(first.server.Log(), "operation suspended") })

			require.Empty(t, recorder.take())
			require.Equal(t, "1 superseded, 2 superseded, 3 deployed", s.history())
			require.Equal(t, "3", s.config("config")["value"])
			requireProtosEqual(t, before, first.instances())
			first.upgrade()
		})
	}
}

func TestOperationOutlastsItsStoreWhileHealthSaysNotServing(t *testing.T) {
	s := newSite(t)
	mongod, address, err := lab.box.StartMongod(s.ctx)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, mongod.Signal(syscall.SIGKILL)) })
	recorder := s.newRecorder()
	s = s.startReplica("--mongo-uri=mongodb://" + address).register(recorder.kubeconfig)
	id := s.install(s.chartOf(loadBalancer), async).GetOperation().GetId()
	s.awaitGate()
	require.Equal(t, grpc_health_v1.HealthCheckResponse_SERVING, s.health(""))

	require.NoError(t, mongod.Signal(syscall.SIGSTOP))
	s.eventually("health says so", func() bool { return s.health("kdumgr.v1.KDUService") == grpc_health_v1.HealthCheckResponse_NOT_SERVING })
	s.eventually("the lease has run out", func() bool { return strings.Contains(s.server.Log(), "operation suspended") })
	s.openGate()
	require.Equal(t, "1 pending-install", s.history(), "losing a lease neither fails nor undoes")

	require.NoError(t, mongod.Signal(syscall.SIGCONT))
	s.eventually("health is back", func() bool { return s.health("") == grpc_health_v1.HealthCheckResponse_SERVING })
	s.succeeds(id)
}

func TestPendingRevisionThatHelmLeftNeedsForceUnlock(t *testing.T) {
	t.Parallel()
	for _, verb := range []string{"install", "upgrade", "uninstall"} {
		t.Run(verb, func(t *testing.T) {
			s := newSite(t)
			archive, killed, want := s.chartOf(configMap), "upgrade", "1 superseded, 2 failed, 3 deployed"
			call := func(args ...arg) error { return errOf(s.tryUpgrade(append(args, chart(archive))...)) }
			switch s.create(); verb {
			case "install":
				killed, want, call = "install", "1 failed, 2 deployed", func(args ...arg) error { return errOf(s.tryInstall(archive, args...)) }
			case "uninstall":
				want, call = "", func(args ...arg) error { return errOf(s.tryUninstall(args...)) }
				fallthrough
			default:
				s.install(archive)
			}
			helm := s.helm3().command(killed, s.file("chart.tgz", s.chartOf(loadBalancer)), "--wait")
			require.NoError(t, helm.Start())
			s.awaitGate()
			require.NoError(t, helm.Process.Kill())
			require.Error(t, helm.Wait())

			require.Regexp(t, `pending-`+killed+` for \d+s`, s.refused(call(), codes.FailedPrecondition, kdu.ReleasePending, "force_unlock").message)
			require.NoError(t, call(forceUnlock))
			require.Equal(t, want, s.history())
			require.Nil(t, s.get("Service", "gate"))
		})
	}
}
