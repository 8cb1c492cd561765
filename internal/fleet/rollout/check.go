package rollout

import (
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

const (
	// A soak has about four checks, within these bounds on their distance.
	minCheckInterval = time.Second
	maxCheckInterval = 30 * time.Second
	// maxUnreadable is for how long the checks of a soak may fail to read the release of a cluster that answers.
	maxUnreadable = 5 * time.Minute
	// droppedCheckInterval is how often a site that has dropped is looked for.
	droppedCheckInterval = 5 * time.Second
)

// Check is the result of a health check of a site's release, pods included.
type Check struct {
	// Time is when the check began.
	Time      time.Time
	Reachable bool
	Condition kdumgrv1.Condition
	// NeverDeployed is set if the release has only failed revisions.
	NeverDeployed bool
	// Restarts is the sum of the containers' restart counts.
	Restarts         int32
	Message, Summary string
}

// applyChecks moves the sites on that are in their soak, or that have dropped.
func (s *state) applyChecks() {
	for _, site := range s.sites {
		check, attempt := site.Check, site.attempt()
		if check == nil || site.change != nil || !needsChecks(attempt) || check.Time.Before(attempt.GetPhaseTime().AsTime()) {
			continue
		}
		if attempt.GetPhase() == soaking {
			s.applySoakCheck(site, check)
		} else if check.Reachable {
			s.applyReturn(site, check)
		}
	}
}

func needsChecks(attempt *recordv1.Attempt) bool {
	return attempt.GetPhase() == soaking || attempt.GetPhase() == droppedInChange || attempt.GetPhase() == droppedInSoak
}

func soakEnd(attempt *recordv1.Attempt) time.Time {
	return attempt.GetPhaseTime().AsTime().Add(attempt.GetChange().GetSoak().AsDuration())
}

func (s *state) applySoakCheck(site *site, check *Check) {
	attempt := site.attempt()
	hasBaseline, isUnreadable := attempt.Restarts != nil, check.Condition == kdumgrv1.Condition_CONDITION_UNKNOWN
	if !isUnreadable && attempt.UnreadableSince != nil {
		s.edit(site).GetAttempt().UnreadableSince = nil
	}
	switch {
	case !check.Reachable:
		attempt = s.edit(site).GetAttempt()
		s.fail(attempt, "the site stopped answering during its soak, and counts as failed until it is back and healthy: "+check.Message,
			"it stopped answering")
		attempt.Phase = droppedInSoak
	case isUnreadable:
		s.applyUnreadable(site, check)
	case check.Condition == kdumgrv1.Condition_CONDITION_DEGRADED, check.Condition == kdumgrv1.Condition_CONDITION_MISSING:
		s.fail(s.edit(site).GetAttempt(), "the site broke during its soak: "+check.Message, "it broke during its soak: "+check.Summary)
	case hasBaseline && check.Restarts > attempt.GetRestarts():
		s.fail(s.edit(site).GetAttempt(), "a container restarted during the soak", "a container restarted during the soak")
	case !hasBaseline:
		// The soak counts from its first check, because nothing is known of the restarts before that.
		attempt = s.edit(site).GetAttempt()
		attempt.PhaseTime, attempt.Restarts = timestamppb.New(check.Time), new(check.Restarts)
	case check.Condition == kdumgrv1.Condition_CONDITION_HEALTHY && !check.Time.Before(soakEnd(attempt)):
		s.enter(s.edit(site).GetAttempt(), passed)
	case check.Restarts < attempt.GetRestarts() && check.Condition == kdumgrv1.Condition_CONDITION_HEALTHY:
		// The sum falls if a pod is replaced.
		s.edit(site).GetAttempt().Restarts = new(check.Restarts)
	}
}

// applyUnreadable notes a check of a soak that says nothing about the release, and so nothing about its restarts.
func (s *state) applyUnreadable(site *site, check *Check) {
	since := site.attempt().GetUnreadableSince()
	if since == nil {
		s.edit(site).GetAttempt().UnreadableSince = timestamppb.New(check.Time)
	} else if check.Time.Sub(since.AsTime()) >= maxUnreadable {
		s.fail(s.edit(site).GetAttempt(), "the release could not be read during the soak: "+check.Message, "it could not be read during its soak")
	}
}

// applyReturn ends the failure of a site that has dropped, if it is healthy now. A first install that was cut off may have left nothing,
// or a failed revision.
func (s *state) applyReturn(site *site, check *Check) {
	wasInSoak, isMissing := site.attempt().GetPhase() == droppedInSoak, check.Condition == kdumgrv1.Condition_CONDITION_MISSING
	switch {
	case check.Condition == kdumgrv1.Condition_CONDITION_HEALTHY, (isMissing || check.NeverDeployed) && !wasInSoak:
		record := s.edit(site)
		record.Returned = site.serial()
		if wasInSoak {
			s.enter(record.GetAttempt(), soaking)
		} else {
			s.enter(record.GetAttempt(), returned)
		}
	case check.Condition == kdumgrv1.Condition_CONDITION_DEGRADED, isMissing:
		const back = "the site stopped answering, and is back but not healthy: "
		if attempt := site.attempt(); attempt.GetSummary() != back+check.Summary {
			attempt = s.edit(site).GetAttempt()
			attempt.Message, attempt.Summary = back+check.Message, back+check.Summary
		}
	}
}

func (s *state) isCheckDue(site *site) bool {
	attempt := site.attempt()
	if site.change != nil || site.Unregistered || !needsChecks(attempt) {
		return false
	}
	if site.Check == nil || site.Check.Time.Before(attempt.GetPhaseTime().AsTime()) {
		return true
	}
	since := s.Now.Sub(site.Check.Time)
	if attempt.GetPhase() != soaking {
		return since >= droppedCheckInterval
	}
	endedSinceCheck := site.Check.Time.Before(soakEnd(attempt)) && !s.Now.Before(soakEnd(attempt))
	return endedSinceCheck || since >= min(max(attempt.GetChange().GetSoak().AsDuration()/4, minCheckInterval), maxCheckInterval)
}
