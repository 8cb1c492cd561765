package cli

import (
	"fmt"
	"slices"
	"text/tabwriter"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// nextStep is a command that the user may want to run next, and its purpose.
type nextStep struct{ purpose, command string }

// printNextSteps says what to type next. sites are all the fleet's sites, or nil if they are not known.
func (s *session) printNextSteps(fleet *kdumgrv1.Fleet, sites []*kdumgrv1.Site) {
	t := s.translator.forFleet(fleet)
	steps := siteSteps(t, fleet, sites)
	// A command for one site gets the site's id if there is only one that it can be meant for.
	if stopped := slices.DeleteFunc(slices.Clone(sites), func(site *kdumgrv1.Site) bool { return !isCandidateForHold(fleet, site) }); len(stopped) == 1 {
		t.target.cluster = stopped[0].GetClusterId()
	}
	writer := tabwriter.NewWriter(s.stdout, 0, 0, 1, ' ', 0)
	for _, step := range append(steps, nextSteps(t, fleet)...) {
		_, _ = fmt.Fprintf(writer, "To %s:\t%s\n", step.purpose, sanitize(step.command))
	}
	_ = writer.Flush()
}

// siteSteps returns the commands that say more about the first failed site, and about the site that a rollout waits for.
func siteSteps(t translator, fleet *kdumgrv1.Fleet, sites []*kdumgrv1.Site) (steps []nextStep) {
	if i := slices.IndexFunc(sites, func(site *kdumgrv1.Site) bool { return isFailed(site) && site.GetOperationId() != "" }); i >= 0 {
		command := t.forSite(fleet.GetReleaseName(), sites[i]).command("GetOperation")
		steps = append(steps, nextStep{"see the last operation on " + sites[i].GetClusterId(), command})
	}
	if i := slices.IndexFunc(sites, func(site *kdumgrv1.Site) bool { return site.GetState() == kdumgrv1.SiteState_SITE_STATE_UPDATING }); i >= 0 {
		command := t.forSite(fleet.GetReleaseName(), sites[i]).command("Status")
		steps = append(steps, nextStep{"see what " + sites[i].GetClusterId() + " is waiting for", command})
	}
	return steps
}

// isCandidateForHold reports whether a site is one that the user may want to hold or, during a deletion, to release.
func isCandidateForHold(fleet *kdumgrv1.Fleet, site *kdumgrv1.Site) bool {
	if fleet.GetState() == fleetDeleting {
		return site.GetState() == kdumgrv1.SiteState_SITE_STATE_HELD
	}
	return site.GetState() == kdumgrv1.SiteState_SITE_STATE_OFFLINE && site.GetWave() == fleet.GetWave()
}

// nextSteps returns at least one step for a fleet in any state.
func nextSteps(t translator, fleet *kdumgrv1.Fleet) []nextStep {
	follow := nextStep{"follow the fleet", t.command("WatchFleet")}
	switch fleet.GetState() {
	case fleetAwaitingApproval:
		return []nextStep{{"approve the wave", t.command("ApproveWave")}}
	case fleetPaused:
		return []nextStep{{"go on", t.command("ResumeFleet")}}
	case fleetHalted:
		return stepsAfterHalt(t, fleet)
	case fleetComplete:
		if fleet.GetWaitingFor() == kdumgrv1.WaitReason_WAIT_REASON_OPERATOR {
			return []nextStep{retryStep(t, fleet), resumeStep(t)}
		}
		if countSites(fleet, kdumgrv1.SiteState_SITE_STATE_FAILED) > 0 {
			return []nextStep{retryStep(t, fleet)}
		}
		return []nextStep{{"list the sites", t.command("ListSites")}}
	case fleetDeleting:
		if fleet.GetWaitingFor() == kdumgrv1.WaitReason_WAIT_REASON_SITES {
			return []nextStep{follow}
		}
		return stepsOfBlockedDeletion(t, fleet)
	default:
		if fleet.GetWaitingFor() == kdumgrv1.WaitReason_WAIT_REASON_OFFLINE_SITES {
			return []nextStep{follow, {"go on without an offline site", t.command("HoldSite")}}
		}
		return []nextStep{follow, {"pause it", t.command("PauseFleet")}}
	}
}

// retryStep does not suggest an apply after a rollback, because the user's file may still have the version that was rolled back.
func retryStep(t translator, fleet *kdumgrv1.Fleet) nextStep {
	if fleet.GetRollbackTo() != 0 {
		return nextStep{"try the failed sites again", fmt.Sprint(t.command("RollbackFleet"), " ", fleet.GetRollbackTo())}
	}
	return nextStep{"try the failed sites again", t.command("ApplyFleet")}
}

func resumeStep(t translator) nextStep {
	return nextStep{"accept the failures and go on", t.command("ResumeFleet")}
}

func stepsAfterHalt(t translator, fleet *kdumgrv1.Fleet) []nextStep {
	if fleet.GetRollbackTo() != 0 {
		fix := nextStep{"apply a fix", t.command("ApplyFleet")}
		if countSites(fleet, kdumgrv1.SiteState_SITE_STATE_FAILED) > 0 {
			return []nextStep{retryStep(t, fleet), fix, resumeStep(t)}
		}
		// The failure policy has taken all sites back.
		return []nextStep{fix, {"end the halt", t.command("ResumeFleet")}}
	}
	steps := []nextStep{{"apply a fix, or try again", t.command("ApplyFleet")}}
	if fleet.GetRevision() > 1 {
		steps = append(steps, nextStep{"go back", t.command("RollbackFleet")})
	}
	return append(steps, resumeStep(t))
}

func stepsOfBlockedDeletion(t translator, fleet *kdumgrv1.Fleet) []nextStep {
	var steps []nextStep
	if countSites(fleet, kdumgrv1.SiteState_SITE_STATE_HELD) > 0 {
		steps = append(steps, nextStep{"release a held site", t.command("HoldSite") + " --release"})
	}
	if countSites(fleet, kdumgrv1.SiteState_SITE_STATE_FAILED) > 0 {
		steps = append(steps, nextStep{"try the failed sites again", t.command("DeleteFleet") + " --uninstall"})
	}
	return append(steps, nextStep{"follow the fleet", t.command("WatchFleet")}, nextStep{"leave the remaining releases", t.command("DeleteFleet")})
}

func countSites(fleet *kdumgrv1.Fleet, state kdumgrv1.SiteState) int32 {
	return fleet.GetSitesByState()[state.String()]
}
