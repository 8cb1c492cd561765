package manifest

import (
	"fmt"
	"strings"
)

// Counts has the numbers in a manifest that may be replica counts.
type Counts map[Count]int64

// Count identifies one such number by its object and its path in that object.
type Count struct{ Object, Path string }

// ReplicasPath is the path of a workload's replica count.
const ReplicasPath = "spec.replicas"

// CountsOf returns the workloads' replica counts, and every integer in the spec of an autoscaler or a custom resource.
// An operator may give its replica count any name.
func CountsOf(documents []Document) Counts {
	counts := Counts{}
	for _, document := range documents {
		kind, object := document.Body.GroupVersionKind(), document.UnresolvedRef().String()
		var visit func(path string, value any)
		visit = func(path string, value any) {
			switch value := value.(type) {
			case int64:
				counts[Count{object, path}] = value
			case map[string]any:
				for key, inner := range value {
					visit(path+"."+key, inner)
				}
			case []any:
				for i, inner := range value {
					visit(fmt.Sprintf("%s[%d]", path, i), inner)
				}
			}
		}
		spec, _ := document.Body.Object["spec"].(map[string]any)
		isCustomResource := strings.Contains(kind.Group, ".") && !strings.HasSuffix(kind.Group, ".k8s.io")
		switch {
		case kind.Group == "autoscaling", isCustomResource:
			visit("spec", spec)
		case len(document.PodSpecs()) > 0 && kind.Kind != "Job":
			// A workload without spec.replicas counts as one replica.
			counts[Count{object, ReplicasPath}] = 1
			visit(ReplicasPath, spec["replicas"])
		}
	}
	return counts
}
