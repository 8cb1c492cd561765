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

// active returns the operations that have not ended and that pass a test.
func (b boltDB) active(passes func(document) bool) (docs []document, err error) {
	err = b.db.View(func(tx *bbolt.Tx) error {
		return eachActive(tx, func(doc document) error {
			if passes(doc) {
				docs = append(docs, doc)
			}
			return nil
		})
	})
	return docs, err
}

// amend writes each of the operations that has not ended and of which change reports a change.
func (b boltDB) amend(change func(*document) bool, keys ...string) error {
	return b.db.Update(func(tx *bbolt.Tx) error {
		for _, key := range keys {
			doc, err := boltGet(tx, operations, []byte(key))
			lock := doc.Lock
			if err == nil && lock != "" && change(&doc) {
				if err = boltPut(tx, operations, doc); err == nil && doc.Lock == "" {
					err = tx.Bucket(byLock.bucket()).Delete([]byte(lock))
				}
			}
			if err != nil && !errors.Is(err, errAbsent) {
				return err
			}
		}
		return nil
	})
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
			switch bucket := tx.Bucket(by.bucket()); {
			case value == "":
			case bucket.Get([]byte(value)) != nil:
				return errConflict
			default:
				if err := bucket.Put([]byte(value), []byte(doc.Key)); err != nil {
					return err
				}
			}
		}
		doc.Lease.Until = time.Now().Add(ttl)
		return boltPut(tx, operations, doc)
	})
}

func (b boltDB) save(_ context.Context, doc document, epoch int64) error {
	outcome := errConflict
	err := b.amend(func(stored *document) bool {
		if stored.Lease.Epoch != epoch || stored.Sequence > doc.Sequence {
			return false
		}
		stored.Format, stored.Tags, stored.Record, stored.Sealed, stored.Sequence, outcome = doc.Format, doc.Tags, doc.Record, doc.Sealed, doc.Sequence, nil
		if !doc.Expires.IsZero() {
			stored.Expires, stored.Lock, stored.Lease = doc.Expires, "", leaseState{}
		}
		return true
	}, doc.Key)
	return cmp.Or(err, outcome)
}

func (b boltDB) renew(_ context.Context, owner string, keys []string, ttl time.Duration) error {
	return b.amend(func(doc *document) bool {
		doc.Lease.Until = time.Now().Add(ttl)
		return doc.Lease.Owner == owner
	}, keys...)
}

func (b boltDB) held(_ context.Context, owner string) ([]document, error) {
	return b.active(func(doc document) bool { return doc.Lease.Owner == owner })
}

func (b boltDB) claim(_ context.Context, owner string, except []string, ttl time.Duration) (document, error) {
	lapsed := func(doc document) bool {
		return doc.Lease.Until.Before(time.Now()) && !slices.Contains(except, doc.Key)
	}
	// Reading first spares the disk a write whenever there is nothing to claim.
	candidates, err := b.active(lapsed)
	if err != nil || len(candidates) == 0 {
		return document{}, cmp.Or(err, errAbsent)
	}
	before, outcome := document{}, errAbsent
	err = b.amend(func(doc *document) bool {
		if lapsed(*doc) {
			before, outcome = *doc, nil
			doc.Lease = leaseState{Owner: owner, Epoch: doc.Lease.Epoch + 1, Until: time.Now().Add(ttl)}
		}
		return outcome == nil
	}, candidates[0].Key)
	return before, cmp.Or(err, outcome)
}

func (b boltDB) release(_ context.Context, key string, epoch int64) error {
	return b.amend(func(doc *document) bool {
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
	return b.amend(func(doc *document) bool {
		doc.Cancel = cmp.Or(doc.Cancel, how)
		return true
	}, key)
}
