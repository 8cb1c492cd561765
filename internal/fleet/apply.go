package fleet

import (
	"context"
	"crypto/rand"
	"slices"
	"sync"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/kdumgr/kdumgr/internal/catalog"
	"github.com/kdumgr/kdumgr/internal/fleet/rollout"
	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// maxFleets bounds the goroutines and the polling that fleets cost while they are idle.
const maxFleets = 1000

// ApplyFleet checks a request, fetches its chart and its values, and records a revision. A controller then rolls that out.
func (s *Service) ApplyFleet(ctx context.Context, req *kdumgrv1.ApplyFleetRequest) (*kdumgrv1.ApplyFleetResponse, error) {
	c, err := newCall(ctx, req)
	if err != nil {
		return nil, err
	}
	if err := s.checkApply(c, req); err != nil {
		return nil, err
	}
	record, err := s.fleetToApply(ctx, c)
	if err != nil {
		return nil, err
	}
	// A repeat must succeed even if the chart's repository is down by now.
	if repeated, err := c.isRepeat(record); repeated || err != nil {
		return &kdumgrv1.ApplyFleetResponse{Fleet: record.GetFleet()}, err
	}
	scope := s.Catalog.For("")
	defer scope.Close()
	applied, archive, err := resolve(ctx, scope, c, req)
	if err != nil {
		return nil, err
	}
	w, err := s.loadWorld(ctx, record)
	if err != nil {
		return nil, err
	}

	var edit rollout.Edit
	resp := &kdumgrv1.ApplyFleetResponse{}
	if req.GetValidateOnly() {
		if edit, err = rollout.Run(c.worldForPlan(w), rollout.Apply(applied)); err == nil {
			resp.Plan, err = s.plan(ctx, edit.World, planRequest{spec: applied.Spec, archive: archive, revealSecrets: req.GetRevealSecrets()})
		}
	} else {
		storeContent := sync.OnceValue(func() error { return s.storeContent(ctx, scope, record.GetUid(), applied, archive) })
		edit, err = s.commit(ctx, c, w, rollout.Apply(applied), func(edit rollout.Edit) error {
			if !madeRevision(edit, applied) {
				return nil
			}
			return storeContent()
		})
		resp.Fleet = edit.World.Fleet.GetFleet()
	}
	if err != nil {
		return nil, err
	}
	resp.Warnings, resp.Unchanged = slices.Concat(scope.Warnings, edit.Warnings), !madeRevision(edit, applied)
	return resp, nil
}

func madeRevision(edit rollout.Edit, applied rollout.Applied) bool {
	return slices.ContainsFunc(edit.World.Fleet.GetRevisions(), func(r *recordv1.FleetRevision) bool { return r.GetSpecKey() == applied.SpecKey })
}

// fleetToApply returns the fleet's record or, for a new fleet, one that is not stored yet.
func (s *Service) fleetToApply(ctx context.Context, c call) (*recordv1.Fleet, error) {
	record, err := s.Store.Fleet(ctx, c.name)
	if err == nil && !c.caller.CanView(Clusters(record)...) {
		return nil, kdu.FieldErrorf(kdu.NameInUse, "name", "a fleet %q exists on clusters that the caller may not see: choose another name", c.name)
	}
	if err == nil {
		return record, authorize(c.caller, c.role, c.name, record)
	}
	if !kdu.Is(err, kdu.FleetNotFound) {
		return nil, err
	}
	names, err := s.Store.FleetNames(ctx)
	if err != nil {
		return nil, err
	}
	if len(names) >= maxFleets {
		return nil, kdu.Errorf(kdu.LimitExceeded, "the server has %d fleets, which is the limit: delete one first", maxFleets)
	}
	return &recordv1.Fleet{Uid: rand.Text(), Fleet: &kdumgrv1.Fleet{Name: c.name, CreateTime: timestamppb.Now()}}, nil
}

// storeContent must succeed before a revision names the spec.
func (s *Service) storeContent(ctx context.Context, scope *catalog.Scope, uid string, applied rollout.Applied, archive *kdu.Blob) error {
	if err := scope.StoreChart(ctx, archive); err != nil {
		return err
	}
	return s.Store.PutFleetSpec(ctx, &recordv1.FleetSpec{
		FleetUid: uid, Key: applied.SpecKey, Request: applied.Spec.Request, ChartDigest: string(archive.Digest),
	})
}
