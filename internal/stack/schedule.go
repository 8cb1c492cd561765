package stack

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/lease"
	"github.com/kdumgr/kdumgr/internal/lifecycle"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// The outcomes.
const (
	pending   = kdumgrv1.AppOutcome_APP_OUTCOME_PENDING
	running   = kdumgrv1.AppOutcome_APP_OUTCOME_RUNNING
	installed = kdumgrv1.AppOutcome_APP_OUTCOME_INSTALLED
	upgraded  = kdumgrv1.AppOutcome_APP_OUTCOME_UPGRADED
	unchanged = kdumgrv1.AppOutcome_APP_OUTCOME_UNCHANGED
	removed   = kdumgrv1.AppOutcome_APP_OUTCOME_REMOVED
	kept      = kdumgrv1.AppOutcome_APP_OUTCOME_KEPT
	failed    = kdumgrv1.AppOutcome_APP_OUTCOME_FAILED
	skipped   = kdumgrv1.AppOutcome_APP_OUTCOME_SKIPPED
	cancelled = kdumgrv1.AppOutcome_APP_OUTCOME_CANCELLED
)

func word(outcome kdumgrv1.AppOutcome) string {
	return strings.ToLower(strings.TrimPrefix(outcome.String(), "APP_OUTCOME_"))
}

// task is one child operation. Its app's outcome says how far it has come.
type task struct {
	app   *kdumgrv1.StackApp
	after []*task
	// submit has the child accepted, or finds that it was.
	submit func(context.Context, lifecycle.Child) (kdu.OperationID, error)
	// timeout is how long it may be kept from being accepted.
	timeout time.Duration
	removes bool
	// awaited is what its child last waited for.
	awaited []*kdumgrv1.Resource
}

func (t *task) open() bool { return t.app.GetOutcome() == pending || t.app.GetOutcome() == running }

func (t *task) fellShort() bool {
	return slices.Contains([]kdumgrv1.AppOutcome{failed, skipped, cancelled}, t.app.GetOutcome())
}

// runAll starts each task as soon as those before it have succeeded, and returns when none is left.
// Each must come after them in the list. With an obstacle, none starts that has not.
func (w *work) runAll(ctx context.Context, tasks []*task, obstacle error) error {
	var children sync.WaitGroup
	defer children.Wait()
	// A cancelled stack still waits for its children, which undo themselves.
	leased, cancel := lease.Detach(ctx, time.Time{})
	defer cancel()
	reports, following := make(chan report, 2*len(tasks)), map[*task]bool{}
	waits := make(chan wait)
	for event := ""; ; {
		if starting := w.advance(tasks, cmp.Or(kdu.FromContextError(ctx, ctx.Err(), ""), obstacle)); len(starting) > 0 {
			event = strings.TrimPrefix(event+"; starting "+kdu.Enumerate(starting, ", "), "; ")
		}
		if event != "" {
			if err := w.run.Checkpoint(event, awaitedBy(tasks)...); err != nil {
				return err
			}
		}
		for _, t := range tasks {
			if t.app.GetOutcome() == running && !following[t] {
				following[t] = true
				child := &child{work: w, task: t, id: kdu.OperationID(t.app.GetOperationId()), reports: reports, waits: waits}
				children.Go(func() { child.run(ctx, leased) })
			}
		}
		if !slices.ContainsFunc(tasks, (*task).open) {
			return summary(ctx, tasks, obstacle)
		}
		select {
		case next := <-waits:
			next.task.awaited, event = next.event.GetAwaited(), next.task.app.GetName()+": "+next.event.GetMessage()
		case next := <-reports:
			if lease.FromContext(ctx).Check() != nil || kdu.Is(next.err, kdu.ShuttingDown) {
				return kdu.ErrSuspended
			}
			event = w.note(next)
		}
	}
}

func awaitedBy(tasks []*task) (all []*kdumgrv1.Resource) {
	for _, t := range tasks {
		if t.open() {
			all = append(all, t.awaited...)
		}
	}
	return all
}

// advance skips what cannot start any more, marks what can as running, and returns the names of those.
func (w *work) advance(tasks []*task, stop error) (starting []string) {
	counts := map[kdumgrv1.AppOutcome]int{}
	for _, t := range tasks {
		counts[t.app.GetOutcome()]++
	}
	for _, t := range tasks {
		if t.app.GetOutcome() != pending {
			continue
		}
		skip := func(why string) { t.app.Outcome, t.app.Error = skipped, kdu.Errorf(kdu.AppFailed, "%s", why).Proto() }
		switch short := slices.IndexFunc(t.after, (*task).fellShort); {
		case stop != nil:
			t.app.Outcome, t.app.Error = skipped, kdu.AsError(stop).Proto()
		case short >= 0:
			skip(fmt.Sprintf("it has to follow %q, which did not succeed", t.after[short].app.GetName()))
		case w.maxFailures > 0 && counts[failed] >= w.maxFailures:
			skip(fmt.Sprintf("max_failures (%d) was reached", w.maxFailures))
		case counts[running] < w.width && !slices.ContainsFunc(t.after, (*task).open):
			t.app.Outcome, starting = running, append(starting, t.app.GetName())
			counts[running]++
		}
	}
	return starting
}

// note gives a task's app what its child reports, and returns that as an event.
func (w *work) note(r report) (event string) {
	app, op := r.task.app, r.record.GetOperation()
	app.OperationId = string(r.id)
	w.run.Warn(about(app, op.GetWarnings())...)
	switch err := cmp.Or(r.err, kdu.OperationError(op)); {
	case r.record == nil && err == nil:
		return fmt.Sprintf("%s: operation %s", app.GetName(), r.id)
	case r.task.removes && kdu.Is(err, kdu.ClusterNotFound):
		w.run.Warn(about(app, []string{"its release stays, as its cluster is no longer registered"})...)
		app.Outcome = removed
	case kdu.Is(err, kdu.Cancelled):
		app.Outcome, app.Error = cancelled, kdu.AsError(err).Proto()
	case err != nil:
		app.Outcome, app.Error = failed, kdu.AsError(err).Proto()
		w.run.SetDiagnosis(op.GetDiagnosis())
		return fmt.Sprintf("%s failed: %v", app.GetName(), err)
	case r.task.removes:
		app.Outcome, app.Revision = removed, 0
	default:
		app.Revision = r.record.GetInstance().GetRevision()
		app.Outcome = outcomeOf(app.GetRevision() == 1, op.GetUnchanged())
	}
	return app.GetName() + " " + word(app.GetOutcome())
}

func outcomeOf(first, same bool) kdumgrv1.AppOutcome {
	switch {
	case same:
		return unchanged
	case first:
		return installed
	}
	return upgraded
}

// summary returns the error of tasks that did not all succeed.
func summary(ctx context.Context, tasks []*task, obstacle error) error {
	if obstacle != nil || !slices.ContainsFunc(tasks, (*task).fellShort) {
		return obstacle
	}
	var causes, passedOver []string
	for _, t := range tasks {
		if t.app.GetOutcome() == skipped {
			passedOver = append(passedOver, t.app.GetName())
		} else if t.fellShort() {
			causes = append(causes, fmt.Sprintf("%s %s: %s", t.app.GetName(), word(t.app.GetOutcome()), kdu.Shorten(t.app.GetError().GetMessage(), 900)))
		}
	}
	told := kdu.Errorf(kdu.AppFailed, "not all of the stack succeeded")
	if ctx.Err() != nil {
		told = kdu.AsError(kdu.FromContextError(ctx, ctx.Err(), ""))
	}
	if len(causes) > 0 {
		told.Message += ": " + kdu.Enumerate(causes, "; ")
	}
	if len(passedOver) > 0 {
		told.Message += ". Skipped: " + kdu.Enumerate(passedOver, ", ")
	}
	return told
}
