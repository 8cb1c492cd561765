package rollout

import (
	"fmt"
	"maps"
	"slices"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

const maxWarnings = 50

// warnings names the parts of the newest revision that match nothing, and what a caller may not expect of it.
func (s *state) warnings() (warnings []string) {
	req := s.spec().Request
	if s.fleet.GetPaused() {
		warnings = append(warnings, "the fleet is paused, so no site starts until it is resumed")
	}
	if pruned := s.newest().GetPrune(); len(pruned) > 0 {
		warnings = append(warnings, "prune uninstalls the release from "+nameSites(pruned))
	}
	if len(s.selected()) == 0 {
		return append(warnings, fmt.Sprintf("selector: no registered cluster among %s matches %q", kdu.Enumerate(req.GetClusters(), ", "), req.GetSelector()))
	}
	warnings = slices.Concat(warnings, s.overrideWarnings(), s.waveWarnings(), s.labelWarnings())
	if len(warnings) > maxWarnings {
		warnings = append(warnings[:maxWarnings], fmt.Sprintf("there are %d more warnings", len(warnings)-maxWarnings))
	}
	return warnings
}

// nameSites returns a text such as "2 sites (a, b)".
func nameSites(ids []string) string {
	return fmt.Sprintf("%s (%s)", countSites(len(ids)), kdu.Enumerate(ids, ", "))
}

func idsOf(sites []*site, matches func(*site) bool) (ids []string) {
	for _, site := range sites {
		if matches(site) {
			ids = append(ids, string(site.ID))
		}
	}
	return ids
}

func (s *state) overrideWarnings() (warnings []string) {
	used := map[int32]bool{}
	for _, site := range s.selected() {
		for _, i := range site.place.Inputs.GetOverrides() {
			used[i] = true
		}
	}
	for i, override := range s.spec().Request.GetOverrides() {
		strangers := slices.DeleteFunc(slices.Clone(override.GetClusterIds()), func(id string) bool { return s.byID[id] != nil && s.byID[id].place.Selected })
		if !used[int32(i)] {
			warnings = append(warnings, fmt.Sprintf("overrides[%d] matches no site", i))
		} else if len(strangers) > 0 {
			warnings = append(warnings, fmt.Sprintf("overrides[%d] names clusters that are not sites: %s", i, kdu.Enumerate(strangers, ", ")))
		}
	}
	return warnings
}

// waveWarnings leaves out the wave "rest" that the request does not name.
func (s *state) waveWarnings() (warnings []string) {
	for i, spec := range s.spec().waves[:len(s.spec().waves)-1] {
		ungrouped := idsOf(s.selected(), func(site *site) bool { return site.place.waveIndex > i && spec.selector.Matches(site.Labels) })
		if len(ungrouped) > 0 {
			warnings = append(warnings, fmt.Sprintf("rollout.waves[%d].group_by: the label %q is missing on %s, so the wave's approval, test and soak do not apply there",
				i, spec.GetGroupBy(), nameSites(ungrouped)))
		}
		for _, w := range s.waves {
			if w.spec.Wave == spec.Wave && s.shownStateOf(w) == waveSkipped && s.stateOf(w) != waveSkipped {
				warnings = append(warnings, fmt.Sprintf("rollout.waves[%d]: the wave %s is passed over, because it has no sites, or only held ones", i, w.name))
			}
		}
	}
	return warnings
}

func (s *state) labelWarnings() (warnings []string) {
	sites, idsByProblem := s.selected(), map[string][]string{}
	label := s.spec().Request.GetRollout().GetWindow().GetTimeZoneLabel()
	if label != "" && !slices.ContainsFunc(sites, func(site *site) bool { return site.Labels[label] != "" }) {
		warnings = append(warnings, fmt.Sprintf("rollout.window.time_zone_label: no site has the label %q, so all use the window's time_zone", label))
	}
	for _, site := range sites {
		if problem := site.place.Problem; problem != "" {
			idsByProblem[problem] = append(idsByProblem[problem], string(site.ID))
		}
	}
	for _, problem := range slices.Sorted(maps.Keys(idsByProblem)) {
		warnings = append(warnings, nameSites(idsByProblem[problem])+" will fail: "+problem)
	}
	return warnings
}
