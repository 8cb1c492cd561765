package server

import (
	"context"
	"fmt"
	"sort"

	"github.com/kdumgr/kdumgr/internal/fleet"
	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/lifecycle"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	"github.com/kdumgr/kdumgr/internal/store"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// fleetService gets the handlers that need no paging from the embedded service.
type fleetService struct {
	*fleet.Service
	// An RPC that the embedded service lacks must not compile.
	kdumgrv1.UnsafeFleetServiceServer
}

func (s fleetService) ListFleets(ctx context.Context, req *kdumgrv1.ListFleetsRequest) (*kdumgrv1.ListFleetsResponse, error) {
	if err := kdu.CheckEnum("state", req.GetState()); err != nil {
		return nil, err
	}
	fleets, next, err := list[kdumgrv1.FleetState, *recordv1.Fleet, *kdumgrv1.Fleet]{
		find: s.Store.Fleets, clusters: fleet.Clusters, item: (*recordv1.Fleet).GetFleet, key: (*kdumgrv1.Fleet).GetName,
	}.page(ctx, req, req.GetState())
	return &kdumgrv1.ListFleetsResponse{Fleets: fleets, NextPageToken: next}, err
}

func (s fleetService) WatchFleet(req *kdumgrv1.WatchFleetRequest, stream kdumgrv1.FleetService_WatchFleetServer) error {
	return withHeartbeats(req, stream, &kdumgrv1.WatchFleetResponse{Heartbeat: true}, s.Service.WatchFleet)
}

func (s fleetService) ListSites(ctx context.Context, req *kdumgrv1.ListSitesRequest) (*kdumgrv1.ListSitesResponse, error) {
	all, err := s.Sites(ctx, req)
	if err != nil {
		return nil, err
	}
	sites := listInMemory(all, (*kdumgrv1.Site).GetClusterId)
	// A site may be left from a revision that is no longer kept, and so be outside the fleet's clusters.
	sites.clusters = func(site *kdumgrv1.Site) []kdu.ClusterID { return clusterList(site.GetClusterId()) }
	page, next, err := sites.page(ctx, req, fmt.Sprintf("%q %v %q %q", req.GetName(), req.GetStates(), req.GetWave(), req.GetSelector()))
	return &kdumgrv1.ListSitesResponse{Sites: page, NextPageToken: next}, err
}

func (s fleetService) ListFleetRevisions(ctx context.Context, req *kdumgrv1.ListFleetRevisionsRequest,
) (*kdumgrv1.ListFleetRevisionsResponse, error) {
	all, err := s.Revisions(ctx, req.GetName())
	if err != nil {
		return nil, err
	}
	key := func(revision *kdumgrv1.FleetRevision) string { return lifecycle.RevisionKey(revision.GetRevision()) }
	page, next, err := listInMemory(all, key).page(ctx, req, req.GetName())
	return &kdumgrv1.ListFleetRevisionsResponse{Revisions: page, NextPageToken: next}, err
}

// listInMemory pages through items that are in memory, in the order of their keys.
func listInMemory[Item any](sorted []Item, key func(Item) string) list[string, Item, Item] {
	return list[string, Item, Item]{
		item: identity[Item], key: key,
		find: func(_ context.Context, _ string, page store.Page) ([]Item, error) {
			rest := sorted[sort.Search(len(sorted), func(i int) bool { return key(sorted[i]) > page.After }):]
			return rest[:min(len(rest), page.Limit)], nil
		},
	}
}
