package store

import (
	"context"
	"errors"
	"time"

	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
)

// Epoch is a lease's fencing token. It rises each time an operation is claimed, and a write with an older epoch is refused.
type Epoch int64

// FirstEpoch is the epoch of the server that accepts an operation.
const FirstEpoch Epoch = 1

// LeaseHolder takes, renews and releases operations' leases for one server, and writes the operations that it holds.
type LeaseHolder struct {
	store *Store
	owner string
	ttl   time.Duration
}

// LeaseHolder returns the holder for a server whose leases last for ttl, on the database's clock. No other process may
// ever use the same owner.
func (s *Store) LeaseHolder(owner string, ttl time.Duration) *LeaseHolder {
	return &LeaseHolder{store: s, owner: owner, ttl: ttl}
}

// Accept stores a new operation, locks its target and gives its lease to the holder, in one write. It returns Busy if
// the target has an active operation, or if any operation has the same request key.
func (h *LeaseHolder) Accept(ctx context.Context, rec *recordv1.Operation, request RequestKey) error {
	doc, err := h.store.operationDocument(rec)
	if err != nil {
		return err
	}
	target := kdu.TargetOf(rec.GetOperation())
	doc.Writer, doc.Lock, doc.Request = h.owner, target.Key(), string(request)
	doc.Lease = leaseState{Owner: h.owner, Epoch: int64(FirstEpoch)}
	err = h.store.db.accept(ctx, *doc, h.ttl)
	if errors.Is(err, errConflict) {
		return kdu.Errorf(kdu.Busy, "%s is busy with another operation: try again", target)
	}
	return unavailable(err)
}

// Save replaces an operation's record. It returns kdu.ErrSuspended if the lease no longer has the epoch.
func (h *LeaseHolder) Save(ctx context.Context, rec *recordv1.Operation, epoch Epoch) error {
	return h.End(ctx, rec, epoch, time.Time{})
}

// End is like Save, but the same write also unlocks the target and removes the lease. The record is kept until expires.
func (h *LeaseHolder) End(ctx context.Context, rec *recordv1.Operation, epoch Epoch, expires time.Time) error {
	doc, err := h.store.operationDocument(rec)
	if err != nil {
		return err
	}
	doc.Expires = expires
	err = h.store.db.save(ctx, *doc, int64(epoch))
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

// Renew extends the given operations' leases, and silently skips those that the holder has lost. Call Held to learn
// which leases are left.
func (h *LeaseHolder) Renew(ctx context.Context, ids []kdu.OperationID) error {
	return unavailable(h.store.db.renew(ctx, h.owner, keysOf(ids), h.ttl))
}

// Held is what a lease's owner needs to poll: the lease's epoch, and any request to cancel the operation.
type Held struct {
	Epoch  Epoch
	Cancel Cancel
}

// Held returns the leases that the holder still owns. That includes expired leases which nobody has claimed.
func (h *LeaseHolder) Held(ctx context.Context) (map[kdu.OperationID]Held, error) {
	docs, err := h.store.db.held(ctx, h.owner)
	if err != nil {
		return nil, unavailable(err)
	}
	held := make(map[kdu.OperationID]Held, len(docs))
	for _, doc := range docs {
		held[kdu.OperationID(doc.Key)] = Held{Epoch: Epoch(doc.Lease.Epoch), Cancel: doc.Cancel}
	}
	return held, nil
}

// Claimed is an operation that the holder has taken over.
type Claimed struct {
	Held
	Record *recordv1.Operation
	// Orphaned is whether another server let the lease expire instead of releasing it.
	Orphaned bool
	// Released lists the epochs whose owners have called Release, and so did not crash.
	Released []Epoch
}

// Claim takes over one operation whose lease has expired or was released, other than those in except. It returns
// OperationNotFound if there is none.
func (h *LeaseHolder) Claim(ctx context.Context, except []kdu.OperationID) (Claimed, error) {
	before, err := h.store.db.claim(ctx, h.owner, keysOf(except), h.ttl)
	if errors.Is(err, errNotFound) {
		return Claimed{}, kdu.Errorf(kdu.OperationNotFound, "no operation has an expired lease")
	}
	if err != nil {
		return Claimed{}, unavailable(err)
	}
	rec, err := decode[recordv1.Operation](h.store, before)
	if err != nil {
		return Claimed{}, err
	}
	return Claimed{
		Held:     Held{Epoch: Epoch(before.Lease.Epoch + 1), Cancel: before.Cancel},
		Record:   rec,
		Released: before.Released,
		Orphaned: before.Lease.Owner != "" && before.Lease.Owner != h.owner,
	}, nil
}

// Release gives up a lease, so that any server can claim the operation at once. If the operation has been claimed since
// that epoch, Release only records that the epoch's owner did not crash.
func (h *LeaseHolder) Release(ctx context.Context, id kdu.OperationID, epoch Epoch) error {
	return unavailable(h.store.db.release(ctx, string(id), int64(epoch)))
}
