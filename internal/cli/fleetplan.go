package cli

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"

	"github.com/fatih/color"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// siteList is a part of a plan that only names sites.
type siteList struct {
	// word is for the plan's last line, and meaning for the list's heading.
	word, meaning string
	ids           []string
}

// printFleetPlan prints each distinct diff once, then the other sites, the waves, and a summary.
// releaseName is for the commands that the plan's messages suggest, and may be empty.
func (s *session) printFleetPlan(releaseName string, plan *kdumgrv1.FleetPlan) {
	if revision := plan.GetRevision(); revision.GetRollbackTo() != 0 {
		s.printf("rollback to revision %d, %s\n\n", revision.GetRollbackTo(), oneLine(joinChartAndVersion(revision.GetChartName(), revision.GetChartVersion())))
	}
	var summary []string
	for _, group := range plan.GetGroups() {
		s.printSiteGroup(releaseName, group)
	}
	// Many groups may have the same action, so the summary adds them up.
	for _, action := range []kdumgrv1.SiteAction{
		kdumgrv1.SiteAction_SITE_ACTION_INSTALL, kdumgrv1.SiteAction_SITE_ACTION_UPGRADE,
		kdumgrv1.SiteAction_SITE_ACTION_ADOPT, kdumgrv1.SiteAction_SITE_ACTION_UNINSTALL,
	} {
		if count := countSitesWithAction(plan, action); count > 0 {
			summary = append(summary, fmt.Sprintf("%d to %s", count, enumWord(action)))
		}
	}
	if failing := plan.GetFailing(); len(failing) > 0 {
		s.printFailingSites(releaseName, failing)
		summary = append(summary, fmt.Sprintf("%d failing", len(failing)))
	}
	for _, list := range []siteList{
		{"unchanged", "unchanged", plan.GetUnchanged()},
		{"offline", "offline, and not planned", plan.GetOffline()},
		{"failed", "failed, and not tried again", plan.GetFailed()},
		{"held", "held", plan.GetHeld()},
		{"unselected", "no longer selected, and the release stays", plan.GetUnselected()},
	} {
		if len(list.ids) > 0 {
			s.printSitesHeading(list.meaning, list.ids)
			summary = append(summary, fmt.Sprintf("%d %s", len(list.ids), list.word))
		}
	}
	// A drifted site is also in one of the parts above, so the summary does not count it again.
	if len(plan.GetDrifted()) > 0 {
		s.printSitesHeading("drifted", plan.GetDrifted())
	}
	if len(plan.GetWaves()) > 0 {
		s.printf("\n")
		s.printPlannedWaves(plan.GetWaves())
	}
	if plan.GetWindow() != nil {
		s.printf("window: %s\n", oneLine(describeWindow(plan.GetWindow())))
	}
	s.printf("\nsites: %s\n", cmp.Or(strings.Join(summary, ", "), "none"))
}

func describeWindow(window *kdumgrv1.Window) string {
	zone := cmp.Or(window.GetTimeZone(), "UTC")
	if label := window.GetTimeZoneLabel(); label != "" {
		zone = fmt.Sprintf("the time zone of each site's label %s, or else %s", label, zone)
	}
	days := cmp.Or(strings.Join(window.GetDays(), ", "), "every day")
	return fmt.Sprintf("%s from %s for %s, in %s", days, window.GetStart(), window.GetDuration().AsDuration(), zone)
}

func countSitesWithAction(plan *kdumgrv1.FleetPlan, action kdumgrv1.SiteAction) int {
	count := 0
	for _, group := range plan.GetGroups() {
		if group.GetAction() == action {
			count += len(group.GetClusterIds())
		}
	}
	return count
}

// printSitesHeading prints a line such as "== 2 sites: upgrade (s01, s02)".
func (s *session) printSitesHeading(what string, ids []string) {
	noun := "sites"
	if len(ids) == 1 {
		noun = "site"
	}
	s.printf("%s (%s)\n", bold(fmt.Sprintf("== %d %s: %s", len(ids), noun, what)), abbreviate(ids))
}

func (s *session) printSiteGroup(releaseName string, group *kdumgrv1.SiteGroup) {
	ids := group.GetClusterIds()
	s.printSitesHeading(enumWord(group.GetAction()), ids)
	first := &kdumgrv1.Site{ClusterId: optionalArg(ids, 0)}
	s.printWarnings(s.translator.forSite(releaseName, first), group.GetWarnings())
	s.printLostValues(group.GetLostValues())
	switch {
	case group.GetDiffsOmitted():
		s.printf("the diff is left out, because the plan is too large\n")
	case len(group.GetChanges()) == 0:
		s.printf("no object would change\n")
	default:
		if len(ids) > 1 {
			s.printf("as on %s:\n", first.GetClusterId())
		}
		s.printChanges(group.GetChanges())
	}
	s.printf("\n")
}

func (s *session) printLostValues(keys []string) {
	if len(keys) > 0 {
		s.printf("%s %s\n", color.YellowString("values that would be lost:"), oneLine(strings.Join(keys, ", ")))
	}
}

// nameWords finds the words of a message that could be a cluster's id or a namespace.
var nameWords = regexp.MustCompile(`[-\w.]*\w`)

// printFailingSites prints the first distinct errors, each with its sites. It only names the sites that have further errors.
// Two errors are the same if they differ only in their sites' ids and namespaces.
func (s *session) printFailingSites(releaseName string, failing []*kdumgrv1.SiteFailure) {
	var causes []string
	idsByCause, firstText := map[string][]string{}, map[string]string{}
	for _, failure := range failing {
		id := failure.GetClusterId()
		t := s.translator.forSite(releaseName, &kdumgrv1.Site{ClusterId: id, Namespace: failure.GetNamespace()})
		text := fmt.Sprintf("%s (%s)", t.errorText(failure.GetError()), failure.GetError().GetReason())
		cause := nameWords.ReplaceAllStringFunc(text, func(word string) string {
			if word == id || word == failure.GetNamespace() {
				return ""
			}
			return word
		})
		if idsByCause[cause] == nil {
			causes, firstText[cause] = append(causes, cause), text
		}
		idsByCause[cause] = append(idsByCause[cause], id)
	}
	const maxCauses = 20
	var others []string
	for i, cause := range causes {
		if i >= maxCauses {
			others = append(others, idsByCause[cause]...)
			continue
		}
		s.printSitesHeading("would fail", idsByCause[cause])
		if ids := idsByCause[cause]; len(ids) > 1 && firstText[cause] != cause {
			s.printf("as on %s:\n", ids[0])
		}
		s.printf("%s\n\n", color.RedString("%s", firstText[cause]))
	}
	if len(others) > 0 {
		s.printSitesHeading("would fail with other errors, which -o json shows", others)
	}
}

func (s *session) printPlannedWaves(waves []*kdumgrv1.PlannedWave) {
	printTable(s, "WAVE APPROVAL TEST SOAK PARALLEL SITES", waves, func(wave *kdumgrv1.PlannedWave) []string {
		var soak, sites string
		if duration := wave.GetSoak().AsDuration(); duration > 0 {
			soak = duration.String()
		}
		if ids := wave.GetClusterIds(); len(ids) > 0 {
			sites = fmt.Sprintf("%d (%s)", len(ids), abbreviate(ids))
		}
		return []string{wave.GetName(), yesOrNo(wave.GetApproval()), yesOrNo(wave.GetTest()), soak, fmt.Sprint(wave.GetMaxParallel()), sites}
	})
}

// abbreviate joins the first items of a list, and counts the others.
func abbreviate(items []string) string {
	const maxShown = 8
	if len(items) <= maxShown {
		return strings.Join(items, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(items[:maxShown], ", "), len(items)-maxShown)
}
