package stack

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/lease"
	"github.com/kdumgr/kdumgr/internal/operation/group"
	"github.com/kdumgr/kdumgr/internal/retry"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

const (
	// maxCauseBytes is how much of one app's error goes into the stack's error.
	maxCauseBytes = 900
	// A stack of 500 apps saves its progress after 50 changes, and every 10 s.
	appsPerUnsavedChange  = 10
	delayPerUnsavedChange = 200 * time.Millisecond
)

const clusterGoneWarning = "the release was not uninstalled, because its cluster is no longer registered"

// appTask is the child operation of one app. The task's state is copied to the app, which is stored.
type appTask struct {
	*group.Task
	app        *kdumgrv1.StackApp
	uninstalls bool
	// awaited has the objects that the child last waited for.
	awaited []*kdumgrv1.Resource
}

// newAppTask returns a task in the state that the app has reached. The caller sets Submit and DependsOn.
func newAppTask(app *kdumgrv1.StackApp, options *kdumgrv1.Options) *appTask {
	return &appTask{app: app, Task: &group.Task{
		Name: app.GetName(), State: taskState(app.GetOutcome()), ID: kdu.OperationID(app.GetOperationId()),
		// If somebody else is changing the instance, the app waits for its turn.
		SubmitTimeout: kdu.Options{Options: options}.Timeout(),
	}}
}

func (t *appTask) skip(cause error) {
	t.State, t.app.Outcome, t.app.Error = group.Skipped, skipped, kdu.AsError(cause).Proto()
}

// runTasks runs the apps' child operations, and returns an error unless they all succeed.
func (r *stackRun) runTasks(ctx context.Context, tasks []*appTask) error {
	if err := r.findStartedChildren(ctx, tasks); err != nil {
		return err
	}
	if err := r.runGroup(ctx, tasks); err != nil {
		return err
	}
	return summarizeFailures(ctx, tasks)
}

// abortTasks skips the tasks that have not started, and returns cause. In a resumed operation some
// children may be running already, and abortTasks waits for them.
func (r *stackRun) abortTasks(ctx context.Context, tasks []*appTask, cause error) error {
	if err := r.findStartedChildren(ctx, tasks); err != nil {
		return err
	}
	skipCause := cause
	if ctx.Err() != nil {
		skipCause = kdu.FromContextError(ctx, ctx.Err(), "")
	}
	for _, task := range tasks {
		if task.State == group.Pending {
			task.skip(skipCause)
		}
	}
	if err := r.runGroup(ctx, tasks); err != nil {
		return err
	}
	return cause
}

// findStartedChildren is for a resumed operation, whose record may lack the children that were started after its last save.
func (r *stackRun) findStartedChildren(ctx context.Context, tasks []*appTask) error {
	ctx, cancel := lease.Detach(ctx, time.Time{})
	defer cancel()
	for _, task := range tasks {
		if task.State != group.Pending || !r.run.Resumed() {
			continue
		}
		err := retry.WhileStoreUnavailable(ctx, func(ctx context.Context) (err error) {
			task.ID, err = r.lifecycle.FindChild(ctx, r.run.ID(), instanceOf(task.app))
			return err
		})
		if err != nil {
			return kdu.FromContextError(ctx, err, "looking for the apps' operations")
		}
		if task.ID != "" {
			task.State, task.app.Outcome = group.Running, running
		}
	}
	return nil
}

// runGroup runs the tasks to their end, and puts each change into the operation's record together with an event.
//
// The record grows with the apps, so saving each change would cost the square of their number. A large stack saves less often.
func (r *stackRun) runGroup(ctx context.Context, tasks []*appTask) error {
	var groupTasks []*group.Task
	byTask := map[*group.Task]*appTask{}
	for _, task := range tasks {
		groupTasks = append(groupTasks, task.Task)
		byTask[task.Task] = task
	}
	changesPerSave, unsaved := len(tasks)/appsPerUnsavedChange, 0
	save := func() error {
		if unsaved == 0 {
			return nil
		}
		unsaved = 0
		return r.run.Save()
	}
	err := group.Group{
		Runner: r.operations, Parent: r.run, MaxParallel: r.maxParallel, MaxFailures: r.maxFailures, OnStop: group.CancelChildren,
		Tick: time.Duration(changesPerSave) * delayPerUnsavedChange,
		OnProgress: func(progress group.Progress) error {
			if event := r.updateApps(progress, byTask); event != "" {
				r.run.AddEvent(event, awaitedObjects(tasks)...)
				unsaved++
			}
			if progress.Task != nil && unsaved < changesPerSave {
				return nil
			}
			return save()
		},
	}.Run(ctx, groupTasks)
	if err != nil {
		return err
	}
	return save()
}

// updateApps copies the group's progress to the apps. It returns the text of an event, which may be empty.
func (r *stackRun) updateApps(progress group.Progress, byTask map[*group.Task]*appTask) string {
	var parts []string
	if progress.Task != nil {
		parts = append(parts, r.updateApp(byTask[progress.Task], progress.Waiting))
	}
	for _, task := range progress.Skipped {
		byTask[task].skip(r.skipError(task.Err))
	}
	var started []string
	for _, task := range progress.Started {
		byTask[task].app.Outcome = running
		started = append(started, task.Name)
	}
	if len(started) > 0 {
		parts = append(parts, "starting "+kdu.Enumerate(started, ", "))
	}
	return strings.Join(parts, "; ")
}

// updateApp notes that an app's child was accepted, is waiting or has ended, and returns the text of an event.
func (r *stackRun) updateApp(task *appTask, waiting *kdumgrv1.OperationEvent) string {
	app := task.app
	app.OperationId = string(task.ID)
	if waiting != nil {
		task.awaited = waiting.GetAwaited()
		return app.GetName() + ": " + waiting.GetMessage()
	}
	if task.Unfinished() {
		return fmt.Sprintf("%s: operation %s", app.GetName(), task.ID)
	}

	child := task.Record.GetOperation()
	r.run.Warn(prefixWithApp(app, child.GetWarnings()...)...)
	switch {
	case task.State == group.Failed:
		app.Outcome, app.Error = failed, kdu.AsError(task.Err).Proto()
		r.run.SetDiagnosis(child.GetDiagnosis())
		return fmt.Sprintf("%s failed: %v", app.GetName(), task.Err)
	case task.State == group.Cancelled:
		app.Outcome, app.Error = cancelled, kdu.AsError(task.Err).Proto()
	case task.uninstalls && kdu.Is(task.Err, kdu.ClusterNotFound):
		r.run.Warn(prefixWithApp(app, clusterGoneWarning)...)
		app.Outcome = removed
	case task.uninstalls:
		app.Outcome, app.Revision = removed, 0
	default:
		app.Revision = task.Record.GetInstance().GetRevision()
		// The first release of kdumgr does not say whether it has installed.
		isFirstRevision := app.GetRevision() == 1 && task.Record.GetInstance().GetOperationId() == ""
		app.Outcome = deployOutcome(isFirstRevision || task.Record.GetInstalled(), child.GetUnchanged())
	}
	return app.GetName() + " " + outcomeName(app.GetOutcome())
}

// skipError turns the group's reason for skipping a task into the app's error.
func (r *stackRun) skipError(cause error) error {
	if blocked, ok := errors.AsType[*group.DependencyError](cause); ok {
		return kdu.Errorf(kdu.AppFailed, "this app has to follow %q, which did not succeed", blocked.Dependency.Name)
	}
	if errors.Is(cause, group.ErrTooManyFailures) {
		return kdu.Errorf(kdu.AppFailed, "this app was not started, because max_failures (%d) was reached", r.maxFailures)
	}
	return cause
}

// awaitedObjects returns the objects that the running children are waiting for.
func awaitedObjects(tasks []*appTask) []*kdumgrv1.Resource {
	var objects []*kdumgrv1.Resource
	for _, task := range tasks {
		if task.Unfinished() {
			objects = append(objects, task.awaited...)
		}
	}
	return objects
}

// summarizeFailures returns an error that names each app that did not succeed, or nil if there is none.
// Its reason is AppFailed, unless the stack's operation was cancelled or timed out.
func summarizeFailures(ctx context.Context, tasks []*appTask) error {
	var causes, skippedApps []string
	for _, task := range tasks {
		app := task.app
		switch {
		case task.State == group.Skipped:
			skippedApps = append(skippedApps, app.GetName())
		case task.Unsuccessful():
			cause := kdu.Shorten(app.GetError().GetMessage(), maxCauseBytes)
			causes = append(causes, fmt.Sprintf("%s %s: %s", app.GetName(), outcomeName(app.GetOutcome()), cause))
		}
	}
	if len(causes) == 0 && len(skippedApps) == 0 {
		return nil
	}
	summary := kdu.Errorf(kdu.AppFailed, "some of the stack's apps did not succeed")
	if ctx.Err() != nil {
		summary = kdu.AsError(kdu.FromContextError(ctx, ctx.Err(), ""))
	}
	if len(causes) > 0 {
		summary.Message += ": " + kdu.Enumerate(causes, "; ")
	}
	if len(skippedApps) > 0 {
		summary.Message += ". Skipped: " + kdu.Enumerate(skippedApps, ", ")
	}
	return summary
}
