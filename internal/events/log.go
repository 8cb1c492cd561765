// Package events publishes the events that changes leave in the store, and lets watchers and webhooks follow them.
// store/outbox.go says why no event is lost or recorded twice.
package events

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	"github.com/kdumgr/kdumgr/internal/retry"
	"github.com/kdumgr/kdumgr/internal/store"
	"github.com/kdumgr/kdumgr/internal/wakeup"
)

const (
	// Pause is the least time between two calls of Publish or of Poll. It lets the events of a busy server form batches.
	Pause = 20 * time.Millisecond
	// publishInterval is how often a server looks for the events of servers that died before they had published them.
	publishInterval = time.Second
	// pollInterval is how often a server with watchers looks for other servers' events. A standalone MongoDB has no change streams.
	pollInterval = 200 * time.Millisecond
	// batchSize is how many events are read at a time, and maxRecent how many are kept in memory.
	batchSize = 256
	maxRecent = 4 * batchSize
)

// Log is the events of all servers, in the order of their cursors. It is safe for concurrent use.
type Log struct {
	store     *store.Store
	retention time.Duration
	// published gets a signal when Poll has a reason not to wait.
	published wakeup.Signal
	waiters   atomic.Int64

	mu sync.Mutex
	// latest is the newest cursor that Poll has seen. recent has the events up to it, with none left out.
	latest store.Cursor
	recent []*recordv1.Event
	// advanced is closed, and replaced, when latest rises.
	advanced chan struct{}
}

// NewLog returns a log that keeps events for the retention. The server must keep calling Publish and Poll.
func NewLog(records *store.Store, retention time.Duration) *Log {
	return &Log{store: records, retention: retention, published: wakeup.New(), advanced: make(chan struct{})}
}

// Publish gives their cursors to the events that have none, and then waits until there may be more.
func (l *Log) Publish(ctx context.Context) error {
	found, err := l.publishBatch(ctx)
	if found && err == nil {
		return nil
	}
	select {
	case <-l.store.Unpublished():
	case <-time.After(publishInterval):
	case <-ctx.Done():
	}
	return err
}

func (l *Log) publishBatch(ctx context.Context) (found bool, _ error) {
	found, err := l.store.PublishEvents(ctx, l.retention)
	if found && err == nil {
		l.published.Send()
	}
	return found, err
}

// Latest returns the newest event's cursor. It first publishes the events that wait, so that a caller who has seen a change
// finds its event at or before that cursor.
func (l *Log) Latest(ctx context.Context) (store.Cursor, error) {
	if _, err := l.publishBatch(ctx); err != nil {
		return 0, err
	}
	return l.store.LatestCursor(ctx)
}

// Poll waits until there may be new events, and reads them once for all who wait. With nobody waiting, it reads nothing.
func (l *Log) Poll(ctx context.Context) error {
	select {
	case <-l.published:
	case <-time.After(pollInterval - Pause):
	case <-ctx.Done():
	}
	if l.waiters.Load() == 0 {
		return nil
	}
	latest, err := l.store.LatestCursor(ctx)
	// Only Poll writes l.latest, so it may read it without the lock.
	if err != nil || latest <= l.latest {
		return err
	}
	added, err := l.store.EventsAfter(ctx, max(l.latest, latest-batchSize), batchSize)
	if err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, event := range added {
		if store.CursorOf(event) != l.latest+1 {
			l.recent = nil
		}
		l.latest, l.recent = store.CursorOf(event), append(l.recent, event)
	}
	l.recent = l.recent[max(0, len(l.recent)-maxRecent):]
	close(l.advanced)
	l.advanced = make(chan struct{})
	return nil
}

// Next waits until there are events after a cursor, and returns the first few. It outlasts an outage of the store. If events
// have expired, their cursors are left out. The events are shared, and must not be changed.
func (l *Log) Next(ctx context.Context, after store.Cursor) ([]*recordv1.Event, error) {
	l.waiters.Add(1)
	defer l.waiters.Add(-1)
	for {
		l.mu.Lock()
		ahead, recent, advanced := int(l.latest-after), l.recent, l.advanced
		l.mu.Unlock()
		if ahead > len(recent) {
			return l.read(ctx, after)
		}
		if ahead > 0 {
			return slices.Clip(recent[len(recent)-ahead:]), nil
		}
		select {
		case <-advanced:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (l *Log) read(ctx context.Context, after store.Cursor) (found []*recordv1.Event, _ error) {
	err := retry.WhileStoreUnavailable(ctx, func(ctx context.Context) (err error) {
		found, err = l.store.EventsAfter(ctx, after, batchSize)
		return err
	})
	return found, err
}

// Follow calls handle with each event after a cursor, until ctx ends or handle fails. It returns CursorExpired instead of leaving
// an event out. The cursor 0 stands for the oldest event that is kept.
func (l *Log) Follow(ctx context.Context, after store.Cursor, handle func(*recordv1.Event) error) error {
	for read := after; ; {
		batch, err := l.Next(ctx, read)
		if err != nil {
			return err
		}
		for _, event := range batch {
			read = store.CursorOf(event)
			// An expired event may still be in one server's memory, but all servers must give the same answer.
			expired := l.HasExpired(event)
			if after == 0 && expired {
				continue
			}
			if expired || after != 0 && read != after+1 {
				return kdu.FieldErrorf(kdu.CursorExpired, "after_cursor", "some events after %s are older than the server's "+
					"--operation-retention, and are gone: list the instances and the clusters again, and watch without a cursor", after)
			}
			if err := handle(event); err != nil {
				return err
			}
			after = read
		}
	}
}

// HasExpired reports whether an event is older than the retention. Next returns such an event for as long as the store or
// the memory has it.
func (l *Log) HasExpired(event *recordv1.Event) bool {
	return time.Since(event.GetPublishTime().AsTime()) > l.retention
}

// Clusters returns the clusters on which a caller must be a viewer to see an event.
func Clusters(event *recordv1.Event) []kdu.ClusterID {
	clusters := kdu.ConvertStrings[kdu.ClusterID](event.GetOtherClusterIds())
	// A fleet's own event has no cluster, and its other clusters are patterns.
	if own := event.GetEvent().GetClusterId(); own != "" {
		clusters = append(clusters, kdu.ClusterID(own))
	}
	return clusters
}
