package connector

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kdumgr/kdumgr/internal/connector/apply"
	"github.com/kdumgr/kdumgr/internal/connector/kube"
)

const resourcePolicy = "helm.sh/resource-policy"

// keptWhenPruning reads the policy from the live object, as Helm does.
func keptWhenPruning(item *apply.Item) bool {
	return item.Live.GetAnnotations()[resourcePolicy] == "keep"
}

// keptWhenUninstalling reads the policy from the manifest, as Helm does. Helm deletes no object that
// has any policy at all, so a misspelt "keep" loses no data.
func keptWhenUninstalling(item *apply.Item) bool {
	_, found := item.Body.GetAnnotations()[resourcePolicy]
	return found
}

// deletable returns the items that exist, are the release's and are not to be kept. An undo
// spares more: what the change did not create, and what may hold data or others' objects.
func (r *Release) deletable(items []*apply.Item, undo bool, kept func(*apply.Item) bool) []*apply.Item {
	return slices.DeleteFunc(slices.Clone(items), func(item *apply.Item) bool {
		switch {
		case item.Live == nil:
		case !r.applier.Owner.Owns(item.Live):
			r.Warn(item.String() + " stays, because its annotations do not name this release as its owner")
		case undo && (kept(item) || slices.Contains(r.journal.GetExisted(), item.ID().String()) || holdsData(item)):
			r.leave(item.Ref)
		case kept(item):
			r.Warn(item.String() + " stays, because of its annotation " + resourcePolicy)
		default:
			return false
		}
		return true
	})
}

func holdsData(item *apply.Item) bool {
	phase, _, _ := unstructured.NestedString(item.Live.Object, "status", "phase")
	bound := phase == "Bound" && strings.HasPrefix(item.Resource.Kind, "PersistentVolume") && item.Resource.Group == ""
	return bound || item.Is(kube.CRDs) || item.Is(kube.Namespaces)
}
