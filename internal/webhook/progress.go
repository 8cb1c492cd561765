package webhook

import (
	"context"
	"sync"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	"github.com/kdumgr/kdumgr/internal/retry"
	"github.com/kdumgr/kdumgr/internal/store"
)

const (
	// saveInterval bounds the writes of a busy subscription, and the deliveries that are repeated after a crash.
	saveInterval = time.Second
	// skippedSaveInterval applies while events have only been skipped, which costs little to do again.
	skippedSaveInterval = 30 * time.Second
	lastSaveTimeout     = 2 * time.Second
)

// position is the part of a subscription's record that delivery changes.
type position struct {
	cursor store.Cursor
	outcome
}

// outcome is the part of a position that only an attempt changes.
type outcome struct {
	lastError string
	// deliveryTime is replaced and never modified, so comparing the pointers shows a change.
	deliveryTime *timestamppb.Timestamp
}

// progress is how far a deliverer has come. It is safe for concurrent use.
type progress struct {
	store     *store.Store
	id        store.SubscriptionID
	replicaID string
	// saved and saveTime belong to keepSaving.
	saved    position
	saveTime time.Time

	mu      sync.Mutex
	current position
}

func newProgress(records *store.Store, record *recordv1.Subscription) *progress {
	public := record.GetSubscription()
	stored := position{store.Cursor(record.GetCursor()), outcome{public.GetLastError(), public.GetLastDeliveryTime()}}
	return &progress{
		store: records, id: store.SubscriptionIDOf(record), replicaID: record.GetReplicaId(),
		saved: stored, saveTime: time.Now(), current: stored,
	}
}

func (p *progress) noteDelivered(cursor store.Cursor) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.current = position{cursor, outcome{deliveryTime: timestamppb.Now()}}
}

func (p *progress) noteSkipped(cursor store.Cursor) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.current.cursor = cursor
}

func (p *progress) noteFailed(err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.current.lastError = err.Error()
}

func (p *progress) position() position {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.current
}

func (p *progress) isFailing() bool { return p.position().lastError != "" }

// keepSaving saves the progress from time to time, and once more when ctx has ended.
func (p *progress) keepSaving(ctx context.Context) {
	for retry.Sleep(ctx, saveInterval) {
		if p.position().outcome != p.saved.outcome || time.Since(p.saveTime) >= skippedSaveInterval {
			p.save(ctx)
		}
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastSaveTimeout)
	defer cancel()
	p.save(ctx)
}

// save writes nothing if there is no progress, or if another replica has the subscription now. A save that fails is left to the
// next one: at worst, some events are delivered again.
func (p *progress) save(ctx context.Context) {
	current := p.position()
	if current == p.saved {
		return
	}
	_, err := p.store.UpdateSubscription(ctx, p.id, func(record *recordv1.Subscription) bool {
		if record.GetReplicaId() != p.replicaID {
			return false
		}
		record.Cursor = int64(current.cursor)
		record.Subscription.LastError, record.Subscription.LastDeliveryTime = current.lastError, current.deliveryTime
		return true
	})
	if err == nil {
		p.saved, p.saveTime = current, time.Now()
	}
}
