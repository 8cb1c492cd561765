package fleet

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/kdumgr/kdumgr/internal/auth"
	"github.com/kdumgr/kdumgr/internal/fleet/rollout"
	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/monitor"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	"github.com/kdumgr/kdumgr/internal/store"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// surroundings is what the store says about a fleet's clusters, apart from the sites' records.
type surroundings struct {
	clusters map[kdu.ClusterID]store.ClusterSummary
	view     monitor.View
	observed map[kdu.ClusterID]*kdumgrv1.Observed
}

func (s *Service) loadSurroundings(ctx context.Context, name string) (surroundings, error) {
	found := surroundings{observed: map[kdu.ClusterID]*kdumgrv1.Observed{}}
	var err error
	if found.clusters, err = s.Store.ClusterSummaries(ctx); err != nil {
		return found, err
	}
	if found.view, err = s.Monitor.ViewOfAll(ctx); err != nil {
		return found, err
	}
	instances, err := s.Store.ObservedOfFleet(ctx, name)
	for _, instance := range instances {
		found.observed[kdu.ClusterID(instance.GetClusterId())] = found.view.Observed(instance)
	}
	return found, err
}

// siteRecords has the records of a fleet's sites.
type siteRecords map[kdu.ClusterID]*recordv1.Site

func (s *Service) loadSites(ctx context.Context, record *recordv1.Fleet) (siteRecords, error) {
	records, err := s.Store.Sites(ctx, record.GetUid())
	sites := siteRecords{}
	for _, site := range records {
		sites[kdu.ClusterID(site.GetClusterId())] = site
	}
	return sites, err
}

// loadWorld reads all that a decision about a fleet needs, except for the outcomes of operations and checks.
func (s *Service) loadWorld(ctx context.Context, record *recordv1.Fleet) (rollout.World, error) {
	specs, err := s.specsOf(ctx, record)
	if err != nil {
		return rollout.World{}, err
	}
	sites, err := s.loadSites(ctx, record)
	if err != nil {
		return rollout.World{}, err
	}
	around, err := s.loadSurroundings(ctx, record.GetFleet().GetName())
	return s.newWorld(record, specs, sites, around), err
}

func (s *Service) newWorld(record *recordv1.Fleet, specs map[int32]*rollout.Spec, sites siteRecords, around surroundings) rollout.World {
	w := rollout.World{Fleet: record, Specs: specs, Now: time.Now()}
	ids := slices.AppendSeq(slices.Collect(maps.Keys(around.clusters)), maps.Keys(sites))
	slices.Sort(ids)
	for _, id := range slices.Compact(ids) {
		cluster, isRegistered := around.clusters[id]
		w.Clusters = append(w.Clusters, rollout.Cluster{
			ID: id, Unregistered: !isRegistered, Labels: cluster.Labels, CreateTime: cluster.CreateTime,
			Connection: around.view.Connection(id), Site: sites[id], Observed: around.observed[id],
		})
	}
	callers := map[*recordv1.Identity]auth.Caller{}
	w.MayOperate = func(identity *recordv1.Identity, id kdu.ClusterID) bool {
		if _, known := callers[identity]; !known {
			callers[identity] = s.Directory.Caller(identity)
		}
		return callers[identity].HasRole(auth.Operator, id)
	}
	return w
}
