// Package store keeps the records of clusters, instances and operations, in MongoDB or in an
// embedded bbolt file. docs/server.md describes the documents.
package store

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

// format is the version of the documents that this code writes, and the newest that it reads.
const format = 1

// Store reads and writes records. It is safe for concurrent use.
type Store struct{ db database }

// Close releases what the store opened.
func (s *Store) Close() error { return s.db.close() }

// Page selects a run of records in their list's order.
type Page struct {
	// After is the key of the last record of the page before, or empty.
	After string
	Limit int
}

type collection string

const (
	clusters   collection = "clusters"
	instances  collection = "instances"
	operations collection = "operations"
)

// document is a record with what a database needs to find it.
type document struct {
	Key    string `json:"-"`
	Format int    `json:"format"`
	Tags   []tag  `json:"tags"`
	// Lock, if set, is unique in its collection.
	Lock   string          `json:"lock,omitempty"`
	Record json.RawMessage `json:"record"`
}

// query selects the documents that have all its tags, in the order of their keys.
type query struct {
	Page
	Tags       []tag
	Descending bool
}

var (
	errAbsent = errors.New("no such document")
	errLocked = errors.New("the lock is held")
)

// database is what MongoDB and bbolt each provide. Every method is atomic and durable.
type database interface {
	// put creates or replaces a document without a lock.
	put(ctx context.Context, in collection, doc document) error
	// lock creates a document with a lock, or returns errLocked.
	lock(ctx context.Context, in collection, doc document) error
	// replaceLocked replaces a document that holds a lock, or returns errAbsent. A replacement
	// without the lock releases it.
	replaceLocked(ctx context.Context, in collection, doc document) error
	// get returns errAbsent if there is no such document.
	get(ctx context.Context, in collection, key string) (document, error)
	// holder returns the document that holds a lock, or errAbsent.
	holder(ctx context.Context, in collection, lock string) (document, error)
	find(ctx context.Context, in collection, q query) ([]document, error)
	// delete succeeds if there is no such document.
	delete(ctx context.Context, in collection, key string) error
	close() error
}

// record is a pointer to one of the record messages.
type record[R any] interface {
	*R
	proto.Message
}

func encode(key string, tags []tag, rec proto.Message) (document, error) {
	text, err := protojson.MarshalOptions{UseProtoNames: true}.Marshal(rec)
	if err != nil {
		return document{}, fmt.Errorf("encode record %q: %w", key, err)
	}
	return document{Key: key, Format: format, Tags: tags, Record: text}, nil
}

func decode[R any, P record[R]](doc document) (P, error) {
	if doc.Format != format {
		return nil, kdu.Errorf(kdu.StoreUnavailable,
			"record %q has format %d, and this kdumgr reads format %d: run a newer kdumgr", doc.Key, doc.Format, format)
	}
	rec := P(new(R))
	// A newer replica may have added fields within the same format.
	if err := (protojson.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(doc.Record, rec); err != nil {
		return nil, fmt.Errorf("decode record %q: %w", doc.Key, err)
	}
	return rec, nil
}

func (s *Store) put(ctx context.Context, in collection, key string, tags []tag, rec proto.Message) error {
	doc, err := encode(key, tags, rec)
	if err != nil {
		return err
	}
	return unavailable(s.db.put(ctx, in, doc))
}

// get returns the record under key, or the error absent.
func get[R any, P record[R]](ctx context.Context, s *Store, in collection, key string, absent error) (P, error) {
	doc, err := s.db.get(ctx, in, key)
	if errors.Is(err, errAbsent) {
		return nil, absent
	}
	if err != nil {
		return nil, unavailable(err)
	}
	return decode[R, P](doc)
}

func find[R any, P record[R]](ctx context.Context, s *Store, in collection, q query) ([]P, error) {
	docs, err := s.db.find(ctx, in, q)
	if err != nil {
		return nil, unavailable(err)
	}
	records := make([]P, len(docs))
	for i, doc := range docs {
		if records[i], err = decode[R, P](doc); err != nil {
			return nil, err
		}
	}
	return records, nil
}

func unavailable(err error) error {
	if err == nil {
		return nil
	}
	return kdu.Errorf(kdu.StoreUnavailable, "kdumgr's store does not answer: %v", err)
}
