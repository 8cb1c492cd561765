package store

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/kdumgr/kdumgr/internal/disk"
)

// boltDB has a bucket for each collection, and the buckets of bolt_index.go.
type boltDB struct {
	db   *bbolt.DB
	disk *disk.Disk
	// writing is held from the start of a write transaction until active has its changes.
	writing sync.Mutex
	// writeFailed is whether the last commit failed.
	writeFailed atomic.Bool

	activeMu sync.Mutex
	// active has the Lease and the Cancel of each active operation. Only this process can use the file, so it is the only place
	// where a lease's expiry is kept up to date.
	active map[string]document
}

// OpenBolt opens or creates the embedded store at path. One process at a time can have it open.
func OpenBolt(path string) (*Store, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, fmt.Errorf("create the data directory: %w", err)
	}
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{Timeout: time.Second, FreelistType: bbolt.FreelistMapType})
	if errors.Is(err, bolterrors.ErrTimeout) {
		return nil, fmt.Errorf(
			"%s is in use by another kdumgr: give this server its own --data-dir, or share a MongoDB with --mongo-uri", path)
	}
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", path, err)
	}
	b := &boltDB{db: db, disk: &disk.Disk{Directory: filepath.Dir(path)}, active: map[string]document{}}
	if err := b.update(b.prepare); err != nil {
		return nil, errors.Join(fmt.Errorf("prepare %s: %w", path, err), db.Close())
	}
	return newStore(b), nil
}

// prepare creates the buckets and the indexes, and reads the active operations. Their leases count as expired: this process has
// the lock on the file, so whichever process held them is gone.
func (b *boltDB) prepare(tx *bbolt.Tx) error {
	buckets := [][]byte{byLock.bucket(), byRequest.bucket(), metaBucket}
	for _, in := range allCollections {
		buckets = append(buckets, []byte(in))
	}
	for _, name := range buckets {
		if _, err := tx.CreateBucketIfNotExists(name); err != nil {
			return err
		}
	}
	if err := rebuildIndexesIfOutdated(tx); err != nil {
		return err
	}
	return tx.Bucket(byLock.bucket()).ForEach(func(_, key []byte) error {
		doc, err := boltGet(tx, operations, key)
		doc.Lease.Until = time.Time{}
		b.setActive(doc)
		return err
	})
}

// update runs a write transaction.
func (b *boltDB) update(write func(*bbolt.Tx) error) error {
	b.writing.Lock()
	defer b.writing.Unlock()
	var refusal error
	err := b.db.Update(func(tx *bbolt.Tx) error {
		if refusal = write(tx); refusal != nil {
			return refusal
		}
		return markIndexesCurrent(tx)
	})
	if refusal == nil {
		b.writeFailed.Store(err != nil)
	}
	return err
}

func (i index) bucket() []byte { return []byte("operations." + i) }

// boltPut replaces old, which may be the zero document, and updates the indexes.
func boltPut(tx *bbolt.Tx, in collection, old, doc document) error {
	value, err := json.Marshal(doc)
	if err != nil {
		return err
	}
	if err := updateIndex(tx, in, indexKeys(in, old), indexKeys(in, doc)); err != nil {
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

func (b *boltDB) compareAndSwap(_ context.Context, in collection, doc document, oldWriter string) error {
	return b.update(func(tx *bbolt.Tx) error {
		stored, err := boltGet(tx, in, []byte(doc.Key))
		if err != nil && !errors.Is(err, errNotFound) {
			return err
		}
		if stored.Writer != oldWriter {
			return errConflict
		}
		return boltPut(tx, in, stored, doc)
	})
}

func (b *boltDB) get(_ context.Context, in collection, key string) (doc document, err error) {
	err = b.db.View(func(tx *bbolt.Tx) error {
		doc, err = boltGet(tx, in, []byte(key))
		return err
	})
	return doc, err
}

func (b *boltDB) find(ctx context.Context, in collection, q query) (docs []document, err error) {
	err = b.db.View(func(tx *bbolt.Tx) error {
		for key := range matchingKeys(ctx, tx, in, q) {
			doc, err := boltGet(tx, in, []byte(key))
			if err != nil {
				return err
			}
			if doc.Deleted || q.Unexpired && doc.Expires.Before(time.Now()) {
				continue
			}
			if docs = append(docs, doc); len(docs) >= q.Limit {
				break
			}
		}
		return ctx.Err()
	})
	return docs, err
}

// expireBatchSize is how many documents one transaction deletes, so that other writes do not wait for long.
const expireBatchSize = 200

func (b *boltDB) expire(ctx context.Context, in collection, before time.Time) error {
	for ctx.Err() == nil {
		// Usually nothing has expired. Reading first avoids a write transaction, which would sync the disk.
		var found bool
		err := b.db.View(func(tx *bbolt.Tx) error {
			found = len(expiredKeys(tx, in, before, 1)) > 0
			return nil
		})
		if err != nil || !found {
			return err
		}
		err = b.update(func(tx *bbolt.Tx) error {
			for _, key := range expiredKeys(tx, in, before, expireBatchSize) {
				if err := boltDelete(tx, in, []byte(key)); err != nil {
					return err
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return ctx.Err()
}

func boltDelete(tx *bbolt.Tx, in collection, key []byte) error {
	doc, err := boltGet(tx, in, key)
	if err != nil {
		return err
	}
	if in == operations {
		if err := tx.Bucket(byRequest.bucket()).Delete([]byte(doc.Request)); err != nil {
			return err
		}
	}
	return errors.Join(updateIndex(tx, in, indexKeys(in, doc), nil), tx.Bucket([]byte(in)).Delete(key))
}

func (b *boltDB) checkRoom() error { return b.disk.CheckRoom() }

// ping fails after a failed commit, until another succeeds.
func (b *boltDB) ping(context.Context) error {
	if b.writeFailed.Load() {
		return b.update(func(*bbolt.Tx) error { return nil })
	}
	return b.db.View(func(*bbolt.Tx) error { return nil })
}

func (b *boltDB) close() error { return b.db.Close() }
