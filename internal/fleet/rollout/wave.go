package rollout

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Short names for the states of a wave.
const (
	waveWaiting   = kdumgrv1.WaveState_WAVE_STATE_WAITING
	waveAwaiting  = kdumgrv1.WaveState_WAVE_STATE_AWAITING_APPROVAL
	waveRunning   = kdumgrv1.WaveState_WAVE_STATE_RUNNING
	waveSucceeded = kdumgrv1.WaveState_WAVE_STATE_SUCCEEDED
	waveSkipped   = kdumgrv1.WaveState_WAVE_STATE_SKIPPED
)

// wave is a wave of the newest revision, with the sites that it has now.
type wave struct {
	name  string
	spec  waveSpec
	sites []*site
}

type sitesByGroup map[string][]*site

// placeSites places every cluster in the newest revision, and lists that revision's waves in their order. A wave with group_by has
// one entry for each group, and "rest" has none if it is empty.
func (s *state) placeSites() {
	spec, groups := s.spec(), map[int]sitesByGroup{}
	for _, site := range s.sites {
		site.place = spec.Place(site.ID, site.Labels)
		if site.place.Selected = site.place.Selected && !site.Unregistered; !site.place.Selected {
			continue
		}
		if groups[site.place.waveIndex] == nil {
			groups[site.place.waveIndex] = sitesByGroup{}
		}
		groups[site.place.waveIndex][site.place.group] = append(groups[site.place.waveIndex][site.place.group], site)
	}
	s.waves = nil
	for i, w := range spec.waves {
		values := slices.Concat(w.GetOrder(), slices.Sorted(maps.Keys(groups[i])))
		if len(values) == 0 && i < len(spec.waves)-1 {
			values = []string{""}
		}
		listed := map[string]bool{}
		for _, value := range values {
			if !listed[value] {
				listed[value] = true
				s.waves = append(s.waves, &wave{name: w.nameOf(value), spec: w, sites: groups[i][value]})
			}
		}
	}
}

// revision returns a kept revision, or nil.
func (s *state) revision(number int32) *recordv1.FleetRevision {
	if i := slices.IndexFunc(s.fleet.GetRevisions(), func(r *recordv1.FleetRevision) bool { return numberOf(r) == number }); i >= 0 {
		return s.fleet.Revisions[i]
	}
	return nil
}

// progressOfWave returns nil for a wave that has not been reached.
func progressOfWave(revision *recordv1.FleetRevision, name string) *recordv1.WaveProgress {
	if i := slices.IndexFunc(revision.GetWaves(), func(w *recordv1.WaveProgress) bool { return w.GetName() == name }); i >= 0 {
		return revision.Waves[i]
	}
	return nil
}

func editWave(revision *recordv1.FleetRevision, name string) *recordv1.WaveProgress {
	if progressOfWave(revision, name) == nil {
		revision.Waves = append(revision.Waves, &recordv1.WaveProgress{Name: name})
	}
	return progressOfWave(revision, name)
}

func (s *state) stateOf(w *wave) kdumgrv1.WaveState {
	return cmp.Or(progressOfWave(s.newest(), w.name).GetState(), waveWaiting)
}

func approverOf(revision *recordv1.FleetRevision, wave string) string {
	for _, approval := range revision.GetRevision().GetApprovals() {
		if approval.GetWave() == wave {
			return approval.GetCaller()
		}
	}
	return ""
}

// tally counts a wave's sites by their progress towards the newest revision. It leaves out a held site, unless that is being changed.
type tally struct {
	total, changing, soaking, done, blocked int
	// offline, waiting and outsideWindow count the sites that need a deployment.
	offline, waiting, outsideWindow int
	// doneButOffline counts the sites that have gone offline since they passed. They are also in done.
	doneButOffline int
	// firstChanging is one of the sites that are being changed.
	firstChanging kdu.ClusterID
	// soakEnds and windowOpens are the last end of a soak, and the first opening of a window.
	soakEnds, windowOpens time.Time
}

func (s *state) tallyOf(sites []*site) (t tally) {
	for _, site := range sites {
		g := s.newestGoal(site)
		progress := s.progressOf(site, g)
		if s.isHeld(site) && progress != changing {
			continue
		}
		t.total++
		switch {
		case progress == changing:
			t.changing, t.firstChanging = t.changing+1, cmp.Or(t.firstChanging, site.ID)
		case progress == inSoak:
			t.soaking++
			if end := soakEnd(site.attempt()); end.After(t.soakEnds) {
				t.soakEnds = end
			}
		case progress == done:
			t.done++
			if site.isOffline() {
				t.doneButOffline++
			}
		case progress == blocked:
			t.blocked++
		case site.isOffline():
			t.offline++
		default:
			t.addWaiting(s.deployAt(site, g), s.Now)
		}
	}
	return t
}

func (t *tally) addWaiting(from, now time.Time) {
	if !from.After(now) {
		t.waiting++
		return
	}
	t.outsideWindow++
	if t.windowOpens.IsZero() || from.Before(t.windowOpens) {
		t.windowOpens = from
	}
}

// isBusy reports whether any reachable site has not passed or failed yet.
func (t tally) isBusy() bool { return t.changing+t.soaking+t.waiting+t.outsideWindow > 0 }

// unreachable counts the sites that spend max_offline_percent. The new version may be why one that has passed is offline.
func (t tally) unreachable() int { return t.offline + t.doneButOffline }

func (t tally) allFailed() bool { return t.total > 0 && t.blocked == t.total }

// failures returns the sites that count against a revision's max_failures.
func (s *state) failures(revision *recordv1.FleetRevision) (sites []*site) {
	for _, site := range s.sites {
		if s.hasFailedAt(site, revision) && !slices.Contains(revision.GetAccepted(), site.serial()) {
			sites = append(sites, site)
		}
	}
	return sites
}

// updateHalt halts the newest revision once its budget is spent. Only a caller ends a halt, unless the sites that caused it had
// merely dropped, and are back and healthy.
func (s *state) updateHalt() {
	revision, budget := s.newest(), s.spec().maxFailures()
	failures := s.failures(revision)
	if outcomeOf(revision) == inProgress && len(failures) >= budget {
		s.halt(failures)
		return
	}
	if outcomeOf(revision) != halted || len(failures) >= budget {
		return
	}
	stillFailed := slices.DeleteFunc(slices.Clone(revision.GetHaltedBy()), func(serial int64) bool {
		return slices.ContainsFunc(s.sites, func(site *site) bool {
			hasFailedAgain := site.serial() == serial && s.hasFailed(site)
			return site.Site.GetReturned() == serial && !hasFailedAgain
		})
	})
	if len(stillFailed) < min(budget, len(revision.GetHaltedBy())) {
		s.endHalt()
		s.report(kdu.FleetResumed, "", "the rollout goes on, because the sites that had stopped answering are back and healthy")
	}
}

func (s *state) endHalt() {
	revision := s.newest()
	revision.Revision.Outcome, revision.Revision.Message, revision.HaltedBy = inProgress, "", nil
}

// halt stops the newest revision because of some sites, and rolls it back if its policy says so.
func (s *state) halt(sites []*site) {
	revision := s.newest()
	var summaries []string
	for _, site := range sites {
		summary := s.problemOf(site, s.newestGoal(site))
		if s.hasFailedAt(site, revision) {
			summary, revision.HaltedBy = site.attempt().GetSummary(), append(revision.HaltedBy, site.serial())
		}
		summaries = append(summaries, fmt.Sprintf("%s (%s)", site.ID, summary))
	}
	revision.Revision.Outcome = halted
	revision.Revision.Message = fmt.Sprintf("site %s has failed: %s", sites[0].ID, s.failureOf(sites[0]))
	if len(sites) > 1 {
		revision.Revision.Message = fmt.Sprintf("%d sites have failed; the first is %s: %s", len(sites), sites[0].ID, s.failureOf(sites[0]))
	}
	s.report(kdu.FleetHalted, "", "the rollout has halted, because these sites have failed: %s", kdu.Enumerate(summaries, ", "))

	target := s.lastGood()
	if s.spec().Request.GetRollout().GetOnFailure() == kdumgrv1.FailurePolicy_FAILURE_POLICY_ROLLBACK && target != nil && !isRollback(revision) {
		s.addRollback(target, revision.GetIdentity(), fmt.Sprintf("revision %d has halted", numberOf(revision)))
		s.newest().AutomaticBecause = fmt.Sprintf("revision %d has halted: %s", numberOf(revision), revision.GetRevision().GetMessage())
	}
}

// failureOf returns why a site has failed. What keeps the site from the newest revision goes before a failure at an earlier one.
func (s *state) failureOf(site *site) string {
	problem := s.problemOf(site, s.newestGoal(site))
	if s.hasFailedAt(site, s.newest()) || s.hasFailed(site) && (problem == "" || !site.place.Selected) {
		return site.attempt().GetMessage()
	}
	return problem
}

// advanceWaves ends the running waves that are over. If none is left it starts the next wave, or completes the revision.
func (s *state) advanceWaves() {
	revision := s.newest()
	if outcomeOf(revision) != inProgress {
		return
	}
	if isRollback(revision) {
		s.advanceRollback()
		return
	}
	// Several waves run at once if one that had lost all its sites has a site again.
	running := slices.DeleteFunc(slices.Clone(s.waves), func(w *wave) bool { return s.stateOf(w) != waveRunning })
	for _, w := range running {
		if s.tallyOf(w.sites).allFailed() {
			s.halt(slices.DeleteFunc(slices.Clone(w.sites), s.isHeld))
			// The failure policy may have added a rollback.
			s.advanceWaves()
			return
		}
	}
	for _, w := range running {
		if !s.endWave(w) {
			return
		}
	}
	next := s.nextWave()
	switch {
	case next == nil:
		s.complete()
	case s.fleet.GetPaused():
	case !next.spec.needsApproval() || approverOf(revision, next.name) != "":
		editWave(revision, next.name).State = waveRunning
		// The wave may be over at once, if its sites lack a label.
		s.advanceWaves()
	case s.stateOf(next) != waveAwaiting:
		editWave(revision, next.name).State = waveAwaiting
		s.report(kdu.FleetAwaitingApproval, "", "the wave %s needs an approval", next.name)
	}
}

// advanceRollback ends a rollback once no reachable site has anything left to do. It halts if it has failed on every site.
func (s *state) advanceRollback() {
	t := s.tallyOf(s.selected())
	isAccepted := slices.ContainsFunc(s.newest().GetWaves(), func(w *recordv1.WaveProgress) bool { return w.GetState() == waveSkipped })
	if t.allFailed() && !isAccepted {
		s.halt(slices.DeleteFunc(s.selected(), s.isHeld))
	} else if !t.isBusy() {
		s.complete()
	}
}

// endWave reports whether a running wave no longer holds the later ones back. A wave that has lost all its sites does not.
func (s *state) endWave(w *wave) bool {
	t := s.tallyOf(w.sites)
	if t.total == 0 {
		return true
	}
	if t.isBusy() || t.done == 0 || t.unreachable() == t.total || t.unreachable()*100 > s.spec().maxOfflinePercent()*t.total {
		return false
	}
	editWave(s.newest(), w.name).State = waveSucceeded
	s.report(kdu.FleetWaveSucceeded, "", "the wave %s has succeeded: %d passed, %d offline, %d failed", w.name, t.done, t.offline, t.blocked)
	return true
}

// nextWave returns the first wave that has not started and has a site to change, or nil. So a wave that was passed over has its
// turn, with its approval, if it gets a site before the revision is complete.
func (s *state) nextWave() *wave {
	for _, w := range s.waves {
		if state := s.stateOf(w); (state == waveWaiting || state == waveAwaiting) && s.tallyOf(w.sites).total > 0 {
			return w
		}
	}
	return nil
}

func (s *state) complete() {
	s.newest().Revision.Outcome = complete
	t := s.tallyOf(s.selected())
	s.report(kdu.FleetCompleted, "", "the rollout is complete: %d current, %d offline, %d failed", t.done, t.offline, t.blocked)
}

// selected returns the sites of the newest revision, wave by wave.
func (s *state) selected() (sites []*site) {
	for _, w := range s.waves {
		sites = append(sites, w.sites...)
	}
	return sites
}
