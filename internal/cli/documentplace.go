package cli

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// noteValuesFiles has the server's errors about a values layer name the layer's file. field is the request's field that has the layers.
func (d *document) noteValuesFiles(field string, layers []*kdumgrv1.ValuesLayer) {
	for i, layer := range layers {
		if file, ok := d.valuesFiles[layer]; ok {
			d.session.translator.origins[fmt.Sprintf("%s[%d].yaml", field, i)] = file
		}
	}
}

// placeOf returns the file's name, and the line of a request's field if the file has one.
func (d *document) placeOf(field string) string {
	if line := d.lineOf(field); line > 0 {
		return fmt.Sprintf("%s: line %d", d.name, line)
	}
	return d.name
}

// lineOf returns the line of a field such as rollout.waves[1].soak. If the file leaves the field out, lineOf returns the line of the
// closest field around it, or else 0.
func (d *document) lineOf(field string) int {
	node, line := d.root, 0
	for _, step := range strings.FieldsFunc(field, func(r rune) bool { return strings.ContainsRune(".[]", r) }) {
		entry, found := entryAt(resolveAlias(node), step)
		if !found {
			break
		}
		node, line = entry.value, entry.key.Line
	}
	return line
}

// entryAt returns a mapping's entry for a field's name, or a sequence's item for an index. An item is its own key.
func entryAt(node *yaml.Node, step string) (_ mappingEntry, found bool) {
	if node.Kind == yaml.SequenceNode {
		index, err := strconv.Atoi(step)
		if err != nil || index < 0 || index >= len(node.Content) {
			return mappingEntry{}, false
		}
		return mappingEntry{node.Content[index], node.Content[index]}, true
	}
	entries := mappingEntries(node)
	i := slices.IndexFunc(entries, func(entry mappingEntry) bool { return keySets(entry.key.Value, step) })
	if i < 0 {
		return mappingEntry{}, false
	}
	return entries[i], true
}

// keySets reports whether a key is a field's name, its JSON name, or either of them with "_file".
func keySets(key, field string) bool {
	key = strings.TrimSuffix(key, "_file")
	return key == field || strings.EqualFold(key, strings.ReplaceAll(field, "_", ""))
}
