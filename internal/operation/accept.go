package operation

import (
	"context"
	"errors"
	"time"

	"github.com/google/uuid"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	"github.com/kdumgr/kdumgr/internal/quota"
	"github.com/kdumgr/kdumgr/internal/retry"
	"github.com/kdumgr/kdumgr/internal/store"
	"github.com/kdumgr/kdumgr/internal/telemetry"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Spec describes an operation whose request has been validated but not yet accepted.
type Spec struct {
	Kind   kdumgrv1.OperationKind
	Target kdu.Target
	// Chart is the request's chart archive in the file store, if the request has a chart.
	Chart kdu.Digest
	// ChartHold names the request's holds on chart archives, if it has any.
	ChartHold string
	// OnRefused, if set, is called if the operation is certainly not stored.
	OnRefused func()
	// RegistersCluster is set if the target's cluster is not registered yet.
	RegistersCluster bool
	Timeout          time.Duration
	// Warnings are those that came up while the request was validated.
	Warnings []string
	// Parent is the operation that starts this one, if any.
	Parent kdu.OperationID
	// Member is set if a stack or a fleet asks for the operation, and says which.
	Member *recordv1.Member
}

// Submit accepts a request as an operation, and returns the operation's record. If the request id has been seen
// before, it returns the earlier operation instead.
//
// For an async request, Submit returns once the operation is accepted. Otherwise it waits for the operation to
// end, and also returns the operation's error. If ctx ends first, the operation continues.
//
// requested is the target as the request gives it, before any default or generated name. resolve validates the
// request and fetches what the request refers to; it is not called for a known request id. resolve may change
// the request, and the handler gets the changed request. Do not read the request after Submit has returned: the
// server empties a repeated request as soon as it is recognized.
func (r *Runner) Submit(
	ctx context.Context, req Request, requested kdu.Target, resolve func(context.Context) (Spec, error),
) (*recordv1.Operation, error) {
	// A repeated request is emptied once it is recognized, to free its memory.
	async := req.GetAsync()
	record, err := r.acceptOnce(ctx, req, requested, resolve)
	if err != nil {
		return nil, err
	}
	if async {
		return record, nil
	}
	record, err = r.waitForEnd(ctx, record)
	if err != nil {
		return nil, err
	}
	return record, kdu.OperationError(record.GetOperation())
}

// acceptOnce returns the operation that already has the request's id, or else accepts a new operation.
func (r *Runner) acceptOnce(
	ctx context.Context, req Request, requested kdu.Target, resolve func(context.Context) (Spec, error),
) (*recordv1.Operation, error) {
	identity, err := identify(kdu.CallerOf(ctx), req, requested)
	if err != nil {
		return nil, err
	}
	existing, err := r.findEarlierCopy(ctx, identity)
	if existing != nil || err != nil {
		return existing, err
	}
	record, err := r.accept(ctx, req, identity, resolve)
	if err != nil {
		// The refusal may be due to a copy of this request that was accepted since the first lookup.
		duplicate, lookupErr := r.findEarlierCopy(ctx, identity)
		if duplicate != nil || kdu.Is(lookupErr, kdu.RequestIDReused) {
			return duplicate, lookupErr
		}
	}
	return record, err
}

// FindByRequestID returns the id of the operation that the context's caller started with a request id, or "" if there is none.
func (r *Runner) FindByRequestID(ctx context.Context, requestID string, requested kdu.Target) (kdu.OperationID, error) {
	record, err := r.store.OperationFor(ctx, requestKey(kdu.CallerOf(ctx), requestID, requested))
	if kdu.Is(err, kdu.OperationNotFound) {
		return "", nil
	}
	return idOf(record), err
}

// findEarlierCopy returns the operation of an earlier copy of the request, or nil if there is none.
// It returns RequestIDReused if the earlier request had the same id but different content.
func (r *Runner) findEarlierCopy(ctx context.Context, identity requestIdentity) (*recordv1.Operation, error) {
	if identity.key == "" {
		return nil, nil
	}
	record, err := r.store.OperationFor(ctx, identity.key)
	if kdu.Is(err, kdu.OperationNotFound) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	if record.GetRequestHash() != identity.hash {
		op := record.GetOperation()
		reused := kdu.FieldErrorf(kdu.RequestIDReused, "request_id",
			"%q was already used for a different request (operation %s, %s): choose a new id", op.GetRequestId(), op.GetId(), op.GetKind())
		reused.OperationID = idOf(record)
		return nil, reused
	}
	kdu.NotifyAccepted(ctx, idOf(record), true)
	return record, nil
}

// accept resolves the request, stores a new operation and starts it. It returns the record as it was first stored.
func (r *Runner) accept(
	ctx context.Context, req Request, identity requestIdentity, resolve func(context.Context) (Spec, error),
) (*recordv1.Operation, error) {
	if r.settings.CheckRoom != nil {
		if err := r.settings.CheckRoom(); err != nil {
			return nil, err
		}
	}
	spec, err := resolve(ctx)
	if err != nil {
		return nil, err
	}
	record, leave, err := r.admit(ctx, req, identity, spec)
	if err != nil {
		spec.refused()
		return nil, err
	}

	// The operation's own goroutine stores the record, so that a caller who disconnects cannot leave an
	// operation that is stored but was never started.
	accepted := make(chan error, 1)
	started := r.spawn(func() {
		defer leave()
		leaseRequested, err := r.insert(record, identity.key)
		if err != nil {
			if kdu.Is(err, kdu.Busy) {
				spec.refused()
			}
			accepted <- err
			return
		}
		kdu.NotifyAccepted(ctx, idOf(record), false)
		run := r.newRun(store.Claimed{Record: proto.CloneOf(record), Held: store.Held{Epoch: store.FirstEpoch}}, leaseRequested)
		accepted <- nil
		run.execute()
	})
	if !started {
		leave()
		spec.refused()
		return nil, kdu.Errorf(kdu.ShuttingDown, "this server is stopping and accepts no more changes: send the request again")
	}
	select {
	case err := <-accepted:
		return record, err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (s Spec) refused() {
	if s.OnRefused != nil {
		s.OnRefused()
	}
}

// requestCopies is about how many copies of its request an operation keeps in memory.
const requestCopies = 4

// admit returns a new operation's record, and gives the operation its place in the queue and its memory until leave is called.
func (r *Runner) admit(ctx context.Context, req Request, identity requestIdentity, spec Spec,
) (_ *recordv1.Operation, leave func(), _ error) {
	record, err := newRecord(req, identity, spec)
	if err != nil {
		return nil, nil, err
	}
	record.TraceParent = telemetry.TraceParent(ctx)
	key, admission := r.queueKey(record.GetOperation()), quota.WithGuarantee
	if spec.RegistersCluster {
		admission = quota.WithinTotal
	}
	if !r.queue.Add(key, admission) {
		return nil, nil, kdu.Errorf(kdu.QueueFull,
			"this server has reached its limit of unfinished operations (%d per cluster, %d in total): try again later",
			r.settings.Queue.PerCluster, r.settings.Queue.Total)
	}
	reservation := r.settings.Memory.NewReservation()
	leave = func() {
		reservation.Release()
		r.queue.Remove(key)
	}
	// A child's request is a part of its parent's, and must not wait for the memory that the parent has.
	if spec.Parent == "" {
		if err := reservation.Add(ctx, requestCopies*kdu.Bytes(len(record.GetRequest().GetValue()))); err != nil {
			leave()
			return nil, nil, err
		}
	}
	return record, leave, nil
}

func newRecord(req Request, identity requestIdentity, spec Spec) (*recordv1.Operation, error) {
	id, err := uuid.NewV7()
	if err != nil {
		return nil, err
	}
	request, err := anypb.New(req)
	if err != nil {
		return nil, err
	}
	now := time.Now()
	record := &recordv1.Operation{
		Operation: &kdumgrv1.Operation{
			Id:         id.String(),
			Kind:       spec.Kind,
			State:      kdumgrv1.OperationState_OPERATION_STATE_PENDING,
			ClusterId:  string(spec.Target.Cluster),
			Namespace:  spec.Target.Namespace,
			Name:       spec.Target.Name,
			Caller:     identity.caller,
			RequestId:  req.GetRequestId(),
			Undo:       kdumgrv1.UndoState_UNDO_STATE_NOT_ATTEMPTED,
			CreateTime: timestamppb.New(now),
			ParentId:   string(spec.Parent),
			Fleet:      spec.Member.GetFleet(),
			Warnings:   spec.Warnings[:min(len(spec.Warnings), maxWarnings)],
		},
		Request:       request,
		RequestHash:   identity.hash,
		ChartDigest:   string(spec.Chart),
		ChartHold:     spec.ChartHold,
		Member:        spec.Member,
		CredentialsId: string(kdu.CredentialsOf(req)),
		Journal:       &recordv1.Journal{Deadline: timestamppb.New(now.Add(spec.Timeout))},
	}
	addEvent(record, "accepted", nil)
	return record, nil
}

func idOf(record *recordv1.Operation) kdu.OperationID {
	return kdu.OperationID(record.GetOperation().GetId())
}

// insert stores a new operation, which locks its target and gives this server its lease. It returns the time at
// which the write was sent. If the target is busy, the error names the blocking operation.
func (r *Runner) insert(record *recordv1.Operation, key store.RequestKey) (leaseRequested time.Time, err error) {
	ctx, cancel := r.shutdownGraceContext()
	defer cancel()
	// The blocking operation may end before it can be read, so retry. After five tries, assume that the
	// conflict is on the request id.
	err = retry.Immediately(5, isUnexplainedConflict, func() error {
		leaseRequested = time.Now()
		return r.tryInsert(ctx, record, key)
	})
	return leaseRequested, err
}

func (r *Runner) tryInsert(ctx context.Context, record *recordv1.Operation, key store.RequestKey) error {
	insertErr := r.leases.Accept(ctx, record, key)
	if !kdu.Is(insertErr, kdu.Busy) {
		return insertErr
	}
	target := kdu.TargetOf(record.GetOperation())
	blocking, err := r.store.ActiveOperation(ctx, target)
	if kdu.Is(err, kdu.OperationNotFound) {
		return insertErr
	}
	if err != nil {
		return err
	}
	if idOf(blocking) == idOf(record) {
		// The database's driver sent the write twice, and the first copy succeeded.
		return nil
	}
	busy := kdu.Errorf(kdu.Busy, "%s is busy with operation %s (%s): try again when that operation has ended",
		target, idOf(blocking), blocking.GetOperation().GetKind())
	busy.OperationID = idOf(blocking)
	return busy
}

// isUnexplainedConflict reports whether an insert was refused as Busy although no blocking operation was found.
func isUnexplainedConflict(err error) bool {
	apiErr, ok := errors.AsType[*kdu.Error](err)
	return ok && apiErr.Reason == kdu.Busy && apiErr.OperationID == ""
}
