package fleet

import (
	"context"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/kdumgr/kdumgr/internal/auth"
	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/fleet/rollout"
	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	"github.com/kdumgr/kdumgr/internal/retry"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// watchInterval is how often a watch reads its fleet's record.
const watchInterval = 200 * time.Millisecond

// GetFleet returns a fleet as its controller last summed it up.
func (s *Service) GetFleet(ctx context.Context, req *kdumgrv1.GetFleetRequest) (*kdumgrv1.GetFleetResponse, error) {
	record, err := s.visibleFleet(ctx, auth.CallerOf(ctx), req.GetName())
	if err != nil {
		return nil, err
	}
	return &kdumgrv1.GetFleetResponse{Fleet: record.GetFleet()}, nil
}

// WatchFleet sends a fleet, and again whenever it changes, until it is deleted.
func (s *Service) WatchFleet(ctx context.Context, req *kdumgrv1.WatchFleetRequest, send func(*kdumgrv1.WatchFleetResponse) error) error {
	record, err := s.visibleFleet(ctx, auth.CallerOf(ctx), req.GetName())
	if err != nil {
		return err
	}
	return s.watch(ctx, record, func(fleet *kdumgrv1.Fleet) (bool, error) {
		return true, send(&kdumgrv1.WatchFleetResponse{Fleet: fleet})
	})
}

// watch calls onChange with a fleet, at once and after each change, for as long as onChange returns true and the fleet exists.
func (s *Service) watch(ctx context.Context, first *recordv1.Fleet, onChange func(*kdumgrv1.Fleet) (goOn bool, _ error)) error {
	name, identity := first.GetFleet().GetName(), auth.CallerOf(ctx).Identity()
	return s.Operations.UntilShutdown(ctx, func(ctx context.Context) error {
		var last *kdumgrv1.Fleet
		for record := first; record.GetUid() == first.GetUid(); {
			// The policy, and the fleet's clusters, may have changed since the call began.
			if err := authorize(s.Directory.Caller(identity), auth.Viewer, name, record); err != nil {
				return err
			}
			if !proto.Equal(record.GetFleet(), last) {
				last = record.GetFleet()
				if goOn, err := onChange(last); !goOn || err != nil {
					return err
				}
			}
			if !retry.Sleep(ctx, watchInterval) {
				return ctx.Err()
			}
			err := retry.WhileStoreUnavailable(ctx, func(ctx context.Context) (err error) {
				record, err = s.Store.Fleet(ctx, name)
				return err
			})
			if err != nil && !kdu.Is(err, kdu.FleetNotFound) {
				return err
			}
		}
		return nil
	})
}

// Sites returns all the sites that a request selects, in the order of their ids.
func (s *Service) Sites(ctx context.Context, req *kdumgrv1.ListSitesRequest) ([]*kdumgrv1.Site, error) {
	for _, state := range req.GetStates() {
		if err := kdu.CheckEnum("states", state); err != nil {
			return nil, err
		}
	}
	selector, err := connector.ParseSelector("selector", req.GetSelector())
	if err != nil {
		return nil, err
	}
	record, err := s.visibleFleet(ctx, auth.CallerOf(ctx), req.GetName())
	if err != nil {
		return nil, err
	}
	w, err := s.loadWorld(ctx, record)
	if err != nil {
		return nil, err
	}
	matching := map[string]bool{}
	for _, cluster := range w.Clusters {
		matching[string(cluster.ID)] = selector.Matches(cluster.Labels)
	}
	return slices.DeleteFunc(rollout.Sites(w), func(site *kdumgrv1.Site) bool {
		isInWave := req.GetWave() == "" || site.GetWave() == req.GetWave() || strings.HasPrefix(site.GetWave(), req.GetWave()+"/")
		hasState := len(req.GetStates()) == 0 || slices.Contains(req.GetStates(), site.GetState())
		return !isInWave || !hasState || !matching[site.GetClusterId()]
	}), nil
}

// Revisions returns a fleet's kept revisions, oldest first.
func (s *Service) Revisions(ctx context.Context, name string) (revisions []*kdumgrv1.FleetRevision, _ error) {
	record, err := s.visibleFleet(ctx, auth.CallerOf(ctx), name)
	if err != nil {
		return nil, err
	}
	for _, revision := range record.GetRevisions() {
		revisions = append(revisions, revision.GetRevision())
	}
	return revisions, nil
}
