package render

import (
	"encoding/json"
	"slices"
	"strings"

	"helm.sh/helm/v3/pkg/chartutil"

	"github.com/kdumgr/kdumgr/internal/connector/chart/engine"
	"github.com/kdumgr/kdumgr/internal/connector/chart/values"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Previous is what an upgrade may take from the revision that it starts from. It is zero for an install.
type Previous struct {
	Policy kdumgrv1.ValuesPolicy
	// Values and Chart are the JSON from the revision's release Secret.
	Values, Chart json.RawMessage
	// Manifest is needed only if the job has no archive.
	Manifest  string
	Sensitive values.Keys
	// HelmVersion is the engine that rendered the revision.
	HelmVersion kdu.HelmVersion
}

// mergeLayers merges the request's own values.
func mergeLayers(job Job, depth kdu.Limit[int]) (values.Merged, error) {
	if job.Request.M.GetHelmValues() {
		return values.MergeAsHelm(job.Request.M.GetValues(), depth, engine.For(job.helmVersion()).ReadValues)
	}
	return values.Merge(job.Request.M.GetValues(), depth)
}

// mergeValues merges the request's values over the previous values that the policy keeps. It then removes
// the subcharts that the values disable.
func (c *loadedChart) mergeValues(requested values.Values, previous Previous) error {
	reused, err := c.applyValuesPolicy(previous)
	if err != nil {
		return err
	}
	userValues := chartutil.MergeTables(values.Copy(requested), values.Copy(reused))
	if err := c.engine.ProcessDependencies(c.chart, userValues); err != nil {
		return valuesError(err)
	}
	if len(reused) > 0 {
		defaults, err := c.engine.Coalesce(c.chart, nil)
		if err != nil {
			return valuesError(err)
		}
		values.DropUnset(userValues, reused, defaults)
	}
	c.userValues = userValues
	return nil
}

// mergeValuesAsHelm is mergeValues with the results of `helm upgrade`.
func (c *loadedChart) mergeValuesAsHelm(requested values.Values, previous Previous) error {
	var reused values.Values
	if len(previous.Values) > 0 && json.Unmarshal(previous.Values, &reused) != nil {
		return errUnreadableValues
	}
	c.userValues = requested
	switch previous.Policy {
	case kdumgrv1.ValuesPolicy_VALUES_POLICY_REPLACE:
	case kdumgrv1.ValuesPolicy_VALUES_POLICY_KEEP_IF_EMPTY:
		c.userValues = values.Copy(reused)
	case kdumgrv1.ValuesPolicy_VALUES_POLICY_REUSE:
		previousChart, err := decodeStoredChart(previous.Chart)
		if err != nil {
			return err
		}
		c.chart.Values, err = c.engine.Coalesce(previousChart, reused)
		if err != nil {
			return valuesError(err)
		}
		c.userValues = chartutil.CoalesceTables(requested, reused)
	default:
		c.userValues = chartutil.CoalesceTables(requested, reused)
	}
	if err := c.engine.ProcessDependencies(c.chart, c.userValues); err != nil {
		return valuesError(err)
	}
	return nil
}

// keysNotInFiles returns the keys of the previous values that the request lacks. It returns none for a request without a values
// file, because a caller who only sets single keys expects the others to stay.
func keysNotInFiles(job Job, previous, requested values.Values) []string {
	isFile := func(layer *kdumgrv1.ValuesLayer) bool {
		_, ok := layer.GetSource().(*kdumgrv1.ValuesLayer_Yaml)
		return ok
	}
	if !slices.ContainsFunc(job.Request.M.GetValues(), isFile) {
		return nil
	}
	return values.MissingKeys(previous, requested)
}

// keptKeys returns the first of the previous values' keys that the merged values still have.
func keptKeys(keys []string, previous, merged values.Values) []string {
	const maxListed = 200
	if len(keys) == 0 {
		return nil
	}
	dropped := map[string]bool{}
	for _, key := range values.MissingKeys(previous, merged) {
		dropped[key] = true
	}
	kept := slices.DeleteFunc(keys, func(key string) bool { return dropped[key] })
	return kept[:min(len(kept), maxListed)]
}

var errUnreadableValues = kdu.Errorf(kdu.ReleaseCorrupt, "the values in the release Secret cannot be read")

// applyValuesPolicy returns the previous values that the policy keeps. For REUSE it also replaces the
// chart's defaults with those of the previous chart.
func (c *loadedChart) applyValuesPolicy(previous Previous) (values.Values, error) {
	if previous.Policy == kdumgrv1.ValuesPolicy_VALUES_POLICY_REPLACE {
		return values.Values{}, nil
	}
	reused, err := values.FromJSON(previous.Values)
	if err != nil {
		return nil, errUnreadableValues
	}
	if previous.Policy == kdumgrv1.ValuesPolicy_VALUES_POLICY_REUSE {
		previousChart, err := decodeStoredChart(previous.Chart)
		if err != nil {
			return nil, err
		}
		// Helm also merges the previous values into these defaults. kdumgr does not, because no later upgrade could drop them from there.
		c.chart.Values = previousChart.Values
	}
	return reused, nil
}

// valuesError converts an error from Helm's merging. It rewords the error for a subchart whose values are
// not a map, because Helm's message quotes the values.
func valuesError(err error) error {
	if rest, ok := strings.CutPrefix(err.Error(), "type mismatch on "); ok {
		subchart, _, _ := strings.Cut(rest, ":")
		return kdu.FieldErrorf(kdu.InvalidValues, "values", "%s is a subchart, so its values must be a map", subchart)
	}
	return kdu.FieldErrorf(kdu.InvalidValues, "values", "%v", err)
}
