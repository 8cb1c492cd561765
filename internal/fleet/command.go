package fleet

import (
	"context"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/kdumgr/kdumgr/internal/auth"
	"github.com/kdumgr/kdumgr/internal/fleet/rollout"
	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/operation"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// maxRequests is how many request ids a fleet remembers.
const maxRequests = 50

// commandRequest is a request that changes a fleet.
type commandRequest interface {
	proto.Message
	GetName() string
	GetRequestId() string
}

// call is one request that changes a fleet.
type call struct {
	name   string
	caller auth.Caller
	// role is what the caller needs on all of the fleet's clusters.
	role auth.Role
	// request is nil for a request without an id.
	request *recordv1.FleetRequest
}

// newCall must get the request before anything in it is resolved.
func newCall(ctx context.Context, req commandRequest) (call, error) {
	c := call{name: req.GetName(), caller: auth.CallerOf(ctx), role: auth.RoleFor(req, auth.Operator)}
	if err := checkName(c.name); err != nil {
		return c, err
	}
	if err := kdu.CheckRequestID(req.GetRequestId()); err != nil || req.GetRequestId() == "" {
		return c, err
	}
	hash, err := operation.HashContent(req)
	if hold, ok := req.(*kdumgrv1.HoldSiteRequest); ok {
		hash += " " + hold.GetClusterId()
	}
	c.request = &recordv1.FleetRequest{Caller: c.caller.Name, Id: req.GetRequestId(), Hash: hash}
	return c, err
}

// isRepeat reports whether a fleet has carried the call out before. record may be nil.
func (c call) isRepeat(record *recordv1.Fleet) (bool, error) {
	for _, earlier := range record.GetRequests() {
		if c.request == nil || earlier.GetCaller() != c.request.GetCaller() || earlier.GetId() != c.request.GetId() {
			continue
		}
		if earlier.GetHash() != c.request.GetHash() {
			return false, kdu.FieldErrorf(kdu.RequestIDReused, "request_id", "%q was already used for a different request: choose a new id", earlier.GetId())
		}
		return true, nil
	}
	return false, nil
}

// worldFor returns the world of a fleet that the call may change.
func (s *Service) worldFor(ctx context.Context, c call) (rollout.World, error) {
	record, err := s.Store.Fleet(ctx, c.name)
	if err != nil {
		return rollout.World{}, err
	}
	if err := authorize(c.caller, c.role, c.name, record); err != nil {
		return rollout.World{}, err
	}
	return s.loadWorld(ctx, record)
}

// commit runs a command on the latest version of the world's fleet, and stores the result. The sites are not read again, because a
// busy rollout would change the fleet's record each time. beforeWrite may be nil.
func (s *Service) commit(ctx context.Context, c call, w rollout.World, command rollout.Command, beforeWrite func(rollout.Edit) error,
) (rollout.Edit, error) {
	var edit rollout.Edit
	loaded := w.Fleet
	err := s.Store.UpdateFleet(ctx, c.name, func(stored *recordv1.Fleet) (_ *recordv1.Fleet, _ []*recordv1.Event, err error) {
		if w.Fleet = stored; stored == nil && loaded.GetVersion() == 0 {
			w.Fleet = loaded
		} else if stored.GetUid() != loaded.GetUid() {
			return nil, nil, kdu.Errorf(kdu.Busy, "fleet %q was created or deleted during this call: try again", c.name)
		}
		if err := c.caller.RequireRole(c.role, Clusters(w.Fleet)...); err != nil {
			return nil, nil, err
		}
		edit = rollout.Edit{World: w}
		if repeated, err := c.isRepeat(stored); repeated || err != nil {
			return nil, nil, err
		}
		if w.Specs, err = s.specsOf(ctx, w.Fleet); err != nil {
			return nil, nil, err
		}
		w.Now = time.Now()
		if edit, err = rollout.Run(w, command); err != nil {
			return nil, nil, err
		}
		record := edit.World.Fleet
		if c.request != nil {
			record.Requests = append(record.Requests[max(0, len(record.Requests)+1-maxRequests):], c.request)
		}
		if beforeWrite != nil {
			err = beforeWrite(edit)
		}
		return record, edit.Events, err
	})
	s.commanded.Send()
	return edit, err
}

// run carries out a command for a fleet that exists, and returns the fleet afterwards.
func (s *Service) run(ctx context.Context, req commandRequest, command rollout.Command) (*kdumgrv1.Fleet, error) {
	c, err := newCall(ctx, req)
	if err != nil {
		return nil, err
	}
	w, err := s.worldFor(ctx, c)
	if err != nil {
		return nil, err
	}
	edit, err := s.commit(ctx, c, w, command, nil)
	return edit.World.Fleet.GetFleet(), err
}

// worldForPlan returns the world in which a planner's command is planned as if an operator had sent it. Otherwise each site of
// the plan would fail, because the planner may not change the site.
func (c call) worldForPlan(w rollout.World) rollout.World {
	own, mayOperate := c.caller.Identity(), w.MayOperate
	w.MayOperate = func(identity *recordv1.Identity, id kdu.ClusterID) bool {
		return proto.Equal(identity, own) && c.caller.HasRole(auth.Planner, id) || mayOperate(identity, id)
	}
	return w
}

// dryRun returns the plan of a command for a fleet that exists.
func (s *Service) dryRun(ctx context.Context, req commandRequest, command rollout.Command) (*kdumgrv1.FleetPlan, error) {
	c, err := newCall(ctx, req)
	if err != nil {
		return nil, err
	}
	w, err := s.worldFor(ctx, c)
	if err != nil {
		return nil, err
	}
	edit, err := rollout.Run(c.worldForPlan(w), command)
	if err != nil {
		return nil, err
	}
	fleet := edit.World.Fleet
	spec, err := s.loadSpec(ctx, keysOfNumber(fleet, fleet.GetFleet().GetRevision()))
	if err != nil {
		return nil, err
	}
	var archive *kdu.Blob
	if fleet.Deletion == nil {
		if archive, err = s.Files.Chart(ctx, kdu.Digest(spec.Request.GetChart().GetDigest())); err != nil {
			return nil, err
		}
	}
	planned := planRequest{spec: spec, archive: archive, revealSecrets: c.role == auth.Admin}
	if approval, ok := req.(*kdumgrv1.ApproveWaveRequest); ok {
		planned.onlyWave = approval.GetWave()
	}
	return s.plan(ctx, edit.World, planned)
}

// ApproveWave approves a wave of the newest revision.
func (s *Service) ApproveWave(ctx context.Context, req *kdumgrv1.ApproveWaveRequest) (*kdumgrv1.ApproveWaveResponse, error) {
	command := rollout.Approve(req, kdu.CallerOf(ctx))
	if req.GetValidateOnly() {
		plan, err := s.dryRun(ctx, req, command)
		return &kdumgrv1.ApproveWaveResponse{Plan: plan}, err
	}
	fleet, err := s.run(ctx, req, command)
	return &kdumgrv1.ApproveWaveResponse{Fleet: fleet}, err
}

// PauseFleet keeps further sites from starting.
func (s *Service) PauseFleet(ctx context.Context, req *kdumgrv1.PauseFleetRequest) (*kdumgrv1.PauseFleetResponse, error) {
	fleet, err := s.run(ctx, req, rollout.Pause(kdu.CallerOf(ctx)))
	return &kdumgrv1.PauseFleetResponse{Fleet: fleet}, err
}

// ResumeFleet ends a pause or a halt.
func (s *Service) ResumeFleet(ctx context.Context, req *kdumgrv1.ResumeFleetRequest) (*kdumgrv1.ResumeFleetResponse, error) {
	command := rollout.Resume(kdu.CallerOf(ctx))
	if req.GetValidateOnly() {
		plan, err := s.dryRun(ctx, req, command)
		return &kdumgrv1.ResumeFleetResponse{Plan: plan}, err
	}
	fleet, err := s.run(ctx, req, command)
	return &kdumgrv1.ResumeFleetResponse{Fleet: fleet}, err
}

// HoldSite holds a site, or releases it.
func (s *Service) HoldSite(ctx context.Context, req *kdumgrv1.HoldSiteRequest) (*kdumgrv1.HoldSiteResponse, error) {
	id, err := kdu.ParseClusterID(req.GetClusterId())
	if err != nil {
		return nil, err
	}
	fleet, err := s.run(ctx, req, rollout.Hold(id, req.GetHeld()))
	return &kdumgrv1.HoldSiteResponse{Fleet: fleet}, err
}

// RollbackFleet records a revision with an earlier one's content.
func (s *Service) RollbackFleet(ctx context.Context, req *kdumgrv1.RollbackFleetRequest) (*kdumgrv1.RollbackFleetResponse, error) {
	if err := checkDescription(req.GetDescription()); err != nil {
		return nil, err
	}
	command := rollout.Rollback(req, auth.CallerOf(ctx).Identity())
	if req.GetValidateOnly() {
		plan, err := s.dryRun(ctx, req, command)
		return &kdumgrv1.RollbackFleetResponse{Plan: plan}, err
	}
	fleet, err := s.run(ctx, req, command)
	return &kdumgrv1.RollbackFleetResponse{Fleet: fleet}, err
}
