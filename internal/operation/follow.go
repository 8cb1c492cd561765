package operation

import (
	"context"
	"time"

	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	"github.com/kdumgr/kdumgr/internal/retry"
	"github.com/kdumgr/kdumgr/internal/store"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// pollInterval is how often another server's operation is read for those who wait for it.
const pollInterval = 200 * time.Millisecond

func hasEnded(record *recordv1.Operation) bool { return record.GetOperation().GetEndTime() != nil }

// await returns an operation's record once it has ended, on this server or another.
func (r *Runner) await(ctx context.Context, record *recordv1.Operation) (*recordv1.Operation, error) {
	id := kdu.OperationID(record.GetOperation().GetId())
	if run := r.local(id); run != nil {
		select {
		case <-run.done:
			if run.ended {
				return run.Record, nil
			}
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	if hasEnded(record) {
		return record, nil
	}
	err := r.Watch(ctx, id, func(latest *recordv1.Operation) error {
		record = latest
		return nil
	})
	return record, err
}

// Wait returns an operation's record once it has ended.
func (r *Runner) Wait(ctx context.Context, id kdu.OperationID) (*recordv1.Operation, error) {
	return r.await(ctx, &recordv1.Operation{Operation: &kdumgrv1.Operation{Id: string(id)}})
}

// UntilShutdown runs a call that might never end, and stops it when the runner is closed.
func (r *Runner) UntilShutdown(ctx context.Context, call func(context.Context) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(r.ctx, cancel)()
	err := call(ctx)
	if err != nil && r.ctx.Err() != nil {
		return kdu.Errorf(kdu.ShuttingDown, "this server is stopping: call another")
	}
	return err
}

// Watch calls see with an operation's record, now and whenever it may have changed, until the
// operation has ended.
func (r *Runner) Watch(ctx context.Context, id kdu.OperationID, see func(*recordv1.Operation) error) error {
	err := r.UntilShutdown(ctx, func(ctx context.Context) error { return r.follow(ctx, id, see) })
	if kdu.Is(err, kdu.ShuttingDown) {
		stopping := kdu.Errorf(kdu.ShuttingDown, "this server is stopping, and operation %s goes on with the next: watch it there, "+
			"or send the request again with the same request_id", id)
		stopping.OperationID = id
		return stopping
	}
	return err
}

func (r *Runner) follow(ctx context.Context, id kdu.OperationID, see func(*recordv1.Operation) error) error {
	for {
		var saved, done <-chan struct{}
		var poll <-chan time.Time
		if run := r.local(id); run != nil {
			saved, done = *run.saved.Load(), run.done
		} else {
			poll = time.After(pollInterval)
		}
		var record *recordv1.Operation
		err := retry.WhileStoreUnavailable(ctx, func(ctx context.Context) (err error) {
			record, err = r.store.Operation(ctx, id)
			return err
		})
		if err == nil {
			err = see(record)
		}
		if err != nil || hasEnded(record) {
			return err
		}
		select {
		case <-saved:
		case <-done:
		case <-poll:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Cancel asks an operation to stop, on whichever server has it, and returns its record.
func (r *Runner) Cancel(ctx context.Context, id kdu.OperationID, skipUndo bool) (*recordv1.Operation, error) {
	how := store.CancelAndUndo
	if skipUndo {
		how = store.CancelAndKeep
	}
	if err := r.store.CancelOperation(ctx, id, how); err != nil {
		return nil, err
	}
	return r.store.Operation(ctx, id)
}
