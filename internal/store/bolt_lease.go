package store

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"go.etcd.io/bbolt"
)

// setActive brings b.active up to date with a stored operation.
func (b *boltDB) setActive(doc document) {
	b.activeMu.Lock()
	defer b.activeMu.Unlock()
	if doc.Lock == "" {
		delete(b.active, doc.Key)
		return
	}
	// The lease may have been renewed during the write.
	if current := b.active[doc.Key].Lease; current.Epoch == doc.Lease.Epoch && current.Owner == doc.Lease.Owner {
		doc.Lease.Until = current.Until
	}
	b.active[doc.Key] = document{Key: doc.Key, Lease: doc.Lease, Cancel: doc.Cancel}
}

// withActive calls use while it may read and change b.active. Like a transaction, it fails once the file is closed.
func (b *boltDB) withActive(use func()) error {
	return b.db.View(func(*bbolt.Tx) error {
		b.activeMu.Lock()
		defer b.activeMu.Unlock()
		use()
		return nil
	})
}

// updateActive calls mutate for an operation that has not ended, and stores the document if mutate returns true. Otherwise
// it returns errConflict.
func (b *boltDB) updateActive(key string, mutate func(*document) bool) error {
	return b.update(func(tx *bbolt.Tx) error {
		old, err := boltGet(tx, operations, []byte(key))
		if err != nil && !errors.Is(err, errNotFound) {
			return err
		}
		doc := old
		b.activeMu.Lock()
		doc.Lease.Until = b.active[key].Lease.Until
		b.activeMu.Unlock()
		if old.Lock == "" || !mutate(&doc) {
			return errConflict
		}
		tx.OnCommit(func() { b.setActive(doc) })
		if err := boltPut(tx, operations, old, doc); err != nil {
			return err
		}
		if doc.Lock == "" {
			// The operation has just ended.
			return tx.Bucket(byLock.bucket()).Delete([]byte(old.Lock))
		}
		return nil
	})
}

func ignoreConflict(err error) error {
	if errors.Is(err, errConflict) {
		return nil
	}
	return err
}

func (b *boltDB) lookUp(_ context.Context, by index, value string) (doc document, err error) {
	err = b.db.View(func(tx *bbolt.Tx) error {
		doc, err = boltGet(tx, operations, tx.Bucket(by.bucket()).Get([]byte(value)))
		return err
	})
	return doc, err
}

func (b *boltDB) accept(_ context.Context, doc document, ttl time.Duration) error {
	return b.update(func(tx *bbolt.Tx) error {
		for by, value := range map[index]string{byLock: doc.Lock, byRequest: doc.Request} {
			if value == "" {
				continue
			}
			bucket := tx.Bucket(by.bucket())
			if bucket.Get([]byte(value)) != nil {
				return errConflict
			}
			if err := bucket.Put([]byte(value), []byte(doc.Key)); err != nil {
				return err
			}
		}
		doc.Lease.Until = time.Now().Add(ttl)
		tx.OnCommit(func() { b.setActive(doc) })
		return boltPut(tx, operations, document{}, doc)
	})
}

func (b *boltDB) save(_ context.Context, doc document, epoch int64) error {
	return b.updateActive(doc.Key, func(stored *document) bool {
		if stored.Lease.Epoch != epoch || stored.Sequence > doc.Sequence {
			return false
		}
		stored.Format, stored.Tags, stored.Sequence, stored.Newer = doc.Format, doc.Tags, doc.Sequence, doc.Newer
		stored.Record, stored.Sealed = doc.Record, doc.Sealed
		if !doc.Expires.IsZero() {
			stored.Expires, stored.Lock, stored.Lease, stored.Outbox = doc.Expires, "", leaseState{}, doc.Outbox
		}
		return true
	})
}

func (b *boltDB) renew(_ context.Context, owner string, keys []string, ttl time.Duration) error {
	return b.withActive(func() {
		for _, key := range keys {
			if doc, found := b.active[key]; found && doc.Lease.Owner == owner {
				doc.Lease.Until = time.Now().Add(ttl)
				b.active[key] = doc
			}
		}
	})
}

func (b *boltDB) held(_ context.Context, owner string) (docs []document, err error) {
	err = b.withActive(func() {
		for _, doc := range b.active {
			if doc.Lease.Owner == owner {
				docs = append(docs, doc)
			}
		}
	})
	return docs, err
}

func (b *boltDB) findExpired(ctx context.Context, except []string) (document, error) {
	slices.Sort(except)
	var oldest string
	err := b.withActive(func() {
		now := time.Now()
		for key, doc := range b.active {
			if !doc.Lease.Until.Before(now) || oldest != "" && key > oldest {
				continue
			}
			if _, excepted := slices.BinarySearch(except, key); !excepted {
				oldest = key
			}
		}
	})
	if err != nil {
		return document{}, err
	}
	return b.get(ctx, operations, oldest)
}

func (b *boltDB) claim(_ context.Context, key string, sequence int64, owner string, ttl time.Duration) (before document, err error) {
	err = b.updateActive(key, func(doc *document) bool {
		before = *doc
		doc.Lease = leaseState{Owner: owner, Epoch: doc.Lease.Epoch + 1, Until: time.Now().Add(ttl)}
		return before.Sequence == sequence && before.Lease.Until.Before(time.Now())
	})
	if errors.Is(err, errConflict) {
		return document{}, errNotFound
	}
	return before, err
}

func (b *boltDB) release(_ context.Context, key string, epoch int64) error {
	return ignoreConflict(b.updateActive(key, func(doc *document) bool {
		if !slices.Contains(doc.Released, Epoch(epoch)) {
			doc.Released = append(doc.Released, Epoch(epoch))
		}
		if doc.Lease.Epoch == epoch {
			doc.Lease = leaseState{Epoch: epoch}
		}
		return true
	}))
}

func (b *boltDB) cancel(_ context.Context, key string, how Cancel) error {
	return ignoreConflict(b.updateActive(key, func(doc *document) bool {
		doc.Cancel = cmp.Or(doc.Cancel, how)
		return true
	}))
}
