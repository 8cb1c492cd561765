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
	filter := InstanceFilter{
		Target:    kdu.TargetOf(instance),
		State:     instance.GetState(),
		ChartName: instance.GetChartName(),
		Labels:    instance.GetLabels(),
	}
	return s.encode(filter.Key(), filter.tags(), rec)
}

// PutInstance creates or replaces an instance's record.
func (s *Store) PutInstance(ctx context.Context, rec *recordv1.Instance) error {
	key := kdu.TargetOf(rec.GetInstance()).Key()
	return s.update(ctx, instances, key, func(document) (*document, error) { return s.instanceDocument(rec) })
}

// UpdateInstance calls mutate with an instance's record, which is empty if there is none, and stores the record if mutate returns true.
// It needs no lock on the instance: if another write comes first, mutate is called again with the new record.
func (s *Store) UpdateInstance(ctx context.Context, target kdu.Target, mutate func(*recordv1.Instance) bool) error {
	return s.update(ctx, instances, target.Key(), func(stored document) (*document, error) {
		rec := &recordv1.Instance{}
		if stored.exists() {
			if err := s.decodeInto(rec, stored, ignoringUnknown); err != nil {
				return nil, err
			}
		}
		if !mutate(rec) {
			return nil, nil
		}
		return s.instanceDocument(rec)
	})
}

// Instance returns an instance's record, or InstanceNotFound.
func (s *Store) Instance(ctx context.Context, target kdu.Target) (*recordv1.Instance, error) {
	notFound := kdu.Errorf(kdu.InstanceNotFound, "kdumgr has no record of %s", target)
	return get[recordv1.Instance](ctx, s, instances, target.Key(), notFound)
}

// DeleteInstance deletes an instance's record, if there is one.
func (s *Store) DeleteInstance(ctx context.Context, target kdu.Target) error {
	return s.delete(ctx, instances, target.Key())
}

// Instances lists instances. Page.After is the Key of an instance's Target.
func (s *Store) Instances(ctx context.Context, filter InstanceFilter, page Page) ([]*recordv1.Instance, error) {
	return find[recordv1.Instance](ctx, s, instances, query{Page: page, Tags: filter.tags()})
}

// AllInstances returns every instance that the filter selects, in the order of their keys.
func (s *Store) AllInstances(ctx context.Context, filter InstanceFilter) ([]*recordv1.Instance, error) {
	return findAll[recordv1.Instance](ctx, s, instances, query{Tags: filter.tags()})
}
