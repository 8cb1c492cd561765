package rollout

import (
	"cmp"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
)

// A site's second heal waits for minHealBackoff, and each further one twice as long as the last.
const (
	minHealBackoff = 10 * time.Second
	maxHealBackoff = time.Hour
)

// startChanges adds the changes that may start now to the fleet's record.
func (s *state) startChanges() {
	if s.fleet.Deletion != nil {
		s.startUninstalls()
		return
	}
	// Tests are a part of a change that has begun, so neither a pause nor a halt holds them back.
	for _, site := range s.sites {
		if attempt := site.attempt(); attempt.GetPhase() == testingPhase && site.change == nil && !s.isPostponed(site) {
			deployed := attempt.GetChange()
			s.start(site, &recordv1.SiteChange{Kind: test, Revision: deployed.GetRevision(), Wave: deployed.GetWave(), Caller: deployed.GetCaller()})
		}
	}
	if s.fleet.GetPaused() {
		return
	}
	s.startDeployments()
	s.startUninstalls()
	s.startHeals()
}

func (s *state) start(site *site, change *recordv1.SiteChange) {
	s.fleet.LastSerial++
	change.Serial, change.ClusterId, change.Time = s.fleet.GetLastSerial(), string(site.ID), timestamppb.New(s.Now)
	s.fleet.Changes, site.change = append(s.fleet.Changes, change), change
}

func (s *state) isPostponed(site *site) bool {
	return site.Site.GetPostponedUntil().AsTime().After(s.Now)
}

// isFree reports whether nothing about the site itself keeps a change from starting.
func (s *state) isFree(site *site) bool {
	return site.change == nil && site.attempt().GetPhase() != testingPhase && !s.isHeld(site) && !site.isOffline() && !s.isPostponed(site)
}

// deployAt returns when a goal may next be deployed on a site.
func (s *state) deployAt(site *site, g goal) time.Time {
	if s.ignoresWindow(site, g) {
		return s.Now
	}
	return s.opensAt(g)
}

// ignoresWindow reports whether a goal is a rollback that takes a site back at once, however late the site returns. Once the rollback
// is complete, new sites and changes of labels keep to the window again.
func (s *state) ignoresWindow(site *site, g goal) bool {
	return isRollback(g.revision) && (outcomeOf(g.revision) != complete || s.hasOtherContent(site, g.revision))
}

// hasOtherContent reports whether a site may still have content that a rollback is to replace.
func (s *state) hasOtherContent(site *site, rollback *recordv1.FleetRevision) bool {
	if !site.mayHaveRelease() || site.Site.GetContentKey() == rollback.GetContentKey() {
		return false
	}
	if site.attempt().GetChange().GetRevision() < numberOf(rollback) {
		return true
	}
	// The rollback has been tried on the site without success, so the site has what it last deployed.
	return site.Site.GetRevision() != 0 && s.revision(site.Site.GetRevision()).GetContentKey() != rollback.GetContentKey()
}

// load is what limits the start of further deployments.
type load struct {
	// total counts the changes that are under way. byRevision and byWave count only deployments and tests.
	total      int
	byRevision map[int32]int
	byWave     map[waveKey]int
	// stopped has the result of isStopped for each revision.
	stopped map[int32]bool
}

type waveKey struct {
	revision int32
	wave     string
}

func (s *state) load() *load {
	l := &load{byRevision: map[int32]int{}, byWave: map[waveKey]int{}, stopped: map[int32]bool{}}
	for _, site := range s.sites {
		if site.change != nil {
			l.add(site.change)
		} else if site.attempt().GetPhase() == testingPhase {
			l.add(site.attempt().GetChange())
		}
	}
	for _, revision := range s.fleet.GetRevisions() {
		l.stopped[numberOf(revision)] = s.isStopped(revision)
	}
	return l
}

func (l *load) add(change *recordv1.SiteChange) {
	l.total++
	if change.GetKind() == deploy || change.GetKind() == test {
		l.byRevision[change.GetRevision()]++
		l.byWave[waveKey{change.GetRevision(), change.GetWave()}]++
	}
}

func (s *state) startDeployments() {
	l, sites := s.load(), s.selected()
	// The sites that are tried again go first, since they are the likeliest to fail again.
	slices.SortStableFunc(sites, func(a, b *site) int { return cmp.Compare(s.retryRank(a), s.retryRank(b)) })
	widest := slices.MaxFunc(s.spec().waves, func(a, b waveSpec) int { return cmp.Compare(a.maxParallel(), b.maxParallel()) }).maxParallel()
	for _, site := range sites {
		if l.total >= widest {
			return
		}
		if !s.isFree(site) {
			continue
		}
		g, admitted := s.goalOf(site)
		if !admitted || s.progressOf(site, g) != toDo || !l.hasRoom(g) || s.deployAt(site, g).After(s.Now) {
			continue
		}
		change := &recordv1.SiteChange{
			Kind: deploy, Revision: numberOf(g.revision), Wave: g.place.Wave, Caller: g.revision.GetIdentity().GetName(), Inputs: g.place.Inputs,
		}
		if !isRollback(g.revision) {
			change.Test, change.Soak = g.wave().GetTest(), g.wave().GetSoak()
		}
		s.start(site, change)
		l.add(change)
	}
}

func (s *state) retryRank(site *site) int {
	if site.attempt().GetPhase() == returned || slices.Contains(s.fleet.GetRetry(), site.serial()) {
		return 0
	}
	return 1
}

// hasRoom reports whether one more site may start for a goal. A wave has one site at a time until one has proven it. Until
// any wave is proven, all of the revision's waves together have one site at a time.
func (l *load) hasRoom(g goal) bool {
	if l.total >= g.wave().maxParallel() {
		return false
	}
	if isRollback(g.revision) || progressOfWave(g.revision, g.place.Wave).GetWidened() {
		return true
	}
	if isProven(g.revision) {
		return l.byWave[waveKey{numberOf(g.revision), g.place.Wave}] == 0
	}
	return l.byRevision[numberOf(g.revision)] == 0 && !l.stopped[numberOf(g.revision)]
}

func isProven(revision *recordv1.FleetRevision) bool {
	return slices.ContainsFunc(revision.GetWaves(), (*recordv1.WaveProgress).GetWidened)
}

// isStopped reports whether a revision has spent its budget, and has not been proven on any site. This limits a revision that can no
// longer halt, such as one that completed before its clusters were registered.
func (s *state) isStopped(revision *recordv1.FleetRevision) bool {
	return !isRollback(revision) && !isProven(revision) && len(s.failures(revision)) >= s.Specs[numberOf(revision)].maxFailures()
}

// toUninstall reports whether a site is to lose its release, because the fleet is being deleted or has been pruned.
func (s *state) toUninstall(site *site) bool {
	if site.Unregistered || !site.mayHaveRelease() {
		return false
	}
	if s.fleet.Deletion != nil {
		return s.fleet.GetDeletion().GetUninstall()
	}
	return outcomeOf(s.newest()) == complete && !site.place.Selected && slices.Contains(s.newest().GetPrune(), string(site.ID))
}

// uninstaller returns the caller in whose name sites are uninstalled.
func (s *state) uninstaller() *recordv1.Identity {
	return cmp.Or(s.fleet.GetDeletion().GetIdentity(), s.newest().GetIdentity())
}

// cannotUninstall reports whether a site's uninstall needs a caller to act first.
func (s *state) cannotUninstall(site *site) bool {
	return s.isHeld(site) || site.attempt().GetChange().GetKind() == uninstall && s.hasFailed(site) || !s.MayOperate(s.uninstaller(), site.ID)
}

// uninstallAt returns when a site may next be uninstalled. Only a prune keeps to the window.
func (s *state) uninstallAt(site *site) time.Time {
	if s.fleet.Deletion != nil {
		return s.Now
	}
	return s.opensAt(s.newestGoal(site))
}

func (s *state) startUninstalls() {
	for _, site := range s.sites {
		isFree := site.change == nil && !site.isOffline() && !s.isPostponed(site)
		if s.toUninstall(site) && isFree && !s.cannotUninstall(site) && len(s.fleet.GetChanges()) < s.newestGoal(site).wave().maxParallel() &&
			!s.uninstallAt(site).After(s.Now) {
			s.start(site, &recordv1.SiteChange{Kind: uninstall, Revision: numberOf(s.newest()), Caller: s.uninstaller().GetName()})
		}
	}
}

func (s *state) isDeleted() bool {
	return s.fleet.Deletion != nil && len(s.fleet.GetChanges()) == 0 && !slices.ContainsFunc(s.sites, s.toUninstall)
}

func (s *state) startHeals() {
	if !s.spec().Request.GetHealDrift() {
		return
	}
	for _, site := range s.selected() {
		g := s.newestGoal(site)
		// A check from before the last heal says nothing about its result.
		hasDrifted := site.Observed.GetDrifted() && site.Observed.GetCheckTime().AsTime().After(site.Site.GetHealTime().AsTime())
		if !hasDrifted || !s.isFree(site) || s.progressOf(site, g) != done || s.problemOf(site, g) != "" {
			continue
		}
		const maxDoublings = 10
		backoff := min(minHealBackoff<<min(max(site.Site.GetHeals()-1, 0), maxDoublings), maxHealBackoff)
		if s.Now.Sub(site.Site.GetHealTime().AsTime()) >= backoff && len(s.fleet.GetChanges()) < g.wave().maxParallel() && !s.opensAt(g).After(s.Now) {
			s.start(site, &recordv1.SiteChange{Kind: heal, Revision: numberOf(g.revision), Caller: g.revision.GetIdentity().GetName()})
		}
	}
}

// isAwaited reports whether an offline site's return would start a change, or could end a wave.
func (s *state) isAwaited(site *site) bool {
	if s.toUninstall(site) {
		return true
	}
	if s.fleet.Deletion != nil || !site.place.Selected {
		return false
	}
	isWaveRunning := outcomeOf(s.newest()) == inProgress && progressOfWave(s.newest(), site.place.Wave).GetState() == waveRunning
	progress := s.progressOf(site, s.newestGoal(site))
	return progress == toDo || progress == done && isWaveRunning
}
