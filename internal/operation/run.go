package operation

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/lease"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	"github.com/kdumgr/kdumgr/internal/retry"
	"github.com/kdumgr/kdumgr/internal/store"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// These keep a record small.
const (
	maxNoteBytes = 1000
	maxNotes     = 100
	maxEvents    = 200
	maxAwaited   = 8
)

// Run is an operation under one lease, in the hands of its handler. The handler may change the
// record while none of its other goroutines uses the run.
type Run struct {
	Record *recordv1.Operation

	runner *Runner
	id     kdu.OperationID
	target kdu.Target
	log    *slog.Logger
	epoch  store.Epoch

	lease *lease.Lease
	// leased ends with the lease, and work also when the operation is to stop.
	leased, work context.Context
	stopWork     context.CancelCauseFunc
	skipUndo     atomic.Bool
	// ending is set before the end is written, after which the lease is gone for a good reason.
	ending atomic.Bool

	// mu guards the record in Warn, Say and Save.
	mu sync.Mutex
	// saved has a channel that is closed at the next save, and done is closed when the run is over.
	saved atomic.Pointer[chan struct{}]
	done  chan struct{}
	// ended is whether the run recorded the operation's end. It is read after done.
	ended bool

	measures measures

	idleMu sync.Mutex
	idlers int
}

// newRun registers a run for a lease that was asked for at the given time.
func (r *Runner) newRun(claimed store.Claimed, sent time.Time) *Run {
	op := claimed.Record.GetOperation()
	run := &Run{
		Record: claimed.Record, runner: r, id: kdu.OperationID(op.GetId()), target: kdu.TargetOf(op),
		epoch: claimed.Epoch, done: make(chan struct{}),
		log: r.log.With("operation", op.GetId(), "kind", op.GetKind().String(),
			"cluster", op.GetClusterId(), "namespace", op.GetNamespace(), "name", op.GetName()),
	}
	journal := run.Journal()
	if claimed.Orphaned && op.GetState() == kdumgrv1.OperationState_OPERATION_STATE_RUNNING {
		journal.Deaths = append(journal.Deaths, int64(claimed.Epoch-1))
	}
	journal.Deaths = slices.DeleteFunc(journal.Deaths, func(epoch int64) bool { return slices.Contains(claimed.Released, store.Epoch(epoch)) })
	run.saved.Store(new(make(chan struct{})))
	run.leased, run.lease = lease.New(kdu.WithCaller(r.ctx, op.GetCaller()), fmt.Sprintf("%s/%d", run.id, run.epoch), r.trustedUntil(sent))
	run.work, run.stopWork = context.WithCancelCause(run.leased)
	run.cancel(claimed.Cancel)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.runs[run.id] = run
	return run
}

// ID returns the operation's id.
func (r *Run) ID() kdu.OperationID { return r.id }

// Target returns what the operation changes.
func (r *Run) Target() kdu.Target { return r.target }

// Journal returns the record's journal.
func (r *Run) Journal() *recordv1.Journal { return r.Record.GetJournal() }

// LastEvent returns the last event that tells of the work itself.
func (r *Run) LastEvent() *kdumgrv1.OperationEvent {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, event := range slices.Backward(r.Record.GetEvents()) {
		if event.GetMessage() != resumed {
			return proto.CloneOf(event)
		}
	}
	return nil
}

// SkipUndo reports whether the operation was stopped in a way that rules out an undo.
func (r *Run) SkipUndo() bool { return r.skipUndo.Load() }

func (r *Run) cancel(how store.Cancel) {
	if how != "" {
		r.interrupt(kdu.Errorf(kdu.Cancelled, "the operation was cancelled"), how == store.CancelAndKeep)
	}
}

func (r *Run) interrupt(cause error, skipUndo bool) {
	if skipUndo {
		r.skipUndo.Store(true)
	}
	r.stopWork(cause)
}

// lose gives up a lease that the store no longer shows.
func (r *Run) lose() {
	if !r.ending.Load() {
		r.lease.GiveUp()
	}
}

// ReleaseSlot frees the run's worker until the returned function is called. Calls may overlap.
func (r *Run) ReleaseSlot() (resume func()) {
	r.idleMu.Lock()
	defer r.idleMu.Unlock()
	if r.idlers++; r.idlers == 1 {
		r.runner.workers.Release(r.target.Cluster)
	}
	return func() {
		r.idleMu.Lock()
		defer r.idleMu.Unlock()
		// Work that has begun goes ahead of the queue.
		if r.idlers--; r.idlers == 0 {
			r.runner.workers.AcquireOverLimit(r.target.Cluster)
		}
	}
}

// Warn adds the warnings that the operation does not have yet.
func (r *Run) Warn(warnings ...string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	op := r.Record.GetOperation()
	for _, warning := range warnings {
		warning = kdu.Shorten(warning, maxNoteBytes)
		if len(op.Warnings) == maxNotes {
			warning = "there are more warnings"
		}
		if len(op.Warnings) <= maxNotes && !slices.Contains(op.Warnings, warning) {
			op.Warnings = append(op.Warnings, warning)
		}
	}
}

// SetDiagnosis notes what was not ready, unless an earlier failure has.
func (r *Run) SetDiagnosis(diagnosis []*kdumgrv1.Resource) {
	if op := r.Record.GetOperation(); len(op.Diagnosis) == 0 {
		op.Diagnosis = shortened(diagnosis, maxNotes)
	}
}

func shortened(resources []*kdumgrv1.Resource, most int) []*kdumgrv1.Resource {
	resources = resources[:min(len(resources), most)]
	for _, resource := range resources {
		resource.Message = kdu.Shorten(resource.Message, maxNoteBytes)
	}
	return resources
}

func addEvent(record *recordv1.Operation, message string, awaited []*kdumgrv1.Resource) {
	event := &kdumgrv1.OperationEvent{Number: 1, Time: timestamppb.Now(), Message: kdu.Shorten(message, maxNoteBytes), Awaited: shortened(awaited, maxAwaited)}
	if earlier := record.GetEvents(); len(earlier) > 0 {
		last := earlier[len(earlier)-1]
		if last.GetMessage() == event.GetMessage() {
			return
		}
		event.Number = last.GetNumber() + 1
	}
	record.Events = append(record.Events[max(0, len(record.Events)+1-maxEvents):], event)
}

// Checkpoint adds an event, and saves the record as it stands. It outlasts a fault of the store's for as
// long as the lease does, and fails only if that is lost.
func (r *Run) Checkpoint(message string, awaited ...*kdumgrv1.Resource) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	addEvent(r.Record, message, awaited)
	return r.write(func(ctx context.Context) error { return r.runner.leases.Save(ctx, r.Record, r.epoch) })
}

func (r *Run) write(save func(context.Context) error) error {
	r.Record.Sequence++
	err := r.lease.Check()
	if err == nil {
		err = retry.WhileStoreUnavailable(r.leased, save)
	}
	if err != nil {
		// What the journal does not have must not be done.
		if r.lease.Check() == nil && !kdu.Is(err, kdu.Interrupted) {
			r.log.ErrorContext(r.leased, "cannot save the operation", "error", err)
		}
		r.lease.GiveUp()
		return kdu.ErrSuspended
	}
	close(*r.saved.Swap(new(make(chan struct{}))))
	return nil
}
