package store

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"go.etcd.io/bbolt"
)

// eachActive visits the operations that have not ended.
func eachActive(tx *bbolt.Tx, visit func(document) error) error {
	return tx.Bucket(byLock.bucket()).ForEach(func(_, key []byte) error {
		doc, err := boltGet(tx, operations, key)
		if err != nil {
			return err
		}
		return visit(doc)
	})
}

// findActive returns the operations that have not ended and that match.
func (b boltDB) findActive(matches func(document) bool) (docs []document, err error) {
	err = b.db.View(func(tx *bbolt.Tx) error {
		return eachActive(tx, func(doc document) error {
			if matches(doc) {
				docs = append(docs, doc)
			}
			return nil
		})
	})
	return docs, err
}

// updateActive calls mutate for each of the given operations that has not ended, and stores the document if mutate returns
// true. It does all this in one transaction.
func (b boltDB) updateActive(mutate func(*document) bool, keys ...string) error {
	return b.db.Update(func(tx *bbolt.Tx) error {
		for _, key := range keys {
			if err := updateIfActive(tx, key, mutate); err != nil {
				return err
			}
		}
		return nil
	})
}

func updateIfActive(tx *bbolt.Tx, key string, mutate func(*document) bool) error {
	doc, err := boltGet(tx, operations, []byte(key))
	if errors.Is(err, errNotFound) {
		return nil
	}
	if err != nil {
		return err
	}
	lock := doc.Lock
	if lock == "" || !mutate(&doc) {
		return nil
	}
	if err := boltPut(tx, operations, doc); err != nil {
		return err
	}
	if doc.Lock == "" {
		// The operation has just ended.
		return tx.Bucket(byLock.bucket()).Delete([]byte(lock))
	}
	return nil
}

func (b boltDB) lookUp(_ context.Context, by index, value string) (doc document, err error) {
	err = b.db.View(func(tx *bbolt.Tx) error {
		doc, err = boltGet(tx, operations, tx.Bucket(by.bucket()).Get([]byte(value)))
		return err
	})
	return doc, err
}

func (b boltDB) accept(_ context.Context, doc document, ttl time.Duration) error {
	return b.db.Update(func(tx *bbolt.Tx) error {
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
		return boltPut(tx, operations, doc)
	})
}

func (b boltDB) save(_ context.Context, doc document, epoch int64) error {
	saved := false
	err := b.updateActive(func(stored *document) bool {
		if stored.Lease.Epoch != epoch || stored.Sequence > doc.Sequence {
			return false
		}
		stored.Format, stored.Tags, stored.Sequence = doc.Format, doc.Tags, doc.Sequence
		stored.Record, stored.Sealed = doc.Record, doc.Sealed
		if !doc.Expires.IsZero() {
			stored.Expires, stored.Lock, stored.Lease = doc.Expires, "", leaseState{}
		}
		saved = true
		return true
	}, doc.Key)
	if err != nil {
		return err
	}
	if !saved {
		return errConflict
	}
	return nil
}

func (b boltDB) renew(_ context.Context, owner string, keys []string, ttl time.Duration) error {
	return b.updateActive(func(doc *document) bool {
		doc.Lease.Until = time.Now().Add(ttl)
		return doc.Lease.Owner == owner
	}, keys...)
}

func (b boltDB) held(_ context.Context, owner string) ([]document, error) {
	return b.findActive(func(doc document) bool { return doc.Lease.Owner == owner })
}

func (b boltDB) claim(_ context.Context, owner string, except []string, ttl time.Duration) (document, error) {
	claimable := func(doc document) bool {
		return doc.Lease.Until.Before(time.Now()) && !slices.Contains(except, doc.Key)
	}
	// Usually there is nothing to claim. Reading first avoids a write transaction, which would sync the disk.
	candidates, err := b.findActive(claimable)
	if err != nil {
		return document{}, err
	}
	if len(candidates) == 0 {
		return document{}, errNotFound
	}
	var before *document
	err = b.updateActive(func(doc *document) bool {
		if !claimable(*doc) {
			return false
		}
		before = new(*doc)
		doc.Lease = leaseState{Owner: owner, Epoch: doc.Lease.Epoch + 1, Until: time.Now().Add(ttl)}
		return true
	}, candidates[0].Key)
	if err != nil {
		return document{}, err
	}
	if before == nil {
		return document{}, errNotFound
	}
	return *before, nil
}

func (b boltDB) release(_ context.Context, key string, epoch int64) error {
	return b.updateActive(func(doc *document) bool {
		if !slices.Contains(doc.Released, Epoch(epoch)) {
			doc.Released = append(doc.Released, Epoch(epoch))
		}
		if doc.Lease.Epoch == epoch {
			doc.Lease = leaseState{Epoch: epoch}
		}
		return true
	}, key)
}

func (b boltDB) cancel(_ context.Context, key string, how Cancel) error {
	return b.updateActive(func(doc *document) bool {
		doc.Cancel = cmp.Or(doc.Cancel, how)
		return true
	}, key)
}
