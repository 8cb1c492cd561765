// Package group runs child operations for a parent operation: in the order of their dependencies, a
// limited number at a time, and within a budget of failures. It does not know what the children do.
//
// A group stores nothing. A parent that is resumed builds its tasks again, and either restores their
// states from its own record or lets Task.Submit find the children that already exist.
package group

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/lease"
	"github.com/kdumgr/kdumgr/internal/operation"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// StopPolicy says what happens to the running children when the parent is cancelled or times out.
// Under either policy, no more children start.
type StopPolicy int

const (
	// CancelChildren cancels the running children with the parent's skip_undo, and waits until they have ended.
	CancelChildren StopPolicy = iota
	// LeaveChildren lets the running children finish alone, and returns at once.
	LeaveChildren
)

// Group has the settings with which a parent runs its children.
type Group struct {
	Runner *operation.Runner
	Parent *operation.Run
	// MaxParallel is how many children run at a time. It must be 1 or more.
	MaxParallel int
	// MaxFailures is the number of failed tasks after which no more tasks start. Zero means no limit.
	MaxFailures int
	OnStop      StopPolicy
	// OnProgress is called once at the start and again after each report from a child, always on Run's goroutine.
	// The tasks in Progress.Started are submitted only after it returns, so it can record them first.
	// If it returns an error, Run returns that error and leaves the children running.
	OnProgress func(Progress) error
	// Tick, if not zero, is an interval at which OnProgress is called even without a report.
	Tick time.Duration
}

// Progress says what has changed since the last call of Group.OnProgress.
type Progress struct {
	// Task is the task whose child was accepted, is waiting, or has ended. It is nil in the first call and at a tick.
	Task *Task
	// Waiting is set if Task's child is waiting. It is the child's event that lists the awaited objects.
	Waiting *kdumgrv1.OperationEvent
	// Started and Skipped are the tasks that have just become Running and Skipped.
	Started, Skipped []*Task
}

// Run starts each task once its dependencies have succeeded. Each task must come after its dependencies
// in the list. The parent holds no worker slot meanwhile.
//
// Run returns nil when all tasks have ended, even if some failed: the tasks have the results. It returns
// kdu.ErrSuspended if the parent loses its lease or the server stops; the children are then left for the
// server that resumes the parent. With LeaveChildren, it returns ctx.Err() as soon as ctx ends.
func (g Group) Run(ctx context.Context, tasks []*Task) error {
	defer g.Parent.ReleaseSlot()()
	var followers sync.WaitGroup
	defer followers.Wait()
	followCtx, stopFollowing := g.followContext(ctx)
	defer stopFollowing()

	reports := make(chan report)
	followed := map[*Task]bool{}
	var progress Progress
	ticks := time.Tick(g.Tick)
	for {
		progress.Started, progress.Skipped = g.advance(tasks, kdu.FromContextError(ctx, ctx.Err(), ""))
		if err := g.OnProgress(progress); err != nil {
			return err
		}
		// In a resumed parent, some tasks are Running from the start.
		for _, task := range tasks {
			if task.State == Running && !followed[task] {
				followed[task] = true
				f := &follower{group: g, task: task, id: task.ID, reports: reports}
				followers.Go(func() { f.run(followCtx, ctx) })
			}
		}
		if !slices.ContainsFunc(tasks, (*Task).Unfinished) {
			return interruption(followCtx)
		}

		var next report
		select {
		case next = <-reports:
		case <-ticks:
		case <-followCtx.Done():
		}
		if kdu.Is(next.err, kdu.ShuttingDown) {
			return kdu.ErrSuspended
		}
		if err := interruption(followCtx); err != nil {
			return err
		}
		if next.task != nil {
			next.task.update(next)
		}
		progress = Progress{Task: next.task, Waiting: next.waiting}
	}
}

// followContext returns the context under which children are submitted and followed.
func (g Group) followContext(ctx context.Context) (context.Context, context.CancelFunc) {
	if g.OnStop == LeaveChildren {
		return context.WithCancel(ctx)
	}
	// Cancelled children undo their changes, and the parent waits for that as long as it has its lease.
	return lease.Detach(ctx, time.Time{})
}

// interruption returns the reason why children can no longer be followed under ctx, or nil.
func interruption(ctx context.Context) error {
	// The order matters: a lease that ends between the two reads must not look like a cancellation.
	ctxErr := ctx.Err()
	if err := lease.FromContext(ctx).Check(); err != nil {
		return err
	}
	return ctxErr
}

// advance marks the pending tasks that can start as Running, and those that never can as Skipped.
// stopErr is set once the parent has been cancelled or has timed out.
func (g Group) advance(tasks []*Task, stopErr error) (started, skipped []*Task) {
	var running, failed int
	for _, task := range tasks {
		if task.State == Running {
			running++
		}
		if task.State == Failed {
			failed++
		}
	}
	for _, task := range tasks {
		if task.State != Pending {
			continue
		}
		if err := g.skipReason(task, failed, stopErr); err != nil {
			task.State, task.Err = Skipped, err
			skipped = append(skipped, task)
			continue
		}
		if running < g.MaxParallel && !slices.ContainsFunc(task.DependsOn, (*Task).Unfinished) {
			task.State = Running
			started = append(started, task)
			running++
		}
	}
	return started, skipped
}

// skipReason returns why a pending task will never start, or nil if it still may.
func (g Group) skipReason(task *Task, failed int, stopErr error) error {
	if stopErr != nil {
		return stopErr
	}
	if i := slices.IndexFunc(task.DependsOn, (*Task).Unsuccessful); i >= 0 {
		return &DependencyError{Dependency: task.DependsOn[i]}
	}
	if g.MaxFailures > 0 && failed >= g.MaxFailures {
		return ErrTooManyFailures
	}
	return nil
}
