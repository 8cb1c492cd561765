package connector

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

// ReplicaCount returns a revision's count under a resource, and its key. archive is its chart, if that is kept.
func (r *Release) ReplicaCount(ctx context.Context, id RevisionID, archive []byte, resource string) (key string, count int32, err error) {
	all, err := r.allValues(ctx, r.history.Find(int(id.Number)), archive)
	if err != nil {
		return "", 0, err
	}
	path, count, err := values.ReplicaCount(all, resource)
	return path.String(), count, err
}

// PlanScale plans the upgrade that sets a replica count, and changes no other value or default.
func (r *Release) PlanScale(ctx context.Context, archive []byte, resource string, count int32) (*Plan, error) {
	base, err := r.base()
	if err != nil {
		return nil, err
	}
	all, err := r.allValues(ctx, base, archive)
	if err != nil {
		return nil, err
	}
	key, _, err := values.ReplicaCount(all, resource)
	if err != nil {
		return nil, err
	}
	at := func(count int32) Wanted {
		// A tree of keys and one number is always JSON.
		text, _ := json.Marshal(key.Tree(count))
		layer := &kdumgrv1.ValuesLayer{Source: &kdumgrv1.ValuesLayer_Yaml{Yaml: string(text)}}
		return Wanted{Archive: archive, Policy: kdumgrv1.ValuesPolicy_VALUES_POLICY_REUSE, Values: []*kdumgrv1.ValuesLayer{layer}}
	}
	p, err := r.PlanUpgrade(ctx, at(count))
	if err != nil {
		return nil, err
	}
	planned, other := manifest.CountsOf(r.parsed[p.revision]), manifest.CountsOf(r.parsed[base])
	if maps.Equal(planned, other) {
		// The count may only be the same as before. Another shows whether the chart heeds it.
		probe := count - 1
		if count < 2 {
			probe = 2
		}
		if other, err = r.countsWith(ctx, base, at(probe)); kdu.Is(err, kdu.SchemaViolation) || kdu.Is(err, kdu.TemplateError) {
			return p, nil
		}
	}
	switch {
	case err != nil:
		return nil, err
	case maps.Equal(planned, other):
		return nil, values.NotScalable(all, fmt.Sprintf("%s changes no workload: its part of the chart may be disabled, or left to an autoscaler", key))
	case count == 0:
		return p, checkStopped(key, planned, other)
	}
	return p, nil
}

func (r *Release) countsWith(ctx context.Context, base *storage.Revision, wanted Wanted) (manifest.Counts, error) {
	earlier, err := r.earlier(base, wanted)
	if err != nil {
		return nil, err
	}
	out, err := r.render(ctx, r.job(upgrade, wanted, earlier))
	if err != nil {
		return nil, err
	}
	documents, err := manifest.ParseAll(out.Manifest)
	return manifest.CountsOf(documents), err
}

// checkStopped refuses a chart that takes a count of 0 for none, as `default 1` does.
func checkStopped(key values.Path, planned, other manifest.Counts) (err error) {
	for count, before := range other {
		switch after := planned[count]; {
		case after == before:
		case after == 0:
			return nil
		case count.Path == manifest.ReplicasPath:
			err = kdu.FieldErrorf(kdu.NotScalable, "replicas", "with %s at 0 the chart gives %s a count of %d: its template takes 0 for no value", key, count.Object, after)
		}
	}
	return err
}
