package store

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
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
	// OnSkip is told of an operation that Claim leaves to another server.
	OnSkip func(kdu.OperationID)

	store *Store
	owner string
	ttl   time.Duration

	// claiming guards notUnderstood, which has the operations that Claim leaves to a newer server, and since when.
	claiming      sync.Mutex
	notUnderstood map[string]time.Time
}

// LeaseHolder returns the holder for a server whose leases last for ttl, on the database's clock. No other process may
// ever use the same owner.
func (s *Store) LeaseHolder(owner string, ttl time.Duration) *LeaseHolder {
	return &LeaseHolder{OnSkip: func(kdu.OperationID) {}, store: s, owner: owner, ttl: ttl, notUnderstood: map[string]time.Time{}}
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
// The write also stores the events.
func (h *LeaseHolder) End(ctx context.Context, rec *recordv1.Operation, epoch Epoch, expires time.Time, events ...*recordv1.Event) error {
	doc, err := h.store.operationDocument(rec)
	if err != nil {
		return err
	}
	doc.Expires = expires
	if err := doc.addEvents(events); err != nil {
		return err
	}
	defer h.store.signalIfUnpublished(*doc)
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

// recheckInterval is how long Claim skips an operation that it has not understood.
const recheckInterval = time.Minute

// Claim takes over one operation whose lease has expired or was released, other than those in except. It returns
// OperationNotFound if there is none. It leaves an operation alone if its record has anything that this server does not know.
func (h *LeaseHolder) Claim(ctx context.Context, except []kdu.OperationID) (Claimed, error) {
	h.claiming.Lock()
	defer h.claiming.Unlock()
	maps.DeleteFunc(h.notUnderstood, func(_ string, since time.Time) bool { return time.Since(since) > recheckInterval })
	for {
		expired, err := h.store.db.findExpired(ctx, slices.AppendSeq(keysOf(except), maps.Keys(h.notUnderstood)))
		if errors.Is(err, errNotFound) {
			return Claimed{}, kdu.Errorf(kdu.OperationNotFound, "no operation has an expired lease")
		}
		if err != nil {
			return Claimed{}, unavailable(err)
		}
		if err := h.store.checkUnderstood(expired); err != nil {
			h.notUnderstood[expired.Key] = time.Now()
			h.OnSkip(kdu.OperationID(expired.Key))
			continue
		}
		before, err := h.store.db.claim(ctx, expired.Key, expired.Sequence, h.owner, h.ttl)
		if errors.Is(err, errNotFound) {
			// Another server was faster.
			continue
		}
		if err != nil {
			return Claimed{}, unavailable(err)
		}
		return h.claimed(before)
	}
}

// checkUnderstood returns an error unless this server can decode all of an operation's record.
func (s *Store) checkUnderstood(doc document) error {
	rec := &recordv1.Operation{}
	if err := s.decodeInto(rec, doc, refusingUnknown); err != nil {
		return err
	}
	// Decoding accepts an enum value by its number, even an unknown one.
	return kdu.CheckEnum("kind", rec.GetOperation().GetKind())
}

// claimed takes the operation as it was before the claim.
func (h *LeaseHolder) claimed(before document) (Claimed, error) {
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
