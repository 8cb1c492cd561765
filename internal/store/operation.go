package store

import (
	"context"
	"errors"

	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// OperationFilter selects operations by the fields that are set.
type OperationFilter struct {
	kdu.Target
	Kind  kdumgrv1.OperationKind
	State kdumgrv1.OperationState
}

func (f OperationFilter) tags() tags {
	return targetTags(f.Target).enum("kind", f.Kind).enum("state", f.State)
}

// operationDocument gives an operation the lock on its target until it has an end time.
func operationDocument(rec *recordv1.Operation) (document, error) {
	op := rec.GetOperation()
	facts := OperationFilter{Target: kdu.TargetOf(op), Kind: op.GetKind(), State: op.GetState()}
	doc, err := encode(op.GetId(), facts.tags(), rec)
	if op.GetEndTime() == nil {
		doc.Lock = facts.Key()
	}
	return doc, err
}

// AcceptOperation records a new operation. It returns Busy while another on its target has not ended.
func (s *Store) AcceptOperation(ctx context.Context, rec *recordv1.Operation) error {
	doc, err := operationDocument(rec)
	if err != nil {
		return err
	}
	err = s.db.lock(ctx, operations, doc)
	if errors.Is(err, errLocked) {
		return kdu.Errorf(kdu.Busy, "%s is busy", kdu.TargetOf(rec.GetOperation()))
	}
	return unavailable(err)
}

// UpdateOperation replaces an operation's record; one with an end time frees its target in the same
// write. An operation that has ended stays as it is, and the update returns Interrupted.
func (s *Store) UpdateOperation(ctx context.Context, rec *recordv1.Operation) error {
	doc, err := operationDocument(rec)
	if err != nil {
		return err
	}
	err = s.db.replaceLocked(ctx, operations, doc)
	if errors.Is(err, errAbsent) {
		return kdu.Errorf(kdu.Interrupted, "operation %s has already ended", doc.Key)
	}
	return unavailable(err)
}

// Operation returns an operation's record, or OperationNotFound.
func (s *Store) Operation(ctx context.Context, id kdu.OperationID) (*recordv1.Operation, error) {
	return get[recordv1.Operation](ctx, s, operations, string(id), kdu.Errorf(kdu.OperationNotFound, "there is no operation %.80q", id))
}

// ActiveOperation returns the operation on the target that has not ended, or OperationNotFound.
func (s *Store) ActiveOperation(ctx context.Context, target kdu.Target) (*recordv1.Operation, error) {
	doc, err := s.db.holder(ctx, operations, target.Key())
	if errors.Is(err, errAbsent) {
		return nil, kdu.Errorf(kdu.OperationNotFound, "no operation is running on %s", target)
	}
	if err != nil {
		return nil, unavailable(err)
	}
	return decode[recordv1.Operation](doc)
}

// Operations lists operations, newest first. An operation's key is its id.
func (s *Store) Operations(ctx context.Context, filter OperationFilter, page Page) ([]*recordv1.Operation, error) {
	return find[recordv1.Operation](ctx, s, operations, query{Page: page, Tags: filter.tags(), Descending: true})
}
