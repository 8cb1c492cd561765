package rollout

import (
	"cmp"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
)

const (
	// postponement is how long a site waits after a change that could not start.
	postponement = 3 * time.Second
	// maxDrops is how often a revision may cut a site off before the site has failed for good.
	maxDrops = 2
)

// Result is how a change has ended.
type Result int

// The results.
const (
	Succeeded Result = iota + 1
	Failed
	// Offline means that the cluster gave no answer before the change's first write.
	Offline
	// Dropped means that the cluster stopped answering after that.
	Dropped
	// NotStarted means that the change did nothing, and can be tried again soon, as when the instance is busy.
	NotStarted
)

// Outcome is what a change has done.
type Outcome struct {
	Result Result
	// Wrote is whether the cluster got any write, and Changed whether an object did.
	Wrote, Changed         bool
	Namespace, OperationID string
	// ReleaseRevision is the Helm revision that a successful deployment has left. If that revision only restores an earlier
	// revision, as after a heal, ReleaseRevision is the earlier one.
	ReleaseRevision int32
	// Message is the error, and Summary its reason.
	Message, Summary string
}

// applyOutcomes ends the changes that have an outcome.
func (s *state) applyOutcomes() {
	var running []*recordv1.SiteChange
	for _, change := range s.fleet.GetChanges() {
		site := s.byID[change.GetClusterId()]
		if !site.hasOutcomeOf(change) {
			outcome, ended := s.Outcomes[change.GetSerial()]
			if !ended {
				running = append(running, change)
				continue
			}
			site.change = nil
			s.applyOutcome(site, change, outcome)
		}
		if change.GetKind() == test || change.GetSerial() == site.serial() {
			s.widenIfProven(site)
		}
	}
	s.fleet.Changes = running
}

func (s *state) applyOutcome(site *site, change *recordv1.SiteChange, outcome Outcome) {
	record, now := s.edit(site), timestamppb.New(s.Now)
	record.LastSerial, record.Namespace = change.GetSerial(), cmp.Or(record.GetNamespace(), outcome.Namespace)
	record.OfflineTime, record.PostponedUntil, record.PostponedBecause = nil, nil, ""
	if outcome.Wrote && (change.GetKind() == deploy || change.GetKind() == uninstall) {
		// What the site runs is not known until a deployment succeeds.
		record.ContentKey = ""
	}
	switch kind := change.GetKind(); {
	case outcome.Result == NotStarted:
		record.PostponedUntil, record.PostponedBecause = timestamppb.New(s.Now.Add(postponement)), outcome.Message
	case kind == test:
		s.applyTest(record.GetAttempt(), outcome)
	case outcome.Result == Offline, outcome.Result == Dropped && kind != deploy:
		record.OfflineTime = now
	case kind == deploy:
		s.applyDeployment(site, change, outcome)
	case kind == heal:
		if s.Now.Sub(record.GetHealTime().AsTime()) > 2*maxHealBackoff {
			record.Heals = 0
		}
		record.Heals, record.HealTime = record.GetHeals()+1, now
	case outcome.Result == Succeeded:
		site.forgotten = true
	default:
		record.Attempt = &recordv1.Attempt{Change: change, Wrote: true, OperationId: outcome.OperationID}
		s.fail(record.GetAttempt(), "the uninstall failed: "+outcome.Message, outcome.Summary)
	}
}

func (s *state) applyDeployment(site *site, change *recordv1.SiteChange, outcome Outcome) {
	record, earlier := site.Site, site.attempt()
	attempt := &recordv1.Attempt{Change: change, Wrote: outcome.Wrote, Changed: outcome.Changed, OperationId: outcome.OperationID}
	// What an earlier attempt has written stays until an attempt succeeds.
	attempt.Wrote = attempt.GetWrote() || earlier.GetWrote() && record.GetContentKey() == ""
	if earlier.GetChange().GetRevision() == change.GetRevision() {
		attempt.Changed, attempt.Drops = attempt.GetChanged() || earlier.GetChanged(), earlier.GetDrops()
	}
	record.Attempt = attempt
	switch outcome.Result {
	case Succeeded:
		record.Revision, record.Inputs, record.ContentKey = change.GetRevision(), change.GetInputs(), s.revision(change.GetRevision()).GetContentKey()
		record.ReleaseRevision = outcome.ReleaseRevision
		if change.GetTest() {
			s.enter(attempt, testingPhase)
		} else {
			s.startSoak(attempt)
		}
	case Dropped:
		s.drop(attempt, outcome.Message)
	default:
		// The change has undone itself, so what it changed proves nothing.
		attempt.Changed = false
		s.fail(attempt, outcome.Message, outcome.Summary)
	}
}

func (s *state) applyTest(attempt *recordv1.Attempt, outcome Outcome) {
	if attempt.GetPhase() != testingPhase {
		return
	}
	attempt.OperationId = cmp.Or(outcome.OperationID, attempt.GetOperationId())
	switch outcome.Result {
	case Succeeded:
		s.startSoak(attempt)
	case Offline, Dropped:
		s.drop(attempt, outcome.Message)
	default:
		s.fail(attempt, outcome.Message, outcome.Summary)
	}
}

func (s *state) enter(attempt *recordv1.Attempt, phase recordv1.AttemptPhase) {
	attempt.Phase, attempt.PhaseTime = phase, timestamppb.New(s.Now)
	attempt.Message, attempt.Summary, attempt.Restarts, attempt.UnreadableSince = "", "", nil, nil
}

func (s *state) startSoak(attempt *recordv1.Attempt) {
	if attempt.GetChange().GetSoak().AsDuration() > 0 {
		s.enter(attempt, soaking)
	} else {
		s.enter(attempt, passed)
	}
}

func (s *state) fail(attempt *recordv1.Attempt, message, summary string) {
	const maxMessageBytes = 1000
	s.enter(attempt, failed)
	attempt.Message, attempt.Summary = kdu.Shorten(message, maxMessageBytes), summary
}

func (s *state) drop(attempt *recordv1.Attempt, cause string) {
	attempt.Drops++
	if attempt.GetDrops() >= maxDrops {
		s.fail(attempt, "the site has stopped answering during this change again: "+cause, "it stopped answering again")
		return
	}
	s.fail(attempt, "the site stopped answering during its change, and counts as failed until it is back and healthy: "+cause, "it stopped answering")
	attempt.Phase = droppedInChange
}

// widenIfProven lets a wave use its max_parallel once one of its sites has really changed, is ready, and has passed its tests.
func (s *state) widenIfProven(site *site) {
	attempt := site.attempt()
	revision := s.revision(attempt.GetChange().GetRevision())
	if revision != nil && attempt.GetChanged() && (attempt.GetPhase() == soaking || attempt.GetPhase() == passed) {
		editWave(revision, attempt.GetChange().GetWave()).Widened = true
	}
}

// notePasses marks the revisions that a site has passed.
func (s *state) notePasses() {
	for _, site := range s.sites {
		revision := s.revision(site.attempt().GetChange().GetRevision())
		if revision != nil && site.attempt().GetPhase() == passed && !site.Unregistered {
			revision.Passed = true
		}
	}
}

// forgetEndedFailures drops the serial numbers of the attempts that are no longer failed. An attempt that has dropped in its soak keeps
// its number when the site returns, and its next failure must count as a new one.
func (s *state) forgetEndedFailures() {
	isFailed := map[int64]bool{}
	for _, site := range s.sites {
		if isFailure(site.attempt()) {
			isFailed[site.serial()] = true
		}
	}
	hasEnded := func(serial int64) bool { return !isFailed[serial] }
	s.fleet.Retry, s.newest().Accepted = slices.DeleteFunc(s.fleet.Retry, hasEnded), slices.DeleteFunc(s.newest().Accepted, hasEnded)
}

// forgetSites drops what the fleet knows of the clusters that are gone, and of those that are no longer to be pruned.
func (s *state) forgetSites() {
	for _, site := range s.sites {
		if (site.Unregistered || site.isReplaced()) && site.Site != nil && site.change == nil {
			site.forgotten = true
		}
		if site.forgotten {
			site.Site = nil
		}
	}
	s.fleet.Held = slices.DeleteFunc(s.fleet.Held, func(id string) bool { return s.byID[id] == nil || s.byID[id].Unregistered })
	// A site that is selected again is no longer to be pruned, even if it later leaves once more.
	s.newest().Prune = slices.DeleteFunc(s.newest().Prune, func(id string) bool { return s.byID[id] == nil || !s.byID[id].isPrunable() })
}
