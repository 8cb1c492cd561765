package rollout_test

import (
	"reflect"
	"time"

	"github.com/kdumgr/kdumgr/internal/fleet/rollout"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
)

// This file has what the checker knows: the operator's commands, and the outcomes and checks that the server has been given.

// checker judges a history by the rules of fleets. It calls nothing in package rollout. It takes from the stored records only what
// they claim, such as that a wave has succeeded, and compares each claim with its own facts.
type checker struct {
	h      *history
	paused bool
	// deleting is set by DeleteFleet, and uninstalls is that call's flag.
	deleting, uninstalls bool
	revisions            []*revisionFacts
	sites                map[*cluster]*siteFacts
	lastSerial           int64
	// violation is the first broken rule.
	violation *violation
}

type revisionFacts struct {
	fleetFile
	number, rollbackTo int32
	// origin is the revision whose apply has brought the content.
	origin                  int32
	approved, started, over map[string]bool
	succeeded, proven       map[string]bool
	halted, complete        bool
	siteReturned, passed    bool
	prune                   map[*cluster]bool
}

type siteFacts struct {
	*cluster
	held    bool
	running *recordv1.SiteChange
	// next is the attempt of the running deployment, and attempt the last one that reached the cluster.
	next, attempt attempt
	// origin and deployed describe the last deployment that succeeded. They are zero once a later change has written and failed.
	origin   int32
	deployed release
	// lastOrigin is origin, but outlasts a change that fails.
	lastOrigin int32
	// gaveNoAnswer is when the site last gave a change no answer.
	gaveNoAnswer time.Time
}

// stage is how far an attempt has come.
type stage int

const (
	awaitsTests stage = iota + 1
	awaitsPass
	hasPassed
	hasFailed
	droppedInChange
	droppedInSoak
	hasReturned
)

// attempt is one try at bringing a site to a revision.
type attempt struct {
	revision int32
	wave     wavePlan
	release  release
	stage    stage
	since    time.Time
	// changed and drops include the earlier attempts at the revision.
	changed bool
	drops   int
	// accepted and retried are set by ResumeFleet and by ApplyFleet, for the present failure.
	accepted, retried bool
	// provesWave is set until the next stored decision, once the site has really changed, is ready and has passed its tests.
	provesWave bool
	// firstCheck and lastCheck are those of the soak.
	firstCheck, lastCheck *rollout.Check
}

func (a *attempt) enter(next stage, now time.Time) {
	a.stage, a.since, a.accepted, a.retried, a.firstCheck, a.lastCheck = next, now, false, false, nil, nil
}

func (a *attempt) isFailure() bool {
	return (a.stage == hasFailed || a.stage == droppedInChange || a.stage == droppedInSoak) && !a.retried
}

func newChecker(h *history) *checker { return &checker{h: h, sites: map[*cluster]*siteFacts{}} }

func (k *checker) newest() *revisionFacts { return k.revisions[len(k.revisions)-1] }

func (k *checker) revision(number int32) *revisionFacts { return k.revisions[number-1] }

func (k *checker) site(c *cluster) *siteFacts {
	if k.sites[c] == nil {
		k.sites[c] = &siteFacts{cluster: c}
	}
	return k.sites[c]
}

func (k *checker) addRevision(file fleetFile) *revisionFacts {
	number := int32(len(k.revisions) + 1)
	k.revisions = append(k.revisions, &revisionFacts{
		fleetFile: file, number: number, origin: number,
		approved: map[string]bool{}, started: map[string]bool{}, over: map[string]bool{}, succeeded: map[string]bool{}, proven: map[string]bool{},
	})
	k.h.log("revision %d is the newest", number)
	return k.newest()
}

func (k *checker) applied(file fleetFile, prune bool) {
	if len(k.revisions) > 0 && reflect.DeepEqual(file, k.newest().fleetFile) {
		k.retried()
	} else {
		k.addRevision(file)
	}
	if !prune {
		return
	}
	k.newest().prune = map[*cluster]bool{}
	for _, c := range k.h.clusters {
		k.newest().prune[c] = !file.selects(c.labels)
	}
}

// retried notes an apply of the same content. After a halt, the unfinished waves have to be proven again.
func (k *checker) retried() {
	r := k.newest()
	for _, s := range k.sites {
		s.attempt.retried = s.attempt.retried || s.attempt.isFailure()
	}
	for wave := range r.started {
		if r.halted && !r.over[wave] {
			delete(r.proven, wave)
		}
	}
	r.halted = false
}

// rolledBack notes the fleet's newest revision, which is a rollback to the last completed revision for which isTarget is true.
func (k *checker) rolledBack(isTarget func(*revisionFacts) bool) {
	var expected int32
	for _, r := range k.revisions {
		if r.complete && isTarget(r) {
			expected = r.number
		}
	}
	target, file := k.revision(newestOf(k.h.fleet).GetRevision().GetRollbackTo()), k.newest().fleetFile
	k.require(target.number == expected, rollbackRule, "the target is revision %d, not %d", target.number, expected)
	file.content = target.content
	r := k.addRevision(file)
	r.rollbackTo, r.origin, r.passed = target.number, target.origin, target.passed
}

func (k *checker) resumed() {
	r := k.newest()
	k.paused = false
	isStopped := r.complete && r.rollbackTo == 0 && len(r.proven) == 0 && k.failures(r) >= r.maxFailures
	if !r.halted && !isStopped {
		return
	}
	for _, s := range k.sites {
		s.attempt.accepted = s.attempt.isFailure()
	}
	for _, wave := range r.waveNames() {
		if r.halted && (r.started[wave] || r.rollbackTo != 0) && k.allFailed(r, wave) {
			r.over[wave] = true
		}
	}
	r.halted = false
}

// learn notes what a decision has been told about a site, once that decision's record of the site is stored. check may be nil.
func (k *checker) learn(c *cluster, outcomes map[int64]rollout.Outcome, check *rollout.Check) {
	s := k.site(c)
	if outcome, ended := outcomes[s.running.GetSerial()]; ended {
		results := [...]string{rollout.Succeeded: "succeeded", rollout.Failed: "failed", rollout.Offline: "offline", rollout.Dropped: "dropped", rollout.NotStarted: "not started"}
		k.h.log("#%d on %s ends: %s, wrote: %t, changed: %t", s.running.GetSerial(), c.id, results[outcome.Result], outcome.Wrote, outcome.Changed)
		k.learnOutcome(s, outcome)
		s.running = nil
	}
	if check != nil && s.running == nil && check.Time.After(s.attempt.since) {
		k.learnCheck(s, check)
	}
}

func (k *checker) learnOutcome(s *siteFacts, outcome rollout.Outcome) {
	kind, now := s.running.GetKind(), k.h.now
	if outcome.Wrote && (kind == deploy || kind == uninstall) {
		s.origin, s.deployed = 0, release{}
	}
	switch {
	case outcome.Result == rollout.NotStarted:
	case kind == runTests:
		s.attempt.endStep(outcome.Result, awaitsPass, now)
	case outcome.Result == rollout.Offline, outcome.Result == rollout.Dropped && kind != deploy:
		s.gaveNoAnswer = now
	case kind == deploy:
		if s.attempt.revision == s.next.revision {
			s.next.changed, s.next.drops = s.attempt.changed, s.attempt.drops
		}
		s.attempt = s.next
		s.attempt.changed = s.attempt.changed || outcome.Changed
		if outcome.Result == rollout.Succeeded {
			s.origin, s.deployed = k.revision(s.attempt.revision).origin, s.attempt.release
			s.lastOrigin = s.origin
		}
		if s.attempt.wave.test {
			s.attempt.endStep(outcome.Result, awaitsTests, now)
		} else {
			s.attempt.endStep(outcome.Result, awaitsPass, now)
		}
	case kind == uninstall && outcome.Result == rollout.Succeeded:
		s.attempt, s.lastOrigin = attempt{}, 0
	case kind == uninstall:
		s.attempt = attempt{revision: s.running.GetRevision()}
	}
}

// endStep notes the end of a deployment or of tests. A revision may cut a site off once: the second time is a lasting failure.
func (a *attempt) endStep(result rollout.Result, next stage, now time.Time) {
	switch result {
	case rollout.Succeeded:
		a.provesWave = a.changed && next == awaitsPass
	case rollout.Failed:
		next = hasFailed
	default:
		a.drops++
		next = droppedInChange
		if a.drops > 1 {
			next = hasFailed
		}
	}
	a.enter(next, now)
}

func (k *checker) learnCheck(s *siteFacts, check *rollout.Check) {
	a, before := &s.attempt, s.attempt.stage
	switch {
	case a.stage == awaitsPass && !check.Reachable:
		a.enter(droppedInSoak, k.h.now)
	case a.stage == awaitsPass && (check.Condition != healthy || a.firstCheck != nil && check.Restarts > a.firstCheck.Restarts):
		a.enter(hasFailed, k.h.now)
	case a.stage == awaitsPass:
		if a.lastCheck = check; a.firstCheck == nil {
			a.firstCheck = check
		}
	case a.stage == droppedInSoak && check.Condition == healthy:
		a.enter(awaitsPass, k.h.now)
		k.revision(a.revision).siteReturned = true
	case a.stage == droppedInChange && (check.Condition == healthy || check.Condition == missing):
		a.enter(hasReturned, k.h.now)
		k.revision(a.revision).siteReturned = true
	}
	if a.stage != before {
		k.h.log("a check of %s finds: reachable: %t, %s, %d restarts", s.id, check.Reachable, check.Condition, check.Restarts)
	}
}

func (s *siteFacts) String() string { return string(s.id) }

func (s *siteFacts) isOffline() bool {
	return s.connection.GetState() == offline || !s.gaveNoAnswer.IsZero() && !s.connection.GetLastSeenTime().AsTime().After(s.gaveNoAnswer)
}

// isChanging reports whether a site is being deployed, tested or uninstalled.
func (s *siteFacts) isChanging() bool {
	return s.running != nil && s.running.GetKind() != heal || s.registered && s.attempt.stage == awaitsTests
}

// isBusyFor is isChanging, without the tests that have not started and are for something else than the revision.
func (s *siteFacts) isBusyFor(r *revisionFacts) bool {
	return s.isChanging() && (s.running != nil || s.hasTried(r))
}

// hasTried reports whether the site's last attempt was at what a revision means for its present labels.
func (s *siteFacts) hasTried(r *revisionFacts) bool {
	return s.attempt.revision == r.number && s.attempt.release == r.releaseFor(s.labels)
}

func (s *siteFacts) hasPassed(r *revisionFacts) bool {
	if r.rollbackTo != 0 && s.attempt.revision != r.number {
		return s.origin == r.origin && s.deployed == r.releaseFor(s.labels)
	}
	return s.hasTried(r) && s.attempt.stage == hasPassed && s.origin != 0
}

// needsTakingBack reports whether the site may have other content than a rollback.
func (s *siteFacts) needsTakingBack(r *revisionFacts) bool {
	isUnknown := s.origin == 0 && s.attempt.revision != 0 && s.attempt.revision < r.number
	return isUnknown || s.lastOrigin != 0 && s.lastOrigin != r.origin
}

func (s *siteFacts) hasFailed(r *revisionFacts) bool {
	return !s.isBusyFor(r) && (r.lacksLabel(s.labels) || s.hasTried(r) && s.attempt.isFailure())
}

// members returns a wave's sites, without the held ones that are not being changed.
func (k *checker) members(r *revisionFacts, wave string) (sites []*siteFacts) {
	for _, c := range k.h.clusters {
		if !c.registered || !r.selects(c.labels) || r.waveOf(c.labels).name != wave {
			continue
		}
		s := k.site(c)
		if !s.held || s.isBusyFor(r) {
			sites = append(sites, s)
		}
	}
	return sites
}

func (k *checker) allFailed(r *revisionFacts, wave string) bool {
	sites := k.members(r, wave)
	for _, s := range sites {
		if !s.hasFailed(r) {
			return false
		}
	}
	return len(sites) > 0
}

// rollbackHasFailed reports whether a rollback has failed on all its sites, and no ResumeFleet has accepted that.
func (k *checker) rollbackHasFailed(r *revisionFacts) (hasFailed bool) {
	for _, wave := range r.waveNames() {
		hasSites := len(k.members(r, wave)) > 0
		if r.over[wave] || hasSites && !k.allFailed(r, wave) {
			return false
		}
		hasFailed = hasFailed || hasSites
	}
	return hasFailed && r.rollbackTo != 0
}

// failures counts the sites that spend a revision's budget.
func (k *checker) failures(r *revisionFacts) (count int) {
	for _, s := range k.sites {
		if s.registered && s.attempt.revision == r.number && s.attempt.isFailure() && !s.attempt.accepted {
			count++
		}
	}
	return count
}

// isWithdrawn reports whether a rollback has gone back from, or past, a revision.
func (k *checker) isWithdrawn(r *revisionFacts) bool {
	for _, later := range k.revisions[r.number:] {
		if later.rollbackTo != 0 && later.rollbackTo < r.number {
			return true
		}
	}
	return false
}

// admits reports whether a revision may go to a site.
func (k *checker) admits(r *revisionFacts, s *siteFacts) bool {
	wave := r.waveOf(s.labels).name
	switch {
	case !r.selects(s.labels) || r.halted || k.isWithdrawn(r):
		return false
	case r.complete:
		return true
	case r != k.newest():
		return r.succeeded[wave]
	}
	return r.rollbackTo != 0 || r.started[wave]
}
