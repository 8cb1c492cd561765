package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sort"
	"strconv"
	"time"

	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Cursor is an event's position. The first event has the cursor 1, and no number is left out.
type Cursor int64

// String returns the key of the event's document, which is also the cursor in the API.
func (c Cursor) String() string { return fmt.Sprintf("%016d", int64(c)) }

// ParseCursor reads the cursor in a request's field.
func ParseCursor(field, text string) (Cursor, error) {
	number, err := strconv.ParseUint(text, 10, 53)
	if err != nil {
		return 0, kdu.FieldErrorf(kdu.InvalidArgument, field, "%.80q is not the cursor of an event", text)
	}
	return Cursor(number), nil
}

// CursorOf returns the cursor of an event that the store has returned.
func CursorOf(rec *recordv1.Event) Cursor { return cursorOfKey(rec.GetEvent().GetCursor()) }

// cursorOfKey returns 0 for the empty key.
func cursorOfKey(key string) Cursor {
	number, _ := strconv.ParseInt(key, 10, 64)
	return Cursor(number)
}

// EventFilter selects events by the fields that are set.
type EventFilter struct {
	kdu.Target
	Fleet string
	Types []kdu.EventType
	// The events' cursors are above After, and at most Last.
	After, Last Cursor
	NewestFirst bool
}

func (f EventFilter) tags() tags { return targetTags(f.Target).text("fleet", f.Fleet) }

// Matches reports whether an event has the filter's target and one of its types.
func (f EventFilter) Matches(event *kdumgrv1.ActivityEvent) bool {
	own := eventTags(event)
	hasTarget := !slices.ContainsFunc(f.tags(), func(wanted tag) bool { return !slices.Contains(own, wanted) })
	return hasTarget && (len(f.Types) == 0 || slices.Contains(f.Types, kdu.EventType(event.GetType())))
}

func eventTags(event *kdumgrv1.ActivityEvent) tags {
	return EventFilter{Target: kdu.TargetOf(event), Fleet: event.GetFleet()}.tags().text("type", event.GetType())
}

// Events lists the events that have not expired. Page.After is a cursor's text.
func (s *Store) Events(ctx context.Context, filter EventFilter, page Page) ([]*recordv1.Event, error) {
	q := query{Page: page, Tags: filter.tags(), Descending: filter.NewestFirst, Unexpired: true}
	if len(filter.Types) > 0 {
		q.AnyOf = []tags{tagForEach("type", filter.Types)}
	}
	low, high := filter.After.String(), (filter.Last + 1).String()
	if filter.NewestFirst {
		q.After, q.Until = min(cmp.Or(page.After, high), high), low
	} else {
		q.After, q.Until = max(page.After, low), high
	}
	return find[recordv1.Event](ctx, s, events, q)
}

// EventsAfter returns up to limit of the events that follow a cursor, oldest first. It includes those that have expired and are
// not deleted yet.
func (s *Store) EventsAfter(ctx context.Context, after Cursor, limit int) ([]*recordv1.Event, error) {
	return find[recordv1.Event](ctx, s, events, query{Page: Page{After: after.String(), Limit: limit}})
}

// LatestCursor returns the newest event's cursor, or 0 if there has been no event.
func (s *Store) LatestCursor(ctx context.Context) (Cursor, error) {
	newest, err := newestEvent(ctx, s.db)
	return cursorOfKey(newest.Key), unavailable(err)
}

// newestEvent returns the zero document if there has been no event.
func newestEvent(ctx context.Context, db database) (document, error) {
	docs, err := db.find(ctx, events, query{Page: Page{Limit: 1}, Descending: true})
	if err != nil || len(docs) == 0 {
		return document{}, err
	}
	return docs[0], nil
}

// maxClockSkew is how far apart the servers' clocks may be for CursorBefore.
const maxClockSkew = time.Minute

// CursorBefore returns a cursor, of at most last, after which all the events from a time on follow. Some earlier ones may too.
func (s *Store) CursorBefore(ctx context.Context, since time.Time, last Cursor) (Cursor, error) {
	var failure error
	found := sort.Search(int(last), func(cursor int) bool {
		rec, err := get[recordv1.Event](ctx, s, events, Cursor(cursor+1).String(), errNotFound)
		if err != nil && !errors.Is(err, errNotFound) {
			failure = err
		}
		return err == nil && rec.GetPublishTime().AsTime().After(since.Add(-maxClockSkew))
	})
	return Cursor(found), failure
}

// expireEvents never deletes the newest event, because the next cursor is counted from it.
func (s *Store) expireEvents(ctx context.Context, now time.Time) error {
	newest, err := newestEvent(ctx, s.db)
	if err != nil || newest.Key == "" {
		return err
	}
	if newest.Expires.Before(now) {
		now = newest.Expires
	}
	return s.db.expire(ctx, events, now)
}
