package store

import (
	"context"

	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// InstanceFilter selects instances by the fields that are set.
type InstanceFilter struct {
	kdu.Target
	State     kdumgrv1.InstanceState
	ChartName string
	Labels    map[string]string
}

func (f InstanceFilter) tags() tags {
	return targetTags(f.Target).labels(f.Labels).text("chart", f.ChartName).enum("state", f.State)
}

func targetTags(t kdu.Target) tags {
	return tags{}.text("name", t.Name).text("namespace", t.Namespace).text("cluster", string(t.Cluster))
}

func (s *Store) instanceDocument(rec *recordv1.Instance) (*document, error) {
	instance := rec.GetInstance()
	facts := InstanceFilter{
		Target:    kdu.TargetOf(instance),
		State:     instance.GetState(),
		ChartName: instance.GetChartName(),
		Labels:    instance.GetLabels(),
	}
	doc, err := s.encode(facts.Key(), facts.tags(), rec)
	return &doc, err
}

// PutInstance creates or replaces an instance's record.
func (s *Store) PutInstance(ctx context.Context, rec *recordv1.Instance) error {
	return s.update(ctx, instances, kdu.TargetOf(rec.GetInstance()).Key(), func(document) (*document, error) { return s.instanceDocument(rec) })
}

// UpdateInstance changes an instance's record, if there is one and amend reports a change. It needs
// no lock: if another write comes first, amend is called again.
func (s *Store) UpdateInstance(ctx context.Context, target kdu.Target, amend func(*recordv1.Instance) bool) error {
	return s.update(ctx, instances, target.Key(), func(stored document) (*document, error) {
		if !stored.exists() {
			return nil, nil
		}
		rec, err := decode[recordv1.Instance](s, stored)
		if err != nil || !amend(rec) {
			return nil, err
		}
		return s.instanceDocument(rec)
	})
}

// Instance returns an instance's record, or InstanceNotFound.
func (s *Store) Instance(ctx context.Context, target kdu.Target) (*recordv1.Instance, error) {
	return get[recordv1.Instance](ctx, s, instances, target.Key(), kdu.Errorf(kdu.InstanceNotFound, "%s is not recorded", target))
}

// DeleteInstance forgets an instance, if it is recorded.
func (s *Store) DeleteInstance(ctx context.Context, target kdu.Target) error {
	return s.update(ctx, instances, target.Key(), func(document) (*document, error) {
		return tombstone(target.Key()), nil
	})
}

// Instances lists instances. An instance's key is its target's.
func (s *Store) Instances(ctx context.Context, filter InstanceFilter, page Page) ([]*recordv1.Instance, error) {
	return find[recordv1.Instance](ctx, s, instances, query{Page: page, Tags: filter.tags()})
}

// AllInstances returns every instance that the filter selects, in the order of their keys.
func (s *Store) AllInstances(ctx context.Context, filter InstanceFilter) ([]*recordv1.Instance, error) {
	return findAll[recordv1.Instance](ctx, s, instances, query{Tags: filter.tags()})
}
