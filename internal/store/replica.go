package store

import (
	"context"
	"time"

	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
)

// replicaRetention is how long the record of a server that has died is kept.
const replicaRetention = time.Hour

// IsShared reports whether other servers may use the store at the same time.
func (s *Store) IsShared() bool {
	_, embedded := s.db.(*boltDB)
	return !embedded
}

// PutReplica creates or replaces the record of a running server.
func (s *Store) PutReplica(ctx context.Context, rec *recordv1.Replica) error {
	return s.update(ctx, replicas, rec.GetId(), func(document) (*document, error) {
		doc, err := s.encode(rec.GetId(), nil, rec)
		if err != nil {
			return nil, err
		}
		doc.Expires = time.Now().Add(replicaRetention)
		return doc, nil
	})
}

// DeleteReplica deletes the record of a server that has stopped.
func (s *Store) DeleteReplica(ctx context.Context, id string) error {
	return s.delete(ctx, replicas, id)
}

// Replicas returns the records of the servers that are running, and of those that have recently died.
func (s *Store) Replicas(ctx context.Context) ([]*recordv1.Replica, error) {
	return findAll[recordv1.Replica](ctx, s, replicas, query{})
}
