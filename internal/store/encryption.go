package store

import (
	"context"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	"github.com/kdumgr/kdumgr/internal/seal"
)

// secretFields returns the fields of a record that are encrypted. The other fields stay readable in the database.
func secretFields(rec proto.Message) []protoreflect.Name {
	switch rec.(type) {
	case *recordv1.Operation:
		// The request's hash is secret too, because it would let somebody test guesses at a password in the request.
		return []protoreflect.Name{"request", "newer_request", "request_hash", "journal", "credentials_id"}
	case *recordv1.ClusterCredentials:
		return []protoreflect.Name{"kubeconfig"}
	case *recordv1.Instance:
		return []protoreflect.Name{"revisions"}
	case *recordv1.Repository:
		return []protoreflect.Name{"url", "credentials"}
	case *recordv1.Subscription:
		return []protoreflect.Name{"url", "secret"}
	case *recordv1.Fleet:
		return []protoreflect.Name{"requests"}
	case *recordv1.FleetSpec:
		return []protoreflect.Name{"request"}
	}
	return nil
}

// splitSecrets returns two records of the same type: one with the secret fields, and one with all the others. Both share
// their values with rec.
func splitSecrets(rec proto.Message) (public, secret proto.Message) {
	whole, secretNames := rec.ProtoReflect(), secretFields(rec)
	publicPart, secretPart := whole.New(), whole.New()
	whole.Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		if slices.Contains(secretNames, field.Name()) {
			secretPart.Set(field, value)
		} else {
			publicPart.Set(field, value)
		}
		return true
	})
	return publicPart.Interface(), secretPart.Interface()
}

// sealLocation is the location that a record's secret fields are sealed for. It includes the name of the proto message,
// so renaming a message would make its stored secrets unreadable.
func sealLocation(rec proto.Message, key string) string {
	return fmt.Sprintf("%s %s", rec.ProtoReflect().Descriptor().Name(), key)
}

// UseKeys makes the store encrypt what it writes from now on, if keys has a key. It returns WrongKey if any server has
// used a key that is missing from keys, so that no server runs on a store that it can only partly read.
func (s *Store) UseKeys(ctx context.Context, keys seal.Keys) error {
	s.keys = keys
	used, err := s.usedKeys(ctx)
	if err != nil {
		return err
	}
	for _, id := range used {
		if err := keys.Check(id, "the store"); err != nil {
			return err
		}
	}
	return s.RecordCurrentKey(ctx)
}

// RecordCurrentKey records that the current key is in use. A server calls it periodically, in case RetireKeys has
// retired a key that the server still encrypts with.
func (s *Store) RecordCurrentKey(ctx context.Context) error {
	id := string(s.keys.Current())
	if id == "" {
		return nil
	}
	return s.update(ctx, sealingKeys, id, func(stored document) (*document, error) {
		if stored.exists() {
			return nil, nil
		}
		return s.encode(id, nil, &recordv1.Key{Id: id})
	})
}

// Empty reports whether the store has no clusters, operations, repositories, charts, subscriptions or fleets, as when no caller has
// ever used it.
func (s *Store) Empty(ctx context.Context) (bool, error) {
	for _, in := range []collection{clusters, operations, repositories, charts, subscriptions, fleets} {
		docs, err := s.db.find(ctx, in, query{Page: Page{Limit: 1}})
		if err != nil {
			return false, unavailable(err)
		}
		if len(docs) > 0 {
			return false, nil
		}
	}
	return true, nil
}

func (s *Store) usedKeys(ctx context.Context) ([]seal.KeyID, error) {
	records, err := findAll[recordv1.Key](ctx, s, sealingKeys, query{})
	if err != nil {
		return nil, err
	}
	var ids []seal.KeyID
	for _, rec := range records {
		ids = append(ids, seal.KeyID(rec.GetId()))
	}
	return ids, nil
}

// RetireKeys records that only the current key is in use, so that servers can start without the older keys. Call it only
// after both this store and the file store have been resealed.
func (s *Store) RetireKeys(ctx context.Context) error {
	used, err := s.usedKeys(ctx)
	if err != nil {
		return err
	}
	for _, id := range used {
		if id == s.keys.Current() {
			continue
		}
		if err := s.delete(ctx, sealingKeys, string(id)); err != nil {
			return err
		}
	}
	return nil
}

// Reseal encrypts every record with the current key. It skips active operations, because only a lease's owner may write
// those, and returns Busy if one of them is not yet encrypted with the current key.
func (s *Store) Reseal(ctx context.Context) error {
	if err := reseal[recordv1.Instance](ctx, s, instances); err != nil {
		return err
	}
	if err := reseal[recordv1.Repository](ctx, s, repositories); err != nil {
		return err
	}
	if err := reseal[recordv1.ClusterCredentials](ctx, s, credentials); err != nil {
		return err
	}
	if err := reseal[recordv1.Subscription](ctx, s, subscriptions); err != nil {
		return err
	}
	if err := reseal[recordv1.Fleet](ctx, s, fleets); err != nil {
		return err
	}
	if err := reseal[recordv1.FleetSpec](ctx, s, fleetSpecs); err != nil {
		return err
	}
	return reseal[recordv1.Operation](ctx, s, operations)
}

func reseal[R any, P record[R]](ctx context.Context, s *Store, in collection) error {
	var busy error
	withCurrentKey := func(stored document) (*document, error) {
		if !stored.exists() || seal.KeyOf(stored.Sealed) == s.keys.Current() {
			return nil, nil
		}
		if stored.Lock != "" {
			busy = kdu.Errorf(kdu.Busy, "operation %s has not ended: let a server finish the operation, then reseal again", stored.Key)
			return nil, nil
		}
		rec, err := decode[R, P](s, stored)
		if err != nil {
			return nil, err
		}
		resealed, err := s.encode(stored.Key, stored.Tags, rec)
		if err != nil {
			return nil, err
		}
		stored.Record, stored.Sealed = resealed.Record, resealed.Sealed
		return &stored, nil
	}
	for doc, err := range s.allDocuments(ctx, in, query{}) {
		if err != nil {
			return err
		}
		if err := s.update(ctx, in, doc.Key, withCurrentKey); err != nil {
			return err
		}
	}
	return busy
}
