package operation

import (
	"context"
	"log/slog"
	"path/filepath"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/lease"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	"github.com/kdumgr/kdumgr/internal/quota"
	"github.com/kdumgr/kdumgr/internal/store"
	"github.com/kdumgr/kdumgr/internal/telemetry"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	testLeaseTTL  = 20 * time.Second
	testRetention = time.Minute
	testTimeout   = 45 * time.Second

	statePending   = kdumgrv1.OperationState_OPERATION_STATE_PENDING
	stateRunning   = kdumgrv1.OperationState_OPERATION_STATE_RUNNING
	stateSucceeded = kdumgrv1.OperationState_OPERATION_STATE_SUCCEEDED
	stateFailed    = kdumgrv1.OperationState_OPERATION_STATE_FAILED
	stateCancelled = kdumgrv1.OperationState_OPERATION_STATE_CANCELLED
)

// testServer is a Runner on a real bbolt store. Its handler blocks until the test tells it what to do.
// It must be used inside a synctest bubble.
type testServer struct {
	t    *testing.T
	path string
	// settings are for the replicas and restarts of this server.
	settings Settings
	store    *store.Store
	runner   *Runner
	// resolve, if set, stands for an RPC's work between the lookup of the request id and the acceptance.
	resolve func() error

	mu    sync.Mutex
	calls []*handlerCall
}

// handlerCall is one call of a testServer's handler.
type handlerCall struct {
	ctx  context.Context
	run  *Run
	exit chan func() error
}

func testSettings() Settings {
	return Settings{
		LeaseTTL: testLeaseTTL, Retention: testRetention,
		Queue: quota.Quota{Total: 10, PerCluster: 10}, Workers: quota.Quota{Total: 10, PerCluster: 10},
	}
}

func openStore(t *testing.T, path string) *store.Store {
	records, err := store.OpenBolt(path)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, records.Close()) })
	return records
}

func serverOn(t *testing.T, records *store.Store, path string, settings Settings) *testServer {
	s := &testServer{t: t, path: path, settings: settings, store: records}
	handlers := Handlers{kdumgrv1.OperationKind_OPERATION_KIND_INSTALL: s.handle}
	s.runner = New(settings, records, slog.New(slog.DiscardHandler), telemetry.NewMetrics(nil))
	s.runner.Register(handlers)
	t.Cleanup(s.runner.Close)
	return s
}

// newServer returns a server on an empty store. Until it is started, it neither renews nor claims leases.
func newServer(t *testing.T, settings Settings) *testServer {
	path := filepath.Join(t.TempDir(), "kdumgr.db")
	return serverOn(t, openStore(t, path), path, settings)
}

func (s *testServer) start() *testServer {
	s.runner.Start()
	synctest.Wait()
	return s
}

// withServer runs a test in a synctest bubble, with a started server.
func withServer(t *testing.T, test func(*testing.T, *testServer)) {
	synctest.Test(t, func(t *testing.T) { test(t, newServer(t, testSettings()).start()) })
}

// startReplica starts another server on the same store.
func (s *testServer) startReplica() *testServer {
	return serverOn(s.t, s.store, s.path, s.settings).start()
}

// crashAndRestart stops the server without letting it write anything more, and starts a new server on its file.
func (s *testServer) crashAndRestart() *testServer {
	synctest.Wait()
	require.NoError(s.t, s.store.Close())
	s.runner.Close()
	return serverOn(s.t, openStore(s.t, s.path), s.path, s.settings).start()
}

// handle returns what the test passes to exit, or else the error of its context, as the real handlers do. After a
// stop that rules out an undo it waits for exit or the lease's end, which stands for marking the revision failed.
func (s *testServer) handle(ctx context.Context, run *Run) error {
	call := &handlerCall{ctx: ctx, run: run, exit: make(chan func() error)}
	s.mu.Lock()
	s.calls = append(s.calls, call)
	s.mu.Unlock()
	select {
	case exit := <-call.exit:
		return exit()
	case <-ctx.Done():
	}
	if run.SkipUndo() {
		cleanup, cancel := lease.Detach(ctx, time.Time{})
		defer cancel()
		select {
		case exit := <-call.exit:
			return exit()
		case <-cleanup.Done():
		}
	}
	return kdu.FromContextError(ctx, ctx.Err(), "")
}

// finish makes the handler return err, and waits until the runner has dealt with that.
func (c *handlerCall) finish(err error) {
	c.exit <- func() error { return err }
	synctest.Wait()
}

// callsFor returns the handler's calls so far for an operation.
func (s *testServer) callsFor(id kdu.OperationID) (calls []*handlerCall) {
	synctest.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, call := range s.calls {
		if call.run.ID() == id {
			calls = append(calls, call)
		}
	}
	return calls
}

// onlyCall requires that the handler was called exactly once for an operation.
func (s *testServer) onlyCall(id kdu.OperationID) *handlerCall {
	s.t.Helper()
	calls := s.callsFor(id)
	require.Len(s.t, calls, 1)
	return calls[0]
}

func asyncInstall(cluster, name, requestID string) *kdumgrv1.InstallRequest {
	return &kdumgrv1.InstallRequest{ClusterId: cluster, Namespace: "core", Name: name, RequestId: requestID, Async: true}
}

// submit does what the code of an RPC such as Install does with a request.
func (s *testServer) submit(ctx context.Context, req *kdumgrv1.InstallRequest) (*recordv1.Operation, error) {
	target, err := kdu.ParseTarget(req)
	if err != nil {
		return nil, err
	}
	return s.runner.Submit(ctx, req, target, func(context.Context) (Spec, error) {
		if s.resolve != nil {
			if err := s.resolve(); err != nil {
				return Spec{}, err
			}
		}
		return Spec{Kind: kdumgrv1.OperationKind_OPERATION_KIND_INSTALL, Target: target, Timeout: testTimeout}, nil
	})
}

// accept submits an async request that must be accepted, and lets its operation run as far as it can.
func (s *testServer) accept(req *kdumgrv1.InstallRequest) kdu.OperationID {
	s.t.Helper()
	record, err := s.submit(s.t.Context(), req)
	require.NoError(s.t, err)
	synctest.Wait()
	return idOf(record)
}

// submitInBackground returns a function that waits for the result of submit.
func (s *testServer) submitInBackground(ctx context.Context, req *kdumgrv1.InstallRequest) func() (*recordv1.Operation, error) {
	var record *recordv1.Operation
	var err error
	done := make(chan struct{})
	go func() {
		defer close(done)
		record, err = s.submit(ctx, req)
	}()
	synctest.Wait()
	return func() (*recordv1.Operation, error) {
		<-done
		return record, err
	}
}

// activeID returns the operation that is changing a request's instance.
func (s *testServer) activeID(req *kdumgrv1.InstallRequest) kdu.OperationID {
	s.t.Helper()
	record, err := s.store.ActiveOperation(s.t.Context(), kdu.TargetOf(req))
	require.NoError(s.t, err)
	return idOf(record)
}

func (s *testServer) stored(id kdu.OperationID) *recordv1.Operation {
	s.t.Helper()
	synctest.Wait()
	record, err := s.store.Operation(s.t.Context(), id)
	require.NoError(s.t, err)
	return record
}

func (s *testServer) state(id kdu.OperationID) kdumgrv1.OperationState {
	s.t.Helper()
	return s.stored(id).GetOperation().GetState()
}

func (s *testServer) events(id kdu.OperationID) (messages []string) {
	s.t.Helper()
	for _, event := range s.stored(id).GetEvents() {
		messages = append(messages, event.GetMessage())
	}
	return messages
}

// advance moves synctest's clock, and lets all that is due run.
func advance(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func requireReason(t *testing.T, err error, reason kdu.Reason) kdu.Error {
	t.Helper()
	require.Error(t, err)
	require.Equal(t, reason, kdu.AsError(err).Reason, "%v", err)
	return *kdu.AsError(err)
}
