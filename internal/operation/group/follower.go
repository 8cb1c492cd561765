package group

import (
	"context"
	"sync"
	"time"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/lease"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	"github.com/kdumgr/kdumgr/internal/retry"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// report is what a follower tells Group.Run: that its child was accepted, is waiting, or has ended.
type report struct {
	task    *Task
	id      kdu.OperationID
	waiting *kdumgrv1.OperationEvent
	// ended marks a follower's last report. That report has the child's last record, or the error
	// that kept the follower from submitting or following the child.
	ended  bool
	record *recordv1.Operation
	err    error
}

// follower submits one task's child and follows the child to its end. It runs on its own goroutine,
// and never writes to the task.
type follower struct {
	group Group
	task  *Task
	// id is empty until the child is accepted.
	id      kdu.OperationID
	reports chan<- report
}

// run returns when the child has ended or ctx has. parentCtx ends when the parent is stopped, which may be earlier.
func (f *follower) run(ctx, parentCtx context.Context) {
	if f.id == "" {
		var err error
		f.id, err = f.submit(ctx, parentCtx)
		if err != nil {
			f.send(ctx, report{ended: true, err: err})
			return
		}
		f.send(ctx, report{})
	}
	record, err := f.follow(ctx, parentCtx)
	f.send(ctx, report{ended: true, record: record, err: err})
}

func (f *follower) send(ctx context.Context, r report) {
	r.task, r.id = f.task, f.id
	select {
	case f.reports <- r:
	case <-ctx.Done():
	}
}

// submit calls Task.Submit, and retries as Task.SubmitTimeout says until the parent is stopped.
func (f *follower) submit(ctx, parentCtx context.Context) (kdu.OperationID, error) {
	deadline := time.Now().Add(f.task.SubmitTimeout)
	pauses := retry.NewBackoff()
	for {
		if err := lease.FromContext(ctx).Check(); err != nil {
			return "", err
		}
		id, err := f.task.Submit(ctx)
		if !f.shouldRetry(err, deadline) {
			return id, err
		}
		if !retry.Sleep(parentCtx, pauses.NextBackOff()) {
			return "", kdu.FromContextError(parentCtx, parentCtx.Err(), "")
		}
	}
}

func (f *follower) shouldRetry(err error, deadline time.Time) bool {
	switch {
	case kdu.Is(err, kdu.QueueFull), kdu.Is(err, kdu.MemoryFull):
		// The child's siblings may be what fills the queue.
		return true
	case f.task.SubmitTimeout == 0:
		return false
	case kdu.Is(err, kdu.Busy):
		return !time.Now().After(deadline)
	}
	return kdu.Is(err, kdu.StoreUnavailable)
}

// follow reports each event in which the child waits for objects, and returns the child's last record.
func (f *follower) follow(ctx, parentCtx context.Context) (*recordv1.Operation, error) {
	var canceller sync.WaitGroup
	defer canceller.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	if f.group.OnStop == CancelChildren {
		canceller.Go(func() { f.cancelWithParent(ctx, parentCtx) })
	}

	var last *recordv1.Operation
	var reported int32
	err := f.group.Runner.Watch(ctx, f.id, func(record *recordv1.Operation) error {
		last = record
		events := record.GetEvents()
		event := events[len(events)-1]
		if len(event.GetAwaited()) > 0 && event.GetNumber() != reported {
			reported = event.GetNumber()
			f.send(ctx, report{waiting: event})
		}
		return nil
	})
	return last, err
}

// cancelWithParent cancels the child when parentCtx ends, unless ctx ends first.
func (f *follower) cancelWithParent(ctx, parentCtx context.Context) {
	select {
	case <-ctx.Done():
		return
	case <-parentCtx.Done():
	}
	// This fails only if the child or the parent's lease has ended, and then there is nothing to cancel.
	_ = retry.WhileStoreUnavailable(ctx, func(ctx context.Context) error {
		// Losing the lease also ends parentCtx. The child must then go on, for the server that resumes the parent.
		if err := lease.FromContext(ctx).Check(); err != nil {
			return err
		}
		_, err := f.group.Runner.Cancel(ctx, f.id, f.group.Parent.SkipUndo())
		return err
	})
}
