package connector

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"helm.sh/helm/v3/pkg/chart"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kdumgr/kdumgr/internal/connector/manifest"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// CheckAdoptable refuses a chart, and the change's post-rendering, unless they give the deployed
// revision again. Generated values and the cluster's version may change a rendering, so it is an error
// only if the chart, the kinds or a selector differ, and otherwise a warning.
func (r *Release) CheckAdoptable(ctx context.Context, archive []byte) error {
	base, err := r.base()
	if err != nil {
		return err
	}
	wanted := Wanted{Archive: archive, Policy: kdumgrv1.ValuesPolicy_VALUES_POLICY_REUSE}
	earlier, err := r.earlier(base, wanted)
	if err != nil {
		return err
	}
	job := r.job(upgrade, wanted, earlier)
	job.Revision = r.history.Origin(base)
	job.Request.M.IsUpgrade = job.Revision > 1
	out, err := r.render(ctx, job)
	if archive == nil && kdu.Is(err, kdu.ChartNotKept) {
		r.Warn("Helm's record lacks the chart's subcharts, so Scale, and Upgrade without a chart, need it: send it with Adopt")
		return nil
	}
	if err != nil {
		return err
	}
	rendered, err := manifest.ParseAll(out.Manifest)
	if err != nil {
		return err
	}
	r.masker.AddSecrets(rendered)
	if why := otherChart(earlier.Chart, out.Chart); why != "" {
		return kdu.FieldErrorf(kdu.ChartMismatch, "chart", "is not the one of revision %d: %s", base.Number, why)
	}
	return r.compareRendering(r.parsed[base], rendered)
}

// otherChart says how two charts differ, as records have them.
func otherChart(recorded, sent json.RawMessage) string {
	var charts [2]chart.Chart
	if json.Unmarshal(recorded, &charts[0]) != nil || json.Unmarshal(sent, &charts[1]) != nil || charts[0].Metadata == nil {
		return "the record holds no readable chart"
	}
	var titles [2]string
	var templates [2]map[string]string
	for i, c := range charts {
		titles[i], templates[i] = c.Name()+" "+c.Metadata.Version, map[string]string{}
		for _, file := range slices.DeleteFunc(c.Templates, func(file *chart.File) bool { return file == nil }) {
			templates[i][file.Name] = string(file.Data)
		}
	}
	if titles[0] != titles[1] {
		return fmt.Sprintf("that is %s, and this is %s", titles[0], titles[1])
	}
	if names := differing(templates[0], templates[1]); len(names) > 0 {
		return "they differ in " + kdu.Enumerate(names, ", ")
	}
	return ""
}

// differing returns the keys that two maps do not agree on.
func differing[V any](a, b map[string]V) []string {
	keys := slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(slices.Collect(maps.Keys(a)), maps.Keys(b)))))
	return slices.DeleteFunc(keys, func(key string) bool { return reflect.DeepEqual(a[key], b[key]) })
}

func (r *Release) compareRendering(deployed, rendered []manifest.Document) error {
	var kinds [2]map[string]int
	var objects [2]map[string]map[string]any
	for i, documents := range [][]manifest.Document{deployed, rendered} {
		kinds[i], objects[i] = map[string]int{}, map[string]map[string]any{}
		for _, document := range documents {
			kinds[i][document.Body.GetKind()]++
			objects[i][document.Body.GetKind()+" "+document.Body.GetName()] = document.Body.Object
		}
	}
	if names := differing(kinds[0], kinds[1]); len(names) > 0 {
		return kdu.FieldErrorf(kdu.ChartMismatch, "chart", "with the release's values it renders %d of the kind %s, and the release has %d",
			kinds[1][names[0]], names[0], kinds[0][names[0]])
	}
	names := differing(objects[0], objects[1])
	for _, name := range names {
		before, _, _ := unstructured.NestedStringMap(objects[0][name], "spec", "selector", "matchLabels")
		after, _, _ := unstructured.NestedStringMap(objects[1][name], "spec", "selector", "matchLabels")
		if labels := differing(before, after); len(labels) > 0 && before != nil && after != nil {
			return kdu.FieldErrorf(kdu.ChartMismatch, "post_render",
				"the selector of %s would differ in %s, and cannot change: send the release's labels, with include_selectors", name, kdu.Enumerate(labels, ", "))
		}
	}
	if len(names) > 0 {
		r.Warn("the next upgrade or scale will change what is generated or was post-rendered in " + kdu.Enumerate(names, ", "))
	}
	return nil
}
