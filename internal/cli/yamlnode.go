package cli

import (
	"cmp"
	"slices"

	"go.yaml.in/yaml/v3"
)

// mappingEntry is a key of a YAML mapping, and its value.
type mappingEntry struct{ key, value *yaml.Node }

func resolveAlias(node *yaml.Node) *yaml.Node { return cmp.Or(node.Alias, node) }

func isNull(node *yaml.Node) bool { return node.Tag == "!!null" }

// mappingEntries returns a mapping's own entries, and then the entries that the merge key "<<" adds.
// As YAML specifies, the first entry for a key wins.
func mappingEntries(mapping *yaml.Node) []mappingEntry {
	var entries []mappingEntry
	var mergeSources []*yaml.Node
	for pair := range slices.Chunk(resolveAlias(mapping).Content, 2) {
		key, value := pair[0], resolveAlias(pair[1])
		switch {
		case key.Tag != "!!merge":
			entries = append(entries, mappingEntry{key, value})
		case value.Kind == yaml.SequenceNode:
			mergeSources = append(mergeSources, value.Content...)
		default:
			mergeSources = append(mergeSources, value)
		}
	}
	for _, source := range mergeSources {
		for _, merged := range mappingEntries(source) {
			if !slices.ContainsFunc(entries, func(entry mappingEntry) bool { return entry.key.Value == merged.key.Value }) {
				entries = append(entries, merged)
			}
		}
	}
	return entries
}

// expandAliases returns a copy of a node without anchors, aliases and merge keys, which can be encoded as a document of its own.
// Scalars keep the form in which they were written.
func expandAliases(node *yaml.Node) *yaml.Node {
	expanded := *resolveAlias(node)
	children := expanded.Content
	if expanded.Kind == yaml.MappingNode {
		children = nil
		for _, entry := range mappingEntries(node) {
			children = append(children, entry.key, entry.value)
		}
	}
	expanded.Anchor, expanded.Content = "", nil
	for _, child := range children {
		expanded.Content = append(expanded.Content, expandAliases(child))
	}
	return &expanded
}
