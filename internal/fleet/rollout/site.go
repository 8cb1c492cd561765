package rollout

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Short names for the phases of an attempt, and for the kinds of changes.
const (
	testingPhase    = recordv1.AttemptPhase_ATTEMPT_PHASE_TESTING
	soaking         = recordv1.AttemptPhase_ATTEMPT_PHASE_SOAKING
	passed          = recordv1.AttemptPhase_ATTEMPT_PHASE_PASSED
	failed          = recordv1.AttemptPhase_ATTEMPT_PHASE_FAILED
	droppedInChange = recordv1.AttemptPhase_ATTEMPT_PHASE_DROPPED_IN_CHANGE
	droppedInSoak   = recordv1.AttemptPhase_ATTEMPT_PHASE_DROPPED_IN_SOAK
	returned        = recordv1.AttemptPhase_ATTEMPT_PHASE_RETURNED

	deploy    = recordv1.SiteChangeKind_SITE_CHANGE_KIND_DEPLOY
	test      = recordv1.SiteChangeKind_SITE_CHANGE_KIND_TEST
	heal      = recordv1.SiteChangeKind_SITE_CHANGE_KIND_HEAL
	uninstall = recordv1.SiteChangeKind_SITE_CHANGE_KIND_UNINSTALL
)

// site is a cluster during a decision.
type site struct {
	Cluster
	// place is the site's placement in the newest revision.
	place Placement
	// change is the change that is under way, or nil.
	change *recordv1.SiteChange
	// edited is set once Site is a copy that the decision has changed.
	edited, forgotten bool
}

// edit returns the site's record for changing.
func (s *state) edit(site *site) *recordv1.Site {
	if !site.edited {
		site.Site = proto.CloneOf(cmp.Or(site.Site, &recordv1.Site{FleetUid: s.fleet.GetUid(), ClusterId: string(site.ID)}))
		if site.Site.GetClusterCreateTime() == nil && !site.CreateTime.IsZero() {
			site.Site.ClusterCreateTime = timestamppb.New(site.CreateTime)
		}
		site.edited = true
	}
	return site.Site
}

func (site *site) attempt() *recordv1.Attempt { return site.Site.GetAttempt() }

func (site *site) serial() int64 { return site.attempt().GetChange().GetSerial() }

// hasOutcomeOf reports whether a change has ended in the site's record. The fleet's record still has the change if a server has died
// between the two writes. The change must not run again then, because its second outcome would be lost.
func (site *site) hasOutcomeOf(change *recordv1.SiteChange) bool {
	return site.Site.GetLastSerial() >= change.GetSerial()
}

// isOffline reports whether the site's cluster is down, or has not been seen since it gave a change no answer.
func (site *site) isOffline() bool {
	state, offlineTime := site.Connection.GetState(), site.Site.GetOfflineTime()
	isDown := state == kdumgrv1.ConnectionState_CONNECTION_STATE_OFFLINE || state == kdumgrv1.ConnectionState_CONNECTION_STATE_UNAUTHORIZED
	return isDown || offlineTime != nil && !site.Connection.GetLastSeenTime().AsTime().After(offlineTime.AsTime())
}

// mayHaveRelease reports whether the fleet has written to the site's cluster.
func (site *site) mayHaveRelease() bool {
	return site.Site.GetRevision() != 0 || site.attempt().GetWrote()
}

// wasChangedDirectly reports whether the site's release is no longer the one that the fleet has deployed. A heal, or an upgrade that
// was undone, adds a Helm revision and is no such change.
func (site *site) wasChangedDirectly() bool {
	isMissing := site.Observed.GetCondition() == kdumgrv1.Condition_CONDITION_MISSING
	deployed := site.Site.GetReleaseRevision()
	isRestored := deployed != 0 && site.Observed.GetRestoredRevision() == deployed
	return site.Site.GetRevision() != 0 && (isMissing || site.Observed.GetRevision() != deployed && !isRestored)
}

// isReplaced reports whether the site's record is that of an earlier cluster with the same id.
func (site *site) isReplaced() bool {
	recorded := site.Site.GetClusterCreateTime()
	return recorded != nil && !site.CreateTime.IsZero() && !recorded.AsTime().Equal(site.CreateTime)
}

// isPrunable reports whether the site is not selected, and may have the release now or once its change has ended.
func (site *site) isPrunable() bool {
	return !site.place.Selected && (site.mayHaveRelease() || site.change != nil)
}

func (s *state) isHeld(site *site) bool {
	_, held := slices.BinarySearch(s.fleet.GetHeld(), string(site.ID))
	return held
}

// hasFailed reports whether the site's last attempt has failed, and is not to be made again.
func (s *state) hasFailed(site *site) bool {
	return isFailure(site.attempt()) && !slices.Contains(s.fleet.GetRetry(), site.serial())
}

func (s *state) hasFailedAt(site *site, revision *recordv1.FleetRevision) bool {
	change := site.attempt().GetChange()
	return change.GetKind() == deploy && change.GetRevision() == numberOf(revision) && s.hasFailed(site)
}

func isFailure(attempt *recordv1.Attempt) bool {
	return attempt.GetPhase() == failed || attempt.GetPhase() == droppedInChange || attempt.GetPhase() == droppedInSoak
}

// goal is a revision, as it applies to one site.
type goal struct {
	revision *recordv1.FleetRevision
	spec     *Spec
	place    Placement
}

func (s *state) newestGoal(site *site) goal { return goal{s.newest(), s.spec(), site.place} }

func (g goal) wave() waveSpec { return g.spec.waves[g.place.waveIndex] }

// isAttempted reports whether the site's last attempt was at the goal.
func (site *site) isAttempted(g goal) bool {
	change := site.attempt().GetChange()
	return change.GetKind() == deploy && change.GetRevision() == numberOf(g.revision) && sameInputs(change.GetInputs(), g.place.Inputs)
}

// runs reports whether the site has the goal's chart and values. For a rollback that includes a site which never left them.
func (site *site) runs(g goal) bool {
	record := site.Site
	_, changedDirectly := slices.BinarySearch(g.revision.GetChangedDirectly(), string(site.ID))
	return record.GetContentKey() == g.revision.GetContentKey() && sameInputs(record.GetInputs(), g.place.Inputs) &&
		(record.GetRevision() == numberOf(g.revision) || isRollback(g.revision) && !changedDirectly)
}

// hasPassed reports whether the site runs a goal, and has nothing left to prove. A rollback asks no proof of a site that never left.
func (site *site) hasPassed(g goal) bool {
	if site.attempt().GetChange().GetRevision() < numberOf(g.revision) {
		return site.runs(g)
	}
	return site.runs(g) && site.isAttempted(g) && site.attempt().GetPhase() == passed
}

// progress is how far a site is from a goal.
type progress int

const (
	// toDo means that the site needs a deployment.
	toDo progress = iota
	changing
	inSoak
	done
	// blocked means that the site has failed, or that its labels or its caller's roles allow no change.
	blocked
)

func (s *state) progressOf(site *site, g goal) progress {
	phase := site.attempt().GetPhase()
	switch attempted := site.isAttempted(g); {
	case site.change != nil && site.change.GetKind() != heal, attempted && phase == testingPhase:
		return changing
	case attempted && s.hasFailed(site):
		return blocked
	case attempted && phase == soaking && site.runs(g):
		return inSoak
	case site.hasPassed(g) && s.labelProblemOf(site, g) == "":
		return done
	case s.problemOf(site, g) != "":
		return blocked
	}
	return toDo
}

// problemOf returns why a site cannot be changed for a goal, whatever its cluster would say.
func (s *state) problemOf(site *site, g goal) string {
	if identity := g.revision.GetIdentity(); !s.MayOperate(identity, site.ID) {
		return lacksRole(identity)
	}
	return s.labelProblemOf(site, g)
}

func lacksRole(identity *recordv1.Identity) string {
	return fmt.Sprintf("the caller %q no longer has the role operator on this cluster: apply the fleet as a caller who has", identity.GetName())
}

// labelProblemOf returns why a site's labels allow no change. A change that ignores the window needs no time zone.
func (s *state) labelProblemOf(site *site, g goal) string {
	if g.place.hasOnlyZoneProblem && s.ignoresWindow(site, g) {
		return ""
	}
	return g.place.Problem
}

// goalOf returns the newest revision that admits a selected site. It is never one before a revision that was tried on the site.
func (s *state) goalOf(site *site) (_ goal, found bool) {
	oldest := max(site.Site.GetRevision(), site.attempt().GetChange().GetRevision())
	for _, revision := range s.standingRevisions() {
		number := numberOf(revision)
		if number < oldest {
			break
		}
		g := goal{revision, s.Specs[number], site.place}
		if revision != s.newest() {
			g.place = g.spec.Place(site.ID, site.Labels)
		}
		if g.place.Selected && admits(revision, g.place.Wave) {
			return g, true
		}
	}
	return goal{}, false
}

// admits reports whether a revision may go to the sites of a wave. The unfinished wave of a superseded revision admits nobody: that
// revision may have been replaced because it is bad, and no budget would stop it any more.
func admits(revision *recordv1.FleetRevision, wave string) bool {
	state := progressOfWave(revision, wave).GetState()
	switch outcomeOf(revision) {
	case complete:
		return true
	case inProgress:
		return isRollback(revision) || state == waveRunning || state == waveSucceeded || state == waveSkipped
	case superseded:
		return state == waveSucceeded
	default:
		return false
	}
}

// opensAt returns when a site's window next allows a change, which may be now.
func (s *state) opensAt(g goal) time.Time {
	if g.spec.window == nil {
		return s.Now
	}
	return g.spec.window.nextOpen(s.Now, g.place.zone)
}
