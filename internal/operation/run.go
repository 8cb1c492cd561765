package operation

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/lease"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	"github.com/kdumgr/kdumgr/internal/retry"
	"github.com/kdumgr/kdumgr/internal/store"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Run is one server's attempt at an operation, under one lease. A resumed operation gets a new Run.
type Run struct {
	// Record is stored by Checkpoint. The handler may change it while none of the handler's other goroutines uses the Run.
	Record *recordv1.Operation

	runner *Runner
	id     kdu.OperationID
	target kdu.Target
	log    *slog.Logger
	epoch  store.Epoch

	lease *lease.Lease
	// leaseCtx ends when the lease does.
	leaseCtx context.Context
	// workCtx ends with leaseCtx, and also when the operation is cancelled.
	workCtx  context.Context
	stopWork context.CancelCauseFunc
	skipUndo atomic.Bool
	// abandoned is set before the handler is called.
	abandoned bool
	// changedNothing is set by the handler.
	changedNothing bool
	// ending is set just before the outcome is stored. That write removes the lease from the store, which the
	// heartbeat must not mistake for a takeover.
	ending atomic.Bool

	// mu guards Record in Checkpoint, Warn and LastEvent.
	mu sync.Mutex
	// nextSave holds a channel that is closed, and replaced, each time the record is stored.
	nextSave atomic.Pointer[chan struct{}]
	// done is closed when the run is over.
	done chan struct{}
	// ended is whether the run stored the operation's outcome. Read it only after done is closed.
	ended bool

	telemetry runTelemetry

	slot slot
}

// newRun creates and registers the run for a lease that was requested at the given time.
func (r *Runner) newRun(claimed store.Claimed, leaseRequested time.Time) *Run {
	op := claimed.Record.GetOperation()
	run := &Run{
		Record: claimed.Record,
		runner: r,
		id:     idOf(claimed.Record),
		target: kdu.TargetOf(op),
		epoch:  claimed.Epoch,
		done:   make(chan struct{}),
		log: r.log.With("operation", op.GetId(), "kind", op.GetKind().String(),
			"cluster", op.GetClusterId(), "namespace", op.GetNamespace(), "name", op.GetName()),
	}
	updateCrashedEpochs(claimed)
	run.nextSave.Store(new(make(chan struct{})))
	token := fmt.Sprintf("%s/%d", run.id, run.epoch)
	run.leaseCtx, run.lease = lease.New(kdu.WithCaller(r.ctx, op.GetCaller()), token, r.localLeaseEnd(leaseRequested))
	run.workCtx, run.stopWork = context.WithCancelCause(run.leaseCtx)
	run.applyCancel(claimed.Cancel)

	r.mu.Lock()
	defer r.mu.Unlock()
	r.runs[run.id] = run
	return run
}

// updateCrashedEpochs counts the previous epoch as a crash if its server let the lease expire while running the
// operation. An epoch stops counting once its server has released the lease: that server was only frozen or cut off.
func updateCrashedEpochs(claimed store.Claimed) {
	journal := claimed.Record.GetJournal()
	wasRunning := claimed.Record.GetOperation().GetState() == kdumgrv1.OperationState_OPERATION_STATE_RUNNING && !journal.GetAwaitsTurn()
	if claimed.Orphaned && wasRunning {
		journal.Deaths = append(journal.Deaths, int64(claimed.Epoch-1))
	}
	journal.Deaths = slices.DeleteFunc(journal.Deaths, func(epoch int64) bool {
		return slices.Contains(claimed.Released, store.Epoch(epoch))
	})
}

// ID returns the operation's id.
func (r *Run) ID() kdu.OperationID { return r.id }

// Target returns what the operation changes.
func (r *Run) Target() kdu.Target { return r.target }

// Journal returns the part of the record in which the handler keeps its progress.
func (r *Run) Journal() *recordv1.Journal { return r.Record.GetJournal() }

// Resumed reports whether an earlier run may have worked on the operation.
func (r *Run) Resumed() bool { return r.epoch > store.FirstEpoch }

// SkipUndo reports whether the operation was stopped in a way that rules out an undo: by a cancellation with
// skip_undo, or after too many server crashes.
func (r *Run) SkipUndo() bool { return r.skipUndo.Load() }

// Abandoned reports whether the operation is being given up because too many servers have died while running it.
func (r *Run) Abandoned() bool { return r.abandoned }

// applyCancel stops the handler if the store shows a request to cancel the operation.
func (r *Run) applyCancel(how store.Cancel) {
	if how == "" {
		return
	}
	if how == store.CancelWithoutUndo {
		r.skipUndo.Store(true)
	}
	r.stopWork(kdu.Errorf(kdu.Cancelled, "the operation was cancelled"))
}

// leaseLost suspends the run, because the store no longer shows its lease.
func (r *Run) leaseLost() {
	if !r.ending.Load() {
		r.lease.GiveUp()
	}
}

// Checkpoint adds an event and durably stores the whole record, journal included. awaited lists the objects that
// the operation is waiting for.
//
// While the store is unavailable, Checkpoint retries for as long as the lease holds. Its only error is
// kdu.ErrSuspended, after which the handler must return.
func (r *Run) Checkpoint(message string, awaited ...*kdumgrv1.Resource) error {
	r.AddEvent(message, awaited...)
	return r.Save()
}

// AddEvent is Checkpoint without the storing.
func (r *Run) AddEvent(message string, awaited ...*kdumgrv1.Resource) {
	r.mu.Lock()
	defer r.mu.Unlock()
	addEvent(r.Record, message, awaited)
}

// Save is Checkpoint without the event.
func (r *Run) Save() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.save(func(ctx context.Context) error { return r.runner.leases.Save(ctx, r.Record, r.epoch) })
}

// save stores the record with write, and wakes those who watch the operation. If the record cannot be stored, save
// gives up the lease, because the handler must not take a step that the stored journal does not show.
func (r *Run) save(write func(context.Context) error) error {
	r.Record.Sequence++
	if err := r.lease.Check(); err != nil {
		return err
	}
	if err := retry.WhileStoreUnavailable(r.leaseCtx, write); err != nil {
		leaseLost := r.lease.Check() != nil || kdu.Is(err, kdu.Interrupted)
		if !leaseLost {
			r.log.ErrorContext(r.leaseCtx, "cannot save the operation", "error", err)
		}
		r.lease.GiveUp()
		return kdu.ErrSuspended
	}
	close(*r.nextSave.Swap(new(make(chan struct{}))))
	return nil
}
