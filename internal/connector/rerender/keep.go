package rerender

import (
	"maps"
	"reflect"
	"slices"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/connector/manifest"
)

// KeepDeployed returns the deployed objects with only the changes that lead from before to after. before is a new render of the
// deployed revision's values, and after is a render with a value changed. A generated value differs between the two, so it changes.
//
// A document of after keeps its text if that has the resulting objects.
func KeepDeployed(deployed, before []manifest.Document, after []manifest.Manifest) ([]manifest.Manifest, error) {
	parsed := make([][]manifest.Document, len(after))
	for i, document := range after {
		var err error
		parsed[i], err = manifest.Parse(document.Text, document.Source)
		if err != nil {
			return nil, err
		}
	}
	m := merger{deployed: byID(deployed), before: byID(before), after: byID(slices.Concat(parsed...))}
	unrendered := m.unrenderedByPredecessor(deployed, before)

	merged, err := manifest.Write(unrendered[kube.ID{}])
	if err != nil {
		return nil, err
	}
	for i, documents := range parsed {
		var kept []manifest.Document
		for _, document := range documents {
			if body := m.mergeObject(document); body != nil {
				kept = append(kept, manifest.Document{Body: body, Source: document.Source})
			}
			kept = append(kept, unrendered[idOf(document)]...)
		}
		if reflect.DeepEqual(kept, documents) {
			merged = append(merged, after[i])
			continue
		}
		written, err := manifest.Write(kept)
		if err != nil {
			return nil, err
		}
		merged = append(merged, written...)
	}
	return merged, nil
}

// merger has the objects of the three manifests.
type merger struct{ deployed, before, after map[kube.ID]*kube.Object }

func idOf(document manifest.Document) kube.ID { return document.UnresolvedRef().ID() }

func byID(documents []manifest.Document) map[kube.ID]*kube.Object {
	objects := make(map[kube.ID]*kube.Object, len(documents))
	for _, document := range documents {
		objects[idOf(document)] = document.Body
	}
	return objects
}

// unrenderedByPredecessor returns the deployed objects that neither render has, such as those that a post-renderer added. The key
// is the object of after that they follow, or zero. It leaves out an object whose name is generated, because after has a new one.
func (m merger) unrenderedByPredecessor(deployed, before []manifest.Document) map[kube.ID][]manifest.Document {
	type origin struct{ source, kind string }
	generatesNames := map[origin]bool{}
	for _, document := range before {
		if id := idOf(document); m.deployed[id] == nil && m.after[id] == nil {
			generatesNames[origin{document.Source, document.Body.GetKind()}] = true
		}
	}
	unrendered := map[kube.ID][]manifest.Document{}
	var predecessor kube.ID
	for _, document := range deployed {
		id := idOf(document)
		switch {
		case m.after[id] != nil:
			predecessor = id
		case m.before[id] == nil && !generatesNames[origin{document.Source, document.Body.GetKind()}]:
			unrendered[predecessor] = append(unrendered[predecessor], document)
		}
	}
	return unrendered
}

// mergeObject returns the form in which an object of after is to be deployed, or nil if it is to stay undeployed.
func (m merger) mergeObject(document manifest.Document) *kube.Object {
	deployed, before, after := m.deployed[idOf(document)], m.before[idOf(document)], document.Body
	switch {
	case before == nil:
		return after
	case deployed == nil:
		return nil
	case deployed.GetAPIVersion() != after.GetAPIVersion():
		// The cluster has been upgraded, and may no longer serve the deployed version.
		return after
	}
	return &kube.Object{Object: mergeMaps(deployed.Object, before.Object, after.Object)}
}

func mergeValue(deployed, before, after any) any {
	if reflect.DeepEqual(before, after) {
		return deployed
	}
	switch after := after.(type) {
	case map[string]any:
		deployedMap, deployedIsMap := deployed.(map[string]any)
		if beforeMap, beforeIsMap := before.(map[string]any); deployedIsMap && beforeIsMap {
			return mergeMaps(deployedMap, beforeMap, after)
		}
	case []any:
		deployedList, _ := deployed.([]any)
		if beforeList, _ := before.([]any); len(beforeList) == len(after) && len(after) > 0 {
			return mergeLists(deployedList, beforeList, after)
		}
	}
	return after
}

func mergeMaps(deployed, before, after map[string]any) map[string]any {
	merged := maps.Clone(deployed)
	for key := range before {
		if _, stays := after[key]; !stays {
			delete(merged, key)
		}
	}
	for key, value := range after {
		if old, existed := before[key]; !existed {
			merged[key] = value
		} else if !reflect.DeepEqual(old, value) {
			merged[key] = mergeValue(deployed[key], old, value)
		}
	}
	return merged
}

// mergeLists takes two lists of the same length. It finds a changed item in the deployed list by its name or, if it has none,
// by its position. If that fails, the result is the list after.
func mergeLists(deployed, before, after []any) []any {
	merged := slices.Clone(deployed)
	for i := range after {
		if reflect.DeepEqual(before[i], after[i]) {
			continue
		}
		at := i
		if name := nameOf(before[i]); name != "" && (i >= len(deployed) || nameOf(deployed[i]) != name) {
			at = slices.IndexFunc(deployed, func(item any) bool { return nameOf(item) == name })
		} else if name == "" && len(deployed) != len(before) {
			at = -1
		}
		if at < 0 {
			return after
		}
		merged[at] = mergeValue(deployed[at], before[i], after[i])
	}
	return merged
}

// nameOf returns the name of a list's item, or "".
func nameOf(item any) string {
	fields, _ := item.(map[string]any)
	name, _ := fields["name"].(string)
	return name
}
