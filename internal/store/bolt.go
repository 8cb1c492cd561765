package store

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
)

// boltDB has a bucket for each collection, and a bucket for each index that maps the index's values to operations' keys.
type boltDB struct{ db *bbolt.DB }

// OpenBolt opens or creates the embedded store at path. One process at a time can have it open.
func OpenBolt(path string) (*Store, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, fmt.Errorf("create the data directory: %w", err)
	}
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{Timeout: time.Second})
	if errors.Is(err, bolterrors.ErrTimeout) {
		return nil, fmt.Errorf(
			"%s is in use by another kdumgr: give this server its own --data-dir, or share a MongoDB with --mongo-uri", path)
	}
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", path, err)
	}
	if err := db.Update(prepareBolt); err != nil {
		return nil, errors.Join(fmt.Errorf("prepare %s: %w", path, err), db.Close())
	}
	return &Store{db: boltDB{db}}, nil
}

// prepareBolt creates the buckets, and makes all leases expire. This process has the lock on the file, so whichever
// process held the leases is gone.
func prepareBolt(tx *bbolt.Tx) error {
	buckets := [][]byte{byLock.bucket(), byRequest.bucket()}
	for _, in := range []collection{clusters, instances, operations, repositories, charts, stacks, sealingKeys} {
		buckets = append(buckets, []byte(in))
	}
	for _, name := range buckets {
		if _, err := tx.CreateBucketIfNotExists(name); err != nil {
			return err
		}
	}
	return eachActive(tx, func(doc document) error {
		doc.Lease.Until = time.Time{}
		return boltPut(tx, operations, doc)
	})
}

func (i index) bucket() []byte { return []byte("operations." + i) }

func boltPut(tx *bbolt.Tx, in collection, doc document) error {
	value, err := json.Marshal(doc)
	if err != nil {
		return err
	}
	return tx.Bucket([]byte(in)).Put([]byte(doc.Key), value)
}

func boltDecode(key, value []byte) (document, error) {
	if value == nil {
		return document{}, errNotFound
	}
	doc := document{Key: string(key)}
	err := json.Unmarshal(value, &doc)
	return doc, err
}

func boltGet(tx *bbolt.Tx, in collection, key []byte) (document, error) {
	return boltDecode(key, tx.Bucket([]byte(in)).Get(key))
}

func (b boltDB) compareAndSwap(_ context.Context, in collection, doc document, oldWriter string) error {
	return b.db.Update(func(tx *bbolt.Tx) error {
		stored, err := boltGet(tx, in, []byte(doc.Key))
		if err != nil && !errors.Is(err, errNotFound) {
			return err
		}
		if stored.Writer != oldWriter {
			return errConflict
		}
		return boltPut(tx, in, doc)
	})
}

func (b boltDB) get(_ context.Context, in collection, key string) (doc document, err error) {
	err = b.db.View(func(tx *bbolt.Tx) error {
		doc, err = boltGet(tx, in, []byte(key))
		return err
	})
	return doc, err
}

func (b boltDB) find(ctx context.Context, in collection, q query) (docs []document, err error) {
	err = b.db.View(func(tx *bbolt.Tx) error {
		cursor := tx.Bucket([]byte(in)).Cursor()
		next := cursor.Next
		if q.Descending {
			next = cursor.Prev
		}
		for key, value := seek(cursor, q); key != nil && len(docs) < q.Limit && ctx.Err() == nil; key, value = next() {
			doc, err := boltDecode(key, value)
			if err != nil {
				return err
			}
			if !doc.Deleted && hasAllTags(doc, q.Tags) {
				docs = append(docs, doc)
			}
		}
		return ctx.Err()
	})
	return docs, err
}

func hasAllTags(doc document, wanted []tag) bool {
	for _, t := range wanted {
		if !slices.Contains(doc.Tags, t) {
			return false
		}
	}
	return true
}

// seek moves to the first key of the query's page.
func seek(cursor *bbolt.Cursor, q query) (key, value []byte) {
	key, value = cursor.Seek([]byte(q.After))
	switch {
	case q.Descending && (q.After == "" || key == nil):
		return cursor.Last()
	case q.Descending:
		return cursor.Prev()
	case string(key) == q.After:
		return cursor.Next()
	}
	return key, value
}

func (b boltDB) expire(_ context.Context, in collection, before time.Time) error {
	expired := func(doc document) bool { return !doc.Expires.IsZero() && doc.Expires.Before(before) }
	// The scan is long, so it runs in a read transaction, which blocks no writer.
	var keys [][]byte
	err := b.db.View(func(tx *bbolt.Tx) error {
		return tx.Bucket([]byte(in)).ForEach(func(key, value []byte) error {
			doc, err := boltDecode(key, value)
			if err != nil {
				return err
			}
			if expired(doc) {
				keys = append(keys, []byte(doc.Key))
			}
			return nil
		})
	})
	if err != nil || len(keys) == 0 {
		return err
	}
	return b.db.Update(func(tx *bbolt.Tx) error {
		for _, key := range keys {
			// Since the scan, the document may have been deleted, or a tombstone replaced with a new record.
			doc, err := boltGet(tx, in, key)
			if err != nil || !expired(doc) {
				continue
			}
			if err := tx.Bucket([]byte(in)).Delete(key); err != nil {
				return err
			}
			if err := tx.Bucket(byRequest.bucket()).Delete([]byte(doc.Request)); err != nil {
				return err
			}
		}
		return nil
	})
}

func (b boltDB) ping(context.Context) error { return b.db.View(func(*bbolt.Tx) error { return nil }) }

func (b boltDB) close() error { return b.db.Close() }
