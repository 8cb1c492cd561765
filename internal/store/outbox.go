package store

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/google/uuid"
	"google.golang.org/protobuf/types/known/timestamppb"

	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
)

// A standalone MongoDB has no transactions. So an event is first stored in the outbox of the document whose change it reports,
// by the write that makes the change. PublishEvents then gives the event the next cursor, copies it to the collection of
// events, and takes it out of the outbox. A server may die between any two of those writes.

// withOutbox has the collections whose documents may have an outbox.
var withOutbox = []collection{operations, instances, checks, fleets}

// publishBatchSize is how many documents of each collection one call of PublishEvents reads.
const publishBatchSize = 200

// outboxEntry is an event that has no cursor yet. The names in the struct tags are part of the stored format.
type outboxEntry struct {
	ID string `json:"id" bson:"id"`
	// Record is the JSON text of a recordv1.Event.
	Record string `json:"record" bson:"record"`
}

// pendingEvent is an event in the outbox of the document under key.
type pendingEvent struct {
	in  collection
	key string
	// doc is the event's document. Its Request is the event's id, and it has no Key yet.
	doc document
	// order is the event's time, or that of an earlier event in the same outbox if that is later.
	order time.Time
}

// addEvents gives each event its id and its time, and puts it into the document's outbox.
func (d *document) addEvents(events []*recordv1.Event) error {
	for _, rec := range events {
		id, err := uuid.NewV7()
		if err != nil {
			return err
		}
		rec.Event.Id, rec.Event.Time = id.String(), timestamppb.Now()
		text, err := toJSON.Marshal(rec)
		if err != nil {
			return err
		}
		d.Outbox = append(d.Outbox, outboxEntry{ID: id.String(), Record: string(text)})
	}
	return nil
}

// keepOutbox puts the unpublished events of the stored document ahead of the replacement's own.
func keepOutbox(stored document, replacement *document) {
	added := slices.DeleteFunc(slices.Clone(replacement.Outbox), func(entry outboxEntry) bool { return slices.Contains(stored.Outbox, entry) })
	replacement.Outbox = slices.Concat(stored.Outbox, added)
}

// Unpublished gets a signal when this server has stored an event that waits for PublishEvents.
func (s *Store) Unpublished() <-chan struct{} { return s.unpublished }

func (s *Store) signalIfUnpublished(written document) {
	if len(written.Outbox) > 0 {
		s.unpublished.Send()
	}
}

// PublishEvents moves a batch of events out of their outboxes, and reports whether there were any. The events are kept for
// the retention. Any number of servers may call it at once, and each event still gets exactly one cursor.
func (s *Store) PublishEvents(ctx context.Context, retention time.Duration) (found bool, _ error) {
	var pending []pendingEvent
	now := time.Now()
	for _, in := range withOutbox {
		docs, err := s.db.findOutboxes(ctx, in, publishBatchSize)
		if err != nil {
			return false, unavailable(err)
		}
		for _, doc := range docs {
			own, err := s.pendingEvents(in, doc, now, retention)
			if err != nil {
				return false, err
			}
			pending = append(pending, own...)
		}
	}
	if len(pending) == 0 {
		return false, nil
	}
	slices.SortStableFunc(pending, func(a, b pendingEvent) int { return a.order.Compare(b.order) })
	return true, unavailable(s.db.publish(ctx, pending))
}

func (s *Store) pendingEvents(in collection, source document, now time.Time, retention time.Duration) ([]pendingEvent, error) {
	var pending []pendingEvent
	var order time.Time
	for _, entry := range source.Outbox {
		rec := &recordv1.Event{}
		if err := ignoringUnknown.Unmarshal([]byte(entry.Record), rec); err != nil {
			return nil, fmt.Errorf("decode an event of the record %q in %s: %w", source.Key, in, err)
		}
		rec.PublishTime = timestamppb.New(now)
		doc, err := s.encode("", eventTags(rec.GetEvent()), rec)
		if err != nil {
			return nil, err
		}
		doc.Writer, doc.Request, doc.Expires = entry.ID, entry.ID, now.Add(retention)
		if at := rec.GetEvent().GetTime().AsTime(); at.After(order) {
			order = at
		}
		pending = append(pending, pendingEvent{in: in, key: source.Key, doc: *doc, order: order})
	}
	return pending, nil
}
