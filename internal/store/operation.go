package store

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// OperationFilter selects operations by the fields that are set.
type OperationFilter struct {
	kdu.Target
	Kind  kdumgrv1.OperationKind
	State kdumgrv1.OperationState
	// NeedsRecovery selects the operations that have ended but may have left a pending revision in their cluster.
	NeedsRecovery bool
	Caller        string
	// Since and Until bound the time at which the operation was accepted, to the millisecond. Until itself is left out.
	Since, Until time.Time
}

func (f OperationFilter) tags() tags {
	all := targetTags(f.Target).enum("kind", f.Kind).enum("state", f.State)
	if f.NeedsRecovery {
		all = append(all, "unsettled")
	}
	return all
}

func (f OperationFilter) query(page Page) query {
	q := query{Page: page, Tags: f.tags(), Caller: f.Caller, Descending: true}
	if !f.Until.IsZero() && (q.After == "" || firstIDAt(f.Until) < q.After) {
		q.After = firstIDAt(f.Until)
	}
	if !f.Since.IsZero() {
		q.Until = firstIDAt(f.Since)
	}
	return q
}

// firstIDAt returns a key that sorts just before the ids of the operations that were accepted at a time. An id is a UUID of
// version 7, which begins with the milliseconds since 1970.
func firstIDAt(at time.Time) string {
	digits := fmt.Sprintf("%012x", max(at.UnixMilli(), 0))
	return digits[:8] + "-" + digits[8:]
}

func (s *Store) operationDocument(rec *recordv1.Operation) (*document, error) {
	op := rec.GetOperation()
	filter := OperationFilter{Target: kdu.TargetOf(op), Kind: op.GetKind(), State: op.GetState(), NeedsRecovery: rec.GetUnsettled()}
	newer := op.GetEndTime() == nil && needsNewerServer(rec)
	if newer {
		rec = proto.CloneOf(rec)
		rec.Request, rec.NewerRequest = nil, rec.GetRequest()
	}
	doc, err := s.encode(op.GetId(), filter.tags().text("caller", op.GetCaller()), rec)
	if err != nil {
		return nil, err
	}
	doc.Sequence, doc.Newer = rec.GetSequence(), newer
	return doc, nil
}

// Operation returns an operation's record, or OperationNotFound.
func (s *Store) Operation(ctx context.Context, id kdu.OperationID) (*recordv1.Operation, error) {
	return get[recordv1.Operation](ctx, s, operations, string(id), ErrNoOperation(id))
}

// ErrNoOperation returns the OperationNotFound error for an id.
func ErrNoOperation(id kdu.OperationID) error {
	return kdu.Errorf(kdu.OperationNotFound, "there is no operation %.80q", id)
}

// ActiveOperation returns the operation that has locked the target, or OperationNotFound.
func (s *Store) ActiveOperation(ctx context.Context, target kdu.Target) (*recordv1.Operation, error) {
	return s.lookUp(ctx, byLock, target.Key())
}

// RequestKey is a request id, scoped to its caller and target. It is empty for a request without an id.
type RequestKey string

// OperationFor returns the operation that was accepted under the key, or OperationNotFound.
func (s *Store) OperationFor(ctx context.Context, key RequestKey) (*recordv1.Operation, error) {
	return s.lookUp(ctx, byRequest, string(key))
}

func (s *Store) lookUp(ctx context.Context, by index, value string) (*recordv1.Operation, error) {
	doc, err := s.db.lookUp(ctx, by, value)
	if errors.Is(err, errNotFound) {
		return nil, kdu.Errorf(kdu.OperationNotFound, "there is no such operation")
	}
	if err != nil {
		return nil, unavailable(err)
	}
	return decode[recordv1.Operation](s, doc)
}

// Cancel says how an operation was asked to stop. It is empty if nobody has asked.
type Cancel string

// A cancelled operation either undoes its changes or keeps them.
const (
	CancelAndUndo     Cancel = "undo"
	CancelWithoutUndo Cancel = "skip_undo"
)

// CancelOperation asks the server that runs an operation to stop it. It does nothing if the operation is unknown, has
// ended, or has already been asked to stop.
func (s *Store) CancelOperation(ctx context.Context, id kdu.OperationID, how Cancel) error {
	return unavailable(s.db.cancel(ctx, string(id), how))
}

// MarkRecovered records that an ended operation no longer has a pending revision, so that NeedsRecovery stops selecting it.
func (s *Store) MarkRecovered(ctx context.Context, id kdu.OperationID) error {
	return s.update(ctx, operations, string(id), func(stored document) (*document, error) {
		if stored.Expires.IsZero() {
			// The operation is unknown or has not ended.
			return nil, nil
		}
		rec, err := decode[recordv1.Operation](s, stored)
		if err != nil {
			return nil, err
		}
		rec.Unsettled = false
		recovered, err := s.operationDocument(rec)
		if err != nil {
			return nil, err
		}
		stored.Tags, stored.Record, stored.Sealed = recovered.Tags, recovered.Record, recovered.Sealed
		return &stored, nil
	})
}

// Operations lists operations, newest first. Page.After is an operation's id.
func (s *Store) Operations(ctx context.Context, filter OperationFilter, page Page) ([]*recordv1.Operation, error) {
	return find[recordv1.Operation](ctx, s, operations, filter.query(page))
}

// AllOperations returns every operation that the filter selects, newest first.
func (s *Store) AllOperations(ctx context.Context, filter OperationFilter) ([]*recordv1.Operation, error) {
	return findAll[recordv1.Operation](ctx, s, operations, filter.query(Page{}))
}

// ActiveOperations returns operations that have not ended, within a cluster, a namespace or a name. It
// returns at most 100 pending and 100 running ones, which is enough to tell whether something is under way.
func (s *Store) ActiveOperations(ctx context.Context, within kdu.Target) ([]*recordv1.Operation, error) {
	var active []*recordv1.Operation
	for _, state := range []kdumgrv1.OperationState{
		kdumgrv1.OperationState_OPERATION_STATE_PENDING, kdumgrv1.OperationState_OPERATION_STATE_RUNNING,
	} {
		records, err := s.Operations(ctx, OperationFilter{Target: within, State: state}, Page{Limit: 100})
		if err != nil {
			return nil, err
		}
		active = append(active, records...)
	}
	return active, nil
}
