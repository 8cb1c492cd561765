package store

import (
	"context"
	"iter"

	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// InstanceFilter selects instances by the fields that are set.
type InstanceFilter struct {
	kdu.Target
	State     kdumgrv1.InstanceState
	ChartName string
	Fleet     string
	Labels    map[string]string
	// Drifted selects only the instances that have drifted.
	Drifted bool
	// Clusters, if it is not nil, has the only clusters whose instances to select.
	Clusters []kdu.ClusterID
	// Conditions selects the instances that are stored with one of these conditions, and also all instances on OrClusters.
	Conditions []kdumgrv1.Condition
	OrClusters []kdu.ClusterID
	// Search applies only to Store.Instances.
	Search Search
}

func (f InstanceFilter) tags() tags {
	all := targetTags(f.Target).labels(f.Labels).text("chart", f.ChartName).enum("state", f.State).text("fleet", f.Fleet)
	if f.Drifted {
		all = append(all, driftedTag)
	}
	return all
}

const driftedTag tag = "drifted"

func (f InstanceFilter) query(page Page) query {
	q := query{Page: page, Tags: f.tags()}
	if f.Clusters != nil {
		q.AnyOf = append(q.AnyOf, tagForEach("cluster", f.Clusters))
	}
	if len(f.Conditions) > 0 {
		group := tagForEach("cluster", f.OrClusters)
		for _, condition := range f.Conditions {
			group = group.enum("condition", condition)
		}
		q.AnyOf = append(q.AnyOf, group)
	}
	return q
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
		Fleet:     instance.GetFleet(),
		Labels:    instance.GetLabels(),
		Drifted:   instance.GetObserved().GetDrifted(),
	}
	return s.encode(filter.Key(), filter.tags().enum("condition", instance.GetObserved().GetCondition()), rec)
}

// PutInstance creates or replaces an instance's record.
func (s *Store) PutInstance(ctx context.Context, rec *recordv1.Instance) error {
	key := kdu.TargetOf(rec.GetInstance()).Key()
	return s.update(ctx, instances, key, func(document) (*document, error) { return s.instanceDocument(rec) })
}

// UpdateInstance calls mutate with an instance's record, which is empty if there is none, and stores the record together with
// the events if mutate says so. It needs no lock on the instance: if another write comes first, mutate is called again with the new record.
func (s *Store) UpdateInstance(ctx context.Context, target kdu.Target, mutate func(*recordv1.Instance) (_ []*recordv1.Event, write bool),
) error {
	return s.update(ctx, instances, target.Key(), func(stored document) (*document, error) {
		rec := &recordv1.Instance{}
		if stored.exists() {
			if err := s.decodeInto(rec, stored, ignoringUnknown); err != nil {
				return nil, err
			}
		}
		reported, write := mutate(rec)
		if !write {
			return nil, nil
		}
		doc, err := s.instanceDocument(rec)
		if err != nil {
			return nil, err
		}
		return doc, doc.addEvents(reported)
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
	if len(filter.Search) > 0 {
		return findWhere[recordv1.Instance](ctx, s, instances, filter.query(page), filter.Search.matches)
	}
	return find[recordv1.Instance](ctx, s, instances, filter.query(page))
}

// AllInstances returns every instance that the filter selects, in the order of their keys.
func (s *Store) AllInstances(ctx context.Context, filter InstanceFilter) ([]*recordv1.Instance, error) {
	return findAll[recordv1.Instance](ctx, s, instances, filter.query(Page{}))
}

// EachInstance yields the instances that the filter selects, without holding more than a few in memory. The sequence ends after
// an error.
func (s *Store) EachInstance(ctx context.Context, filter InstanceFilter) iter.Seq2[*recordv1.Instance, error] {
	const pageSize = 32
	return func(yield func(*recordv1.Instance, error) bool) {
		for doc, err := range s.allDocuments(ctx, instances, filter.query(Page{Limit: pageSize})) {
			var rec *recordv1.Instance
			if err == nil {
				rec, err = decodeForList[recordv1.Instance](s, doc)
			}
			if !yield(rec, err) || err != nil {
				return
			}
		}
	}
}
