package action

import (
	"maps"
	"slices"

	"github.com/kdumgr/kdumgr/internal/connector/chart/values"
)

// LostValues returns the keys of the values that the deployed revision has and the planned one lacks, sorted.
func (d *DeployPlan) LostValues() []string {
	deployed := d.release.state.Storage.Deployed()
	if deployed == nil {
		return nil
	}
	content, err := deployed.Content()
	if err != nil {
		return nil
	}
	// Values that cannot be decoded have no keys to name.
	before, _ := values.FromJSON(content.Values)
	after, _ := values.FromJSON(d.content.Values)
	return lostKeys("", before, after)
}

// lostKeys treats a list as one value, as merging does.
func lostKeys(prefix string, before, after map[string]any) (lost []string) {
	for _, key := range slices.Sorted(maps.Keys(before)) {
		kept, isKept := after[key]
		inner, _ := before[key].(map[string]any)
		keptInner, _ := kept.(map[string]any)
		if len(inner) > 0 {
			lost = append(lost, lostKeys(prefix+key+".", inner, keptInner)...)
		} else if !isKept {
			lost = append(lost, prefix+key)
		}
	}
	return lost
}
