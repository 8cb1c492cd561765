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

// boltDB keeps a bucket for each collection, and one for each index from its values to operations' keys.
type boltDB struct{ db *bbolt.DB }

// OpenBolt opens or creates the embedded store at path. One process at a time can have it open.
func OpenBolt(path string) (*Store, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, fmt.Errorf("create the data directory: %w", err)
	}
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{Timeout: time.Second})
	if errors.Is(err, bolterrors.ErrTimeout) {
		return nil, fmt.Errorf("%s is in use by another kdumgr: give this one its own --data-dir, or share a MongoDB with --mongo-uri", path)
	}
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", path, err)
	}
	err = db.Update(func(tx *bbolt.Tx) error {
		for _, name := range [][]byte{[]byte(clusters), []byte(instances), []byte(operations), []byte(repositories), []byte(charts), []byte(stacks), []byte(sealingKeys), byLock.bucket(), byRequest.bucket()} {
			if _, err := tx.CreateBucketIfNotExists(name); err != nil {
				return err
			}
		}
		// The file's lock shows that whoever held the leases is gone.
		return eachActive(tx, func(doc document) error {
			doc.Lease.Until = time.Time{}
			return boltPut(tx, operations, doc)
		})
	})
	if err != nil {
		return nil, errors.Join(fmt.Errorf("prepare %s: %w", path, err), db.Close())
	}
	return &Store{db: boltDB{db}}, nil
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
		return document{}, errAbsent
	}
	doc := document{Key: string(key)}
	err := json.Unmarshal(value, &doc)
	return doc, err
}

func boltGet(tx *bbolt.Tx, in collection, key []byte) (document, error) {
	return boltDecode(key, tx.Bucket([]byte(in)).Get(key))
}

func (b boltDB) swap(_ context.Context, in collection, doc document, writer string) error {
	return b.db.Update(func(tx *bbolt.Tx) error {
		stored, err := boltGet(tx, in, []byte(doc.Key))
		if err != nil && !errors.Is(err, errAbsent) {
			return err
		}
		if stored.Writer != writer {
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
			if !doc.Deleted && !slices.ContainsFunc(q.Tags, func(t tag) bool { return !slices.Contains(doc.Tags, t) }) {
				docs = append(docs, doc)
			}
		}
		return ctx.Err()
	})
	return docs, err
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
	// The scan is long, and a reader holds up nobody.
	var keys []string
	expired := func(doc document) bool { return !doc.Expires.IsZero() && doc.Expires.Before(before) }
	err := b.db.View(func(tx *bbolt.Tx) error {
		return tx.Bucket([]byte(in)).ForEach(func(key, value []byte) error {
			doc, err := boltDecode(key, value)
			if expired(doc) {
				keys = append(keys, doc.Key)
			}
			return err
		})
	})
	if err != nil || len(keys) == 0 {
		return err
	}
	return b.db.Update(func(tx *bbolt.Tx) (err error) {
		for _, key := range keys {
			if doc, _ := boltGet(tx, in, []byte(key)); expired(doc) {
				err = errors.Join(err, tx.Bucket([]byte(in)).Delete([]byte(key)), tx.Bucket(byRequest.bucket()).Delete([]byte(doc.Request)))
			}
		}
		return err
	})
}

func (b boltDB) ping(context.Context) error { return b.db.View(func(*bbolt.Tx) error { return nil }) }

func (b boltDB) close() error { return b.db.Close() }
