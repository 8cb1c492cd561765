package stack

import (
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

// stackRun is the state of one apply or delete operation on this server.
//
// A stack is stored in two places. The stack's own record is written when an operation begins and when
// it ends. In between, the progress goes into the copy in the operation's record.
type stackRun struct {
	*Service
	run *operation.Run
	// stack is the copy in the operation's record, so each checkpoint saves it. begin sets it.
	stack *kdumgrv1.Stack
	// maxParallel and maxFailures are as in group.Group.
	maxParallel, maxFailures int
	// charts are the digests that an apply names.
	charts []string
}

// begin sets r.stack. A resumed operation has the stack in its record. A new operation calls initial with the
// stored stack, or with nil, and stores the result before any child starts. So a later delete knows
// every app that may exist.
func (r *stackRun) begin(ctx context.Context, initial func(stored *kdumgrv1.Stack) *kdumgrv1.Stack) error {
	r.stack = r.run.Record.GetStack()
	if r.stack != nil {
		return nil
	}
	err := retry.WhileStoreUnavailable(ctx, func(ctx context.Context) error {
		if err := ctx.Err(); err != nil {
			return err
		}
		stored, err := r.storedStack(ctx, r.run.Target())
		if err != nil {
			return err
		}
		if err := r.lifecycle.CheckRegistered(ctx, r.run.Record.GetOperation()); err != nil {
			return err
		}
		r.stack = initial(stored)
		r.stack.OperationId = string(r.run.ID())
		return r.saveStack(ctx, r.stack)
	})
	if err != nil {
		return kdu.FromContextError(ctx, err, "reading the stack")
	}
	r.run.Record.Result = &recordv1.Operation_Stack{Stack: r.stack}
	return nil
}

// end stores the stack in the state onSuccess, or as failed if failure is set, and returns failure.
// It returns kdu.ErrSuspended instead if another server has to finish the operation.
func (r *stackRun) end(ctx context.Context, onSuccess kdumgrv1.StackState, failure error) error {
	if lease.FromContext(ctx).Check() != nil || errors.Is(failure, kdu.ErrSuspended) {
		return kdu.ErrSuspended
	}
	r.run.Record.GetOperation().Apps = allApps(r.stack)
	// After a failure the removed apps stay in the record, because their namespaces may still have to be deleted.
	r.stack.State = kdumgrv1.StackState_STACK_STATE_FAILED
	toStore := r.stack
	if failure == nil {
		r.stack.State = onSuccess
		toStore = withoutRemovedApps(r.stack)
	}
	isChanged := func(app *kdumgrv1.StackApp) bool { return app.GetOutcome() != unchanged && app.GetOutcome() != kept }
	if onSuccess == kdumgrv1.StackState_STACK_STATE_APPLIED && !slices.ContainsFunc(allApps(r.stack), isChanged) {
		r.run.NoteNothingChanged()
	}

	// The result is stored even if the operation was cancelled.
	ctx, cancel := lease.Detach(ctx, time.Time{})
	defer cancel()
	if err := retry.WhileStoreUnavailable(ctx, func(ctx context.Context) error { return r.saveStack(ctx, toStore) }); err != nil {
		return kdu.ErrSuspended
	}
	return failure
}

func withoutRemovedApps(stack *kdumgrv1.Stack) *kdumgrv1.Stack {
	stack = proto.CloneOf(stack)
	stack.Apps = slices.DeleteFunc(stack.Apps, func(app *kdumgrv1.StackApp) bool { return app.GetOutcome() == removed })
	if stack.GetInit().GetOutcome() == removed {
		stack.Init = nil
	}
	return stack
}

// saveStack writes the stack's own record, or deletes the record if the stack is deleted.
func (r *stackRun) saveStack(ctx context.Context, stack *kdumgrv1.Stack) error {
	if stack.GetState() == kdumgrv1.StackState_STACK_STATE_DELETED {
		return r.store.DeleteStack(ctx, r.run.Target())
	}
	return r.store.PutStack(ctx, &recordv1.Stack{Stack: stack, ChartDigests: r.charts})
}
