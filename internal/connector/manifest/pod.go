package manifest

import (
	"slices"
	"strings"
)

// PodSpecs returns the pod specs at any depth of the object's spec, so it also works for custom resources. The maps are not
// copies: changing them changes the object.
func (d Document) PodSpecs() (specs []map[string]any) {
	var visit func(value any)
	visit = func(value any) {
		switch value := value.(type) {
		case map[string]any:
			if containers, _ := value["containers"].([]any); len(containers) > 0 {
				specs = append(specs, value)
			}
			for _, inner := range value {
				visit(inner)
			}
		case []any:
			for _, inner := range value {
				visit(inner)
			}
		}
	}
	visit(d.Body.Object["spec"])
	return specs
}

// Containers returns the init containers and the containers of all PodSpecs.
func (d Document) Containers() (all []map[string]any) {
	for _, spec := range d.PodSpecs() {
		for _, field := range []string{"initContainers", "containers"} {
			containers, _ := spec[field].([]any)
			for _, item := range containers {
				if container, ok := item.(map[string]any); ok {
					all = append(all, container)
				}
			}
		}
	}
	return all
}

// RunAnnotation is on the Jobs, the Pods and the pod templates of a stack's init chart. Its value is the revision that rendered
// them.
const RunAnnotation = "kdumgr/run"

// Images returns the images that the objects run, sorted.
func Images(documents []Document) (images []string) {
	add := func(holder any) {
		fields, _ := holder.(map[string]any)
		if image, _ := fields["image"].(string); strings.TrimSpace(image) != "" {
			images = append(images, strings.TrimSpace(image))
		}
	}
	for _, document := range documents {
		// The custom resources of many operators have their image in spec.image.
		add(document.Body.Object["spec"])
		for _, container := range document.Containers() {
			add(container)
		}
	}
	slices.Sort(images)
	return slices.Compact(images)
}
