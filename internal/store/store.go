// Package store keeps the records of clusters, instances, stacks, fleets, operations, events, subscriptions, repositories and charts,
// in MongoDB or in an embedded bbolt file. A record is a proto message from internal/proto. A document is a record as it is
// stored, with the fields that the database needs to find it and to order its writes. docs/server.md describes the documents.
package store

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/kdumgr/kdumgr/internal/disk"
	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/lease"
	"github.com/kdumgr/kdumgr/internal/retry"
	"github.com/kdumgr/kdumgr/internal/seal"
	"github.com/kdumgr/kdumgr/internal/wakeup"
)

// Store reads and writes records. It is safe for concurrent use.
type Store struct {
	db          database
	keys        seal.Keys
	unpublished wakeup.Signal
}

func newStore(db database) *Store { return &Store{db: db, unpublished: wakeup.New()} }

// Close closes the bbolt file. It leaves a MongoDB client connected.
func (s *Store) Close() error { return s.db.close() }

// Ping returns StoreUnavailable unless the store can be reached.
func (s *Store) Ping(ctx context.Context) error { return unavailable(s.db.ping(ctx)) }

// CheckRoom returns StoreUnavailable if the embedded store's disk is full.
func (s *Store) CheckRoom() error {
	if err := s.db.checkRoom(); err != nil {
		return &kdu.Error{Reason: kdu.StoreUnavailable, Message: "kdumgr's store cannot be written: " + err.Error(), Lasting: true}
	}
	return nil
}

// Expire deletes the operations and events whose retention is over, and the tombstones that are no longer needed.
func (s *Store) Expire(ctx context.Context) error {
	errs := []error{s.expireEvents(ctx, time.Now())}
	for _, in := range allCollections {
		if in != events {
			errs = append(errs, s.db.expire(ctx, in, time.Now()))
		}
	}
	return unavailable(errors.Join(errs...))
}

// put creates or replaces a record.
func (s *Store) put(ctx context.Context, in collection, key string, tags []tag, rec proto.Message) error {
	doc, err := s.encode(key, tags, rec)
	if err != nil {
		return err
	}
	return s.update(ctx, in, key, func(document) (*document, error) { return new(*doc), nil })
}

// delete replaces a record with a tombstone, whether or not the record exists.
func (s *Store) delete(ctx context.Context, in collection, key string) error {
	return s.update(ctx, in, key, func(document) (*document, error) { return tombstone(key), nil })
}

// update reads a document, and replaces it with the result of change. If another write comes in between, update starts
// again. change gets the zero document if none is stored, and returns nil to write nothing.
//
// If ctx carries a lease, the write succeeds only on a document that was read while the lease was valid. However late
// the write arrives, it therefore cannot overwrite what the lease's next owner has written.
func (s *Store) update(ctx context.Context, in collection, key string, change func(stored document) (*document, error)) error {
	isConflict := func(err error) bool { return errors.Is(err, errConflict) }
	return retry.Immediately(0, isConflict, func() error { return s.tryUpdate(ctx, in, key, change) })
}

func (s *Store) tryUpdate(ctx context.Context, in collection, key string, change func(stored document) (*document, error)) error {
	stored, err := s.db.get(ctx, in, key)
	if err != nil && !errors.Is(err, errNotFound) {
		return unavailable(err)
	}
	// Never overwrite a record that this server cannot decrypt.
	if err := s.keys.Check(seal.KeyOf(stored.Sealed), fmt.Sprintf("the record %q in %s", key, in)); err != nil {
		return err
	}
	doc, err := change(stored)
	if err != nil || doc == nil {
		return err
	}
	if stored.exists() {
		if err := s.keepUnknown(in, stored, doc); err != nil {
			return err
		}
	}
	keepOutbox(stored, doc)
	doc.Writer = rand.Text()
	if held := lease.FromContext(ctx); held != nil {
		if err := held.Check(); err != nil {
			return err
		}
		doc.Writer = held.Token + "/" + doc.Writer
	}
	err = s.db.compareAndSwap(ctx, in, *doc, stored.Writer)
	if errors.Is(err, errConflict) {
		return err
	}
	s.signalIfUnpublished(*doc)
	return unavailable(err)
}

// get returns the record under key, or notFound if there is none.
func get[R any, P record[R]](ctx context.Context, s *Store, in collection, key string, notFound error) (P, error) {
	doc, err := s.db.get(ctx, in, key)
	if errors.Is(err, errNotFound) || doc.Deleted {
		return nil, notFound
	}
	if err != nil {
		return nil, unavailable(err)
	}
	return decode[R, P](s, doc)
}

// unavailable wraps a database's error as StoreUnavailable. It returns nil for nil.
func unavailable(err error) error {
	if err == nil {
		return nil
	}
	if disk.IsFull(err) {
		return kdu.Errorf(kdu.StoreUnavailable, "kdumgr's store cannot be written, because its disk is full: %v", err)
	}
	return kdu.Errorf(kdu.StoreUnavailable, "kdumgr's store is unavailable: %v", err)
}
