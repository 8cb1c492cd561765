package store

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	"github.com/kdumgr/kdumgr/internal/seal"
)

// secretFields returns the fields of a record that are sealed. The rest stays readable.
func secretFields(rec proto.Message) []protoreflect.Name {
	switch rec.(type) {
	case *recordv1.Operation:
		// A password could be guessed against the hash.
		return []protoreflect.Name{"request", "request_hash", "journal"}
	case *recordv1.Instance:
		return []protoreflect.Name{"revisions"}
	case *recordv1.Repository:
		return []protoreflect.Name{"url", "credentials"}
	}
	return nil
}

// split returns two records that share their content with the given one.
func split(rec proto.Message) (open, secret proto.Message) {
	whole, names := rec.ProtoReflect(), secretFields(rec)
	parts := map[bool]protoreflect.Message{false: whole.New(), true: whole.New()}
	whole.Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		parts[slices.Contains(names, field.Name())].Set(field, value)
		return true
	})
	return parts[false].Interface(), parts[true].Interface()
}

// placeOf is what a record's secret part is bound to.
func placeOf(rec proto.Message, key string) string {
	return fmt.Sprintf("%s %s", rec.ProtoReflect().Descriptor().Name(), key)
}

// UseKeys seals what is written from now on, if there is a key. It refuses keys that lack one which a
// server has sealed with, so that no server runs on a store that it can only half read.
func (s *Store) UseKeys(ctx context.Context, keys seal.Keys) error {
	used, err := s.usedKeys(ctx)
	for _, id := range used {
		err = cmp.Or(err, keys.Check(id, "the store"))
	}
	if s.keys = keys; err != nil {
		return err
	}
	return s.RecordCurrentKey(ctx)
}

// RecordCurrentKey records that the current key is in use. A server repeats that, in case it was retired too early.
func (s *Store) RecordCurrentKey(ctx context.Context) error {
	id := string(s.keys.Current())
	if id == "" {
		return nil
	}
	return s.update(ctx, sealingKeys, id, func(stored document) (*document, error) {
		if stored.exists() {
			return nil, nil
		}
		doc, err := s.encode(id, nil, &recordv1.Key{Id: id})
		return &doc, err
	})
}

// Empty reports whether the store has no record that a caller has caused.
func (s *Store) Empty(ctx context.Context) (bool, error) {
	for _, in := range []collection{clusters, operations, repositories, charts} {
		if docs, err := s.db.find(ctx, in, query{Page: Page{Limit: 1}}); len(docs) > 0 || err != nil {
			return false, unavailable(err)
		}
	}
	return true, nil
}

func (s *Store) usedKeys(ctx context.Context) (ids []seal.KeyID, err error) {
	records, err := find[recordv1.Key](ctx, s, sealingKeys, query{Page: Page{Limit: 1000}})
	for _, rec := range records {
		ids = append(ids, seal.KeyID(rec.GetId()))
	}
	return ids, err
}

// RetireKeys lets servers start with the current key alone. Nothing may be sealed with another.
func (s *Store) RetireKeys(ctx context.Context) error {
	used, err := s.usedKeys(ctx)
	for _, id := range used {
		if id != s.keys.Current() {
			err = cmp.Or(err, s.update(ctx, sealingKeys, string(id), func(document) (*document, error) { return tombstone(string(id)), nil }))
		}
	}
	return err
}

// Reseal seals every record with the current key. It returns Busy if an operation that has not ended
// is left with another: only its lease's owner may write that.
func (s *Store) Reseal(ctx context.Context) error {
	return cmp.Or(reseal[recordv1.Instance](ctx, s, instances), reseal[recordv1.Repository](ctx, s, repositories), reseal[recordv1.Operation](ctx, s, operations))
}

func reseal[R any, P record[R]](ctx context.Context, s *Store, in collection) error {
	var busy error
	renew := func(stored document) (*document, error) {
		if !stored.exists() || seal.KeyOf(stored.Sealed) == s.keys.Current() {
			return nil, nil
		}
		if stored.Lock != "" {
			busy = kdu.Errorf(kdu.Busy, "operation %s has not ended: let a server finish it, and run this again", stored.Key)
			return nil, nil
		}
		rec, err := decode[R, P](s, stored)
		if err != nil {
			return nil, err
		}
		fresh, err := s.encode(stored.Key, stored.Tags, rec)
		stored.Record, stored.Sealed = fresh.Record, fresh.Sealed
		return &stored, err
	}
	for doc, err := range s.allDocuments(ctx, in, query{}) {
		if err != nil {
			return err
		}
		if err := s.update(ctx, in, doc.Key, renew); err != nil {
			return err
		}
	}
	return busy
}
