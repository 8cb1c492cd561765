package values

import (
	"fmt"
	"slices"
	"strings"
)

// Keys is a sorted list of keys in values. A key is written as for `set`, except that "[]" stands for every item of a list.
type Keys []string

// key returns the path in the notation of Keys.
func (p Path) key() string {
	var text strings.Builder
	for i, step := range p {
		name, isKey := step.(string)
		if !isKey {
			text.WriteString("[]")
			continue
		}
		if i > 0 {
			text.WriteByte('.')
		}
		text.WriteString(strings.ReplaceAll(name, ".", `\.`))
	}
	return text.String()
}

// leafKeys returns the keys of the leaves that are not null, unsorted.
func leafKeys(tree Values) (keys Keys) {
	Transform(tree, func(at Path, leaf any) any {
		if leaf != nil {
			keys = append(keys, at.key())
		}
		return leaf
	})
	return keys
}

// Union returns the union of both lists.
func (k Keys) Union(more Keys) Keys {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(k, more))))
}

// Covers reports whether the path is one of the keys, or is below one of them.
func (k Keys) Covers(at Path) bool {
	for depth := range at {
		if _, found := slices.BinarySearch(k, at[:depth+1].key()); found {
			return true
		}
	}
	return false
}

// ValuesIn returns the tree's leaves at or below the keys, each as a template would print it.
func (k Keys) ValuesIn(tree Values) (texts []string) {
	if len(k) == 0 {
		return nil
	}
	Transform(tree, func(at Path, leaf any) any {
		if leaf != nil && k.Covers(at) {
			texts = append(texts, fmt.Sprint(leaf))
		}
		return leaf
	})
	return texts
}
