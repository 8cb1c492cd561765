package rollout_test

import (
	"fmt"
	"slices"
	"time"

	"github.com/kdumgr/kdumgr/internal/fleet/rollout"
	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// This file has the rules that the checker holds each decision to.

type rule string

const (
	waveRule      rule = "no site changes before its wave"
	approvalRule  rule = "no wave starts before its approval"
	windowRule    rule = "no site changes outside its window"
	pauseRule     rule = "no site starts while the fleet is paused"
	holdRule      rule = "no held site starts"
	haltRule      rule = "a halted revision admits no site until the halt is lifted"
	oneChangeRule rule = "a site runs one change at a time, and none twice"
	firstSiteRule rule = "one site changes at a time until one has proven the wave"
	parallelRule  rule = "at most max_parallel sites change at a time"
	failureRule   rule = "max_failures failed sites, or a wholly failed wave, halt the rollout"
	noFailureRule rule = "nothing but failed sites halts the rollout"
	offlineRule   rule = "a wave waits while too much of it is offline"
	testRule      rule = "a site passes only after its tests"
	soakRule      rule = "a site passes only after a whole soak"
	neverBackRule rule = "a site never goes back except by a rollback"
	newestRule    rule = "a site gets the newest revision that admits it"
	rollbackRule  rule = "a rollback restores a completed revision, on the sites that differ"
	labelRule     rule = "only a selected site with the needed labels is deployed"
	pruneRule     rule = "only a prune uninstalls, after the last wave"
	healRule      rule = "only a current site is healed, and only with heal_drift"
	deleteRule    rule = "a deletion only uninstalls, and only if it was asked to"
	convergeRule  rule = "every site converges once the faults stop"
)

type violation struct {
	rule   rule
	detail string
}

func (k *checker) require(holds bool, r rule, format string, args ...any) {
	if !holds && k.violation == nil {
		k.violation = &violation{r, fmt.Sprintf(format, args...)}
		k.h.log("BROKEN: %s: %s", r, k.violation.detail)
	}
}

// recorded judges a site's record, if it claims that the site has passed.
func (k *checker) recorded(record *recordv1.Site) {
	s := k.site(k.h.cluster(record.GetClusterId()))
	a := &s.attempt
	if record.GetAttempt().GetPhase() != recordv1.AttemptPhase_ATTEMPT_PHASE_PASSED || a.stage == hasPassed {
		return
	}
	k.h.log("%s passes", s)
	k.require(a.stage != awaitsTests, testRule, "%s has not been tested", s)
	switch {
	case a.wave.soak == 0:
		k.require(a.stage == awaitsPass, testRule, "%s has failed", s)
	case a.stage != awaitsPass || a.lastCheck == nil:
		k.require(false, soakRule, "%s has not been seen healthy", s)
	default:
		end := a.lastCheck.Time
		start := end.Add(-a.wave.soak)
		k.require(!start.Before(a.since), soakRule, "%s has soaked for %s of %s", s, end.Sub(a.since), a.wave.soak)
		restarted := slices.ContainsFunc(s.restarts, func(at time.Time) bool { return at.After(start) && at.Before(end) })
		k.require(!restarted, soakRule, "a container of %s has restarted in the last %s", s, a.wave.soak)
	}
	a.enter(hasPassed, k.h.now)
}

// decided judges a decision that has been stored.
func (k *checker) decided(d rollout.Decision) {
	r := k.newest()
	for c, s := range k.sites {
		if s.attempt.provesWave {
			k.revision(s.attempt.revision).proven[s.attempt.wave.name], s.attempt.provesWave = true, false
		}
		if s.attempt.stage == hasPassed && c.registered {
			k.revision(s.attempt.revision).passed = true
		}
		if r.selects(c.labels) {
			delete(r.prune, c)
		}
	}
	stored := d.Fleet.GetRevisions()
	for _, claimed := range stored {
		if number := claimed.GetRevision().GetRevision(); number == r.number && !k.deleting {
			k.judgeProgress(r, claimed, d.Events)
		} else if number > r.number {
			k.require(r.halted && r.rollsBack && r.rollbackTo == 0, rollbackRule, "the failure policy has not asked for revision %d", number)
			k.rolledBack(func(earlier *revisionFacts) bool { return earlier.passed && !k.isWithdrawn(earlier) })
			k.judgeProgress(k.newest(), claimed, nil)
		}
	}
	for _, change := range d.Fleet.GetChanges() {
		if change.GetSerial() > k.lastSerial {
			k.lastSerial = change.GetSerial()
			k.judgeChange(change)
		}
	}
}

// judgeProgress judges what the newest revision's record claims of its waves and its outcome.
func (k *checker) judgeProgress(r *revisionFacts, claimed *recordv1.FleetRevision, events []*recordv1.Event) {
	outcome := claimed.GetRevision().GetOutcome()
	isHalted := outcome == kdumgrv1.RolloutOutcome_ROLLOUT_OUTCOME_HALTED
	resumed := slices.ContainsFunc(events, func(e *recordv1.Event) bool { return e.GetEvent().GetType() == string(kdu.FleetResumed) })
	if r.halted && (resumed || !isHalted) {
		k.require(r.siteReturned && k.failures(r) < r.maxFailures, haltRule, "the halt has ended, and no site's return accounts for that")
		r.halted = false
	}
	if r.halted || r.complete {
		return
	}
	mustHalt := k.failures(r) >= r.maxFailures || k.rollbackHasFailed(r)
	for _, wave := range r.waveNames() {
		i := slices.IndexFunc(claimed.GetWaves(), func(w *recordv1.WaveProgress) bool { return w.GetName() == wave })
		if i >= 0 {
			k.judgeWave(r, wave, claimed.GetWaves()[i].GetState())
		}
		mustHalt = mustHalt || r.started[wave] && !r.over[wave] && k.allFailed(r, wave)
	}
	k.require(isHalted || !mustHalt, failureRule, "the rollout goes on after %d failures", k.failures(r))
	k.require(!isHalted || mustHalt, noFailureRule, "the rollout has halted after %d failures", k.failures(r))
	r.halted, r.siteReturned = isHalted, false
	if outcome == kdumgrv1.RolloutOutcome_ROLLOUT_OUTCOME_COMPLETE {
		k.judgeCompletion(r)
	}
}

func (k *checker) judgeWave(r *revisionFacts, wave string, claimed kdumgrv1.WaveState) {
	succeeded := claimed == kdumgrv1.WaveState_WAVE_STATE_SUCCEEDED
	if !r.started[wave] && (succeeded || claimed == kdumgrv1.WaveState_WAVE_STATE_RUNNING) {
		k.h.log("wave %s starts", wave)
		names := r.waveNames()
		for _, earlier := range names[:slices.Index(names, wave)] {
			k.require(r.over[earlier] || len(k.members(r, earlier)) == 0, waveRule, "wave %s starts before %s is over", wave, earlier)
		}
		for _, s := range k.members(r, wave) {
			k.require(r.approved[wave] || !r.waveOf(s.labels).approval, approvalRule, "wave %s starts", wave)
		}
		r.started[wave] = true
	}
	if !succeeded || r.succeeded[wave] {
		return
	}
	sites, passed, unreachable := k.members(r, wave), 0, 0
	for _, s := range sites {
		k.require(k.isSettled(r, s), waveRule, "wave %s succeeds without %s", wave, s)
		if s.hasPassed(r) {
			passed++
		}
		if s.isOffline() && !s.hasFailed(r) {
			unreachable++
		}
	}
	k.require(unreachable < len(sites) && unreachable*100 <= r.maxOfflinePercent*len(sites), offlineRule,
		"wave %s succeeds with %d of %d sites offline", wave, unreachable, len(sites))
	k.require(passed > 0, waveRule, "wave %s succeeds, and no site has passed", wave)
	r.succeeded[wave], r.over[wave] = true, true
}

// isSettled reports whether a revision's rollout need not wait for a site.
func (k *checker) isSettled(r *revisionFacts, s *siteFacts) bool {
	isUnderWay := s.isBusyFor(r) || s.hasTried(r) && s.attempt.stage == awaitsPass
	return !isUnderWay && (s.hasPassed(r) || s.hasFailed(r) || s.isOffline())
}

func (k *checker) judgeCompletion(r *revisionFacts) {
	for _, wave := range r.waveNames() {
		for _, s := range k.members(r, wave) {
			if r.rollbackTo != 0 {
				k.require(k.isSettled(r, s), rollbackRule, "the rollback completes without %s", s)
			} else {
				k.require(r.over[wave], waveRule, "the revision completes before wave %s is over", wave)
			}
		}
	}
	r.complete = true
}

func (k *checker) judgeChange(change *recordv1.SiteChange) {
	s, r := k.site(k.h.cluster(change.GetClusterId())), k.revision(change.GetRevision())
	k.h.log("#%d on %s starts: %s of revision %d", change.GetSerial(), s, change.GetKind(), r.number)
	k.require(s.running == nil, oneChangeRule, "%s is still running #%d", s, s.running.GetSerial())
	if k.deleting {
		k.require(k.uninstalls && change.GetKind() == uninstall, deleteRule, "%s gets %s", s, change.GetKind())
		k.require(!s.held, holdRule, "%s starts", s)
		s.running = change
		return
	}
	// Tests belong to a change that has begun.
	isTest := change.GetKind() == runTests
	k.require(isTest == (s.attempt.stage == awaitsTests), oneChangeRule, "%s gets %s, and awaits tests: %t", s, change.GetKind(), !isTest)
	if !isTest {
		k.require(!k.paused, pauseRule, "%s starts", s)
		k.require(!s.held, holdRule, "%s starts", s)
		// A rollback does not wait to take a site back, however late the site returns. New sites and new labels keep to the window.
		takesBack := change.GetKind() == deploy && r.rollbackTo != 0 && (!r.complete || s.needsTakingBack(r))
		k.require(takesBack || r.window.isOpen(k.h.now, s.labels), windowRule, "%s starts", s)
	}
	switch change.GetKind() {
	case deploy:
		k.judgeDeployment(r, s)
		k.judgeWidth(r, s)
		s.next = attempt{revision: r.number, wave: r.waveOf(s.labels), release: r.releaseFor(s.labels)}
		if r.rollbackTo != 0 {
			s.next.wave.test, s.next.wave.soak = false, 0
		}
	case uninstall:
		k.require(r == k.newest() && r.complete && r.prune[s.cluster] && !r.selects(s.labels), pruneRule, "%s is uninstalled", s)
		running := k.count(func(other *siteFacts) bool { return other.running.GetKind() == uninstall })
		k.require(running < r.waveOf(s.labels).maxParallel, parallelRule, "%s is uninstalled beside %d others", s, running)
	case heal:
		k.require(r == k.newest() && r.healsDrift && r.selects(s.labels) && s.hasPassed(r), healRule, "%s is healed", s)
	default:
	}
	s.running = change
}

func (k *checker) judgeDeployment(r *revisionFacts, s *siteFacts) {
	k.require(s.registered && k.newest().selects(s.labels) && !r.lacksLabel(s.labels), labelRule, "%s has the labels %v", s, s.labels)
	k.require(r.number >= s.attempt.revision, neverBackRule, "%s gets revision %d after %d", s, r.number, s.attempt.revision)
	k.require(!r.halted, haltRule, "%s gets revision %d", s, r.number)
	k.require(!k.isWithdrawn(r), rollbackRule, "%s gets revision %d, which was rolled back", s, r.number)
	k.require(k.admits(r, s), waveRule, "%s gets revision %d", s, r.number)
	for _, later := range k.revisions[r.number:] {
		k.require(!k.admits(later, s), newestRule, "%s gets revision %d, and %d admits it", s, r.number, later.number)
	}
	k.require(r.rollbackTo == 0 || !s.hasPassed(r), rollbackRule, "%s does not differ from revision %d", s, r.number)
	isRepeat := s.hasPassed(r) || s.hasFailed(r) || s.hasTried(r) && s.attempt.stage == awaitsPass && s.origin != 0
	k.require(!isRepeat, oneChangeRule, "%s gets revision %d again", s, r.number)
}

func (k *checker) judgeWidth(r *revisionFacts, s *siteFacts) {
	wave := r.waveOf(s.labels)
	inRevision, inWave := 0, 0
	for _, other := range k.sites {
		a := other.attempt
		if other.running.GetKind() == deploy {
			a = other.next
		}
		if other.isChanging() && other.running.GetKind() != uninstall && a.revision == r.number {
			inRevision++
			if a.wave.name == wave.name {
				inWave++
			}
		}
	}
	if r.rollbackTo == 0 {
		k.require(r.proven[wave.name] || inWave == 0, firstSiteRule, "%s starts beside %d others of wave %s", s, inWave, wave.name)
		// Otherwise a version that cannot become ready would reach more than max_failures sites.
		k.require(len(r.proven) > 0 || inRevision == 0, firstSiteRule, "%s starts beside %d others, and no wave is proven", s, inRevision)
		k.require(len(r.proven) > 0 || k.failures(r) < r.maxFailures, failureRule, "%s starts after %d failures", s, k.failures(r))
	}
	k.require(inWave < wave.maxParallel, parallelRule, "%s starts beside %d others of wave %s", s, inWave, wave.name)
}

func (k *checker) count(matches func(*siteFacts) bool) (count int) {
	for _, s := range k.sites {
		if matches(s) {
			count++
		}
	}
	return count
}

// operationStarts refuses an operation for a change whose outcome is stored already, because nothing would record what it does. On
// an unregistered cluster an operation does nothing.
func (k *checker) operationStarts(change *recordv1.SiteChange) {
	s := k.site(k.h.cluster(change.GetClusterId()))
	k.require(!s.registered || s.running.GetSerial() == change.GetSerial(), oneChangeRule, "#%d runs on %s after its end", change.GetSerial(), s)
}

// ended compares what the clusters really run with the newest revision.
func (k *checker) ended() {
	r := k.newest()
	k.require(k.h.isAtRest(), convergeRule, "the fleet stays at: %s", k.h.fleet.GetFleet().GetMessage())
	for _, c := range k.h.clusters {
		switch {
		case !c.registered:
		case k.deleting:
			k.require(!k.uninstalls || c.release == release{}, convergeRule, "%s has not been uninstalled", c.id)
		case r.selects(c.labels):
			k.require(c.release == r.releaseFor(c.labels), convergeRule, "%s runs %+v, not %+v", c.id, c.release, r.releaseFor(c.labels))
		case r.prune[c]:
			k.require(c.release == release{}, convergeRule, "%s has not been pruned", c.id)
		}
	}
}
