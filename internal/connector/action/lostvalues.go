package action

import (
	"github.com/kdumgr/kdumgr/internal/connector/chart/values"
	"github.com/kdumgr/kdumgr/internal/kdu"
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
	return values.MissingKeys(before, after)
}

// KeptValues returns the keys of the earlier values that stay although the request's values files lack them, sorted.
func (d *DeployPlan) KeptValues() []string {
	const maxKeyBytes = 256
	var keys []string
	for _, key := range d.keptValues {
		keys = append(keys, kdu.Shorten(d.release.state.Masker.Text(key), maxKeyBytes))
	}
	return keys
}
