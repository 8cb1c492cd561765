package rollout

import (
	"slices"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// The commands in this file steer the rollout of a revision that exists.

// Approve approves a wave of the newest revision. A second approval changes nothing.
func Approve(req *kdumgrv1.ApproveWaveRequest, caller string) Command {
	return func(s *state) error {
		if req.GetRevision() <= 0 {
			return invalid("revision", "is required, so that an approval never lands on a later rollout")
		}
		if err := s.checkRevision("revision", req.GetRevision()); err != nil {
			return err
		}
		revision := s.newest()
		gated := slices.DeleteFunc(slices.Clone(s.waves), func(w *wave) bool { return !w.spec.needsApproval() || isRollback(revision) })
		i := slices.IndexFunc(gated, func(w *wave) bool { return w.name == req.GetWave() })
		if i < 0 {
			var names []string
			for _, w := range gated {
				names = append(names, w.name)
			}
			return invalid("wave", "revision %d has no wave %.140q that needs an approval; those that do are: %s",
				req.GetRevision(), req.GetWave(), kdu.Enumerate(names, ", "))
		}
		if approverOf(revision, req.GetWave()) != "" {
			return nil
		}
		if gated[i].spec.GetApprovalByOther() && (caller == revision.GetRevision().GetCaller() || caller == revision.GetIdentity().GetName()) {
			return kdu.Errorf(kdu.Forbidden, "the wave %s has approval_by_other, and the caller %q has applied this revision: ask somebody else",
				req.GetWave(), caller)
		}
		approval := &kdumgrv1.Approval{Wave: req.GetWave(), Caller: caller, Time: timestamppb.New(s.Now)}
		revision.Revision.Approvals = append(revision.Revision.Approvals, approval)
		if s.stateOf(gated[i]) == waveAwaiting {
			editWave(revision, req.GetWave()).State = waveWaiting
		}
		s.report(kdu.FleetApproved, caller, "the wave %s is approved", req.GetWave())
		return nil
	}
}

// Pause keeps further sites from starting.
func Pause(caller string) Command {
	return func(s *state) error {
		if !s.fleet.GetPaused() {
			s.fleet.Paused = true
			s.report(kdu.FleetPaused, caller, "the fleet is paused")
		}
		return s.checkNotDeleting()
	}
}

// Resume ends a pause, and a halt. It accepts the failures that have led to the halt, or that have stopped a complete revision.
func Resume(caller string) Command {
	return func(s *state) error {
		revision := s.newest()
		wasRolledBack := outcomeOf(revision) == complete && revision.GetAutomaticBecause() != ""
		acceptsFailures := outcomeOf(revision) == halted || outcomeOf(revision) == complete && s.isStopped(revision)
		if s.fleet.GetPaused() || acceptsFailures || wasRolledBack {
			s.report(kdu.FleetResumed, caller, "the fleet is resumed")
		}
		s.fleet.Paused = false
		if wasRolledBack {
			revision.AutomaticBecause = ""
		}
		if acceptsFailures {
			for _, site := range s.failures(revision) {
				revision.Accepted = append(revision.Accepted, site.serial())
			}
		}
		if outcomeOf(revision) == halted {
			s.skipFailedWaves()
			s.endHalt()
		}
		return s.checkNotDeleting()
	}
}

// skipFailedWaves keeps the waves whose sites have all failed from halting the rollout again. A rollback runs all waves at once.
func (s *state) skipFailedWaves() {
	for _, w := range s.waves {
		if (s.stateOf(w) == waveRunning || isRollback(s.newest())) && s.tallyOf(w.sites).allFailed() {
			editWave(s.newest(), w.name).State = waveSkipped
		}
	}
}

// Hold makes rollouts pass a site over, or releases the site.
func Hold(id kdu.ClusterID, held bool) Command {
	return func(s *state) error {
		site := s.byID[string(id)]
		// The same error for both, because the caller may have no role on a cluster that the fleet does not allow.
		if site == nil || site.Unregistered || !s.spec().Allows(id) && !site.mayHaveRelease() {
			return kdu.FieldErrorf(kdu.ClusterNotFound, "cluster_id", "cluster %q is not registered, or is not among the fleet's clusters", id)
		}
		i, isHeld := slices.BinarySearch(s.fleet.GetHeld(), string(id))
		if held && !isHeld {
			s.fleet.Held = slices.Insert(s.fleet.Held, i, string(id))
		}
		if !held && isHeld {
			s.fleet.Held = slices.Delete(s.fleet.Held, i, i+1)
		}
		return nil
	}
}

// Delete begins the fleet's deletion. A second call tries the failed uninstalls again or, without uninstall, gives them up.
func Delete(uninstall bool, caller *recordv1.Identity) Command {
	return func(s *state) error {
		if s.fleet.Deletion != nil && !s.fleet.GetDeletion().GetUninstall() && uninstall {
			return kdu.Errorf(kdu.Busy, "fleet %q is already being deleted without uninstall, so its releases stay", s.fleet.GetFleet().GetName())
		}
		s.fleet.Deletion = &recordv1.FleetDeletion{Uninstall: uninstall, Identity: caller}
		for _, site := range s.sites {
			if s.hasFailed(site) {
				s.fleet.Retry = append(s.fleet.Retry, site.serial())
			}
		}
		return nil
	}
}
