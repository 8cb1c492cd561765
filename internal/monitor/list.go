package monitor

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/store"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Filter selects instances by the fields that are set.
type Filter struct {
	// Records has the conditions that an instance's record alone decides.
	Records    store.InstanceFilter
	Conditions []kdumgrv1.Condition
	// Drifted is nil for instances with and without drift.
	Drifted         *bool
	ClusterSelector string
}

// String returns the same text for equal filters.
func (f Filter) String() string {
	return fmt.Sprintf("%#v %v %t %t %q", f.Records, f.Conditions, f.Drifted != nil, f.onlyDrifted(), f.ClusterSelector)
}

func (f Filter) onlyDrifted() bool { return f.Drifted != nil && *f.Drifted }

// List is one call's list of instances.
type List struct {
	monitor *Monitor
	filter  Filter
	// candidates selects, by the store's indexes, all the instances that may match.
	candidates store.InstanceFilter
}

// NewList checks a filter, and prepares the search for its instances.
func (m *Monitor) NewList(ctx context.Context, filter Filter) (List, error) {
	for _, condition := range filter.Conditions {
		if err := kdu.CheckEnum("conditions", condition); err != nil {
			return List{}, err
		}
		if condition == unset {
			return List{}, kdu.FieldErrorf(kdu.InvalidArgument, "conditions", "has %s: leave the field out for all conditions", condition)
		}
	}
	filter.Conditions = slices.Compact(slices.Sorted(slices.Values(filter.Conditions)))
	l := List{monitor: m, filter: filter, candidates: filter.Records}
	l.candidates.Conditions, l.candidates.Drifted = filter.Conditions, filter.onlyDrifted()
	var err error
	if filter.ClusterSelector != "" {
		if l.candidates.Clusters, err = m.selectClusters(ctx, filter.ClusterSelector); err != nil {
			return List{}, err
		}
	}
	if slices.Contains(filter.Conditions, unknown) {
		l.candidates.OrClusters, err = m.unseenClusters(ctx)
	}
	return l, err
}

// selectClusters returns an empty list, and not nil, if the selector matches no cluster.
func (m *Monitor) selectClusters(ctx context.Context, text string) ([]kdu.ClusterID, error) {
	selector, err := connector.ParseSelector("cluster_selector", text)
	if err != nil {
		return nil, err
	}
	clusters, err := m.store.ClusterSummaries(ctx)
	ids := []kdu.ClusterID{}
	for _, id := range slices.Sorted(maps.Keys(clusters)) {
		if selector.Matches(clusters[id].Labels) {
			ids = append(ids, id)
		}
	}
	return ids, err
}

func (m *Monitor) unseenClusters(ctx context.Context) ([]kdu.ClusterID, error) {
	view, err := m.ViewOfAll(ctx)
	if err != nil {
		return nil, err
	}
	ids, err := m.store.ClusterIDs(ctx)
	return slices.DeleteFunc(ids, func(id kdu.ClusterID) bool { return !view.mayMakeUnknown(id) }), err
}

// ClustersIn returns the clusters whose last probe has found one of the states.
func (m *Monitor) ClustersIn(ctx context.Context, states []kdumgrv1.ConnectionState) (map[kdu.ClusterID]bool, error) {
	for _, state := range states {
		if err := kdu.CheckEnum("connection_states", state); err != nil {
			return nil, err
		}
		if state == kdumgrv1.ConnectionState_CONNECTION_STATE_UNSPECIFIED {
			return nil, kdu.FieldErrorf(kdu.InvalidArgument, "connection_states", "has %s: leave the field out for all states", state)
		}
	}
	view, err := m.ViewOfAll(ctx)
	ids := map[kdu.ClusterID]bool{}
	for id := range view.checks {
		if slices.Contains(states, view.Connection(id).GetState()) {
			ids[id] = true
		}
	}
	return ids, err
}

// Candidates returns a page of the instances that may match, each with what is known of it now. It asks no cluster.
func (l List) Candidates(ctx context.Context, page store.Page) ([]*kdumgrv1.Instance, error) {
	records, err := l.monitor.store.Instances(ctx, l.candidates, page)
	if err != nil {
		return nil, err
	}
	var instances []*kdumgrv1.Instance
	var clusters []kdu.ClusterID
	for _, record := range records {
		instances, clusters = append(instances, record.GetInstance()), append(clusters, kdu.ClusterID(record.GetInstance().GetClusterId()))
	}
	view, err := l.monitor.ViewOf(ctx, clusters...)
	if err != nil {
		return nil, err
	}
	for _, instance := range instances {
		instance.Observed = view.Observed(instance)
	}
	return instances, nil
}

// Matches reports whether a candidate belongs in the list.
func (l List) Matches(candidate *kdumgrv1.Instance) bool {
	observed := candidate.GetObserved()
	hasCondition := len(l.filter.Conditions) == 0 || slices.Contains(l.filter.Conditions, observed.GetCondition())
	return hasCondition && (l.filter.Drifted == nil || *l.filter.Drifted == observed.GetDrifted())
}
