package render

import (
	"encoding/json"
	"strings"

	"helm.sh/helm/v3/pkg/chartutil"

	"github.com/kdumgr/kdumgr/internal/connector/chart/values"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Previous is what an upgrade may take from the revision that it starts from. It is zero for an install.
type Previous struct {
	Policy kdumgrv1.ValuesPolicy
	// Values and Chart are as the revision's record has them.
	Values, Chart json.RawMessage
	// Manifest is needed only if the chart is to be taken from the record.
	Manifest  string
	Sensitive values.Keys
}

// prepare settles the values (given, over what the policy keeps, over the chart's defaults), and
// leaves only the subcharts that they enable.
func (c *loaded) prepare(given values.Values, earlier Previous) error {
	kept, err := c.keep(earlier)
	if err != nil {
		return err
	}
	given = chartutil.MergeTables(values.Copy(given), values.Copy(kept))
	if err := chartutil.ProcessDependenciesWithMerge(c.chart, given); err != nil {
		return misfit(err)
	}
	if len(kept) > 0 {
		defaults, err := chartutil.CoalesceValues(c.chart, nil)
		if err != nil {
			return misfit(err)
		}
		values.DropUnset(given, kept, defaults)
	}
	c.given = given
	return nil
}

// keep returns the earlier values that the policy keeps. For REUSE it also gives the chart the
// earlier chart's defaults.
func (c *loaded) keep(earlier Previous) (values.Values, error) {
	if earlier.Policy == kdumgrv1.ValuesPolicy_VALUES_POLICY_REPLACE {
		return values.Values{}, nil
	}
	kept, err := values.FromJSON(earlier.Values)
	if err != nil {
		return nil, kdu.Errorf(kdu.ReleaseCorrupt, "the release's record holds no readable values")
	}
	if earlier.Policy == kdumgrv1.ValuesPolicy_VALUES_POLICY_REUSE {
		old, err := decodeRecorded(earlier.Chart)
		if err != nil {
			return nil, err
		}
		// Helm folds the earlier values into these defaults, from where no later policy could drop them.
		c.chart.Values = old.Values
	}
	return kept, nil
}

// misfit reports a subchart whose values are not a map. Helm's message goes on to print them.
func misfit(err error) error {
	if subchart, ok := strings.CutPrefix(err.Error(), "type mismatch on "); ok {
		subchart, _, _ = strings.Cut(subchart, ":")
		return kdu.FieldErrorf(kdu.InvalidValues, "values", "%s is a subchart, so its values must be a map", subchart)
	}
	return kdu.FieldErrorf(kdu.InvalidValues, "values", "%v", err)
}
