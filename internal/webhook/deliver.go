package webhook

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/kdumgr/kdumgr/internal/auth"
	"github.com/kdumgr/kdumgr/internal/events"
	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	"github.com/kdumgr/kdumgr/internal/retry"
	"github.com/kdumgr/kdumgr/internal/store"
)

// newBackoff returns pauses that double from about 500 ms to at most a minute.
func newBackoff() *backoff.ExponentialBackOff {
	return &backoff.ExponentialBackOff{
		InitialInterval: 500 * time.Millisecond, MaxInterval: 50 * time.Second, Multiplier: 2, RandomizationFactor: 0.2,
	}
}

// deliverer sends the events of one subscription.
type deliverer struct {
	*Service
	record   *recordv1.Subscription
	endpoint *endpoint
	progress *progress
	// pauses goes on from one event to the next until an attempt succeeds.
	pauses *backoff.ExponentialBackOff
	// readAhead has the events that have been read from the log, and follow the present one.
	readAhead []*recordv1.Event
}

// deliver sends a subscription's events until ctx ends, or until other replicas may have taken the subscription over.
func (s *Service) deliver(ctx context.Context, record *recordv1.Subscription) error {
	target, err := newEndpoint(record, s.egress)
	if err != nil {
		return err
	}
	defer target.close()
	d := &deliverer{Service: s, record: record, endpoint: target, progress: newProgress(s.store, record), pauses: newBackoff()}

	// Saving has its own goroutine, so that neither a slow store nor a slow receiver holds up the other. That goroutine ends only
	// after the last attempt, so that its last save has the outcome.
	savingCtx, stopSaving := context.WithCancel(context.WithoutCancel(ctx))
	var saving sync.WaitGroup
	saving.Go(func() { d.progress.keepSaving(savingCtx) })
	defer saving.Wait()
	defer stopSaving()

	for cursor := store.Cursor(record.GetCursor()); ; {
		if len(d.readAhead) == 0 {
			if d.readAhead, err = s.log.Next(ctx, cursor); err != nil {
				return err
			}
			continue
		}
		event := d.readAhead[0]
		d.readAhead, cursor = d.readAhead[1:], store.CursorOf(event)
		if !d.deliverEvent(ctx, event) {
			return nil
		}
	}
}

// deliverEvent tries until the receiver accepts the event, or the event is not to be sent. It returns false if delivery must stop.
func (d *deliverer) deliverEvent(ctx context.Context, event *recordv1.Event) bool {
	for d.isDue(event, d.record, d.directory.Caller(d.record.GetCreator())) {
		if ctx.Err() != nil || !d.replicas.IsMember() {
			return false
		}
		// A receiver may be dead for weeks. Its later events are read again when they are needed.
		if d.progress.isFailing() {
			d.readAhead = nil
		}
		err := d.endpoint.post(ctx, event.GetEvent())
		if err == nil {
			d.pauses.Reset()
			d.progress.noteDelivered(store.CursorOf(event))
			return true
		}
		if ctx.Err() != nil {
			return false
		}
		d.progress.noteFailed(err)
		retry.Sleep(ctx, d.pauses.NextBackOff())
	}
	d.progress.noteSkipped(store.CursorOf(event))
	return true
}

// isDue reports whether an event is to be sent to a subscription, whose creator has the roles of the given caller.
func (s *Service) isDue(event *recordv1.Event, record *recordv1.Subscription, creator auth.Caller) bool {
	types, clusters := record.GetSubscription().GetTypes(), record.GetSubscription().GetClusterIds()
	hasType := len(types) == 0 || slices.ContainsFunc(types, kdu.EventType(event.GetEvent().GetType()).Matches)
	_, isListed := slices.BinarySearch(clusters, event.GetEvent().GetClusterId())
	return hasType && (len(clusters) == 0 || isListed) && !s.log.HasExpired(event) && creator.CanView(events.Clusters(event)...)
}
