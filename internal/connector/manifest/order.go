package manifest

import (
	"cmp"
	"slices"

	"helm.sh/helm/v3/pkg/releaseutil"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
)

var workloadKinds = []string{"DaemonSet", "Pod", "ReplicationController", "ReplicaSet", "Deployment", "StatefulSet", "Job", "CronJob"}

// InstallOrder takes objects in the order of their manifest, which is Helm's order of kinds, and corrects it where an object
// would come before something that it needs.
func InstallOrder(objects []Object) []Object { return definitionsFirst(attachmentsFirst(objects)) }

// Defines reports whether an object is the CRD of a kind.
func Defines(crd *kube.Object, kind schema.GroupKind) bool {
	if crd.GetKind() != kube.CRDs.Kind {
		return false
	}
	group, _, _ := unstructured.NestedString(crd.Object, "spec", "group")
	name, _, _ := unstructured.NestedString(crd.Object, "spec", "names", "kind")
	return kind == schema.GroupKind{Group: group, Kind: name}
}

// definitionsFirst moves each CRD that comes after one of its resources to the front. Helm orders by the kind's name alone,
// so it takes Calico's NetworkPolicy for the built-in one.
func definitionsFirst(objects []Object) []Object {
	var early, rest []Object
	for i, object := range objects {
		defines := func(earlier Object) bool { return Defines(object.Body, earlier.Resource.GroupKind()) }
		if object.Is(kube.CRDs) && slices.ContainsFunc(objects[:i], defines) {
			early = append(early, object)
		} else {
			rest = append(rest, object)
		}
	}
	return append(early, rest...)
}

// attachmentsFirst moves NetworkAttachmentDefinitions ahead of the workloads. Helm applies those definitions last, so the first
// pods fail to get their networks.
func attachmentsFirst(objects []Object) []Object {
	first := slices.IndexFunc(objects, func(o Object) bool { return slices.Contains(workloadKinds, o.Resource.Kind) })
	if first < 0 {
		return objects
	}
	var attachments, rest []Object
	for _, object := range objects[first:] {
		if object.Resource.Group == "k8s.cni.cncf.io" && object.Resource.Kind == "NetworkAttachmentDefinition" {
			attachments = append(attachments, object)
		} else {
			rest = append(rest, object)
		}
	}
	return slices.Concat(objects[:first], attachments, rest)
}

// SortForUninstall sorts objects into Helm's uninstall order: first the kinds that Helm knows, then the other kinds alphabetically.
func SortForUninstall[T any](objects []T, kindOf func(T) string) {
	rank := func(kind string) int {
		if i := slices.Index(releaseutil.UninstallOrder, kind); i >= 0 {
			return i
		}
		return len(releaseutil.UninstallOrder)
	}
	slices.SortStableFunc(objects, func(a, b T) int {
		return cmp.Or(cmp.Compare(rank(kindOf(a)), rank(kindOf(b))), cmp.Compare(kindOf(a), kindOf(b)))
	})
}
