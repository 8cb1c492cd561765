package values

import (
	"fmt"
	"slices"
	"strings"
)

// Keys are places in values, sorted. They are written as for `set`, with "[]" for every item of a list.
type Keys []string

// key returns the path as one of Keys.
func (p Path) key() string {
	var text strings.Builder
	for i, step := range p {
		switch name, isKey := step.(string); {
		case !isKey:
			text.WriteString("[]")
		case i > 0:
			text.WriteByte('.')
			fallthrough
		default:
			text.WriteString(strings.ReplaceAll(name, ".", `\.`))
		}
	}
	return text.String()
}

// keysOf returns the keys that have a value, in no order.
func keysOf(tree Values) (keys Keys) {
	Transform(tree, func(at Path, leaf any) any {
		if leaf != nil {
			keys = append(keys, at.key())
		}
		return leaf
	})
	return keys
}

// With returns the keys that are in either.
func (k Keys) With(more Keys) Keys {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(k, more))))
}

// Cover reports whether the path is at one of the keys, or below one.
func (k Keys) Cover(at Path) bool {
	for depth := range at {
		if _, found := slices.BinarySearch(k, at[:depth+1].key()); found {
			return true
		}
	}
	return false
}

// In returns what the tree has at the keys, each value as a template would print it.
func (k Keys) In(tree Values) (texts []string) {
	if len(k) == 0 {
		return nil
	}
	Transform(tree, func(at Path, leaf any) any {
		if leaf != nil && k.Cover(at) {
			texts = append(texts, fmt.Sprint(leaf))
		}
		return leaf
	})
	return texts
}
