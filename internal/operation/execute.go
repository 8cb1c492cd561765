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
	// maxCrashes is how many servers may crash while running an operation before the operation is blamed and failed.
	maxCrashes = 4
	// handoverTimeout limits each of the two waits of a handover: for the handler to return, and for the store to
	// release the lease.
	handoverTimeout = 2 * time.Second
	// eventResumed is the message of the event that is added when a server takes a running operation over.
	eventResumed = "resumed"
)

// execute runs the operation to its end. If the lease ends first, it hands the operation over to the next server.
func (r *Run) execute() {
	r.ended = r.runWhileLeased()
	r.lease.GiveUp()
	var releaseErr error
	if !r.ended {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(r.leaseCtx), handoverTimeout)
		defer cancel()
		releaseErr = r.releaseLease(ctx)
		r.log.InfoContext(ctx, "operation suspended", "handed_over", releaseErr == nil)
	}
	r.runner.mu.Lock()
	delete(r.runner.runs, r.id)
	r.runner.mu.Unlock()
	close(r.done)
	if releaseErr != nil {
		// Keep trying: until the release is stored, other servers count this run as a crash.
		_ = retry.WhileStoreUnavailable(r.runner.ctx, r.releaseLease)
	}
}

func (r *Run) releaseLease(ctx context.Context) error {
	return r.runner.leases.Release(ctx, r.id, r.epoch)
}

// runWhileLeased calls runToEnd, but stops waiting for it shortly after the lease has ended. A handler that
// cannot be interrupted is left behind. Without the lease, that handler can write nothing.
func (r *Run) runWhileLeased() (ended bool) {
	result := make(chan bool, 1)
	go func() { result <- r.runToEnd() }()
	select {
	case ended := <-result:
		return ended
	case <-r.leaseCtx.Done():
	}
	select {
	case ended := <-result:
		return ended
	case <-time.After(handoverTimeout):
		return false
	}
}

// runToEnd waits for a worker slot, calls the handler and stores the outcome. It returns false if the lease was
// lost before the outcome was stored.
func (r *Run) runToEnd() (ended bool) {
	ctx, cancel := context.WithDeadline(r.startTelemetry(r.workCtx), r.Journal().GetDeadline().AsTime())
	defer func() { r.endTelemetry(ended) }()
	defer cancel()

	if err := r.waitForSlot(ctx); err != nil {
		return false
	}
	defer r.slot.giveUp()

	if err := r.markRunning(ctx); err != nil {
		return false
	}
	handlerErr := r.callHandler(ctx)
	if errors.Is(handlerErr, kdu.ErrSuspended) {
		return false
	}
	if kdu.Is(handlerErr, kdu.ClusterUnreachable) {
		r.slot.markUnreachable()
	}
	return r.end(handlerErr) == nil
}

func (r *Run) markRunning(ctx context.Context) error {
	op := r.Record.GetOperation()
	op.State = kdumgrv1.OperationState_OPERATION_STATE_RUNNING
	r.Journal().AwaitsTurn = false
	event := eventResumed
	if op.StartTime == nil {
		op.StartTime, event = timestamppb.Now(), "started"
	}
	if err := r.Checkpoint(event); err != nil {
		return err
	}
	r.log.InfoContext(ctx, "operation "+event, "epoch", r.epoch)
	return nil
}

// callHandler calls the operation's handler, and turns a panic into an error.
//
// After maxCrashes server crashes, the handler gets a context that is already cancelled, so that it only marks
// its revision failed. If even that crashes a server, the handler is skipped.
func (r *Run) callHandler(ctx context.Context) (err error) {
	if crashes := len(r.Journal().GetDeaths()); crashes >= maxCrashes {
		abandoned := kdu.Errorf(kdu.Interrupted, "%d servers died while running the operation, so it will not be resumed again", crashes)
		if crashes > maxCrashes {
			r.markNeedsRecovery()
			return abandoned
		}
		r.abandoned = true
		r.skipUndo.Store(true)
		r.stopWork(abandoned)
	}
	defer func() {
		if recovered := recover(); recovered != nil {
			r.markNeedsRecovery()
			err = fmt.Errorf("panic: %v\n%s", recovered, debug.Stack())
		}
	}()
	return r.runner.handlers[r.Record.GetOperation().GetKind()](ctx, r)
}

// markNeedsRecovery notes that the handler may have left a pending revision, which must be marked failed later.
func (r *Run) markNeedsRecovery() { r.Record.Unsettled = true }

// end stores the outcome and its event, and unlocks the target, in one write. It drops the request and the journal, which
// may hold secrets.
func (r *Run) end(handlerErr error) error {
	if err := r.lease.Check(); err != nil {
		return err
	}
	op, now := r.Record.GetOperation(), time.Now()
	r.Record.Request, r.Record.Journal = nil, nil
	op.EndTime = timestamppb.New(now)
	op.CancelRequested = kdu.Is(context.Cause(r.workCtx), kdu.Cancelled)
	r.setOutcome(handlerErr)

	r.ending.Store(true)
	err := r.save(func(ctx context.Context) error {
		return r.runner.leases.End(ctx, r.Record, r.epoch, now.Add(r.runner.settings.Retention), r.endEvents()...)
	})
	if err != nil {
		return err
	}
	r.log.InfoContext(r.leaseCtx, "operation ended", "state", op.GetState().String(), "reason", op.GetError().GetReason())
	return nil
}

// setOutcome gives the record its final state, its error and its last event.
func (r *Run) setOutcome(handlerErr error) {
	op := r.Record.GetOperation()
	if handlerErr == nil {
		op.State = kdumgrv1.OperationState_OPERATION_STATE_SUCCEEDED
		addEvent(r.Record, "succeeded", nil)
		return
	}
	apiErr := kdu.AsError(handlerErr)
	if apiErr.Reason == kdu.Internal {
		// An unexpected error may quote anything, so only the log gets its text.
		r.log.ErrorContext(r.leaseCtx, "internal error", "error", handlerErr)
		apiErr.Message = fmt.Sprintf("internal error: see the server's log for operation %s", r.id)
	}
	op.Error = apiErr.Proto()
	r.SetDiagnosis(apiErr.Diagnosis)
	if apiErr.Reason == kdu.Cancelled {
		op.State = kdumgrv1.OperationState_OPERATION_STATE_CANCELLED
		addEvent(r.Record, apiErr.Message, nil)
		return
	}
	op.State = kdumgrv1.OperationState_OPERATION_STATE_FAILED
	addEvent(r.Record, "failed: "+apiErr.Message, nil)
}
