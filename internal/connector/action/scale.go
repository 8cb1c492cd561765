package action

import (
	"context"
	"fmt"
	"maps"

	"github.com/kdumgr/kdumgr/internal/connector/chart/values"
	"github.com/kdumgr/kdumgr/internal/connector/manifest"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// Scale plans the upgrade that sets a resource's replica count in the values, and changes nothing
// that does not depend on the count. archive is the deployed chart, or nil. It refuses a count that the chart ignores.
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
	key, deployedCount, err := values.ReplicaCount(all, resource)
	if err != nil {
		return nil, err
	}
	scaler, err := p.newScaler(ctx, base, archive, key, deployedCount, spec)
	if err != nil {
		return nil, err
	}
	out, err := scaler.render(ctx, count)
	if err != nil {
		return nil, err
	}
	if err := p.keepDeployedHooks(ctx, scaler, deployedCount, out.Hooks); err != nil {
		return nil, err
	}
	d, objects, err := p.planRevision(ctx, upgrade, Content{Archive: archive}, spec, out)
	if err != nil {
		return nil, err
	}
	p.warnOfEngineChange(scaler.base, d.content)

	planned, other := manifest.CountsOf(d.documents), manifest.CountsOf(scaler.deployed)
	if maps.Equal(planned, other) {
		// Either the count is what it was, or the chart ignores it. Rendering another count tells which.
		other, err = scaler.renderCounts(ctx, anotherCount(count))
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

// anotherCount returns a different count that is not 0, because templates often treat 0 as unset.
func anotherCount(count int32) int32 {
	if count < 2 {
		return 2
	}
	return count - 1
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
