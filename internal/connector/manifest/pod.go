package manifest

import (
	"slices"
	"strings"
)

// PodSpecs returns the pod specifications in an object, wherever its kind has them. They are the
// object's own maps.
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

// Images returns the images that the objects run, sorted.
func Images(documents []Document) (images []string) {
	add := func(holder any) {
		fields, _ := holder.(map[string]any)
		if image, _ := fields["image"].(string); strings.TrimSpace(image) != "" {
			images = append(images, strings.TrimSpace(image))
		}
	}
	for _, document := range documents {
		// This is where operators tend to take theirs from.
		add(document.Body.Object["spec"])
		for _, spec := range document.PodSpecs() {
			for _, field := range []string{"initContainers", "containers"} {
				containers, _ := spec[field].([]any)
				for _, container := range containers {
					add(container)
				}
			}
		}
	}
	slices.Sort(images)
	return slices.Compact(images)
}
