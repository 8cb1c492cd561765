package fleet

import (
	"context"

	"github.com/kdumgr/kdumgr/internal/auth"
	"github.com/kdumgr/kdumgr/internal/fleet/rollout"
	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	"github.com/kdumgr/kdumgr/internal/store"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// DeleteFleet marks a fleet for deletion, which its controller carries out. It waits for as long as that makes progress.
func (s *Service) DeleteFleet(ctx context.Context, req *kdumgrv1.DeleteFleetRequest) (*kdumgrv1.DeleteFleetResponse, error) {
	command := rollout.Delete(req.GetUninstall(), auth.CallerOf(ctx).Identity())
	if req.GetValidateOnly() {
		plan, err := s.dryRun(ctx, req, command)
		return &kdumgrv1.DeleteFleetResponse{Plan: plan}, err
	}
	fleet, err := s.run(ctx, req, command)
	if err != nil || req.GetAsync() {
		return &kdumgrv1.DeleteFleetResponse{Fleet: fleet}, err
	}
	resp := &kdumgrv1.DeleteFleetResponse{}
	record, err := s.Store.Fleet(ctx, req.GetName())
	if kdu.Is(err, kdu.FleetNotFound) || err == nil && record.Deletion == nil {
		return resp, nil
	}
	if err != nil {
		return nil, err
	}
	err = s.watch(ctx, record, func(fleet *kdumgrv1.Fleet) (bool, error) {
		if fleet.GetWaitingFor() != kdumgrv1.WaitReason_WAIT_REASON_SITES {
			resp.Fleet = fleet
		}
		return resp.Fleet == nil, nil
	})
	return resp, err
}

// removeRecords makes a fleet's remaining instances plain ones, and deletes its records. Each step can be repeated, and the specs
// go last, because the fleet cannot be read without them.
func (s *Service) removeRecords(ctx context.Context, record *recordv1.Fleet) error {
	name := record.GetFleet().GetName()
	for instance, err := range s.Store.EachInstance(ctx, store.InstanceFilter{Fleet: name}) {
		if err != nil {
			return err
		}
		err := s.Store.UpdateInstance(ctx, kdu.TargetOf(instance.GetInstance()), func(stored *recordv1.Instance) ([]*recordv1.Event, bool) {
			if stored.GetInstance().GetFleet() != name {
				return nil, false
			}
			stored.Instance.Fleet = ""
			return nil, true
		})
		if err != nil {
			return err
		}
	}
	if err := s.Store.DeleteSites(ctx, record.GetUid()); err != nil {
		return err
	}
	if err := s.Store.DeleteFleet(ctx, name, record.GetUid()); err != nil {
		return err
	}
	return s.Store.DeleteFleetSpecs(ctx, record.GetUid())
}
