package store

import (
	"context"
	"errors"
	"time"

	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
)

// Epoch counts the leases that an operation has had. A write for an earlier one changes nothing.
type Epoch int64

// FirstEpoch is the epoch of the server that accepts an operation.
const FirstEpoch Epoch = 1

// LeaseHolder is one server's view of the operations' leases.
type LeaseHolder struct {
	store *Store
	owner string
	ttl   time.Duration
}

// LeaseHolder returns the view of a server whose leases last for ttl, on the database's clock. No other
// process may ever use the same owner.
func (s *Store) LeaseHolder(owner string, ttl time.Duration) *LeaseHolder {
	return &LeaseHolder{store: s, owner: owner, ttl: ttl}
}

// Accept records a new operation under the holder's lease. It returns Busy if another operation has
// the request's key, or has its target and has not ended.
func (h *LeaseHolder) Accept(ctx context.Context, rec *recordv1.Operation, request RequestKey) error {
	doc, err := h.store.operationDocument(rec)
	if err != nil {
		return err
	}
	target := kdu.TargetOf(rec.GetOperation())
	doc.Writer, doc.Lock, doc.Request = h.owner, target.Key(), string(request)
	doc.Lease = leaseState{Owner: h.owner, Epoch: int64(FirstEpoch)}
	err = h.store.db.accept(ctx, doc, h.ttl)
	if errors.Is(err, errConflict) {
		return kdu.Errorf(kdu.Busy, "%s is busy", target)
	}
	return unavailable(err)
}

// Save replaces an operation's record, or returns kdu.ErrSuspended if its epoch is over.
func (h *LeaseHolder) Save(ctx context.Context, rec *recordv1.Operation, epoch Epoch) error {
	return h.End(ctx, rec, epoch, time.Time{})
}

// End is Save that also frees the target, in the same write. The record is kept until the given time.
func (h *LeaseHolder) End(ctx context.Context, rec *recordv1.Operation, epoch Epoch, expires time.Time) error {
	doc, err := h.store.operationDocument(rec)
	if err != nil {
		return err
	}
	doc.Expires = expires
	err = h.store.db.save(ctx, doc, int64(epoch))
	if errors.Is(err, errConflict) {
		return kdu.ErrSuspended
	}
	return unavailable(err)
}

func keysOf(ids []kdu.OperationID) []string {
	keys := make([]string, len(ids))
	for i, id := range ids {
		keys[i] = string(id)
	}
	return keys
}

// Renew extends the leases of those operations that are still the holder's. Held tells which they are.
func (h *LeaseHolder) Renew(ctx context.Context, ids []kdu.OperationID) error {
	return unavailable(h.store.db.renew(ctx, h.owner, keysOf(ids), h.ttl))
}

// Held is the state of a lease.
type Held struct {
	Epoch  Epoch
	Cancel Cancel
}

// Held returns the leases that nobody has taken from the holder.
func (h *LeaseHolder) Held(ctx context.Context) (map[kdu.OperationID]Held, error) {
	docs, err := h.store.db.held(ctx, h.owner)
	held := make(map[kdu.OperationID]Held, len(docs))
	for _, doc := range docs {
		held[kdu.OperationID(doc.Key)] = Held{Epoch: Epoch(doc.Lease.Epoch), Cancel: doc.Cancel}
	}
	return held, unavailable(err)
}

// Claimed is an operation that the holder has taken over.
type Claimed struct {
	Held
	Record *recordv1.Operation
	// Orphaned is whether another server let the lease lapse instead of handing it over.
	Orphaned bool
	// Released has the epochs whose owners have shown, by calling Release, that they did not die.
	Released []Epoch
}

// Claim takes over one operation whose lease has lapsed, or returns OperationNotFound.
func (h *LeaseHolder) Claim(ctx context.Context, except []kdu.OperationID) (Claimed, error) {
	before, err := h.store.db.claim(ctx, h.owner, keysOf(except), h.ttl)
	if errors.Is(err, errAbsent) {
		return Claimed{}, kdu.Errorf(kdu.OperationNotFound, "no lease has lapsed")
	}
	if err != nil {
		return Claimed{}, unavailable(err)
	}
	rec, err := decode[recordv1.Operation](h.store, before)
	return Claimed{
		Held:     Held{Epoch: Epoch(before.Lease.Epoch + 1), Cancel: before.Cancel},
		Record:   rec,
		Released: before.Released,
		Orphaned: before.Lease.Owner != "" && before.Lease.Owner != h.owner,
	}, err
}

// Release hands an operation over to whoever claims it next. If the epoch is over, it only notes
// that its owner is alive.
func (h *LeaseHolder) Release(ctx context.Context, id kdu.OperationID, epoch Epoch) error {
	return unavailable(h.store.db.release(ctx, string(id), int64(epoch)))
}
