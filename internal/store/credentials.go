package store

import (
	"context"
	"crypto/sha256"
	"fmt"
	"iter"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
)

// ErrNoCredentials is the error for a credentials_id that is unknown, or is for another caller or cluster.
var ErrNoCredentials = kdu.FieldErrorf(kdu.CredentialsNotFound, "credentials_id",
	"is not known for this caller and cluster, or was not used for too long: call ConnectCluster again")

// CredentialsKey returns the key of the credentials' record.
func CredentialsKey(id kdu.CredentialsID) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(id))) }

func credentialsTags(cluster kdu.ClusterID, caller string) tags {
	return tags{}.text("cluster", string(cluster)).text("caller", caller)
}

// PutCredentials creates or replaces the record of a caller's credentials.
func (s *Store) PutCredentials(ctx context.Context, rec *recordv1.ClusterCredentials) error {
	return s.put(ctx, credentials, rec.GetKey(), credentialsTags(kdu.ClusterID(rec.GetClusterId()), rec.GetCaller()), rec)
}

// Credentials returns the record of a caller's credentials, or ErrNoCredentials.
func (s *Store) Credentials(ctx context.Context, id kdu.CredentialsID) (*recordv1.ClusterCredentials, error) {
	return s.CredentialsByKey(ctx, CredentialsKey(id))
}

// CredentialsByKey is Credentials for the result of CredentialsKey.
func (s *Store) CredentialsByKey(ctx context.Context, key string) (*recordv1.ClusterCredentials, error) {
	return get[recordv1.ClusterCredentials](ctx, s, credentials, key, ErrNoCredentials)
}

// AllCredentials yields the credentials of a cluster and a caller. Either may be empty, which selects all. The sequence ends
// after an error.
func (s *Store) AllCredentials(ctx context.Context, cluster kdu.ClusterID, caller string) iter.Seq2[*recordv1.ClusterCredentials, error] {
	const pageSize = 64
	return func(yield func(*recordv1.ClusterCredentials, error) bool) {
		for doc, err := range s.allDocuments(ctx, credentials, query{Page: Page{Limit: pageSize}, Tags: credentialsTags(cluster, caller)}) {
			var rec *recordv1.ClusterCredentials
			if err == nil {
				rec, err = decode[recordv1.ClusterCredentials](s, doc)
			}
			if !yield(rec, err) || err != nil {
				return
			}
		}
	}
}

// NoteCredentialsUse sets the credentials' time of use to now, unless they have been deleted.
func (s *Store) NoteCredentialsUse(ctx context.Context, key string) error {
	return s.changeCredentials(ctx, key, func(stored document, rec *recordv1.ClusterCredentials) (*document, error) {
		rec.UseTime = timestamppb.Now()
		return s.encode(key, stored.Tags, rec)
	})
}

// DeleteCredentials deletes credentials, unless they have been used after lastUse.
func (s *Store) DeleteCredentials(ctx context.Context, key string, lastUse time.Time) error {
	return s.changeCredentials(ctx, key, func(_ document, rec *recordv1.ClusterCredentials) (*document, error) {
		if rec.GetUseTime().AsTime().After(lastUse) {
			return nil, nil
		}
		return tombstone(key), nil
	})
}

func (s *Store) changeCredentials(ctx context.Context, key string, change func(document, *recordv1.ClusterCredentials) (*document, error)) error {
	return s.update(ctx, credentials, key, func(stored document) (*document, error) {
		if !stored.exists() {
			return nil, nil
		}
		rec, err := decode[recordv1.ClusterCredentials](s, stored)
		if err != nil {
			return nil, err
		}
		return change(stored, rec)
	})
}
