package cli

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

const (
	// sitesPerPage is the API's largest page. The server reads all of a fleet's sites for each page.
	sitesPerPage = 1000
	// maxSitesInStatus keeps a status on one screen.
	maxSitesInStatus = 20
)

func (s *session) fleetStatusCommand() *cobra.Command {
	var follow followFlags
	var listSites bool
	sites := &kdumgrv1.ListSitesRequest{PageSize: sitesPerPage}
	const short = "Show what a fleet's rollout is waiting for, its waves, and the sites that need attention"
	cmd := s.newCommand("status NAME", short, cobra.ExactArgs(1), func(args []string) error {
		sites.Name = args[0]
		s.translator.target = targetOf(sites)
		listSites = listSites || len(sites.GetStates()) > 0 || sites.GetWave() != "" || sites.GetSelector() != ""
		switch {
		case listSites && follow.watch:
			return errors.New("--watch follows the whole fleet: leave out --sites, --state, --wave and --selector")
		case follow.maxWait != 0 && !follow.watch:
			return errors.New("--max-wait needs --watch")
		case listSites:
			return call(s, sites, allPages(s.ListSites), func(resp *kdumgrv1.ListSitesResponse) { s.printSites("", resp.GetSites()) })
		}
		resp, err := s.GetFleet(s.ctx, &kdumgrv1.GetFleetRequest{Name: args[0]})
		if err != nil {
			return err
		}
		if follow.watch {
			return s.followRollout(resp, follow)
		}
		return s.printFleetStatus(resp)
	})
	flags := cmd.Flags()
	flags.BoolVarP(&follow.watch, "watch", "w", false, "follow the rollout until it is complete or has halted")
	flags.DurationVar(&follow.maxWait, "max-wait", 0, maxWaitUsage)
	flags.BoolVar(&listSites, "sites", false, "list all the sites instead")
	flags.Var(enumListFlag[kdumgrv1.SiteState]{&sites.States}, "state",
		"list the sites in one of these states: "+listEnumWords(kdumgrv1.SiteState(0).Descriptor()))
	flags.StringVar(&sites.Wave, "wave", "", "list the sites of the wave with this `name`")
	flags.StringVarP(&sites.Selector, "selector", "l", "", "list the sites whose cluster's labels match this `selector`")
	return s.withFleet(cmd)
}

// printFleetStatus prints a response in the format of --output, or else its fleet with the sites that need attention.
func (s *session) printFleetStatus(resp fleetResponse) error {
	if s.format != formatText {
		return s.print(resp, func() {})
	}
	fleet := resp.GetFleet()
	listed, err := allPages(s.ListSites)(s.ctx, &kdumgrv1.ListSitesRequest{Name: fleet.GetName(), PageSize: sitesPerPage})
	if err != nil {
		return err
	}
	sites := sitesThatNeedAttention(listed.GetSites())

	s.printFleetHeading(fleet, sites)
	s.printFleetCounts(fleet)
	if len(fleet.GetWaves()) > 0 && fleet.GetState() != fleetDeleting {
		s.printf("\n")
		s.printWaves(fleet)
	}
	if len(sites) > 0 {
		s.printf("\n")
		s.printSites(fleet.GetReleaseName(), sites[:min(len(sites), maxSitesInStatus)])
	}
	if more := len(sites) - maxSitesInStatus; more > 0 {
		s.printf("and %d more: %s\n", more, s.translator.forFleet(fleet).command("ListSites"))
	}
	s.printf("\n")
	s.printNextSteps(fleet, listed.GetSites())
	return nil
}

// printFleetBriefly prints a fleet's state, and what to type next.
func (s *session) printFleetBriefly(fleet *kdumgrv1.Fleet) {
	s.printFleetHeading(fleet, nil)
	s.printNextSteps(fleet, nil)
}

// printFleetHeading looks among sites for the one whose error the fleet's message quotes, since that error may suggest commands.
func (s *session) printFleetHeading(fleet *kdumgrv1.Fleet, sites []*kdumgrv1.Site) {
	var quoted *kdumgrv1.Site
	if i := slices.IndexFunc(sites, func(site *kdumgrv1.Site) bool {
		return isFailed(site) && strings.HasSuffix(fleet.GetMessage(), site.GetMessage())
	}); i >= 0 {
		quoted = sites[i]
	}
	s.printf("fleet %s: %s, revision %d, %s\n", bold(fleet.GetName()), enumWord(fleet.GetState()), fleet.GetRevision(), fleetChart(fleet))
	s.printf("%s\n", oneLine(s.translator.forSite(fleet.GetReleaseName(), quoted).warningText(fleet.GetMessage())))
}

func (s *session) printFleetCounts(fleet *kdumgrv1.Fleet) {
	s.printf("sites: %s\n", cmp.Or(describeCounts[kdumgrv1.SiteState](fleet.GetSitesByState()), "none"))
	if conditions := describeCounts[kdumgrv1.Condition](fleet.GetSitesByCondition()); conditions != "" {
		s.printf("conditions: %s\n", conditions)
	}
	var versions []string
	for _, version := range slices.Sorted(maps.Keys(fleet.GetSitesByChartVersion())) {
		versions = append(versions, fmt.Sprintf("%d on %s", fleet.GetSitesByChartVersion()[version], oneLine(version)))
	}
	if len(versions) > 0 {
		s.printf("versions: %s\n", strings.Join(versions, ", "))
	}
}

func (s *session) printWaves(fleet *kdumgrv1.Fleet) {
	printTable(s, "WAVE STATE APPROVAL SITES", fleet.GetWaves(), func(wave *kdumgrv1.WaveStatus) []string {
		state := enumWord(wave.GetState())
		if wave.GetState() == kdumgrv1.WaveState_WAVE_STATE_RUNNING && (fleet.GetState() == fleetHalted || fleet.GetState() == fleetPaused) {
			state = enumWord(fleet.GetState())
		}
		var approval string
		if wave.GetApprovedBy() != "" {
			approval = "by " + wave.GetApprovedBy()
		} else if wave.GetApproval() {
			approval = "needed"
		}
		return []string{wave.GetName(), state, approval, describeCounts[kdumgrv1.SiteState](wave.GetSitesByState())}
	})
}

// printSites prints a table of sites. releaseName is for the commands that their messages suggest, and may be empty.
func (s *session) printSites(releaseName string, sites []*kdumgrv1.Site) {
	printTable(s, "SITE WAVE STATE REVISION VERSION CONDITION MESSAGE", sites, func(site *kdumgrv1.Site) []string {
		observed := site.GetObserved()
		var revision string
		if site.GetFleetRevision() != 0 {
			revision = fmt.Sprint(site.GetFleetRevision())
		}
		condition := enumWord(observed.GetCondition())
		if observed.GetDrifted() {
			condition += ",drifted"
		}
		message := site.GetMessage()
		if message == "" || isBroken(site) && site.GetState() == kdumgrv1.SiteState_SITE_STATE_WAITING {
			message = observed.GetMessage()
		}
		return []string{
			site.GetClusterId(), site.GetWave(), enumWord(site.GetState()), revision, observed.GetChartVersion(), condition,
			s.translator.forSite(releaseName, site).warningText(message),
		}
	})
}

func isFailed(site *kdumgrv1.Site) bool {
	return site.GetState() == kdumgrv1.SiteState_SITE_STATE_FAILED
}

func isBroken(site *kdumgrv1.Site) bool {
	observed := site.GetObserved()
	return observed.GetDrifted() ||
		observed.GetCondition() == kdumgrv1.Condition_CONDITION_DEGRADED || observed.GetCondition() == kdumgrv1.Condition_CONDITION_MISSING
}

// sitesThatNeedAttention returns the failed sites, then the broken ones, and then those that rollouts do not reach.
func sitesThatNeedAttention(sites []*kdumgrv1.Site) []*kdumgrv1.Site {
	notReached := []kdumgrv1.SiteState{
		kdumgrv1.SiteState_SITE_STATE_OFFLINE, kdumgrv1.SiteState_SITE_STATE_HELD, kdumgrv1.SiteState_SITE_STATE_UNSELECTED,
	}
	var failed, broken, others []*kdumgrv1.Site
	for _, site := range sites {
		switch {
		case isFailed(site):
			failed = append(failed, site)
		case isBroken(site), site.GetChangedDirectly():
			broken = append(broken, site)
		case slices.Contains(notReached, site.GetState()):
			others = append(others, site)
		}
	}
	return slices.Concat(failed, broken, others)
}

func fleetChart(fleet *kdumgrv1.Fleet) string {
	return oneLine(joinChartAndVersion(fleet.GetChartName(), fleet.GetChartVersion()))
}

// describeCounts returns counts by the names of an enum's values as "2 waiting, 37 current", in the enum's order.
func describeCounts[E apiEnum](counts map[string]int32) string {
	enum := E(0).Descriptor()
	var parts []string
	for i := 1; i < enum.Values().Len(); i++ {
		value := enum.Values().Get(i)
		if count := counts[string(value.Name())]; count > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", count, wordOf(enum, value)))
		}
	}
	return strings.Join(parts, ", ")
}
