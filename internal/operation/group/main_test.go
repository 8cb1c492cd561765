package group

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
	"github.com/kdumgr/kdumgr/internal/operation"
	"github.com/kdumgr/kdumgr/internal/quota"
	"github.com/kdumgr/kdumgr/internal/store"
	"github.com/kdumgr/kdumgr/internal/telemetry"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	parentKind    = kdumgrv1.OperationKind_OPERATION_KIND_RESET_CLUSTER
	childKind     = kdumgrv1.OperationKind_OPERATION_KIND_UNINSTALL
	parentTimeout = 30 * time.Second
)

// fixture is a real Runner on a bbolt store, whose parent operation runs a group. Each child runs until the
// test ends it. There is one worker slot, so no child could run if the parent held it.
type fixture struct {
	t      *testing.T
	store  *store.Store
	runner *operation.Runner
	// group has the settings for the parent, and tasks its tasks.
	group    Group
	tasks    []*Task
	parentID kdu.OperationID

	mu sync.Mutex
	// children has the running children by name.
	children map[string]*child
	// returned is set once Group.Run has returned runErr.
	returned bool
	runErr   error
}

type child struct {
	ctx  context.Context
	run  *operation.Run
	exit chan error
}

// withFixture runs a test in a synctest bubble.
func withFixture(t *testing.T, test func(*testing.T, *fixture)) {
	synctest.Test(t, func(t *testing.T) {
		records, err := store.OpenBolt(filepath.Join(t.TempDir(), "kdumgr.db"))
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, records.Close()) })
		test(t, newFixture(t, records))
	})
}

func newFixture(t *testing.T, records *store.Store) *fixture {
	f := &fixture{t: t, store: records, children: map[string]*child{}}
	settings := operation.Settings{
		LeaseTTL: time.Hour, Retention: time.Hour,
		Queue: quota.Quota{Total: 20, PerCluster: 20}, Workers: quota.Quota{Total: 1, PerCluster: 1},
	}
	handlers := operation.Handlers{parentKind: f.runParent, childKind: f.runChild}
	f.runner = operation.New(settings, records, slog.New(slog.DiscardHandler), telemetry.NewMetrics(nil))
	f.runner.Register(handlers)
	t.Cleanup(f.runner.Close)
	f.group = Group{Runner: f.runner, MaxParallel: 8, OnProgress: func(Progress) error { return nil }}
	return f
}

func (f *fixture) runParent(ctx context.Context, run *operation.Run) error {
	group := f.group
	group.Parent = run
	err := group.Run(ctx, f.tasks)
	f.locked(func() { f.returned, f.runErr = true, err })
	return kdu.FromContextError(ctx, err, "")
}

// runChild returns what the test sends. Even a cancelled child waits for that, as a real child takes time to undo.
func (f *fixture) runChild(ctx context.Context, run *operation.Run) error {
	defer run.ReleaseSlot()()
	c := &child{ctx: ctx, run: run, exit: make(chan error)}
	f.locked(func() { f.children[run.Target().Name] = c })
	defer f.locked(func() { delete(f.children, run.Target().Name) })
	leased, cancel := lease.Detach(ctx, time.Time{})
	defer cancel()
	select {
	case err := <-c.exit:
		return err
	case <-leased.Done():
		return kdu.ErrSuspended
	}
}

func (f *fixture) locked(do func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	do()
}

// submit has an operation accepted, or finds the operation that has the same name and request id.
func (f *fixture) submit(ctx context.Context, spec operation.Spec, requestID string) (kdu.OperationID, error) {
	req := &kdumgrv1.UninstallRequest{RequestId: requestID, Async: true}
	record, err := f.runner.Submit(ctx, req, spec.Target, func(context.Context) (operation.Spec, error) { return spec, nil })
	if err != nil {
		return "", err
	}
	return kdu.OperationID(record.GetOperation().GetId()), nil
}

func childSpec(name string) operation.Spec {
	return operation.Spec{Kind: childKind, Target: kdu.Target{Cluster: "edge", Namespace: "core", Name: name}, Timeout: time.Hour}
}

func (f *fixture) addTask(name string, dependsOn ...*Task) *Task {
	task := &Task{Name: name, DependsOn: dependsOn}
	task.Submit = func(ctx context.Context) (kdu.OperationID, error) { return f.submit(ctx, childSpec(name), "parent") }
	f.tasks = append(f.tasks, task)
	return task
}

// start starts the runner and the parent.
func (f *fixture) start() {
	f.runner.Start()
	spec := operation.Spec{Kind: parentKind, Target: kdu.Target{Cluster: "edge"}, Timeout: parentTimeout}
	id, err := f.submit(f.t.Context(), spec, "")
	require.NoError(f.t, err)
	f.parentID = id
	synctest.Wait()
}

func (f *fixture) child(name string) *child {
	f.t.Helper()
	synctest.Wait()
	f.mu.Lock()
	defer f.mu.Unlock()
	require.Contains(f.t, f.children, name)
	return f.children[name]
}

func (f *fixture) requireRunning(names ...string) {
	f.t.Helper()
	synctest.Wait()
	f.mu.Lock()
	defer f.mu.Unlock()
	var running []string
	for name := range f.children {
		running = append(running, name)
	}
	require.ElementsMatch(f.t, names, running)
}

// finish ends a running child with err.
func (f *fixture) finish(name string, err error) {
	f.t.Helper()
	f.child(name).exit <- err
	synctest.Wait()
}

// cancelParent returns once the runner has had time to notice both this cancellation and the children's.
func (f *fixture) cancelParent(skipUndo bool) {
	_, err := f.runner.Cancel(f.t.Context(), f.parentID, skipUndo)
	require.NoError(f.t, err)
	sleep(2 * time.Second)
}

func (f *fixture) hasReturned() bool {
	synctest.Wait()
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.returned
}

// result requires that Group.Run has returned, and returns its error.
func (f *fixture) result() error {
	f.t.Helper()
	require.True(f.t, f.hasReturned(), "the group is still running")
	return f.runErr
}

func statesOf(tasks []*Task) (states []State) {
	for _, task := range tasks {
		states = append(states, task.State)
	}
	return states
}

// sleep moves synctest's clock, and lets all that is due run.
func sleep(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}
