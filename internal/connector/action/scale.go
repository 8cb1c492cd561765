package action

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"

	"github.com/kdumgr/kdumgr/internal/connector/chart/values"
	"github.com/kdumgr/kdumgr/internal/connector/manifest"
	"github.com/kdumgr/kdumgr/internal/connector/storage"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Scale plans the upgrade that sets a resource's replica count in the values, and changes no other value
// or default. archive is the deployed chart, or nil. It refuses a count that the chart ignores.
func (p Planner) Scale(ctx context.Context, archive *kdu.Blob, resource string, count int32, spec Spec) (*DeployPlan, error) {
	s := p.release.state
	base, err := p.base()
	if err != nil {
		return nil, err
	}
	all, err := s.AllValues(ctx, base, archive)
	if err != nil {
		return nil, err
	}
	key, _, err := values.ReplicaCount(all, resource)
	if err != nil {
		return nil, err
	}
	d, objects, err := p.renderUpgrade(ctx, contentWithCount(archive, key, count), spec)
	if err != nil {
		return nil, err
	}

	deployed, err := s.Documents(base)
	if err != nil {
		return nil, err
	}
	planned, other := manifest.CountsOf(d.documents), manifest.CountsOf(deployed)
	if maps.Equal(planned, other) {
		// Either the count is what it was, or the chart ignores it. Rendering another count tells which.
		other, err = p.renderCounts(ctx, base, contentWithCount(archive, key, anotherCount(count)), spec)
		// A chart that refuses the other count does read the value. other is then nil.
		if err != nil && !kdu.Is(err, kdu.SchemaViolation) && !kdu.Is(err, kdu.TemplateError) {
			return nil, err
		}
	}
	if other != nil && maps.Equal(planned, other) {
		return nil, values.NotScalable(all,
			fmt.Sprintf("%s changes no workload: its part of the chart may be disabled, or left to an autoscaler", key))
	}
	if count == 0 {
		if err := checkScaledToZero(key, planned, other); err != nil {
			return nil, err
		}
	}

	d.result.Scaled = nil
	for i, document := range d.documents {
		replicas := manifest.Count{Object: document.UnresolvedRef().String(), Path: manifest.ReplicasPath}
		if otherCount, found := other[replicas]; found && otherCount != planned[replicas] {
			d.result.Scaled = append(d.result.Scaled, objects[i].ID().String())
		}
	}
	if err := d.compareAndCheck(ctx, objects); err != nil {
		return nil, err
	}
	return d, nil
}

func contentWithCount(archive *kdu.Blob, key values.Path, count int32) Content {
	// Nested maps around one number can always be encoded.
	text, _ := json.Marshal(key.Tree(count))
	layer := &kdumgrv1.ValuesLayer{Source: &kdumgrv1.ValuesLayer_Yaml{Yaml: string(text)}}
	return Content{Archive: archive, ValuesPolicy: kdumgrv1.ValuesPolicy_VALUES_POLICY_REUSE, Values: []*kdumgrv1.ValuesLayer{layer}}
}

// anotherCount returns a different count that is not 0, because templates often treat 0 as unset.
func anotherCount(count int32) int32 {
	if count < 2 {
		return 2
	}
	return count - 1
}

// renderCounts returns the replica counts that an upgrade with the content would have.
func (p Planner) renderCounts(ctx context.Context, base *storage.Revision, content Content, spec Spec) (manifest.Counts, error) {
	previous, err := p.previous(base, content)
	if err != nil {
		return nil, err
	}
	out, err := p.release.render(ctx, p.renderJob(upgrade, content, spec, previous))
	if err != nil {
		return nil, err
	}
	documents, err := manifest.ParseAll(out.Manifest)
	if err != nil {
		return nil, err
	}
	return manifest.CountsOf(documents), nil
}

// checkScaledToZero refuses a chart that treats a count of 0 as unset, as `default 1` does. planned has
// the counts with the key at 0, and other the counts with another value.
func checkScaledToZero(key values.Path, planned, other manifest.Counts) error {
	var notZero error
	for count, before := range other {
		switch after := planned[count]; {
		case after == before:
		case after == 0:
			return nil
		case count.Path == manifest.ReplicasPath:
			notZero = kdu.FieldErrorf(kdu.NotScalable, "replicas",
				"with %s at 0 the chart gives %s a count of %d: its template treats 0 as unset", key, count.Object, after)
		}
	}
	return notZero
}
