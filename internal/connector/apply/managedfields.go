package apply

import (
	"bytes"
	"iter"
	"maps"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
	"sigs.k8s.io/structured-merge-diff/v6/value"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
)

// The functions in this file read metadata.managedFields, in which the API server records who has set each field of an object.

// managerEntry is one entry of metadata.managedFields. metav1.ManagedFieldsEntry would encode each entry's fields as text,
// although most objects need only the entries' names.
type managerEntry fields

// beforeFirstApply is the manager to which an apply gives the existing fields of an object that has no entries.
const beforeFirstApply = "before-first-apply"

// entriesOf returns the entries of a live object, except those for its status.
func entriesOf(live *kube.Object) (entries []managerEntry) {
	for _, entry := range rawEntriesOf(live) {
		if entry, _ := entry.(fields); entry["subresource"] != "status" {
			entries = append(entries, entry)
		}
	}
	return entries
}

func rawEntriesOf(live *kube.Object) []any {
	entries, _ := fieldOf(live.Object["metadata"], "managedFields").([]any)
	return entries
}

func (e managerEntry) manager() string {
	name, _ := e["manager"].(string)
	return name
}

// isApplied reports whether the entry is that of Helm's server-side apply.
func (e managerEntry) isApplied() bool {
	return e.manager() == kube.FieldManager && e["operation"] == string(metav1.ManagedFieldsOperationApply) && e["subresource"] == nil
}

// isPatched reports whether the entry is that of Helm's other writes. The API server counts it as another manager.
func (e managerEntry) isPatched() bool {
	isOurs := e.manager() == kube.FieldManager || e.manager() == beforeFirstApply
	return isOurs && e["operation"] == string(metav1.ManagedFieldsOperationUpdate) && e["subresource"] == nil
}

func (e managerEntry) isForeign() bool { return !e.isApplied() && !e.isPatched() }

func (e managerEntry) fieldSet() *fieldpath.Set {
	// The API server has checked the entry. One that cannot be read manages nothing.
	text, _ := json.Marshal(e["fieldsV1"])
	set := &fieldpath.Set{}
	_ = set.FromJSON(bytes.NewReader(text))
	return set
}

// newEntry returns an entry by which Helm manages some fields of a live object.
func newEntry(operation metav1.ManagedFieldsOperationType, live *kube.Object, set *fieldpath.Set) (fields, error) {
	text, err := set.ToJSON()
	if err != nil {
		return nil, err
	}
	var encoded fields
	if err := json.Unmarshal(text, &encoded); err != nil {
		return nil, err
	}
	return fields{
		"manager": kube.FieldManager, "operation": string(operation), "apiVersion": live.GetAPIVersion(),
		"time": time.Now().UTC().Format(time.RFC3339), "fieldsType": "FieldsV1", "fieldsV1": encoded,
	}, nil
}

// managedBy returns the fields of those of a live object's entries that match.
func managedBy(live *kube.Object, matches func(managerEntry) bool) *fieldpath.Set {
	set := &fieldpath.Set{}
	for _, entry := range entriesOf(live) {
		if matches(entry) {
			set = set.Union(entry.fieldSet())
		}
	}
	return set
}

func anyEntry(managerEntry) bool { return true }

// managesWithin reports whether a set has an element, or anything inside it.
func managesWithin(set *fieldpath.Set, element fieldpath.PathElement) bool {
	return set.Members.Has(element) || !set.WithPrefix(element).Empty()
}

// isAtomic reports whether an element is managed as one value, which an apply replaces whole. managed must have all managers' fields.
func isAtomic(managed *fieldpath.Set, element fieldpath.PathElement) bool {
	return managed.Members.Has(element) && managed.WithPrefix(element).Empty()
}

// versions has one part of an object as the chart has it, as a write should leave it, and as it is now.
type versions struct{ desired, target, live any }

// children yields the fields or items of the live value, by the names that managedFields has for them. managed has all managers'
// fields inside the value, and is the only source of a list's keys: a list of which nobody manages an item has no children.
func (v versions) children(managed *fieldpath.Set) iter.Seq2[fieldpath.PathElement, versions] {
	return func(yield func(fieldpath.PathElement, versions) bool) {
		switch live := v.live.(type) {
		case fields:
			for _, name := range slices.Sorted(maps.Keys(live)) {
				if !yield(fieldpath.FieldNameElement(name), versions{fieldOf(v.desired, name), fieldOf(v.target, name), live[name]}) {
					return
				}
			}
		case []any:
			key, isKeyed := listKeyOf(live, managed)
			if !isKeyed {
				return
			}
			desired, target := key.index(v.desired), key.index(v.target)
			for _, item := range live {
				element := key.elementOf(item)
				if !yield(element, versions{desired[element.String()], target[element.String()], item}) {
					return
				}
			}
		}
	}
}

// listKey tells how managedFields names the items of a list.
type listKey struct {
	// defaults has each field of the key, with the value that it has in an item that leaves it out. It is empty for a set.
	defaults []value.Field
}

// listKeyOf returns the key of a live list, and false if nobody manages an item. managed has all managers' fields inside the list.
func listKeyOf(live []any, managed *fieldpath.Set) (listKey, bool) {
	var first fieldpath.PathElement
	note := func(element fieldpath.PathElement) {
		if first.Key == nil && first.Value == nil {
			first = element
		}
	}
	managed.Members.Iterate(note)
	managed.Children.Iterate(note)
	if first.Key == nil {
		return listKey{}, first.Value != nil
	}
	var key listKey
	for _, field := range *first.Key {
		var fallback any
		if field.Name == "protocol" {
			fallback = "TCP"
		}
		key.defaults = append(key.defaults, value.Field{Name: field.Name, Value: value.NewValueInterface(fallback)})
	}
	// Only the CRD has a custom resource's defaults. But if an item is managed and a field of its key is not, that field was defaulted.
	for _, item := range live {
		element := key.elementOf(item)
		for i, field := range key.defaults {
			isManaged := managed.WithPrefix(element).Members.Has(fieldpath.FieldNameElement(field.Name))
			if field.Value.IsNull() && managesWithin(managed, element) && !isManaged {
				key.defaults[i].Value = (*element.Key)[i].Value
			}
		}
	}
	return key, true
}

// elementOf returns the name of a list's item.
func (k listKey) elementOf(item any) fieldpath.PathElement {
	if len(k.defaults) == 0 {
		return fieldpath.ValueElement(value.NewValueInterface(item))
	}
	key := slices.Clone(k.defaults)
	for i, field := range key {
		if part := fieldOf(item, field.Name); part != nil {
			key[i].Value = value.NewValueInterface(part)
		}
	}
	return fieldpath.KeyElement(key...)
}

func (k listKey) index(list any) map[string]any {
	items, _ := list.([]any)
	index := make(map[string]any, len(items))
	for _, item := range items {
		index[k.elementOf(item).String()] = item
	}
	return index
}
