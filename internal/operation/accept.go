package operation

import (
	"context"
	"fmt"
	"time"

	"github.com/google/uuid"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	"github.com/kdumgr/kdumgr/internal/store"
	"github.com/kdumgr/kdumgr/internal/telemetry"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Spec is an operation that has been checked and not yet accepted.
type Spec struct {
	Kind    kdumgrv1.OperationKind
	Target  kdu.Target
	Chart   kdu.Digest
	Timeout time.Duration
	// Warnings are those of the check.
	Warnings []string
	// Parent is the operation that begins it, and Member its place if that is a stack's.
	Parent kdu.OperationID
	Member *recordv1.Member
}

// Submit returns the record of the request's operation: once it has ended, or for an async request
// once it is accepted. The error is the one that it was refused with or, unless async, ended with.
// If ctx ends first, the operation goes on.
//
// check is called unless the request id is known. The request is recorded as check leaves it.
func (r *Runner) Submit(ctx context.Context, req Request, spelt kdu.Target, check func(context.Context) (Spec, error)) (*recordv1.Operation, error) {
	who, err := identify(kdu.CallerOf(ctx), req, spelt)
	if err != nil {
		return nil, err
	}
	record, err := r.earlier(ctx, who)
	if record == nil && err == nil {
		if record, err = r.admit(ctx, req, who, check); err != nil {
			// What is in the way may be the same request's, sent at the same time.
			if twin, twinErr := r.earlier(ctx, who); twin != nil || kdu.Is(twinErr, kdu.RequestIDReused) {
				record, err = twin, twinErr
			}
		}
	}
	if err != nil || req.GetAsync() {
		return record, err
	}
	if record, err = r.await(ctx, record); err != nil {
		return nil, err
	}
	return record, kdu.OperationError(record.GetOperation())
}

// earlier returns the operation of an earlier request with the same identity, or nil.
func (r *Runner) earlier(ctx context.Context, who identity) (*recordv1.Operation, error) {
	if who.key == "" {
		return nil, nil
	}
	record, err := r.store.OperationFor(ctx, who.key)
	switch {
	case kdu.Is(err, kdu.OperationNotFound):
		return nil, nil
	case err == nil && record.GetRequestHash() != who.hash:
		op := record.GetOperation()
		reused := kdu.FieldErrorf(kdu.RequestIDReused, "request_id", "%q was used for a different request, which is operation %s (%s): choose a new one",
			op.GetRequestId(), op.GetId(), op.GetKind())
		reused.OperationID = kdu.OperationID(op.GetId())
		return nil, reused
	case err == nil:
		kdu.NotifyAccepted(ctx, kdu.OperationID(record.GetOperation().GetId()), true)
	}
	return record, err
}

var errClosed = kdu.Errorf(kdu.ShuttingDown, "this server is stopping, and accepts no more changes")

// admit checks, records and starts an operation, and returns its record as it was accepted.
func (r *Runner) admit(ctx context.Context, req Request, who identity, check func(context.Context) (Spec, error)) (*recordv1.Operation, error) {
	spec, err := check(ctx)
	if err != nil {
		return nil, err
	}
	record, err := newRecord(req, who, spec)
	if err != nil {
		return nil, err
	}
	record.TraceParent = telemetry.TraceParent(ctx)
	accepted := make(chan error, 1)
	// The caller's hanging up must not come between the write and the start.
	open := r.spawn(func() {
		if !r.queue.TryAcquire(spec.Target.Cluster) {
			accepted <- kdu.Errorf(kdu.QueueFull, "this server has as many unfinished operations as it takes (%d on one cluster, %d in all): try again later",
				r.settings.Queue.PerCluster, r.settings.Queue.Total)
			return
		}
		defer r.queue.Release(spec.Target.Cluster)
		sent, err := r.accept(record, who.key)
		if err != nil {
			accepted <- err
			return
		}
		kdu.NotifyAccepted(ctx, kdu.OperationID(record.GetOperation().GetId()), false)
		run := r.newRun(store.Claimed{Record: proto.CloneOf(record), Held: store.Held{Epoch: store.FirstEpoch}}, sent)
		accepted <- nil
		run.execute()
	})
	if !open {
		return nil, errClosed
	}
	select {
	case err := <-accepted:
		return record, err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func newRecord(req Request, who identity, spec Spec) (*recordv1.Operation, error) {
	id, err := uuid.NewV7()
	if err != nil {
		return nil, err
	}
	request, err := anypb.New(req)
	now := time.Now()
	record := &recordv1.Operation{
		Operation: &kdumgrv1.Operation{
			Id: id.String(), Kind: spec.Kind, State: kdumgrv1.OperationState_OPERATION_STATE_PENDING,
			ClusterId: string(spec.Target.Cluster), Namespace: spec.Target.Namespace, Name: spec.Target.Name,
			Caller: who.caller, RequestId: req.GetRequestId(), Undo: kdumgrv1.UndoState_UNDO_STATE_NOT_ATTEMPTED, CreateTime: timestamppb.New(now),
			ParentId: string(spec.Parent), Warnings: spec.Warnings[:min(len(spec.Warnings), maxNotes)],
		},
		Request: request, RequestHash: who.hash, ChartDigest: string(spec.Chart), Member: spec.Member,
		Journal: &recordv1.Journal{Deadline: timestamppb.New(now.Add(spec.Timeout))},
	}
	addEvent(record, "accepted", nil)
	return record, err
}

// accept records the operation, and returns when it sent the write that gave it its lease. If the
// target is busy, the error names the operation in the way.
func (r *Runner) accept(record *recordv1.Operation, key store.RequestKey) (time.Time, error) {
	ctx, cancel := r.lingering()
	defer cancel()
	target := kdu.TargetOf(record.GetOperation())
	// The one in the way may end before it is found; after a few of those, it is the request's key.
	for attempt := 1; ; attempt++ {
		sent := time.Now()
		refused := r.leases.Accept(ctx, record, key)
		if !kdu.Is(refused, kdu.Busy) {
			return sent, refused
		}
		active, err := r.store.ActiveOperation(ctx, target)
		switch op := active.GetOperation(); {
		case err == nil && op.GetId() == record.GetOperation().GetId():
			return sent, nil
		case err == nil:
			return sent, &kdu.Error{Reason: kdu.Busy, OperationID: kdu.OperationID(op.GetId()), Message: fmt.Sprintf(
				"%s is busy with operation %s (%s): try again when that has ended", target, op.GetId(), op.GetKind())}
		case !kdu.Is(err, kdu.OperationNotFound):
			return sent, err
		case attempt == 5:
			return sent, refused
		}
	}
}

// lingering returns a context that ends a little after the runner is closed, for a write whose
// outcome is better known.
func (r *Runner) lingering() (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(context.Background())
	stop := context.AfterFunc(r.ctx, func() { time.AfterFunc(handOverTime, cancel) })
	return ctx, func() {
		stop()
		cancel()
	}
}
