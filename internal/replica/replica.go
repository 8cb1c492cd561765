// Package replica tells a server which other servers share its store, so that they can divide background work. There is no
// leader: each server writes a heartbeat, reads the others', and computes the same division. For a few seconds after a server has
// started or died, two servers may disagree, so the work must be safe to do twice.
package replica

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	"github.com/kdumgr/kdumgr/internal/store"
)

// Task is background work that is divided among the servers that offer to do it.
type Task string

const heartbeatsPerTTL = 5

// maxClockSkew is how far apart the servers' clocks may be before a running server is overlooked until its next heartbeat.
const maxClockSkew = time.Minute

// Set is the servers that this server knows to be running, including itself. It is safe for concurrent use.
type Set struct {
	id    string
	tasks []Task
	ttl   time.Duration
	store *store.Store

	mu     sync.Mutex
	others map[string]sighting
	// syncTime is when the last successful heartbeat began.
	syncTime time.Time
	// joinTime is when this server began to write heartbeats, or began again after it had been cut off.
	joinTime time.Time
}

// sighting is another server's last heartbeat.
type sighting struct {
	record *recordv1.Replica
	// since is when this server first read that heartbeat. Only the time since then counts, so clocks need not agree.
	since time.Time
}

// NewSet returns the set of a server that offers to do the tasks. Others take its work over once it has been silent for the ttl.
func NewSet(records *store.Store, ttl time.Duration, tasks ...Task) *Set {
	return &Set{id: rand.Text(), tasks: tasks, ttl: ttl, store: records}
}

// ID returns this server's id.
func (s *Set) ID() string { return s.id }

// HeartbeatInterval is how often to call Heartbeat.
func (s *Set) HeartbeatInterval() time.Duration { return s.ttl / heartbeatsPerTTL }

// Heartbeat tells the other servers that this server is running, and learns which of them are.
func (s *Set) Heartbeat(ctx context.Context) error {
	if !s.store.IsShared() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, s.ttl)
	defer cancel()
	start := time.Now()
	err := s.store.PutReplica(ctx, &recordv1.Replica{
		Id: s.id, Tasks: kdu.ConvertStrings[string](s.tasks), HeartbeatTime: timestamppb.New(start), Ttl: durationpb.New(s.ttl),
	})
	if err != nil {
		return err
	}
	records, err := s.store.Replicas(ctx)
	if err != nil {
		return err
	}
	s.note(records, start)
	return nil
}

func (s *Set) note(records []*recordv1.Replica, now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	// After an outage of the store, the others have had no chance to write either.
	wasCutOff := now.Sub(s.syncTime) > s.ttl
	if wasCutOff {
		s.joinTime = now
	}
	others := map[string]sighting{}
	for _, record := range records {
		earlier, known := s.others[record.GetId()]
		isLongSilent := now.Sub(record.GetHeartbeatTime().AsTime()) > record.GetTtl().AsDuration()+maxClockSkew
		switch {
		case record.GetId() == s.id:
		case !known && isLongSilent:
			others[record.GetId()] = sighting{record: record}
		case known && proto.Equal(earlier.record, record) && (!wasCutOff || !s.isRunning(earlier)):
			others[record.GetId()] = earlier
		default:
			others[record.GetId()] = sighting{record: record, since: now}
		}
	}
	s.others, s.syncTime = others, now
}

// isRunning needs s.mu.
func (s *Set) isRunning(other sighting) bool {
	return other.record != nil && s.syncTime.Sub(other.since) < other.record.GetTtl().AsDuration()
}

// Leave lets the other servers take this server's work over at once. Call it after the last Heartbeat.
func (s *Set) Leave(ctx context.Context) error {
	if !s.store.IsShared() {
		return nil
	}
	return s.store.DeleteReplica(ctx, s.id)
}

// IsMember reports whether the other servers still count on this one. While it is false, they may have taken its work over.
func (s *Set) IsMember() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return !s.store.IsShared() || time.Since(s.syncTime) < s.ttl
}

// IsRunning reports whether the server with an id was running at this server's last heartbeat.
func (s *Set) IsRunning(id string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return id == s.id || s.isRunning(s.others[id])
}

// Owns reports whether this server is the one to do a task for a key. When a server starts or stops, only its own keys move.
func (s *Set) Owns(task Task, key string) bool {
	if !slices.Contains(s.tasks, task) || !s.IsMember() {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	// This is rendezvous hashing: the server with the highest hash of its id and the key wins.
	rank := func(id string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(id+"/"+key))) }
	for id, other := range s.others {
		if !s.isRunning(other) || !slices.Contains(other.record.GetTasks(), string(task)) {
			continue
		}
		// The other server goes on with this server's keys until its next heartbeat.
		mayNotKnowYet := time.Since(s.joinTime) < 2*other.record.GetTtl().AsDuration()/heartbeatsPerTTL
		if mayNotKnowYet || rank(id) > rank(s.id) {
			return false
		}
	}
	return true
}
