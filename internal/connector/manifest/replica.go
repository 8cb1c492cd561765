package manifest

import (
	"fmt"
	"strings"
)

// Counts has the numbers that say how much of each object runs.
type Counts map[Count]int64

// Count names one of them: an object, and a path in it.
type Count struct{ Object, Path string }

// ReplicasPath is where workloads have their count.
const ReplicasPath = "spec.replicas"

// CountsOf returns the workloads' replica counts, and all numbers in autoscalers and custom resources,
// as an operator may call its count anything.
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
		switch spec, _ := document.Body.Object["spec"].(map[string]any); {
		case kind.Group == "autoscaling", strings.Contains(kind.Group, ".") && !strings.HasSuffix(kind.Group, ".k8s.io"):
			visit("spec", spec)
		case len(document.PodSpecs()) > 0 && kind.Kind != "Job":
			// Without a count there is one of it.
			counts[Count{object, ReplicasPath}] = 1
			visit(ReplicasPath, spec["replicas"])
		}
	}
	return counts
}
