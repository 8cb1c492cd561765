package clusters

import (
	"context"
	"fmt"
	"log/slog"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/lifecycle"
	"github.com/kdumgr/kdumgr/internal/operation"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	"github.com/kdumgr/kdumgr/internal/quota"
	"github.com/kdumgr/kdumgr/internal/store"
	"github.com/kdumgr/kdumgr/internal/telemetry"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

const (
	resetKind     = kdumgrv1.OperationKind_OPERATION_KIND_RESET_CLUSTER
	uninstallKind = kdumgrv1.OperationKind_OPERATION_KIND_UNINSTALL
)

// fixture has the cluster "edge" with the instances nf0 to nf9, and a real Runner. It stands in for lifecycle:
// each uninstall takes ten seconds. It must be used in a synctest bubble.
type fixture struct {
	*Service
	t *testing.T
	// failures has the error of an uninstall or its dry run, by the instance's name.
	failures map[string]error
}

func newFixture(t *testing.T) *fixture {
	records, err := store.OpenBolt(filepath.Join(t.TempDir(), "kdumgr.db"))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, records.Close()) })
	require.NoError(t, records.CreateCluster(t.Context(), &recordv1.Cluster{Cluster: &kdumgrv1.Cluster{Id: "edge"}}))
	for i := range 10 {
		instance := &kdumgrv1.Instance{ClusterId: "edge", Namespace: "core", Name: fmt.Sprint("nf", i)}
		require.NoError(t, records.PutInstance(t.Context(), &recordv1.Instance{Instance: instance}))
	}
	f := &fixture{t: t, failures: map[string]error{}}
	limit := quota.Quota{Total: 20, PerCluster: 20}
	settings := operation.Settings{LeaseTTL: time.Hour, Retention: time.Hour, Queue: limit, Workers: limit}
	handlers := operation.Handlers{resetKind: f.runOnlyUninstalls, uninstallKind: f.runUninstall}
	runner := operation.New(settings, records, slog.New(slog.DiscardHandler), telemetry.NewMetrics(nil))
	runner.Register(handlers)
	f.Service = &Service{store: records, lifecycle: f, operations: runner}
	runner.Start()
	t.Cleanup(runner.Close)
	return f
}

// runOnlyUninstalls is a reset without the steps that need a cluster or a file store.
func (f *fixture) runOnlyUninstalls(ctx context.Context, run *operation.Run) error {
	instances, err := f.instancesOn(ctx, "edge")
	if err != nil {
		return err
	}
	return kdu.FromContextError(ctx, f.runUninstalls(ctx, run, instances), "")
}

func (f *fixture) runUninstall(ctx context.Context, run *operation.Run) error {
	select {
	case <-time.After(10 * time.Second):
		return f.failures[run.Target().Name]
	case <-ctx.Done():
		return kdu.FromContextError(ctx, ctx.Err(), "")
	}
}

func (f *fixture) SubmitChildUninstall(ctx context.Context, child lifecycle.Child, target kdu.Target, _ *kdumgrv1.Options,
) (kdu.OperationID, error) {
	record, err := f.operations.Submit(ctx, &kdumgrv1.UninstallRequest{Async: true}, target, func(context.Context) (operation.Spec, error) {
		return operation.Spec{Kind: uninstallKind, Target: target, Timeout: time.Hour, Parent: child.Parent}, nil
	})
	return kdu.OperationID(record.GetOperation().GetId()), err
}

func (f *fixture) DryRunUninstall(_ context.Context, _ *recordv1.Member, target kdu.Target) ([]*kdumgrv1.Change, []string, error) {
	return []*kdumgrv1.Change{{Name: target.Name}}, nil, f.failures[target.Name]
}

func (f *fixture) startReset() kdu.OperationID {
	resp, err := f.ResetCluster(f.t.Context(), &kdumgrv1.ResetClusterRequest{ClusterId: "edge", Async: true})
	require.NoError(f.t, err)
	return kdu.OperationID(resp.GetOperation().GetId())
}

// countUninstalls returns how many uninstalls are in a state, or in any state if it is zero.
func (f *fixture) countUninstalls(state kdumgrv1.OperationState) int {
	synctest.Wait()
	records, err := f.store.Operations(f.t.Context(), store.OperationFilter{Kind: uninstallKind, State: state}, store.Page{Limit: 100})
	require.NoError(f.t, err)
	return len(records)
}

// result waits for an operation's end, and returns its error.
func (f *fixture) result(id kdu.OperationID) error {
	var op *kdumgrv1.Operation
	require.NoError(f.t, f.operations.Watch(f.t.Context(), id, func(record *recordv1.Operation) error {
		op = record.GetOperation()
		return nil
	}))
	return kdu.OperationError(op)
}

func TestResetUninstallsEightAtATimeAndReturnsTheFirstFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		f.failures["nf3"], f.failures["nf9"] = kdu.Errorf(kdu.HookFailed, "the hook exited"), kdu.Errorf(kdu.Timeout, "timed out")
		id := f.startReset()
		require.Equal(t, 8, f.countUninstalls(0))

		err := f.result(id)
		require.True(t, kdu.Is(err, kdu.HookFailed), err)
		require.Regexp(t, `^uninstall .*"nf3".*: the hook exited$`, err.Error())
		require.Equal(t, 8, f.countUninstalls(kdumgrv1.OperationState_OPERATION_STATE_SUCCEEDED))
	})
}

func TestResetDoesNotWaitForABusyInstance(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		_, err := f.SubmitChildUninstall(t.Context(), lifecycle.Child{}, kdu.Target{Cluster: "edge", Namespace: "core", Name: "nf0"}, nil)
		require.NoError(t, err)
		require.True(t, kdu.Is(f.result(f.startReset()), kdu.Busy))
	})
}

func TestCancelledResetLetsItsUninstallsFinishAndStartsNoMore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		id := f.startReset()
		synctest.Wait()
		_, err := f.operations.Cancel(t.Context(), id, false)
		require.NoError(t, err)
		require.True(t, kdu.Is(f.result(id), kdu.Cancelled))
		require.Equal(t, 8, f.countUninstalls(kdumgrv1.OperationState_OPERATION_STATE_RUNNING))

		time.Sleep(15 * time.Second)
		require.Equal(t, 8, f.countUninstalls(kdumgrv1.OperationState_OPERATION_STATE_SUCCEEDED))
		require.Equal(t, 8, f.countUninstalls(0))
	})
}

func TestDryRunOfAResetSaysWhatWouldGoAndWhatWouldStay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		req := &kdumgrv1.ResetClusterRequest{ClusterId: "edge", ValidateOnly: true}
		resp, err := f.ResetCluster(t.Context(), req)
		require.NoError(t, err)
		require.Len(t, resp.GetInstances(), 10)
		require.Empty(t, resp.GetChanges())
		require.Contains(t, fmt.Sprint(resp.GetWarnings()), "core/nf0, core/nf1")

		req.UninstallInstances = true
		resp, err = f.ResetCluster(t.Context(), req)
		require.NoError(t, err)
		require.Len(t, resp.GetChanges(), 10)
		require.Empty(t, resp.GetWarnings())

		f.failures["nf8"] = kdu.Errorf(kdu.ClusterUnreachable, "no answer")
		_, err = f.ResetCluster(t.Context(), req)
		require.True(t, kdu.Is(err, kdu.ClusterUnreachable))

		req.Force = true
		resp, err = f.ResetCluster(t.Context(), req)
		require.NoError(t, err)
		require.Len(t, resp.GetChanges(), 8)
		require.Regexp(t, `no answer.*: core/nf8, core/nf9`, fmt.Sprint(resp.GetWarnings()))
		require.Zero(t, f.countUninstalls(0))
	})
}
