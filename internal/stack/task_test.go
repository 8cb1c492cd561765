package stack

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/operation"
	"github.com/kdumgr/kdumgr/internal/operation/group"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	"github.com/kdumgr/kdumgr/internal/quota"
	"github.com/kdumgr/kdumgr/internal/store"
	"github.com/kdumgr/kdumgr/internal/telemetry"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// tasksWith returns the tasks of apps that are named a, b, c and so on.
func tasksWith(outcomes ...kdumgrv1.AppOutcome) (tasks []*appTask) {
	for i, outcome := range outcomes {
		tasks = append(tasks, newAppTask(&kdumgrv1.StackApp{Name: string(rune('a' + i)), Outcome: outcome}, nil))
	}
	return tasks
}

func newTestRun() *stackRun {
	return &stackRun{run: &operation.Run{Record: &recordv1.Operation{Operation: &kdumgrv1.Operation{}}}, maxFailures: 2}
}

func TestChildsResultBecomesTheAppsOutcome(t *testing.T) {
	child := func(revision int32, isUnchanged bool) *recordv1.Operation {
		return &recordv1.Operation{
			Operation: &kdumgrv1.Operation{Unchanged: isUnchanged, Warnings: []string{"careful"}},
			Result:    &recordv1.Operation_Instance{Instance: &kdumgrv1.Instance{Revision: revision}},
		}
	}
	for name, test := range map[string]struct {
		task       group.Task
		uninstalls bool
		event      string
		outcome    kdumgrv1.AppOutcome
		revision   int32
		reason     string
		warning    string
	}{
		"accepted":  {task: group.Task{State: group.Running}, event: "a: operation 7", outcome: running, revision: 5},
		"install":   {task: group.Task{State: group.Succeeded, Record: child(1, false)}, outcome: installed, revision: 1, warning: "a: careful"},
		"upgrade":   {task: group.Task{State: group.Succeeded, Record: child(6, false)}, outcome: upgraded, revision: 6, warning: "a: careful"},
		"no change": {task: group.Task{State: group.Succeeded, Record: child(1, true)}, outcome: unchanged, revision: 1, warning: "a: careful"},
		"uninstall": {task: group.Task{State: group.Succeeded}, uninstalls: true, outcome: removed},
		"cluster was reset": {
			task: group.Task{State: group.Succeeded, Err: kdu.Errorf(kdu.ClusterNotFound, "gone")}, uninstalls: true,
			outcome: removed, revision: 5, warning: "no longer registered",
		},
		"failure": {
			task:  group.Task{State: group.Failed, Err: kdu.Errorf(kdu.HookFailed, "the hook exited")},
			event: "a failed: the hook exited", outcome: failed, revision: 5, reason: "HOOK_FAILED",
		},
		"cancellation": {
			task:    group.Task{State: group.Cancelled, Err: kdu.Errorf(kdu.Cancelled, "by hand")},
			outcome: cancelled, revision: 5, reason: "CANCELLED",
		},
	} {
		t.Run(name, func(t *testing.T) {
			r, app := newTestRun(), &kdumgrv1.StackApp{Name: "a", Outcome: running, Revision: 5}
			test.task.ID = "7"
			event := r.updateApp(&appTask{Task: &test.task, app: app, uninstalls: test.uninstalls}, nil)

			require.Equal(t, cmp.Or(test.event, "a "+outcomeName(test.outcome)), event)
			require.Equal(t, test.outcome, app.GetOutcome())
			require.Equal(t, test.revision, app.GetRevision())
			require.Equal(t, test.reason, app.GetError().GetReason())
			require.Equal(t, "7", app.GetOperationId())
			require.Contains(t, fmt.Sprint(r.run.Record.GetOperation().GetWarnings()), cmp.Or(test.warning, "[]"))
			require.Equal(t, test.task.State, taskState(app.GetOutcome()), "a resumed operation must find the task in the same state")
		})
	}
}

func TestSkippedAppsSayWhy(t *testing.T) {
	tasks := tasksWith(pending, pending, pending, pending)
	tasks[1].Err = &group.DependencyError{Dependency: &group.Task{Name: "db"}}
	tasks[2].Err = group.ErrTooManyFailures
	tasks[3].Err = kdu.Errorf(kdu.Cancelled, "by hand")
	byTask := map[*group.Task]*appTask{}
	for _, task := range tasks {
		byTask[task.Task] = task
	}
	progress := group.Progress{Started: []*group.Task{tasks[0].Task}, Skipped: []*group.Task{tasks[1].Task, tasks[2].Task, tasks[3].Task}}

	require.Equal(t, "starting a", newTestRun().updateApps(progress, byTask))
	require.Equal(t, running, tasks[0].app.GetOutcome())
	for i, want := range map[int]struct{ reason, message string }{
		1: {"APP_FAILED", `follow "db"`}, 2: {"APP_FAILED", "max_failures (2)"}, 3: {"CANCELLED", "by hand"},
	} {
		require.Equal(t, skipped, tasks[i].app.GetOutcome())
		require.Equal(t, want.reason, tasks[i].app.GetError().GetReason())
		require.Contains(t, tasks[i].app.GetError().GetMessage(), want.message)
	}
}

func TestSummaryNamesEachCauseAndTheSkippedApps(t *testing.T) {
	require.NoError(t, summarizeFailures(t.Context(), tasksWith(installed, unchanged, removed)))

	tasks := tasksWith(installed, failed, cancelled, skipped, skipped)
	tasks[1].app.Error = kdu.Errorf(kdu.HookFailed, "the hook exited").Proto()
	tasks[2].app.Error = kdu.Errorf(kdu.Cancelled, "by hand").Proto()
	err := summarizeFailures(t.Context(), tasks)
	require.ErrorContains(t, err, "b failed: the hook exited; c cancelled: by hand. Skipped: d, e")
	require.True(t, kdu.Is(err, kdu.AppFailed))

	ctx, cancel := context.WithCancelCause(t.Context())
	cancel(kdu.Errorf(kdu.Cancelled, "the operation was cancelled"))
	err = summarizeFailures(ctx, tasks)
	require.ErrorContains(t, err, "the operation was cancelled: b failed")
	require.True(t, kdu.Is(err, kdu.Cancelled))
}

func TestAbortSkipsEveryAppAndReturnsItsCause(t *testing.T) {
	records, err := store.OpenBolt(filepath.Join(t.TempDir(), "kdumgr.db"))
	require.NoError(t, err)
	defer func() { require.NoError(t, records.Close()) }()
	one := quota.Quota{Total: 1, PerCluster: 1}
	settings := operation.Settings{LeaseTTL: time.Hour, Retention: time.Hour, Queue: one, Workers: one}
	const kind = kdumgrv1.OperationKind_OPERATION_KIND_APPLY_STACK
	tasks, noNamespace := tasksWith(pending, pending), kdu.Errorf(kdu.ClusterForbidden, "cannot create the namespace")
	runner := operation.New(settings, records, slog.New(slog.DiscardHandler), telemetry.NewMetrics(nil))
	runner.Register(operation.Handlers{kind: func(ctx context.Context, run *operation.Run) error {
		return (&stackRun{Service: &Service{}, run: run, maxParallel: 1}).abortTasks(ctx, tasks, noNamespace)
	}})
	defer runner.Close()

	_, err = runner.Submit(t.Context(), &kdumgrv1.ApplyStackRequest{}, testStack, func(context.Context) (operation.Spec, error) {
		return operation.Spec{Kind: kind, Target: testStack, Timeout: time.Hour}, nil
	})
	require.EqualError(t, err, "cannot create the namespace")
	require.True(t, kdu.Is(err, kdu.ClusterForbidden))
	for _, task := range tasks {
		require.Equal(t, skipped, task.app.GetOutcome())
		require.EqualValues(t, kdu.ClusterForbidden, task.app.GetError().GetReason())
	}
}
