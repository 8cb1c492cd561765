package rollout

import (
	"cmp"
	"fmt"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

const stoppedMessage = "the revision has spent max_failures before it has changed any site: apply the fleet again, or resume it, to go on"

// status is a fleet's state, and what the fleet is waiting for.
type status struct {
	state   kdumgrv1.FleetState
	reason  kdumgrv1.WaitReason
	wave    string
	message string
}

func (s *state) describeState() {
	current, fleet := s.status(), s.fleet.GetFleet()
	if current.state == kdumgrv1.FleetState_FLEET_STATE_HALTED && s.fleet.GetPaused() {
		current.message = "the fleet is also paused; " + current.message
	}
	fleet.State, fleet.WaitingFor, fleet.Wave, fleet.Message = current.state, current.reason, current.wave, current.message
}

func (s *state) status() status {
	revision := s.newest()
	switch {
	case s.fleet.Deletion != nil:
		deleting, _ := s.uninstallStatus()
		deleting.state = kdumgrv1.FleetState_FLEET_STATE_DELETING
		return deleting
	case outcomeOf(revision) == halted:
		return status{state: kdumgrv1.FleetState_FLEET_STATE_HALTED, wave: s.runningWave().nameOrEmpty(), message: revision.GetRevision().GetMessage()}
	case s.fleet.GetPaused():
		return status{state: kdumgrv1.FleetState_FLEET_STATE_PAUSED, wave: s.runningWave().nameOrEmpty(), message: "no further site starts until the fleet is resumed"}
	case outcomeOf(revision) == complete:
		return s.completeStatus()
	case isRollback(revision):
		back := s.tallyOf(s.selected()).status(s.spec().maxOfflinePercent())
		back.message = fmt.Sprintf("rolling back to revision %d: %s", revision.GetRevision().GetRollbackTo(), back.message)
		return back
	}
	if w := s.runningWave(); w != nil {
		running := s.tallyOf(w.sites).status(s.spec().maxOfflinePercent())
		running.wave, running.message = w.name, "wave "+w.name+": "+running.message
		return running
	}
	if w := s.nextWave(); w != nil && w.spec.needsApproval() && approverOf(revision, w.name) == "" {
		return status{kdumgrv1.FleetState_FLEET_STATE_AWAITING_APPROVAL, kdumgrv1.WaitReason_WAIT_REASON_APPROVAL, w.name, "wave " + w.name + " needs an approval"}
	}
	return status{state: kdumgrv1.FleetState_FLEET_STATE_ROLLING_OUT, reason: kdumgrv1.WaitReason_WAIT_REASON_SITES, message: "starting the next wave"}
}

// runningWave returns the first wave that has started, has not ended and has sites, or nil.
func (s *state) runningWave() *wave {
	for _, w := range s.waves {
		if s.stateOf(w) == waveRunning && s.tallyOf(w.sites).total > 0 {
			return w
		}
	}
	return nil
}

func (w *wave) nameOrEmpty() string {
	if w == nil {
		return ""
	}
	return w.name
}

// status describes sites that are being rolled out to.
func (t tally) status(maxOfflinePercent int) status {
	current := status{state: kdumgrv1.FleetState_FLEET_STATE_ROLLING_OUT, reason: kdumgrv1.WaitReason_WAIT_REASON_SITES}
	current.message = fmt.Sprintf("%d of %s passed", t.done, countSites(t.total))
	switch {
	case t.changing == 1:
		current.message += fmt.Sprintf(", %s being changed", t.firstChanging)
	case t.changing+t.waiting > 0:
		current.message += fmt.Sprintf(", %d being changed", t.changing)
	case t.outsideWindow > 0:
		current.reason = kdumgrv1.WaitReason_WAIT_REASON_WINDOW
		current.message += fmt.Sprintf(", %d waiting for a window; the first opens at %s", t.outsideWindow, formatTime(t.windowOpens))
	case t.soaking > 0:
		current.reason = kdumgrv1.WaitReason_WAIT_REASON_SOAK
		current.message += fmt.Sprintf(", %d in the soak until %s", t.soaking, formatTime(t.soakEnds))
	case t.unreachable() > 0:
		current.reason = kdumgrv1.WaitReason_WAIT_REASON_OFFLINE_SITES
		if t.done == t.doneButOffline {
			current.message += fmt.Sprintf(", %d offline; at least one site must pass and be online", t.unreachable())
		} else {
			current.message += fmt.Sprintf(", %d offline; max_offline_percent allows %d%%", t.unreachable(), maxOfflinePercent)
		}
	}
	return current
}

func (s *state) completeStatus() status {
	revision := s.newest()
	if because := revision.GetAutomaticBecause(); because != "" {
		message := fmt.Sprintf("rolled back to revision %d, because %s", revision.GetRevision().GetRollbackTo(), because)
		return status{state: kdumgrv1.FleetState_FLEET_STATE_HALTED, message: message}
	}
	if pruning, goesOn := s.uninstallStatus(); goesOn {
		pruning.state = kdumgrv1.FleetState_FLEET_STATE_ROLLING_OUT
		return pruning
	}
	t := s.tallyOf(s.selected())
	current := status{state: kdumgrv1.FleetState_FLEET_STATE_COMPLETE, message: fmt.Sprintf("%d of %s current", t.done+t.soaking, countSites(t.total))}
	// These are new, returned or released sites, or failed ones that are tried again.
	if t.changing > 0 || t.waiting > 0 && !s.isStopped(revision) {
		current.reason = kdumgrv1.WaitReason_WAIT_REASON_SITES
		current.message += fmt.Sprintf("; %d catching up", t.changing+t.waiting)
	}
	if t.outsideWindow > 0 {
		current.message += fmt.Sprintf("; %d to catch up in a window, of which the first opens at %s", t.outsideWindow, formatTime(t.windowOpens))
	}
	if t.offline > 0 {
		current.message += fmt.Sprintf("; %d offline, to catch up once back", t.offline)
	}
	if t.blocked > 0 {
		current.message += fmt.Sprintf("; %d failed", t.blocked)
	}
	if t.waiting+t.outsideWindow+t.offline > 0 && s.isStopped(revision) {
		current.reason = cmp.Or(current.reason, kdumgrv1.WaitReason_WAIT_REASON_OPERATOR)
		current.message += "; " + stoppedMessage
	}
	return current
}

// uninstallStatus describes the sites that are to be uninstalled. goesOn is false if none of them can be, without help.
func (s *state) uninstallStatus() (_ status, goesOn bool) {
	var t tally
	for _, site := range s.sites {
		switch {
		case site.change != nil && (s.fleet.Deletion != nil || site.change.GetKind() == uninstall):
			t.changing++
		case !s.toUninstall(site):
		case s.cannotUninstall(site):
			t.blocked++
		case site.isOffline():
			t.offline++
		default:
			t.addWaiting(s.uninstallAt(site), s.Now)
		}
	}
	switch {
	case t.changing+t.waiting > 0:
		return status{reason: kdumgrv1.WaitReason_WAIT_REASON_SITES, message: countSites(t.changing+t.waiting) + " left to uninstall"}, true
	case t.outsideWindow > 0:
		message := fmt.Sprintf("%s to uninstall in a window; the first opens at %s", countSites(t.outsideWindow), formatTime(t.windowOpens))
		return status{reason: kdumgrv1.WaitReason_WAIT_REASON_WINDOW, message: message}, true
	case t.blocked > 0:
		message := fmt.Sprintf("%s held or failed, and %d offline", countSites(t.blocked), t.offline)
		return status{reason: kdumgrv1.WaitReason_WAIT_REASON_OPERATOR, message: message}, false
	case t.offline > 0:
		return status{reason: kdumgrv1.WaitReason_WAIT_REASON_OFFLINE_SITES, message: countSites(t.offline) + " offline, and left to uninstall"}, false
	}
	return status{reason: kdumgrv1.WaitReason_WAIT_REASON_SITES, message: "deleting the fleet's records"}, false
}

func countSites(count int) string {
	if count == 1 {
		return "1 site"
	}
	return fmt.Sprintf("%d sites", count)
}
