package stack

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/lease"
	"github.com/kdumgr/kdumgr/internal/operation"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	"github.com/kdumgr/kdumgr/internal/retry"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// work is one operation's on one stack. The stack in the operation's record is its journal.
type work struct {
	*Service
	run   *operation.Run
	stack *kdumgrv1.Stack
	// width is how many children run at a time, and maxFailures after how many none starts, unless it is 0.
	width, maxFailures int
}

// begin takes up the operation's stack or, the first time, the one that fresh makes of the recorded
// one. That is recorded before any child starts, so a later delete knows all that may exist.
func (w *work) begin(ctx context.Context, fresh func(recorded *kdumgrv1.Stack) *kdumgrv1.Stack) error {
	if w.stack = w.run.Record.GetStack(); w.stack != nil {
		return nil
	}
	err := retry.WhileStoreUnavailable(ctx, func(ctx context.Context) error {
		recorded, err := w.recorded(ctx, w.run.Target())
		if err := cmp.Or(ctx.Err(), err, w.lifecycle.CheckRegistered(ctx, w.run.Record.GetOperation())); err != nil {
			return err
		}
		w.stack = fresh(recorded)
		w.stack.OperationId = string(w.run.ID())
		return w.record(ctx, w.stack)
	})
	if err == nil {
		w.run.Record.Result = &recordv1.Operation_Stack{Stack: w.stack}
	}
	return kdu.FromContextError(ctx, err, "reading the stack")
}

func (w *work) record(ctx context.Context, stack *kdumgrv1.Stack) error {
	if stack.GetState() == kdumgrv1.StackState_STACK_STATE_DELETED {
		return w.store.DeleteStack(ctx, w.run.Target())
	}
	return w.store.PutStack(ctx, &recordv1.Stack{Stack: stack})
}

// end records the stack in a state, or as failed if failure is set, and returns that.
func (w *work) end(ctx context.Context, state kdumgrv1.StackState, failure error) error {
	if err := lease.FromContext(ctx).Check(); err != nil || errors.Is(failure, kdu.ErrSuspended) {
		return kdu.ErrSuspended
	}
	if w.stack.State = state; failure != nil {
		w.stack.State = kdumgrv1.StackState_STACK_STATE_FAILED
	}
	w.run.Record.GetOperation().Apps = everyApp(w.stack)
	left := proto.CloneOf(w.stack)
	// After a failure they stay, as their namespaces may.
	if failure == nil {
		left.Apps = slices.DeleteFunc(left.Apps, func(app *kdumgrv1.StackApp) bool { return app.GetOutcome() == removed })
		if left.GetInit().GetOutcome() == removed {
			left.Init = nil
		}
	}
	ctx, cancel := lease.Detach(ctx, time.Time{})
	defer cancel()
	if retry.WhileStoreUnavailable(ctx, func(ctx context.Context) error { return w.record(ctx, left) }) != nil {
		return kdu.ErrSuspended
	}
	return failure
}
