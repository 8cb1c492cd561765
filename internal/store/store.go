// Package store keeps the records of clusters, instances, stacks, operations, repositories and kept charts,
// in MongoDB or in an embedded bbolt file. docs/server.md describes the documents.
package store

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/lease"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	"github.com/kdumgr/kdumgr/internal/seal"
)

// format is the version of the documents that this code writes, and the newest that it reads.
const format = 1

// Store reads and writes records. It is safe for concurrent use.
type Store struct {
	db   database
	keys seal.Keys
}

// Close releases what the store opened.
func (s *Store) Close() error { return s.db.close() }

// Ping returns StoreUnavailable unless the store can be reached.
func (s *Store) Ping(ctx context.Context) error { return unavailable(s.db.ping(ctx)) }

// Expire removes the operations whose retention is over, and the traces of deleted records.
func (s *Store) Expire(ctx context.Context) error {
	var errs []error
	for _, in := range []collection{operations, instances, repositories, clusters, stacks, sealingKeys} {
		errs = append(errs, s.db.expire(ctx, in, time.Now()))
	}
	return unavailable(errors.Join(errs...))
}

// Page selects a run of records in their list's order.
type Page struct {
	// After is the key of the last record of the page before, or empty.
	After string
	Limit int
}

// record is a pointer to one of the record messages.
type record[R any] interface {
	*R
	proto.Message
}

var (
	toJSON = protojson.MarshalOptions{UseProtoNames: true}
	// A newer replica may have added fields within the same format.
	fromJSON = protojson.UnmarshalOptions{DiscardUnknown: true}
)

func (s *Store) encode(key string, tags []tag, rec proto.Message) (doc document, err error) {
	doc = document{Key: key, Format: format, Tags: tags}
	if s.keys.Current() != "" && secretFields(rec) != nil {
		var secret proto.Message
		rec, secret = split(rec)
		doc.Sealed, err = toJSON.Marshal(secret)
		doc.Sealed = s.keys.Seal(doc.Sealed, placeOf(rec, key))
	}
	if err == nil {
		doc.Record, err = toJSON.Marshal(rec)
	}
	if err != nil {
		return document{}, fmt.Errorf("encode record %q: %w", key, err)
	}
	return doc, nil
}

func decode[R any, P record[R]](s *Store, doc document) (P, error) {
	if doc.Format != format {
		return nil, kdu.Errorf(kdu.StoreUnavailable,
			"record %q has format %d, and this kdumgr reads format %d: run a newer kdumgr", doc.Key, doc.Format, format)
	}
	rec := P(new(R))
	err := fromJSON.Unmarshal(doc.Record, rec)
	if err == nil && len(doc.Sealed) > 0 {
		text, unopened := s.keys.Open(doc.Sealed, placeOf(rec, doc.Key))
		if unopened != nil {
			return nil, unopened
		}
		secret := P(new(R))
		err = fromJSON.Unmarshal(text, secret)
		proto.Merge(rec, secret)
	}
	if err != nil {
		return nil, fmt.Errorf("decode record %q: %w", doc.Key, err)
	}
	if op, ok := proto.Message(rec).(*recordv1.Operation); ok && doc.Cancel != "" {
		op.Operation.CancelRequested = true
	}
	return rec, nil
}

// put creates or replaces a record.
func (s *Store) put(ctx context.Context, in collection, key string, tags []tag, rec proto.Message) error {
	doc, err := s.encode(key, tags, rec)
	if err != nil {
		return err
	}
	return s.update(ctx, in, key, func(document) (*document, error) { return &doc, nil })
}

// update replaces a document with what change makes of it, unless that is nil. Under a lease, the
// write can land only on a document that was read while the lease held. So it cannot overwrite what
// the lease's next owner writes, however late it comes.
func (s *Store) update(ctx context.Context, in collection, key string, change func(stored document) (*document, error)) error {
	for {
		stored, err := s.db.get(ctx, in, key)
		if err != nil && !errors.Is(err, errAbsent) {
			return unavailable(err)
		}
		if err := s.keys.Check(seal.KeyOf(stored.Sealed), fmt.Sprintf("the record %q in %s", key, in)); err != nil {
			return err
		}
		doc, err := change(stored)
		if doc == nil || err != nil {
			return err
		}
		doc.Writer = rand.Text()
		if lease := lease.FromContext(ctx); lease != nil {
			doc.Writer = lease.Token + "/" + doc.Writer
			if err := lease.Check(); err != nil {
				return err
			}
		}
		if err := s.db.swap(ctx, in, *doc, stored.Writer); !errors.Is(err, errConflict) {
			return unavailable(err)
		}
	}
}

// get returns the record under key, or the error absent.
func get[R any, P record[R]](ctx context.Context, s *Store, in collection, key string, absent error) (P, error) {
	doc, err := s.db.get(ctx, in, key)
	if errors.Is(err, errAbsent) || doc.Deleted {
		return nil, absent
	}
	if err != nil {
		return nil, unavailable(err)
	}
	return decode[R, P](s, doc)
}

func find[R any, P record[R]](ctx context.Context, s *Store, in collection, q query) ([]P, error) {
	docs, err := s.db.find(ctx, in, q)
	if err != nil {
		return nil, unavailable(err)
	}
	return decodeAll[R, P](s, docs)
}

func decodeAll[R any, P record[R]](s *Store, docs []document) (records []P, err error) {
	records = make([]P, len(docs))
	for i, doc := range docs {
		if records[i], err = decode[R, P](s, doc); err != nil {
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
