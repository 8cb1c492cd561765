// Package operation runs changes as recorded operations: one at a time for each target, and to their
// end whatever their caller does. It knows nothing of what they change.
package operation

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/google/uuid"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	"github.com/kdumgr/kdumgr/internal/store"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Handler carries out one kind of operation. All that it needs is in the run's record.
type Handler func(context.Context, *Run) error

// Handlers has the handler of each kind.
type Handlers map[kdumgrv1.OperationKind]Handler

// Runner accepts and runs operations. It is safe for concurrent use.
type Runner struct {
	store    *store.Store
	handlers Handlers
	log      *slog.Logger

	mu      sync.Mutex
	closed  bool
	running sync.WaitGroup
}

// New returns a runner that records its operations in records.
func New(records *store.Store, handlers Handlers, log *slog.Logger) *Runner {
	return &Runner{store: records, handlers: handlers, log: log}
}

// Close refuses new operations, and returns when the running ones have ended.
func (r *Runner) Close() {
	r.mu.Lock()
	r.closed = true
	r.mu.Unlock()
	r.running.Wait()
}

// Spec is an operation that has been checked and not yet accepted.
type Spec struct {
	Kind    kdumgrv1.OperationKind
	Target  kdu.Target
	Request proto.Message
	Chart   kdu.Digest
	// Lifetime is the longest that its handler can take.
	Lifetime time.Duration
}

// Do accepts an operation and returns its record once it has ended, or else the error that it was
// refused or failed with. If ctx ends first, the operation goes on.
func (r *Runner) Do(ctx context.Context, spec Spec) (*recordv1.Operation, error) {
	run, err := r.newRun(spec)
	if err != nil {
		return nil, err
	}
	outcome := make(chan error, 1)
	r.mu.Lock()
	if r.closed {
		outcome <- kdu.Errorf(kdu.ShuttingDown, "this server is stopping, and accepts no more changes")
	} else {
		r.running.Go(func() {
			ctx := context.WithoutCancel(ctx)
			if err := r.accept(ctx, run); err != nil {
				outcome <- err
				return
			}
			outcome <- run.execute(ctx, r.handlers[spec.Kind])
		})
	}
	r.mu.Unlock()

	select {
	case err := <-outcome:
		return run.Record, err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (r *Runner) newRun(spec Spec) (*Run, error) {
	id, err := uuid.NewV7()
	if err != nil {
		return nil, err
	}
	request, err := anypb.New(spec.Request)
	if err != nil {
		return nil, err
	}
	now := time.Now()
	return r.runOf(&recordv1.Operation{
		Operation: &kdumgrv1.Operation{
			Id: id.String(), Kind: spec.Kind, State: kdumgrv1.OperationState_OPERATION_STATE_RUNNING,
			ClusterId: string(spec.Target.Cluster), Namespace: spec.Target.Namespace, Name: spec.Target.Name,
			Caller: "anonymous", Undo: kdumgrv1.UndoState_UNDO_STATE_NOT_ATTEMPTED,
			CreateTime: timestamppb.New(now), StartTime: timestamppb.New(now),
		},
		Request:     request,
		ChartDigest: string(spec.Chart),
		ExpireTime:  timestamppb.New(now.Add(spec.Lifetime)),
	}), nil
}

func (r *Runner) runOf(record *recordv1.Operation) *Run {
	op := record.GetOperation()
	return &Run{Record: record, store: r.store, log: r.log.With("operation", op.GetId(), "kind", op.GetKind().String(),
		"cluster", op.GetClusterId(), "namespace", op.GetNamespace(), "name", op.GetName())}
}

// accept records the run, or says which operation is in its way. One that has outlived its server
// is ended instead.
func (r *Runner) accept(ctx context.Context, run *Run) error {
	for {
		if err := r.store.AcceptOperation(ctx, run.Record); !kdu.Is(err, kdu.Busy) {
			return err
		}
		active, err := r.store.ActiveOperation(ctx, run.Target())
		switch {
		case kdu.Is(err, kdu.OperationNotFound):
			continue
		case err != nil:
			return err
		case time.Now().Before(active.GetExpireTime().AsTime()):
			return busy(active.GetOperation())
		}
		err = r.runOf(active).end(ctx, kdu.Errorf(kdu.Interrupted, "the server that ran this operation stopped before it ended"))
		if err != nil && !kdu.Is(err, kdu.Interrupted) {
			return err
		}
	}
}

func busy(active *kdumgrv1.Operation) error {
	return &kdu.Error{
		Reason:      kdu.Busy,
		OperationID: kdu.OperationID(active.GetId()),
		Message: fmt.Sprintf("%s is busy with operation %s (%s): try again when that has ended",
			kdu.TargetOf(active), active.GetId(), active.GetKind()),
	}
}
