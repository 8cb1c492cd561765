package kube

import (
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
)

// index answers narrow queries from the objects of a wide one. It is safe for concurrent use.
type index struct {
	objects []*Object
	// byFields has the objects under each field selector that a Merger merges.
	byFields func() map[string][]*Object
	labels   func() []labels.Set
}

func newIndex(objects []*Object) *index {
	return &index{
		objects: objects,
		byFields: sync.OnceValue(func() map[string][]*Object {
			found := map[string][]*Object{}
			for _, object := range objects {
				key := byName + fields.EscapeValue(object.GetName())
				found[key] = append(found[key], object)
				if uid, _, _ := unstructured.NestedString(object.Object, "involvedObject", "uid"); uid != "" {
					key := byInvolvedObject + fields.EscapeValue(uid)
					found[key] = append(found[key], object)
				}
			}
			return found
		}),
		labels: sync.OnceValue(func() (all []labels.Set) {
			for _, object := range objects {
				all = append(all, object.GetLabels())
			}
			return all
		}),
	}
}

// find returns the objects that a narrow query selects, in their order.
func (x *index) find(q Query) (found []*Object) {
	if q.Fields != "" {
		return x.byFields()[q.Fields]
	}
	selector, err := labels.Parse(q.Labels)
	if err != nil {
		return nil
	}
	for i, set := range x.labels() {
		if selector.Matches(set) {
			found = append(found, x.objects[i])
		}
	}
	return found
}
