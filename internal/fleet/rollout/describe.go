package rollout

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// maxListedWaves and maxListedVersions keep the fleet's record the same size for any number of sites.
const (
	maxListedWaves    = 200
	maxListedVersions = 50
)

// Short names for the states of a site.
const (
	siteWaiting    = kdumgrv1.SiteState_SITE_STATE_WAITING
	siteUpdating   = kdumgrv1.SiteState_SITE_STATE_UPDATING
	siteCurrent    = kdumgrv1.SiteState_SITE_STATE_CURRENT
	siteOffline    = kdumgrv1.SiteState_SITE_STATE_OFFLINE
	siteFailed     = kdumgrv1.SiteState_SITE_STATE_FAILED
	siteHeld       = kdumgrv1.SiteState_SITE_STATE_HELD
	siteUnselected = kdumgrv1.SiteState_SITE_STATE_UNSELECTED
)

// Sites describes a fleet's sites, in the order of their ids.
func Sites(w World) (sites []*kdumgrv1.Site) {
	s := newState(w)
	for _, site := range s.sites {
		if s.isSite(site) {
			sites = append(sites, s.describeSite(site))
		}
	}
	return sites
}

func (s *state) isSite(site *site) bool {
	if s.fleet.GetDeletion().GetUninstall() {
		return !site.Unregistered && (site.mayHaveRelease() || site.change != nil)
	}
	return !site.Unregistered && (site.place.Selected || site.mayHaveRelease())
}

func (s *state) describeSite(site *site) *kdumgrv1.Site {
	described := &kdumgrv1.Site{
		ClusterId: string(site.ID), FleetRevision: site.Site.GetRevision(), Observed: site.Observed, Namespace: site.Site.GetNamespace(),
		OperationId: site.attempt().GetOperationId(), State: s.siteState(site),
	}
	if site.place.Selected {
		described.Wave = site.place.Wave
		if g, admitted := s.goalOf(site); admitted && site.runs(g) {
			described.FleetRevision = numberOf(g.revision)
		}
	}
	described.Message = s.siteMessage(site, described.GetState())
	if described.GetState() == siteCurrent && site.change == nil && site.wasChangedDirectly() {
		described.ChangedDirectly, described.Message = true, "changed outside the fleet, until the fleet's next revision"
		if site.Observed == nil || site.Observed.GetCondition() == kdumgrv1.Condition_CONDITION_MISSING {
			described.Message = "removed outside the fleet, until the fleet's next revision"
		}
	}
	if described.GetState() == siteFailed && described.GetMessage() != site.attempt().GetMessage() {
		// The site's labels or the caller's roles are at fault, and not its last operation.
		described.OperationId = ""
	}
	return described
}

func (s *state) siteState(site *site) kdumgrv1.SiteState {
	progress := s.progressOf(site, s.newestGoal(site))
	// A site that is still catching up with an earlier revision may have failed at that.
	hasFailed := progress == blocked || progress == toDo && s.hasFailed(site) && !admits(s.newest(), site.place.Wave)
	switch {
	case progress == changing:
		return siteUpdating
	case s.isHeld(site):
		return siteHeld
	case s.toUninstall(site) && s.cannotUninstall(site):
		return siteFailed
	case !site.place.Selected:
		return siteUnselected
	case hasFailed:
		return siteFailed
	case site.isOffline():
		return siteOffline
	case progress == toDo:
		return siteWaiting
	}
	return siteCurrent
}

func (s *state) siteMessage(site *site, state kdumgrv1.SiteState) string {
	switch state {
	case siteUpdating:
		if site.change.GetKind() == uninstall {
			return "uninstalling"
		}
		if site.change.GetKind() == deploy {
			return fmt.Sprintf("deploying revision %d", site.change.GetRevision())
		}
		return "running the chart's tests"
	case siteHeld:
		return "held: rollouts pass this site over until it is released"
	case siteUnselected:
		if s.toUninstall(site) || slices.Contains(s.newest().GetPrune(), string(site.ID)) {
			return "no longer selected, and to be uninstalled"
		}
		return "no longer selected: the release stays until an apply with prune"
	case siteFailed:
		return s.failureOf(site)
	case siteOffline:
		return cmp.Or(site.Connection.GetMessage(), "the cluster gave its change no answer")
	case siteWaiting:
		return s.whyWaiting(site)
	default:
		if site.change.GetKind() == heal {
			return "healing its drift"
		}
		if site.attempt().GetPhase() == soaking {
			return "soaking until " + formatTime(soakEnd(site.attempt()))
		}
		return ""
	}
}

func (s *state) whyWaiting(site *site) string {
	g := s.newestGoal(site)
	switch {
	case s.fleet.GetPaused():
		return "the fleet is paused"
	case outcomeOf(g.revision) == halted:
		return "the rollout has halted"
	case !admits(g.revision, g.place.Wave):
		return "the wave " + g.place.Wave + " has not started"
	case s.deployAt(site, g).After(s.Now):
		return "its window opens at " + formatTime(s.deployAt(site, g))
	case site.Site.GetPostponedBecause() != "":
		return site.Site.GetPostponedBecause()
	case s.isStopped(g.revision):
		return stoppedMessage
	}
	return "waiting for its turn"
}

func formatTime(at time.Time) string { return at.UTC().Format(time.RFC3339) }

// describeFleet brings the part of the fleet's record that the API returns up to date.
func (s *state) describeFleet() {
	fleet, revision, req := s.fleet.GetFleet(), s.newest().GetRevision(), s.spec().Request
	fleet.ReleaseName, fleet.Namespace, fleet.Selector, fleet.Clusters = req.GetReleaseName(), req.GetNamespace(), req.GetSelector(), req.GetClusters()
	fleet.ClustersOfRevisions = Scope(s.fleet)
	fleet.Revision, fleet.ChartName, fleet.ChartVersion = revision.GetRevision(), revision.GetChartName(), revision.GetChartVersion()
	fleet.RollbackTo = revision.GetRollbackTo()
	fleet.SitesByState, fleet.SitesByCondition, fleet.SitesByChartVersion = map[string]int32{}, map[string]int32{}, map[string]int32{}
	states := map[*site]kdumgrv1.SiteState{}
	for _, site := range s.sites {
		if !s.isSite(site) {
			continue
		}
		states[site] = s.siteState(site)
		fleet.SitesByState[states[site].String()]++
		if site.Observed != nil {
			fleet.SitesByCondition[site.Observed.GetCondition().String()]++
		}
		if version := site.Observed.GetChartVersion(); version != "" && (fleet.SitesByChartVersion[version] > 0 || len(fleet.SitesByChartVersion) < maxListedVersions) {
			fleet.SitesByChartVersion[version]++
		}
	}
	s.describeState()
	fleet.Waves = nil
	for _, w := range s.waves[:min(len(s.waves), maxListedWaves)] {
		status := &kdumgrv1.WaveStatus{
			Name: w.name, State: s.shownStateOf(w), Approval: w.spec.needsApproval() && !isRollback(s.newest()),
			ApprovedBy: approverOf(s.newest(), w.name), SitesByState: map[string]int32{},
		}
		for _, site := range w.sites {
			if state, isSite := states[site]; isSite {
				status.SitesByState[state.String()]++
			}
		}
		fleet.Waves = append(fleet.Waves, status)
	}
}

func (s *state) shownStateOf(w *wave) kdumgrv1.WaveState {
	state, isComplete := s.stateOf(w), outcomeOf(s.newest()) == complete
	switch {
	case state == waveSucceeded || state == waveSkipped:
		return state
	case !slices.ContainsFunc(w.sites, func(site *site) bool { return !s.isHeld(site) || site.change != nil }):
		return waveSkipped
	case isComplete:
		return waveSucceeded
	case isRollback(s.newest()):
		return waveRunning
	}
	return state
}
