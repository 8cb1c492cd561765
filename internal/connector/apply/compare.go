package apply

import (
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
)

// isUpToDate reports whether the live object certainly has every field of the desired one, so that a write can be skipped.
// An empty patch is not a usable test: the API server normalizes quantities, drops empty fields and fills in defaults, so a
// patch that changes nothing is often not empty.
func isUpToDate(desired, live *kube.Object) bool {
	normalized, typed := desired.Object, newTyped(desired)
	if typed != nil {
		// The API server has to see an unknown field in order to warn about it or to refuse it.
		const refuseUnknownFields = true
		var err error
		normalized, err = normalize(desired, typed, refuseUnknownFields)
		if err != nil {
			return false
		}
	}
	c := comparer{ignoreServerChanges: false}
	return len(c.compareObjects(desired.Object, normalized, live.Object, schemaOf(typed))) == 0
}

// newTyped returns an empty value of the Go type of a built-in kind. It returns nil for a custom resource.
func newTyped(object *kube.Object) runtime.Object {
	typed, _ := scheme.Scheme.New(object.GroupVersionKind())
	return typed
}

// schemaOf returns how the lists of a Go type merge, or nil if there is no type.
func schemaOf(typed runtime.Object) strategicpatch.LookupPatchMeta {
	if typed == nil {
		return nil
	}
	// This fails only for a type that is not a struct, and every built-in kind is one.
	schema, _ := strategicpatch.NewPatchMetaFromStruct(typed)
	return schema
}

// normalize returns the object's fields as the API server would store them, by converting them to their Go type and back.
func normalize(object *kube.Object, typed runtime.Object, refuseUnknownFields bool) (fields, error) {
	converter := runtime.DefaultUnstructuredConverter
	if err := converter.FromUnstructuredWithValidation(object.Object, typed, refuseUnknownFields); err != nil {
		return nil, err
	}
	return converter.ToUnstructured(typed)
}

// comparer finds the fields of a desired object that a live object lacks or has with another value. It never looks at the
// status, at fields that are null in the desired object, or at map keys that only the live object has.
type comparer struct {
	// ignoreServerChanges leaves out the differences that defaulting, admission or a controller may have caused; drift.go has
	// the rules. Drift detection sets it, to raise no false alarm. isUpToDate does not, to skip no necessary write.
	ignoreServerChanges bool
	// ignoreAddedItems allows other items in any list, as a webhook may add to a custom resource. It needs ignoreServerChanges.
	ignoreAddedItems bool
}

// node is one position in the objects that are compared.
type node struct {
	// path starts with a dot, as in ".spec.ports[0]".
	path string
	// desired is the value as the chart has it. normalized is that value as the API server would store it, or nil if the
	// server would drop it.
	desired, normalized, live any
	// schema describes a map's fields or a list's items. It is nil if their Go type is unknown.
	schema strategicpatch.LookupPatchMeta

	// The rest is set for a field of a map, and not for an item of a list.
	name string
	// parent is the desired map that has the field.
	parent fields
	// patchMeta says how a strategic merge patch treats the field, if the field is a list.
	patchMeta strategicpatch.PatchMeta
}

// field returns the node for one field of a map.
func (n node) field(name string) node {
	desired, _ := n.desired.(fields)
	normalized, _ := n.normalized.(fields)
	live, _ := n.live.(fields)
	child := node{
		path: n.path + "." + strings.ReplaceAll(name, ".", `\.`), name: name, parent: desired,
		desired: desired[name], normalized: normalized[name], live: live[name],
	}
	if n.schema == nil {
		return child
	}
	_, desiredIsList := child.desired.([]any)
	_, liveIsList := child.live.([]any)
	if desiredIsList || liveIsList {
		child.schema, child.patchMeta, _ = n.schema.LookupPatchMetadataForSlice(name)
	} else {
		child.schema, _, _ = n.schema.LookupPatchMetadataForStruct(name)
	}
	return child
}

// goType returns the Go type of a map or of a list's items, or nil if it is unknown.
func (n node) goType() reflect.Type {
	schema, _ := n.schema.(strategicpatch.PatchMetaFromStruct)
	if schema.T != nil && schema.T.Kind() == reflect.Pointer {
		return schema.T.Elem()
	}
	return schema.T
}

// differsFrom reports the node's live value as different from the wanted one.
func (n node) differsFrom(wanted any) []Difference {
	return []Difference{{Path: strings.TrimPrefix(n.path, "."), Desired: wanted, Live: n.live}}
}

func (c comparer) compareObjects(desired, normalized, live fields, schema strategicpatch.LookupPatchMeta) []Difference {
	desired = maps.Clone(desired)
	delete(desired, "status")
	return c.compare(node{desired: desired, normalized: normalized, live: live, schema: schema})
}

func (c comparer) compare(n node) []Difference {
	if n.desired == nil || c.ignoreServerChanges && isDroppedSessionAffinity(n) {
		return nil
	}
	// An empty map or list has no content in which it could differ from a value of another type.
	isOtherType := n.live != nil && reflect.TypeOf(n.live) != reflect.TypeOf(n.desired)
	switch desired := n.desired.(type) {
	case fields:
		if len(desired) == 0 && isOtherType {
			return n.differsFrom(desired)
		}
		return c.compareMap(n, desired)
	case []any:
		if len(desired) == 0 && isOtherType {
			return n.differsFrom(desired)
		}
		// The rules for drift go by a list's field name. A list directly inside a list has none, and counts as one value.
		if c.ignoreServerChanges && n.parent == nil {
			return c.compareValue(n)
		}
		return c.compareList(n, desired)
	default:
		return c.compareValue(n)
	}
}

func (c comparer) compareMap(n node, desired fields) []Difference {
	var found []Difference
	for _, name := range slices.Sorted(maps.Keys(desired)) {
		found = append(found, c.compare(n.field(name))...)
	}
	if len(found) == 0 {
		for _, name := range displacedMembers(n) {
			found = append(found, n.field(name).differsFrom(nil)...)
		}
	}
	if len(found) > 0 {
		return found
	}
	// A map can matter even without fields, as `emptyDir: {}` does.
	_, serverKeepsMap := n.normalized.(fields)
	if n.live != nil || !serverKeepsMap {
		return nil
	}
	// Without the Go type, it is unknown whether the server drops an empty map.
	if c.ignoreServerChanges && n.schema == nil {
		return nil
	}
	return n.differsFrom(desired)
}

func (c comparer) compareList(n node, desired []any) []Difference {
	normalized, _ := n.normalized.([]any)
	live, _ := n.live.([]any)
	if c.ignoreServerChanges {
		// A list that normalizing has dropped is a field that the server does not know.
		if len(normalized) != len(desired) || len(desired) == 0 && isDefaultedList(n) {
			return nil
		}
		if isSharedList(n) || c.ignoreAddedItems && len(live) > len(desired) {
			return c.compareSharedList(n, desired, normalized, live)
		}
	}
	if len(live) != len(desired) || len(normalized) != len(desired) {
		return n.differsFrom(desired)
	}
	var found []Difference
	for i := range desired {
		path := fmt.Sprintf("%s[%d]", n.path, i)
		item := node{path: path, desired: desired[i], normalized: normalized[i], live: live[i], schema: n.schema}
		// A port for which the chart names no protocol is a TCP port, so a live UDP port is another item.
		if mergeKey := n.patchMeta.GetPatchMergeKey(); mergeKey != "" && idOf(live[i], mergeKey) != idOf(normalized[i], mergeKey) {
			return n.differsFrom(desired)
		}
		found = append(found, c.compare(item)...)
	}
	return found
}

// compareSharedList compares a list to which others may add items. It finds each desired item in the live list by the list's
// merge key or, if there is none, by the item's content.
func (c comparer) compareSharedList(n node, desired, normalized, live []any) []Difference {
	mergeKey := n.patchMeta.GetPatchMergeKey()
	var found []Difference
	if mergeKey == "" {
		for i := range desired {
			item := node{path: fmt.Sprintf("%s[%d]", n.path, i), desired: desired[i], normalized: normalized[i], schema: n.schema}
			found = append(found, c.findByContent(item, live)...)
		}
		return found
	}

	pathOf := func(item any) string { return fmt.Sprintf("%s[%s=%v]", n.path, mergeKey, fieldOf(item, mergeKey)) }
	positions := positionsIn(live, normalized, mergeKey)
	for i, position := range positions {
		item := node{path: pathOf(normalized[i]), desired: desired[i], normalized: normalized[i], schema: n.schema}
		if position == absent {
			found = append(found, item.differsFrom(item.desired)...)
			continue
		}
		item.live = live[position]
		found = append(found, c.compare(item)...)
	}
	// One more item with the id of a desired one, such as a repeated variable, overrides the chart's.
	desiredCounts := countIDs(normalized, mergeKey)
	for position, item := range live {
		if desiredCounts[idOf(item, mergeKey)] > 0 && !slices.Contains(positions, position) {
			found = append(found, node{path: pathOf(item), live: item}.differsFrom(nil)...)
		}
	}
	return found
}

// findByContent reports the item as missing unless one of the candidates has all of its fields.
func (c comparer) findByContent(item node, candidates []any) []Difference {
	missing := item.differsFrom(item.desired)
	for _, candidate := range candidates {
		item.live = candidate
		if len(c.compare(item)) == 0 {
			return nil
		}
	}
	return missing
}

// allocatedField matches the fields of a Service that the API server fills in if they are empty, and that no write empties again.
var allocatedField = regexp.MustCompile(`^\.spec\.(clusterIP|healthCheckNodePort|ports\[.*]\.nodePort)$`)

func (c comparer) compareValue(n node) []Difference {
	if reflect.DeepEqual(n.live, n.normalized) || c.ignoreServerChanges && (isDefaultedOrOmitted(n) || isCanonicalForm(n)) {
		return nil
	}
	if n.normalized == nil && allocatedField.MatchString(n.path) {
		return nil
	}
	if n.normalized == nil {
		return n.differsFrom(n.desired)
	}
	return n.differsFrom(n.normalized)
}

// fieldOf returns a field of a map. It returns nil if the value is not a map.
func fieldOf(value any, name string) any {
	object, _ := value.(fields)
	return object[name]
}
