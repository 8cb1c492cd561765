package server

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/kdumgr/kdumgr/internal/auth"
	"github.com/kdumgr/kdumgr/internal/events"
	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/operation"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	"github.com/kdumgr/kdumgr/internal/store"
	"github.com/kdumgr/kdumgr/internal/webhook"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

type eventService struct {
	kdumgrv1.UnimplementedEventServiceServer
	log       *events.Log
	store     *store.Store
	runner    *operation.Runner
	directory auth.Directory
	webhooks  *webhook.Service
}

// eventRequest is a request to list or to watch events.
type eventRequest interface {
	kdu.InstanceRef
	GetFleet() string
	GetTypes() []string
	GetAfterCursor() string
}

// parseEventFilter returns a filter whose Last is the newest event's cursor.
func (s eventService) parseEventFilter(ctx context.Context, req eventRequest) (filter store.EventFilter, err error) {
	if filter.Target, err = parseTargetFilter(req); err != nil {
		return filter, err
	}
	filter.Fleet = req.GetFleet()
	if filter.Types, err = kdu.ParseEventTypes(req.GetTypes()); err != nil {
		return filter, err
	}
	if filter.After, err = store.ParseCursor("after_cursor", cmp.Or(req.GetAfterCursor(), "0")); err != nil {
		return filter, err
	}
	if filter.Last, err = s.log.Latest(ctx); err != nil {
		return filter, err
	}
	if filter.After > filter.Last {
		return filter, kdu.FieldErrorf(kdu.InvalidArgument, "after_cursor", "no event has had the cursor %s: is it from another store?", filter.After)
	}
	return filter, nil
}

func (s eventService) ListEvents(ctx context.Context, req *kdumgrv1.ListEventsRequest) (*kdumgrv1.ListEventsResponse, error) {
	since, err := parseTime("since_time", req.GetSinceTime())
	if err != nil {
		return nil, err
	}
	filter, err := s.parseEventFilter(ctx, req)
	if err != nil {
		return nil, err
	}
	filter.NewestFirst = req.GetNewestFirst()
	// A page token depends only on what the request says.
	requested := struct {
		store.EventFilter
		since time.Time
	}{filter, since}
	requested.Last = 0
	if !since.IsZero() {
		before, err := s.store.CursorBefore(ctx, since, filter.Last)
		if err != nil {
			return nil, err
		}
		filter.After = max(filter.After, before)
	}
	items, next, err := list[string, *recordv1.Event, *kdumgrv1.ActivityEvent]{
		find: func(ctx context.Context, _ string, page store.Page) ([]*recordv1.Event, error) {
			return s.store.Events(ctx, filter, page)
		},
		matches:  func(record *recordv1.Event) bool { return !record.GetEvent().GetTime().AsTime().Before(since) },
		clusters: events.Clusters,
		item:     (*recordv1.Event).GetEvent,
		key:      (*kdumgrv1.ActivityEvent).GetCursor,
	}.page(ctx, req, fmt.Sprintf("%#v", requested))
	return &kdumgrv1.ListEventsResponse{Events: items, NextPageToken: next, LatestCursor: filter.Last.String()}, err
}

func (s eventService) WatchEvents(req *kdumgrv1.WatchEventsRequest, stream kdumgrv1.EventService_WatchEventsServer) error {
	filter, err := s.parseEventFilter(stream.Context(), req)
	if err != nil {
		return err
	}
	if req.GetAfterCursor() == "" {
		filter.After = filter.Last
	}
	if err := stream.SendHeader(nil); err != nil {
		return err
	}
	watch := func(ctx context.Context, _ *kdumgrv1.WatchEventsRequest, send func(*kdumgrv1.WatchEventsResponse) error) error {
		return s.runner.UntilShutdown(ctx, func(ctx context.Context) error { return s.sendEvents(ctx, filter, send) })
	}
	return withHeartbeats(req, stream, &kdumgrv1.WatchEventsResponse{Heartbeat: true}, watch)
}

func (s eventService) sendEvents(ctx context.Context, filter store.EventFilter, send func(*kdumgrv1.WatchEventsResponse) error) error {
	identity := auth.CallerOf(ctx).Identity()
	return s.log.Follow(ctx, filter.After, func(record *recordv1.Event) error {
		// The policy may have changed since the stream began.
		if !filter.Matches(record.GetEvent()) || !s.directory.Caller(identity).CanView(events.Clusters(record)...) {
			return nil
		}
		return send(&kdumgrv1.WatchEventsResponse{Event: record.GetEvent()})
	})
}
