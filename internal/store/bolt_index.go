package store

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
)

// Each collection has an index bucket, whose keys are a prefix followed by a document's key. A document has an entry for each of
// its tags, one for its expiry, and one for its outbox.

var (
	metaBucket = []byte("meta")
	// indexedKey has the id of the last transaction that kept the indexes up to date. The first release of kdumgr does not.
	indexedKey = []byte("indexed.2")
)

// anyTag is the tag under which a query without tags finds the documents that are not tombstones.
const anyTag tag = ""

func indexBucket(in collection) []byte { return []byte("index." + in) }

// tagPrefix has the tag's length in it, because a tag may contain any character.
func tagPrefix(t tag) string { return fmt.Sprintf("t%d:%s", len(t), t) }

// expiryPrefix sorts by time, has a fixed length, and sorts before all tags.
func expiryPrefix(at time.Time) string { return fmt.Sprintf("e%016d", at.UnixMilli()) }

// indexKeys returns a document's entries in the index. The zero document has none.
func indexKeys(in collection, doc document) (keys []string) {
	if doc.Key == "" {
		return nil
	}
	if !doc.Expires.IsZero() {
		keys = append(keys, expiryPrefix(doc.Expires)+doc.Key)
	}
	if len(doc.Outbox) > 0 {
		keys = append(keys, outboxPrefix+doc.Key)
	}
	if doc.Deleted {
		return keys
	}
	for _, t := range doc.Tags {
		keys = append(keys, tagPrefix(t)+doc.Key)
	}
	// An operation never becomes a tombstone.
	if in != operations {
		keys = append(keys, tagPrefix(anyTag)+doc.Key)
	} else if tags(doc.Tags).value("caller") == "" {
		keys = append(keys, tagPrefix(callerTag(recordedCaller(doc)))+doc.Key)
	}
	return keys
}

// recordedCaller returns the caller of an operation that the first release wrote, or "" if the record cannot be read.
func recordedCaller(doc document) string {
	var record struct{ Operation struct{ Caller string } }
	_ = json.Unmarshal(doc.Record, &record)
	return record.Operation.Caller
}

func updateIndex(tx *bbolt.Tx, in collection, before, after []string) error {
	bucket := tx.Bucket(indexBucket(in))
	var errs []error
	for _, key := range before {
		if !slices.Contains(after, key) {
			errs = append(errs, bucket.Delete([]byte(key)))
		}
	}
	for _, key := range after {
		if !slices.Contains(before, key) {
			errs = append(errs, bucket.Put([]byte(key), nil))
		}
	}
	return errors.Join(errs...)
}

func markIndexesCurrent(tx *bbolt.Tx) error {
	return tx.Bucket(metaBucket).Put(indexedKey, []byte(strconv.Itoa(tx.ID())))
}

func rebuildIndexesIfOutdated(tx *bbolt.Tx) error {
	if string(tx.Bucket(metaBucket).Get(indexedKey)) == strconv.Itoa(tx.ID()-1) {
		return nil
	}
	for _, in := range allCollections {
		if err := rebuildIndex(tx, in); err != nil {
			return fmt.Errorf("index the %s: %w", in, err)
		}
	}
	return nil
}

func rebuildIndex(tx *bbolt.Tx, in collection) error {
	if err := tx.DeleteBucket(indexBucket(in)); err != nil && !errors.Is(err, bolterrors.ErrBucketNotFound) {
		return err
	}
	if _, err := tx.CreateBucket(indexBucket(in)); err != nil {
		return err
	}
	var keys []string
	err := tx.Bucket([]byte(in)).ForEach(func(key, value []byte) error {
		doc, err := boltDecode(key, value)
		keys = append(keys, indexKeys(in, doc)...)
		return err
	})
	if err != nil {
		return err
	}
	// bbolt splits its pages only at the commit, so it is slow to insert many keys in any other order.
	slices.Sort(keys)
	return updateIndex(tx, in, nil, keys)
}

// expiredKeys returns the keys of up to limit documents that expire before a time.
func expiredKeys(tx *bbolt.Tx, in collection, before time.Time, limit int) (keys []string) {
	end := expiryPrefix(before)
	cursor := tx.Bucket(indexBucket(in)).Cursor()
	for entry, _ := cursor.First(); entry != nil && string(entry) < end && len(keys) < limit; entry, _ = cursor.Next() {
		keys = append(keys, string(entry[len(end):]))
	}
	return keys
}
