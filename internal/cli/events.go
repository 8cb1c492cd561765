package cli

import (
	"context"
	"errors"
	"math"
	"slices"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	"github.com/kdumgr/kdumgr/internal/client"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

const eventTypesUsage = "only the events of these `types`, such as instance.degraded or 'cluster.*'"

func (s *session) eventsCommand() *cobra.Command {
	var follow bool
	var limit int32
	req := &kdumgrv1.ListEventsRequest{}
	const short = "List what has happened to instances, clusters, fleets and operations, oldest first"
	cmd := s.newCommand("events [NAME]", short, cobra.MaximumNArgs(1), func(args []string) error {
		req.Namespace, req.Name = s.namespace, optionalArg(args, 0)
		// A fleet's own events have no cluster, so KDUMGR_CLUSTER would hide them all.
		if req.GetFleet() == "" || s.cmd.Flags().Changed("cluster") {
			req.ClusterId = s.cluster
		}
		hasStart, hasLimit := req.GetSinceTime() != nil || req.GetAfterCursor() != "", s.cmd.Flags().Changed("max")
		switch {
		case limit < 0:
			return errors.New("--max must be 0 or more")
		case hasStart && hasLimit && follow:
			return errors.New("--follow prints every event from --since or --after on: leave out --max")
		case hasStart && !hasLimit:
			limit = math.MaxInt32
		}
		req.NewestFirst = !hasStart
		if follow {
			return s.followEvents(req, limit)
		}
		return call(s, req, s.eventsUpTo(limit), func(resp *kdumgrv1.ListEventsResponse) { s.printEventTable(resp.GetEvents()) })
	})
	flags := cmd.Flags()
	flags.BoolVarP(&follow, "follow", "f", false, "keep printing new events")
	flags.Int32VarP(&limit, "max", "m", 20,
		"how many of the latest events to list; with --since or --after, how many from there on, and all unless this is given")
	flags.StringSliceVar(&req.Types, "type", nil, "list "+eventTypesUsage)
	flags.Var(timeFlag{&req.SinceTime}, "since", "list the events from this time on, such as 2h or '2026-03-01 14:30'")
	flags.StringVar(&req.AfterCursor, "after", "", "list the events after the event with this `cursor`, which --output shows")
	flags.StringVar(&req.Fleet, "fleet", "", "list only the events of the fleet with this `name`, and of its operations")
	_ = cmd.RegisterFlagCompletionFunc("fleet", s.completeFrom(s.fleetNames))
	return s.withInstance(cmd)
}

// eventsUpTo returns a call that gets the first events of a list, in the request's order, and returns them oldest first.
// No event lies between the last one of the response and its latest_cursor.
func (s *session) eventsUpTo(limit int32) rpc[*kdumgrv1.ListEventsRequest, *kdumgrv1.ListEventsResponse] {
	const largestPage = 1000
	return func(ctx context.Context, req *kdumgrv1.ListEventsRequest, options ...grpc.CallOption) (*kdumgrv1.ListEventsResponse, error) {
		req.PageSize = min(max(limit, 1), largestPage)
		all := &kdumgrv1.ListEventsResponse{}
		for {
			page, err := s.ListEvents(ctx, req, options...)
			if err != nil {
				return nil, err
			}
			// The later pages of a list that goes back in time lack the events that were recorded after its first page.
			if !req.GetNewestFirst() || req.GetPageToken() == "" {
				all.LatestCursor = page.GetLatestCursor()
			}
			all.Events = append(all.Events, page.GetEvents()...)
			req.PageToken = page.GetNextPageToken()
			if req.GetPageToken() == "" || len(all.Events) >= int(limit) {
				break
			}
		}
		hasMore := req.GetPageToken() != "" || len(all.Events) > int(limit)
		all.Events = all.Events[:min(len(all.Events), int(limit))]
		if req.GetNewestFirst() {
			slices.Reverse(all.Events)
		} else if hasMore {
			all.LatestCursor = req.GetAfterCursor()
			if len(all.Events) > 0 {
				all.LatestCursor = all.Events[len(all.Events)-1].GetCursor()
			}
		}
		return all, nil
	}
}

// followEvents prints the events that a request lists, and then each later event that its filters match.
func (s *session) followEvents(req *kdumgrv1.ListEventsRequest, limit int32) error {
	s.translator.target, s.isStream = targetOf(req), true
	listed, err := s.eventsBeforeWatch(req, limit)
	if err != nil {
		return err
	}
	var table *eventTable
	if s.format == formatText {
		table = s.printEventTable(listed.GetEvents())
	} else {
		for _, event := range listed.GetEvents() {
			if err := s.printStreamed(&kdumgrv1.WatchEventsResponse{Event: event}, func() {}); err != nil {
				return err
			}
		}
	}

	cursor := listed.GetLatestCursor()
	watch := &kdumgrv1.WatchEventsRequest{
		AfterCursor: cursor, ClusterId: req.GetClusterId(), Namespace: req.GetNamespace(), Name: req.GetName(), Types: req.GetTypes(),
		Fleet: req.GetFleet(),
	}
	err = s.FollowEvents(s.ctx, watch, func(resp *kdumgrv1.WatchEventsResponse) error {
		cursor = resp.GetEvent().GetCursor()
		return s.printStreamed(resp, func() { table.printRow(eventCells(resp.GetEvent())) })
	})
	if _, serverIsGone := errors.AsType[*client.NoAnswerError](err); serverIsGone || s.ctx.Err() != nil {
		s.logf("To go on from here, use --after %s\n", shellWord(oneLine(cursor)))
	}
	return err
}

// eventsBeforeWatch returns the events to print first, and the cursor at which the watch takes over.
func (s *session) eventsBeforeWatch(req *kdumgrv1.ListEventsRequest, limit int32) (*kdumgrv1.ListEventsResponse, error) {
	if req.GetAfterCursor() != "" && req.GetSinceTime() == nil {
		// A watch fails if events after the cursor have expired. A list would leave them out silently.
		return &kdumgrv1.ListEventsResponse{LatestCursor: req.GetAfterCursor()}, nil
	}
	return s.eventsUpTo(limit)(s.ctx, req)
}
