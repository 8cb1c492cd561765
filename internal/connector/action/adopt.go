package action

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"helm.sh/helm/v3/pkg/chart"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/connector/manifest"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// CheckAdoptable checks that a chart, with the spec's post-rendering, renders the deployed revision
// again. Generated values and the cluster's version may change a render. So it is an error only if the
// chart, the kinds or a selector differ, and any other difference is a warning.
func (p Planner) CheckAdoptable(ctx context.Context, archive *kdu.Blob, spec Spec) error {
	r, s := p.release, p.release.state
	base, err := p.base()
	if err != nil {
		return err
	}
	content := Content{Archive: archive, ValuesPolicy: kdumgrv1.ValuesPolicy_VALUES_POLICY_REUSE}
	previous, err := p.previous(base, content)
	if err != nil {
		return err
	}
	job := p.renderJob(upgrade, content, spec, previous)
	job.Revision = s.Storage.Origin(base)
	job.Request.M.IsUpgrade = job.Revision > 1
	out, err := r.render(ctx, job)
	if archive == nil && kdu.Is(err, kdu.ChartNotKept) {
		r.Reporter.Warn("Helm's release Secret lacks the chart's subcharts, so the instance cannot be scaled, " +
			"or upgraded without a chart: send the chart with Adopt")
		return nil
	}
	if err != nil {
		return err
	}
	documents, err := manifest.ParseAll(out.Manifest)
	if err != nil {
		return err
	}
	s.Masker.AddSecrets(documents)

	if difference := chartDifference(previous.Chart, out.Chart); difference != "" {
		return kdu.FieldErrorf(kdu.ChartMismatch, "chart", "is not the chart of revision %d: %s", base.Number, difference)
	}
	deployed, err := s.Documents(base)
	if err != nil {
		return err
	}
	differing, err := compareManifests(deployed, documents)
	if err != nil {
		return err
	}
	if len(differing) > 0 {
		r.Reporter.Warn("the next upgrade will change generated or post-rendered fields, or the text of numbers, in " + kdu.Enumerate(differing, ", "))
	}
	return nil
}

// chartDifference says how two charts differ, or returns "". Both are in the form that a release Secret stores.
func chartDifference(storedJSON, sentJSON json.RawMessage) string {
	var stored, sent chart.Chart
	if json.Unmarshal(storedJSON, &stored) != nil || json.Unmarshal(sentJSON, &sent) != nil || stored.Metadata == nil {
		return "the chart in the release Secret cannot be decoded"
	}
	if stored.Name() != sent.Name() || stored.Metadata.Version != sent.Metadata.Version {
		return fmt.Sprintf("the release has %s %s, and this is %s %s",
			stored.Name(), stored.Metadata.Version, sent.Name(), sent.Metadata.Version)
	}
	if names := differingKeys(templatesOf(&stored), templatesOf(&sent)); len(names) > 0 {
		return "they differ in " + kdu.Enumerate(names, ", ")
	}
	return ""
}

func templatesOf(c *chart.Chart) map[string]string {
	templates := map[string]string{}
	for _, file := range c.Templates {
		if file != nil {
			templates[file.Name] = string(file.Data)
		}
	}
	return templates
}

// differingKeys returns, sorted, the keys for which two maps have different values.
func differingKeys[V any](a, b map[string]V) []string {
	keys := slices.AppendSeq(slices.Collect(maps.Keys(a)), maps.Keys(b))
	slices.Sort(keys)
	return slices.DeleteFunc(slices.Compact(keys), func(key string) bool { return reflect.DeepEqual(a[key], b[key]) })
}

// compareManifests returns the objects that differ. It returns an error if the manifests do not have the
// same number of objects of each kind, or if a selector differs, because selectors are immutable.
func compareManifests(deployed, rendered []manifest.Document) (differing []string, err error) {
	deployedKinds, deployedObjects := indexDocuments(deployed)
	renderedKinds, renderedObjects := indexDocuments(rendered)
	if kinds := differingKeys(deployedKinds, renderedKinds); len(kinds) > 0 {
		return nil, kdu.FieldErrorf(kdu.ChartMismatch, "chart",
			"with the release's values it renders %d of the kind %s, and the release has %d",
			renderedKinds[kinds[0]], kinds[0], deployedKinds[kinds[0]])
	}
	differing = differingKeys(deployedObjects, renderedObjects)
	for _, name := range differing {
		before, after := selectorOf(deployedObjects[name]), selectorOf(renderedObjects[name])
		if labels := differingKeys(before, after); len(labels) > 0 && before != nil && after != nil {
			return nil, kdu.FieldErrorf(kdu.ChartMismatch, "post_render",
				"the selector of %s would differ in %s, and cannot change: "+
					"add the labels that the release has to post_render, and set include_selectors",
				name, kdu.Enumerate(labels, ", "))
		}
	}
	return differing, nil
}

// indexDocuments returns how many objects there are of each kind, and the objects by kind and name.
func indexDocuments(documents []manifest.Document) (map[string]int, map[string]*kube.Object) {
	kinds, objects := map[string]int{}, map[string]*kube.Object{}
	for _, document := range documents {
		kinds[document.Body.GetKind()]++
		objects[document.Body.GetKind()+" "+document.Body.GetName()] = document.Body
	}
	return kinds, objects
}

func selectorOf(object *kube.Object) map[string]string {
	if object == nil {
		return nil
	}
	selector, _, _ := unstructured.NestedStringMap(object.Object, "spec", "selector", "matchLabels")
	return selector
}
