package manifest

import (
	"cmp"
	"slices"

	"helm.sh/helm/v3/pkg/releaseutil"
)

var workloadKinds = []string{"DaemonSet", "Pod", "ReplicationController", "ReplicaSet", "Deployment", "StatefulSet", "Job", "CronJob"}

// InstallOrder takes objects in the order of their manifest, which is Helm's order of kinds, and moves NetworkAttachmentDefinitions
// ahead of the workloads. Helm applies those definitions last, so the first pods fail to get their networks.
func InstallOrder(objects []Object) []Object {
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
