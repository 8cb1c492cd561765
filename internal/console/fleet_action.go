package console

import (
	"fmt"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// beginFleetPlan checks the caller's role, and reads the revision that the plan is for.
func beginFleetPlan(r *request, p *plan, title string) (*kdumgrv1.Fleet, error) {
	fleet, err := r.fleet()
	if err != nil {
		return nil, err
	}
	if err := r.requireRole(operator, fleet.GetClustersOfRevisions()...); err != nil {
		return nil, err
	}
	p.Back.Text, p.revision = "Fleet "+fleet.GetName(), fleet.GetRevision()
	p.Title = title + " fleet " + fleet.GetName()
	return fleet, nil
}

// addSitesByState lists the fleet's sites under the title of their state. It leaves out the states that have no title.
func addSitesByState(r *request, p *plan, titles map[kdumgrv1.SiteState]string) error {
	sites, truncated, err := r.sites(&kdumgrv1.ListSitesRequest{})
	if truncated {
		p.Warnings = append(p.Warnings, fmt.Sprintf("Only the first %d sites are listed. The action applies to the others too.", len(sites)))
	}
	ids := map[kdumgrv1.SiteState][]string{}
	for _, site := range sites {
		ids[site.GetState()] = append(ids[site.GetState()], site.GetClusterId())
	}
	for _, state := range valuesOf[kdumgrv1.SiteState]() {
		if title := titles[state]; title != "" {
			p.addSites(title, ids[state])
		}
	}
	return err
}

func revisionOf(fleet *kdumgrv1.Fleet) string {
	return fmt.Sprintf("revision %d (%s %s)", fleet.GetRevision(), fleet.GetChartName(), fleet.GetChartVersion())
}

// unchangedFleet returns the fleet if it is still at the plan's revision. It is for the calls that take no expected revision.
func unchangedFleet(r *request, c confirmed) (*kdumgrv1.Fleet, error) {
	fleet, err := r.fleet()
	if err == nil && fleet.GetRevision() != c.revision {
		return nil, errStalePlan("The plan was for revision %d, and the fleet is now at revision %d.", c.revision, fleet.GetRevision())
	}
	return fleet, err
}

func planApproval(r *request, p *plan) error {
	name := r.form().text("wave", "", "")
	fleet, err := beginFleetPlan(r, p, "Approve a wave of")
	if err != nil {
		return err
	}
	i := slices.IndexFunc(fleet.GetWaves(), func(wave *kdumgrv1.WaveStatus) bool { return wave.GetName() == name })
	// The fleet's status lists only its first waves, but always names the one that waits.
	isNext := fleet.GetState() == fleetAwaitingApproval && fleet.GetWave() == name
	if i < 0 && !isNext {
		return status.Errorf(codes.NotFound, "Revision %d has no wave %q.", fleet.GetRevision(), name)
	}
	p.Title = fmt.Sprintf("Approve wave %s of fleet %s", name, fleet.GetName())
	if !isNext && !needsApproval(fleet.GetWaves()[i]) {
		p.say("Nothing: the wave needs no approval, or has one.")
		return nil
	}
	when := "once the waves before it have succeeded, and the fleet is neither paused nor halted"
	if isNext {
		when = "now"
	}
	p.say("The wave starts %s. Its sites get %s, each in its maintenance window if the fleet has one.", when, revisionOf(fleet))
	p.say("One site goes first, and the others follow when it is ready. The approval counts only for this revision, and cannot be taken back.")
	p.Hidden.Set("wave", name)
	p.Button = "Approve the wave"
	resp, err := r.API.ApproveWave(r.Context(), &kdumgrv1.ApproveWaveRequest{Name: fleet.GetName(), Wave: name, Revision: p.revision, ValidateOnly: true})
	p.addFleetPlan(resp.GetPlan())
	return err
}

func approve(r *request, c confirmed) (string, error) {
	req := &kdumgrv1.ApproveWaveRequest{Name: r.PathValue("name"), Wave: c.text("wave", "", ""), Revision: c.revision, RequestId: c.requestID}
	_, err := r.API.ApproveWave(r.Context(), req)
	return fleetURL(req.GetName()), err
}

func planPause(r *request, p *plan) error {
	fleet, err := beginFleetPlan(r, p, "Pause")
	if err != nil {
		return err
	}
	if !canPause(fleet) {
		p.say("Nothing: the fleet is %s.", wordOf(fleet.GetState()))
		return nil
	}
	p.say("No further site gets %s until the fleet is resumed. Sites that are being changed finish.", revisionOf(fleet))
	p.Button = "Pause the fleet"
	return addSitesByState(r, p, map[kdumgrv1.SiteState]string{
		siteWaiting: "Will not start", siteUpdating: "Will finish", siteOffline: "Offline, and not changed once back online",
	})
}

func pause(r *request, c confirmed) (string, error) {
	fleet, err := unchangedFleet(r, c)
	if err != nil {
		return "", err
	}
	_, err = r.API.PauseFleet(r.Context(), &kdumgrv1.PauseFleetRequest{Name: fleet.GetName(), RequestId: c.requestID})
	return fleetURL(fleet.GetName()), err
}

func failedSites(fleet *kdumgrv1.Fleet) int32 { return fleet.GetSitesByState()[siteFailed.String()] }

func planResume(r *request, p *plan) error {
	fleet, err := beginFleetPlan(r, p, "Resume")
	if err != nil {
		return err
	}
	if !canResume(fleet) {
		p.say("Nothing: the fleet is neither paused nor halted.")
		return nil
	}
	p.say("The rollout of %s goes on, wave by wave. A wave that needs an approval still waits for it.", revisionOf(fleet))
	if failed := failedSites(fleet); failed > 0 {
		p.Warnings = append(p.Warnings, fmt.Sprintf(
			"This revision has failed on %s. Resuming does not try again there, and takes the same revision to further sites.", count(failed, "site")))
	}
	p.Hidden.Set("failed", fmt.Sprint(failedSites(fleet)))
	p.Button = "Resume the fleet"
	resp, err := r.API.ResumeFleet(r.Context(), &kdumgrv1.ResumeFleetRequest{Name: fleet.GetName(), ValidateOnly: true})
	p.addFleetPlan(resp.GetPlan())
	return err
}

func resume(r *request, c confirmed) (string, error) {
	fleet, err := unchangedFleet(r, c)
	if err != nil {
		return "", err
	}
	// A resume accepts the failures so far, so the person must have seen them all.
	if seen := c.number("failed", c.text("failed", "", "")); failedSites(fleet) > seen {
		return "", errStalePlan("The plan had %s, and there are now %d.", count(seen, "failed site"), failedSites(fleet))
	}
	_, err = r.API.ResumeFleet(r.Context(), &kdumgrv1.ResumeFleetRequest{Name: fleet.GetName(), RequestId: c.requestID})
	return fleetURL(fleet.GetName()), err
}

// holdAction holds a site, or else releases it.
func holdAction(held bool) action {
	return action{
		plan: func(r *request, p *plan) error { return planHold(r, p, held) },
		run: func(r *request, c confirmed) (string, error) {
			fleet, err := unchangedFleet(r, c)
			if err != nil {
				return "", err
			}
			req := &kdumgrv1.HoldSiteRequest{Name: fleet.GetName(), ClusterId: r.PathValue("cluster"), Held: held, RequestId: c.requestID}
			_, err = r.API.HoldSite(r.Context(), req)
			return siteURL(req.GetName(), req.GetClusterId()), err
		},
	}
}

func planHold(r *request, p *plan, held bool) error {
	verb, id := "Release", r.PathValue("cluster")
	if held {
		verb = "Hold"
	}
	fleet, err := beginFleetPlan(r, p, verb+" "+id+" in")
	if err != nil {
		return err
	}
	site, err := r.site()
	if err != nil {
		return err
	}
	p.Back.Text, p.Button = id+" in fleet "+fleet.GetName(), verb+" the site"
	switch {
	case held:
		p.say("Rollouts, rollbacks and heals of the fleet pass %s over until it is released. A change that is running finishes.", id)
	case fleet.GetState() == fleetDeleting:
		p.say("The fleet is being deleted, so its release is uninstalled from %s.", id)
	default:
		p.say("Rollouts reach %s again. If its wave has started and the site lacks %s, it gets that with no further approval.", id, revisionOf(fleet))
	}
	for _, wave := range fleet.GetWaves() {
		var notHeld int32
		for _, sites := range wave.GetSitesByState() {
			notHeld += sites
		}
		notHeld -= wave.GetSitesByState()[siteHeld.String()]
		if held && wave.GetName() == site.GetWave() && notHeld == 1 && site.GetState() != siteHeld {
			p.Warnings = append(p.Warnings, "No other site is left in wave "+wave.GetName()+", so rollouts will skip the wave with its tests and its soak.")
		}
	}
	return nil
}

func planFleetRollback(r *request, p *plan) error {
	fleet, err := beginFleetPlan(r, p, "Roll back")
	if err != nil {
		return err
	}
	revisions, err := r.fleetRevisions()
	if err != nil {
		return err
	}
	options := []option{{"", "the last one that completed"}}
	for _, earlier := range revisions {
		if isRollbackTarget(fleet, earlier) {
			options = append(options, revisionOption(earlier.GetRevision(), earlier.GetChartName(), earlier.GetChartVersion(), earlier.GetDescription()))
		}
	}
	revision := p.options.number("revision", p.options.choice("revision", "To revision", options...))
	if p.options.err != nil {
		return p.options.err
	}
	resp, err := r.API.RollbackFleet(r.Context(),
		&kdumgrv1.RollbackFleetRequest{Name: fleet.GetName(), Revision: revision, ExpectedRevision: p.revision, ValidateOnly: true})
	if err != nil {
		return err
	}
	next := resp.GetPlan().GetRevision()
	p.say("The chart and values of revision %d (%s %s) become revision %d.", next.GetRollbackTo(), next.GetChartName(), next.GetChartVersion(), next.GetRevision())
	p.say("The sites that differ are changed at once, with no approval, test, soak or maintenance window. A pause ends.")
	p.say("Change the fleet's file too, or the next apply rolls the present version out again.")
	p.addFleetPlan(resp.GetPlan())
	p.Hidden.Set("revision", fmt.Sprint(next.GetRollbackTo()))
	p.Button, p.AsksWhy = fmt.Sprint("Roll back to revision ", next.GetRollbackTo()), true
	return nil
}

func (p *plan) addFleetPlan(planned *kdumgrv1.FleetPlan) {
	const maxFailuresShown = 10
	failing := siteGroup{Title: "Would fail"}
	for i, failure := range planned.GetFailing() {
		failing.IDs = append(failing.IDs, failure.GetClusterId())
		if i < maxFailuresShown {
			failing.Notes = append(failing.Notes, failure.GetClusterId()+": "+failure.GetError().GetMessage())
		}
	}
	if len(failing.IDs) > 0 {
		p.SiteGroups = append(p.SiteGroups, failing)
	}
	for _, group := range planned.GetGroups() {
		notes := slices.Clone(group.GetWarnings())
		if lost := group.GetLostValues(); len(lost) > 0 {
			notes = append(notes, "Values that would be lost: "+strings.Join(lost, ", "))
		}
		if group.GetDiffsOmitted() {
			notes = append(notes, "The diffs are left out, because the plan has too many.")
		} else if len(group.GetChanges()) == 0 {
			notes = append(notes, "No object changes.")
		}
		p.SiteGroups = append(p.SiteGroups, siteGroup{"To " + wordOf(group.GetAction()), group.GetClusterIds(), notes, group.GetChanges()})
	}
	p.addSites("Offline, and changed once back online", planned.GetOffline())
	p.addSites("Failed, and not tried again", planned.GetFailed())
	p.addSites("Held, and passed over", planned.GetHeld())
	p.addSites("Unchanged", planned.GetUnchanged())
}

func rollBackFleet(r *request, c confirmed) (string, error) {
	req := &kdumgrv1.RollbackFleetRequest{
		Name: r.PathValue("name"), Revision: c.number("revision", c.text("revision", "", "")),
		Description: c.why, ExpectedRevision: c.revision, RequestId: c.requestID,
	}
	if c.err != nil {
		return "", c.err
	}
	_, err := r.API.RollbackFleet(r.Context(), req)
	return fleetURL(req.GetName()), err
}
