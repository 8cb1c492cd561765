package operation

import (
	"context"
	"time"

	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	"github.com/kdumgr/kdumgr/internal/retry"
	"github.com/kdumgr/kdumgr/internal/store"
)

// pollInterval is how often a watch reads the record of an operation that runs on another server.
const pollInterval = 200 * time.Millisecond

func hasEnded(record *recordv1.Operation) bool { return record.GetOperation().GetEndTime() != nil }

// waitForEnd returns an operation's final record, given an earlier version of it. It reads the store only if the
// operation neither has ended nor ends on this server.
func (r *Runner) waitForEnd(ctx context.Context, record *recordv1.Operation) (*recordv1.Operation, error) {
	id := idOf(record)
	if run := r.localRun(id); run != nil {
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

// UntilShutdown runs a call that might never return, such as a watch. When the runner is closed, the call's
// context is cancelled, and the call's error is replaced with ShuttingDown.
func (r *Runner) UntilShutdown(ctx context.Context, call func(context.Context) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stop := context.AfterFunc(r.ctx, cancel)
	defer stop()
	err := call(ctx)
	if err != nil && r.ctx.Err() != nil {
		return kdu.Errorf(kdu.ShuttingDown, "this server is stopping: send the request again, to another server or after the restart")
	}
	return err
}

// Watch calls onUpdate with an operation's record, at once and whenever the record may have changed. It returns
// when the operation has ended, or when onUpdate returns an error.
func (r *Runner) Watch(ctx context.Context, id kdu.OperationID, onUpdate func(*recordv1.Operation) error) error {
	err := r.UntilShutdown(ctx, func(ctx context.Context) error { return r.watch(ctx, id, onUpdate) })
	if kdu.Is(err, kdu.ShuttingDown) {
		stopping := kdu.Errorf(kdu.ShuttingDown, "this server is stopping, and the next server will resume operation %s: "+
			"watch the operation there, or send the request again with the same request_id", id)
		stopping.OperationID = id
		return stopping
	}
	return err
}

func (r *Runner) watch(ctx context.Context, id kdu.OperationID, onUpdate func(*recordv1.Operation) error) error {
	for {
		// Take the channels before reading, so that no save between the read and the wait is missed.
		var saved, done <-chan struct{}
		var poll <-chan time.Time
		if run := r.localRun(id); run != nil {
			saved, done = *run.nextSave.Load(), run.done
		} else {
			poll = time.After(pollInterval)
		}
		var record *recordv1.Operation
		err := retry.WhileStoreUnavailable(ctx, func(ctx context.Context) (err error) {
			record, err = r.store.Operation(ctx, id)
			return err
		})
		if err != nil {
			return err
		}
		if err := onUpdate(record); err != nil {
			return err
		}
		if hasEnded(record) {
			return nil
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

// Cancel asks an operation to stop, and returns its record without waiting. The request goes through the store,
// where the heartbeat of the server that runs the operation finds it.
func (r *Runner) Cancel(ctx context.Context, id kdu.OperationID, skipUndo bool) (*recordv1.Operation, error) {
	how := store.CancelAndUndo
	if skipUndo {
		how = store.CancelWithoutUndo
	}
	if err := r.store.CancelOperation(ctx, id, how); err != nil {
		return nil, err
	}
	return r.store.Operation(ctx, id)
}
