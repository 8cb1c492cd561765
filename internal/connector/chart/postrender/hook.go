package postrender

import (
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/connector/manifest"
)

// Kustomize needs each object to have a name, and a different one. But a hook may have only a generateName, and it may have the
// name of another hook or of an ordinary object.

// placeholderName follows a hook's generateName while Kustomize runs.
const placeholderName = "kdumgr-generated"

func addPlaceholderName(hook *kube.Object) {
	if hook.GetName() == "" {
		hook.SetName(hook.GetGenerateName() + placeholderName)
	}
}

func removePlaceholderName(hook *kube.Object) {
	if hook.GetName() == hook.GetGenerateName()+placeholderName {
		unstructured.RemoveNestedField(hook.Object, "metadata", "name")
	}
}

// distinctBatches divides documents into batches that have no object twice. Each batch after the first also has the first
// batch's other objects, without a source, because Kustomize refuses a patch whose object is missing.
func distinctBatches(documents []manifest.Document) [][]manifest.Document {
	var batches [][]manifest.Document
	seen := map[kube.ID]int{}
	for _, document := range documents {
		id := document.UnresolvedRef().ID()
		if seen[id] == len(batches) {
			batches = append(batches, nil)
		}
		batches[seen[id]] = append(batches[seen[id]], document)
		seen[id]++
	}
	for i := 1; i < len(batches); i++ {
		for _, document := range batches[0] {
			if seen[document.UnresolvedRef().ID()] <= i {
				batches[i] = append(batches[i], manifest.Document{Body: document.Body})
			}
		}
	}
	return batches
}
