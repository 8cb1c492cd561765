package kube

import (
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

const (
	// minNamesForList is how many reads by name, of one kind in one namespace, are replaced by one list.
	minNamesForList = 3
	// Such a list also returns the objects of other releases, so its size is limited.
	maxListItems = 500
	maxListBytes = 8 * kdu.MiB
	// largeListFactor raises those limits for pods, ReplicaSets and events, of which a release has many more.
	largeListFactor = 6
	// maxSelectorValues keeps the URL of a merged query short.
	maxSelectorValues = 100
)

// The beginnings of the field selectors that a wider list can answer.
const (
	byName           = "metadata.name="
	byInvolvedObject = "involvedObject.uid="
)

// Merger finds one wide query to answer many narrow ones, because a request costs the API server more than an object does. The
// zero value is ready to use. It is not safe for concurrent use.
//
// Secrets are never listed, so as not to fetch those of other releases. Nor are custom resources, because one unrelated object
// that fails to convert would fail the list.
type Merger struct{ wide map[Query]Query }

// Expect announces queries by name or by labels. Those of one call are merged where that is worth it.
func (m *Merger) Expect(queries ...Query) {
	type groupKey struct {
		all    Query
		byName bool
	}
	groups := map[groupKey][]Query{}
	for _, q := range queries {
		_, merged := m.wide[q]
		if !merged && q.Namespace != "" && q.Resource != Secrets && scheme.Scheme.Recognizes(q.Resource.GroupVersionKind) {
			key := groupKey{Query{Resource: q.Resource, Namespace: q.Namespace}, q.Labels == ""}
			groups[key] = append(groups[key], q)
		}
	}
	if m.wide == nil {
		m.wide = map[Query]Query{}
	}
	for key, group := range groups {
		wide := key.all
		switch {
		case key.byName && len(group) >= minNamesForList:
			wide = wide.limitedTo(1 + 2*len(group)/maxListItems)
		case !key.byName && len(group) > 1:
			wide.Labels = commonSelector(group)
			wide = wide.limitedTo(largeListFactor)
		default:
			continue
		}
		for _, q := range group {
			m.wide[q] = wide
		}
	}
}

func (q Query) limitedTo(factor int) Query {
	q.maxItems, q.maxBytes = factor*maxListItems, kdu.Bytes(factor)*maxListBytes
	return q
}

// Sources returns the queries whose results include those of q, in the order in which to try them. The last is q itself.
func (m *Merger) Sources(q Query) []Query {
	all := Query{Resource: q.Resource, Namespace: q.Namespace}
	if wide, merged := m.wide[q]; merged {
		return []Query{wide, q}
	}
	switch {
	case q.Namespace == "":
	case q.Resource == Events && strings.HasPrefix(q.Fields, byInvolvedObject):
		// The warnings alone would not do: a normal event can make a claim ready, or a warning obsolete.
		return []Query{all.limitedTo(largeListFactor), q}
	case q.Resource == Claims && strings.HasPrefix(q.Fields, byName):
		// Only the pods say which claims are needed, so these cannot be expected.
		return []Query{all.limitedTo(1), q}
	}
	return []Query{q}
}

// MayAnswerAfter reports whether q is worth sending after a wider query has failed. Roles can name objects, but not selectors.
func (q Query) MayAnswerAfter(err error) bool {
	return !kdu.Is(err, kdu.ClusterForbidden) || strings.HasPrefix(q.Fields, byName)
}

// commonSelector returns a label selector that matches all that the queries match. It uses the keys that each query requires.
func commonSelector(queries []Query) string {
	values, counts := map[string][]string{}, map[string]int{}
	for _, q := range queries {
		requirements, _ := labels.ParseToRequirements(q.Labels)
		seen := map[string]bool{}
		for _, r := range requirements {
			if !seen[r.Key()] && (r.Operator() == selection.Equals || r.Operator() == selection.In) {
				seen[r.Key()] = true
				counts[r.Key()]++
				values[r.Key()] = append(values[r.Key()], r.ValuesUnsorted()...)
			}
		}
	}
	common := labels.NewSelector()
	for _, key := range slices.Sorted(maps.Keys(counts)) {
		operator, distinct := selection.In, slices.Compact(slices.Sorted(slices.Values(values[key])))
		if len(distinct) > maxSelectorValues {
			operator, distinct = selection.Exists, nil
		}
		if requirement, err := labels.NewRequirement(key, operator, distinct); err == nil && counts[key] == len(queries) {
			common = common.Add(*requirement)
		}
	}
	return common.String()
}
