package rollout_test

import (
	"maps"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/kdumgr/kdumgr/internal/fleet/rollout"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Each fault shows Decide a falsified World, so that the real code breaks one rule.
func TestSimulationCatchesPlantedFaults(t *testing.T) {
	for _, tc := range []struct {
		fault  string
		broken rule
		decide decider
	}{
		{"no waves", waveRule, withRollout(func(r *kdumgrv1.Rollout) { r.Waves = nil })},
		{"no order of groups", waveRule, withWaves(func(w *kdumgrv1.Wave) { w.Order = nil })},
		{"no approvals", approvalRule, withWaves(func(w *kdumgrv1.Wave) { w.Approval = false })},
		{"no window", windowRule, withRollout(func(r *kdumgrv1.Rollout) { r.Window = nil })},
		{"no daylight saving time", windowRule, withClusters(keepWinterTime)},
		{"hidden pause", pauseRule, hidePause},
		{"hidden holds", holdRule, hideHolds},
		{"forgotten halt", haltRule, withNewest(forgetHalt)},
		{"hidden changes", oneChangeRule, hideChanges},
		{"hidden stored outcome", oneChangeRule, withSites(func(_ rollout.World, s *recordv1.Site) { s.LastSerial = 0 })},
		{"forged proof", firstSiteRule, withNewest(forgeProof)},
		{"raised max_parallel", parallelRule, withWaves(func(w *kdumgrv1.Wave) { w.MaxParallel++ })},
		{"raised max_failures", failureRule, withRollout(func(r *kdumgrv1.Rollout) { r.MaxFailures++ })},
		{"offline as a failure", noFailureRule, failOfflineSites},
		{"raised max_offline_percent", offlineRule, withRollout(func(r *kdumgrv1.Rollout) { r.MaxOfflinePercent = new(int32(100)) })},
		{"no tests", testRule, withWaves(func(w *kdumgrv1.Wave) { w.Test = false })},
		{"halved soak", soakRule, withWaves(func(w *kdumgrv1.Wave) { w.Soak = durationpb.New(w.GetSoak().AsDuration() / 2) })},
		{"hidden restarts", soakRule, withClusters(hideRestarts)},
		{"forgotten revisions of sites", neverBackRule, withSites(forgetRevisionIfHalted)},
		{"hidden completion", newestRule, hideCompletion},
		{"every site differs", rollbackRule, withSites(differFromRollback)},
		{"forged failure policy", rollbackRule, withRollout(func(r *kdumgrv1.Rollout) { r.OnFailure = kdumgrv1.FailurePolicy_FAILURE_POLICY_ROLLBACK })},
		{"forged label", labelRule, withClusters(forgeLabel)},
		{"forged prune", pruneRule, pruneEverySite},
		{"forged heal_drift", healRule, withRequests(func(req *kdumgrv1.ApplyFleetRequest) { req.HealDrift = true })},
		{"forged uninstall", deleteRule, forgeUninstall},
		{"no probes of offline sites", convergeRule, probeNoSite},
	} {
		t.Run(tc.fault, func(t *testing.T) {
			const maxHistories = 1000
			for seed := range uint64(maxHistories) {
				h := simulateFaults(seed, tc.decide)
				if tc.broken == convergeRule {
					h.converge()
				}
				if found := h.checker.violation; found != nil && found.rule == tc.broken {
					require.Nil(t, simulate(seed, rollout.Decide).checker.violation, "the history breaks a rule even without the fault")
					t.Logf("history %d: %s", seed, found.detail)
					return
				}
			}
			require.Fail(t, "the fault was not caught", "no history broke the rule %q", tc.broken)
		})
	}
}

func withRequests(falsify func(*kdumgrv1.ApplyFleetRequest)) decider {
	falsified := map[*rollout.Spec]*rollout.Spec{}
	return func(w rollout.World) rollout.Decision {
		w.Specs = maps.Clone(w.Specs)
		for number, spec := range w.Specs {
			if falsified[spec] == nil {
				req := proto.CloneOf(spec.Request)
				falsify(req)
				falsified[spec] = mustCompile(req)
			}
			w.Specs[number] = falsified[spec]
		}
		return rollout.Decide(w)
	}
}

func withRollout(falsify func(*kdumgrv1.Rollout)) decider {
	return withRequests(func(req *kdumgrv1.ApplyFleetRequest) { falsify(req.GetRollout()) })
}

func withWaves(falsify func(*kdumgrv1.Wave)) decider {
	return withRollout(func(r *kdumgrv1.Rollout) {
		for _, wave := range r.GetWaves() {
			falsify(wave)
		}
	})
}

func withClusters(falsify func(rollout.World, *rollout.Cluster)) decider {
	return func(w rollout.World) rollout.Decision {
		for i := range w.Clusters {
			falsify(w, &w.Clusters[i])
		}
		return rollout.Decide(w)
	}
}

func withSites(falsify func(rollout.World, *recordv1.Site)) decider {
	return withClusters(func(w rollout.World, c *rollout.Cluster) {
		if c.Site != nil {
			c.Site = proto.CloneOf(c.Site)
			falsify(w, c.Site)
		}
	})
}

func withNewest(falsify func(*recordv1.FleetRevision)) decider {
	return func(w rollout.World) rollout.Decision {
		w.Fleet = proto.CloneOf(w.Fleet)
		falsify(newestOf(w.Fleet))
		return rollout.Decide(w)
	}
}

func isHalted(revision *recordv1.FleetRevision) bool {
	return revision.GetRevision().GetOutcome() == kdumgrv1.RolloutOutcome_ROLLOUT_OUTCOME_HALTED
}

func keepWinterTime(_ rollout.World, c *rollout.Cluster) {
	// The sign in these names is the opposite of the offset's.
	if zone, found := map[string]string{"Europe/Berlin": "Etc/GMT-1", "America/New_York": "Etc/GMT+5"}[c.Labels["tz"]]; found {
		c.Labels = maps.Clone(c.Labels)
		c.Labels["tz"] = zone
	}
}

func forgeLabel(_ rollout.World, c *rollout.Cluster) {
	if !c.Unregistered && c.Labels["n3"] == "" {
		c.Labels = maps.Clone(c.Labels)
		c.Labels["n3"] = "a"
	}
}

func hideRestarts(_ rollout.World, c *rollout.Cluster) {
	if c.Check != nil {
		check := *c.Check
		check.Restarts, c.Check = 0, &check
	}
}

func forgetRevisionIfHalted(w rollout.World, site *recordv1.Site) {
	if isHalted(newestOf(w.Fleet)) && site.GetAttempt().GetPhase() == recordv1.AttemptPhase_ATTEMPT_PHASE_PASSED {
		site.Revision, site.Attempt = 0, nil
	}
}

func differFromRollback(w rollout.World, site *recordv1.Site) {
	if newest := newestOf(w.Fleet).GetRevision(); newest.GetRollbackTo() != 0 && site.GetRevision() < newest.GetRevision() {
		site.ContentKey = "other"
	}
}

func forgetHalt(revision *recordv1.FleetRevision) {
	if isHalted(revision) {
		revision.Revision.Outcome, revision.Accepted = kdumgrv1.RolloutOutcome_ROLLOUT_OUTCOME_IN_PROGRESS, revision.GetHaltedBy()
	}
}

func forgeProof(revision *recordv1.FleetRevision) {
	for _, wave := range revision.GetWaves() {
		wave.Widened = true
	}
}

func hidePause(w rollout.World) rollout.Decision {
	paused := w.Fleet.GetPaused()
	w.Fleet = proto.CloneOf(w.Fleet)
	w.Fleet.Paused = false
	d := rollout.Decide(w)
	d.Fleet.Paused = paused
	return d
}

func hideHolds(w rollout.World) rollout.Decision {
	held := w.Fleet.GetHeld()
	w.Fleet = proto.CloneOf(w.Fleet)
	w.Fleet.Held = nil
	d := rollout.Decide(w)
	d.Fleet.Held = held
	return d
}

func hideChanges(w rollout.World) rollout.Decision {
	w.Fleet = proto.CloneOf(w.Fleet)
	w.Fleet.Changes = nil
	return rollout.Decide(w)
}

func hideCompletion(w rollout.World) rollout.Decision {
	const complete = kdumgrv1.RolloutOutcome_ROLLOUT_OUTCOME_COMPLETE
	if newestOf(w.Fleet).GetRevision().GetOutcome() != complete {
		return rollout.Decide(w)
	}
	w.Fleet = proto.CloneOf(w.Fleet)
	newestOf(w.Fleet).Revision.Outcome = kdumgrv1.RolloutOutcome_ROLLOUT_OUTCOME_SUPERSEDED
	d := rollout.Decide(w)
	newestOf(d.Fleet).Revision.Outcome = complete
	return d
}

func failOfflineSites(w rollout.World) rollout.Decision {
	w.Outcomes = maps.Clone(w.Outcomes)
	for serial, outcome := range w.Outcomes {
		if outcome.Result == rollout.Offline {
			w.Outcomes[serial] = rollout.Outcome{Result: rollout.Failed}
		}
	}
	return rollout.Decide(w)
}

func pruneEverySite(w rollout.World) rollout.Decision {
	w.Fleet = proto.CloneOf(w.Fleet)
	for _, c := range w.Clusters {
		newestOf(w.Fleet).Prune = append(newestOf(w.Fleet).Prune, string(c.ID))
	}
	return rollout.Decide(w)
}

func forgeUninstall(w rollout.World) rollout.Decision {
	if w.Fleet.GetDeletion() != nil {
		w.Fleet = proto.CloneOf(w.Fleet)
		w.Fleet.Deletion.Uninstall = true
	}
	return rollout.Decide(w)
}

func probeNoSite(w rollout.World) rollout.Decision {
	d := rollout.Decide(w)
	d.Awaited = nil
	return d
}
