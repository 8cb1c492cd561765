package operation

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/retry"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

const (
	// maxDeaths is how many servers may die on an operation before it is taken for the cause.
	maxDeaths = 4
	// handOverTime bounds each of the two waits of a handover: for the handler, and for the store.
	handOverTime = 2 * time.Second
	// resumed is the event of a takeover.
	resumed = "resumed"
)

// execute takes the operation to its end or, if the lease ends first, hands it over.
func (r *Run) execute() {
	finished := make(chan bool, 1)
	go func() { finished <- r.finish() }()
	select {
	case r.ended = <-finished:
	case <-r.leased.Done():
		// A template cannot be interrupted. Without its lease it can do no harm either.
		select {
		case r.ended = <-finished:
		case <-time.After(handOverTime):
		}
	}
	r.lease.GiveUp()
	var unreleased error
	if !r.ended {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(r.leased), handOverTime)
		defer cancel()
		unreleased = r.release(ctx)
		r.log.InfoContext(ctx, "operation suspended", "handed_over", unreleased == nil)
	}
	r.runner.mu.Lock()
	delete(r.runner.runs, r.id)
	r.runner.mu.Unlock()
	close(r.done)
	if unreleased != nil {
		// Until the store hears of it, this server counts as having died.
		_ = retry.WhileStoreUnavailable(r.runner.ctx, r.release)
	}
}

func (r *Run) release(ctx context.Context) error { return r.runner.leases.Release(ctx, r.id, r.epoch) }

// finish reports whether it has recorded the operation's end.
func (r *Run) finish() (ended bool) {
	ctx, cancel := context.WithDeadline(r.beginMeasures(r.work), r.Journal().GetDeadline().AsTime())
	defer func() { r.endMeasures(ended) }()
	defer cancel()
	op := r.Record.GetOperation()
	r.runner.metrics.Queued.Inc()
	r.runner.workers.Acquire(r.EnterPhase(ctx, phaseQueue), r.target.Cluster)
	r.runner.metrics.Queued.Dec()
	r.leavePhase()
	defer r.runner.workers.Release(r.target.Cluster)

	op.State = kdumgrv1.OperationState_OPERATION_STATE_RUNNING
	message := resumed
	if op.StartTime == nil {
		op.StartTime, message = timestamppb.Now(), "started"
	}
	if r.Checkpoint(message) != nil {
		return false
	}
	r.log.InfoContext(ctx, "operation "+message, "epoch", r.epoch)
	failure := r.handle(ctx)
	return !errors.Is(failure, kdu.ErrSuspended) && r.end(failure) == nil
}

// handle calls the handler. After too many deaths that only gets to mark its revision failed, and if
// even that kills a server, it is not called again.
func (r *Run) handle(ctx context.Context) (err error) {
	if deaths := len(r.Journal().GetDeaths()); deaths >= maxDeaths {
		abandoned := kdu.Errorf(kdu.Interrupted, "%d servers died while running the operation, so it was given up", deaths)
		if deaths > maxDeaths {
			r.Record.Unsettled = true
			return abandoned
		}
		r.interrupt(abandoned, true)
	}
	defer func() {
		if recovered := recover(); recovered != nil {
			r.Record.Unsettled = true
			err = fmt.Errorf("panic: %v\n%s", recovered, debug.Stack())
		}
	}()
	return r.runner.handlers[r.Record.GetOperation().GetKind()](ctx, r)
}

// end records the outcome and frees the target. The request goes, as it may hold secrets.
func (r *Run) end(failure error) error {
	if err := r.lease.Check(); err != nil {
		return err
	}
	op, now, message := r.Record.GetOperation(), time.Now(), "succeeded"
	r.Record.Request, r.Record.Journal = nil, nil
	op.State, op.EndTime = kdumgrv1.OperationState_OPERATION_STATE_SUCCEEDED, timestamppb.New(now)
	op.CancelRequested = kdu.Is(context.Cause(r.work), kdu.Cancelled)
	if failure != nil {
		told := kdu.AsError(failure)
		if told.Reason == kdu.Internal {
			r.log.ErrorContext(r.leased, "internal error", "error", failure)
			told.Message = fmt.Sprintf("internal error: see the server's log for operation %s", r.id)
		}
		op.State, op.Error, message = kdumgrv1.OperationState_OPERATION_STATE_FAILED, told.Proto(), "failed: "+told.Message
		if told.Reason == kdu.Cancelled {
			op.State, message = kdumgrv1.OperationState_OPERATION_STATE_CANCELLED, told.Message
		}
		r.SetDiagnosis(told.Diagnosis)
	}
	addEvent(r.Record, message, nil)
	r.ending.Store(true)
	err := r.write(func(ctx context.Context) error {
		return r.runner.leases.End(ctx, r.Record, r.epoch, now.Add(r.runner.settings.Retention))
	})
	if err == nil {
		r.log.InfoContext(r.leased, "operation ended", "state", op.GetState().String(), "reason", op.GetError().GetReason())
	}
	return err
}
