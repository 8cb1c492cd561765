package values

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Path leads to a value: each step is a map's key or a list's index.
type Path []any

// String writes the path as `set` takes it.
func (p Path) String() string {
	var text strings.Builder
	for i, step := range p {
		key, isKey := step.(string)
		switch {
		case !isKey:
			fmt.Fprintf(&text, "[%d]", step)
			continue
		case i > 0:
			text.WriteByte('.')
		}
		text.WriteString(strings.ReplaceAll(key, ".", `\.`))
	}
	return text.String()
}

func (p Path) child(step any) Path { return append(slices.Clip(p), step) }

// Transform returns a copy of the tree with each leaf replaced by what change makes of it. The path
// is valid only during the call.
func Transform(tree Values, change func(at Path, leaf any) any) Values {
	copied, _ := transform(tree, nil, change).(Values)
	return copied
}

func transform(value any, at Path, change func(Path, any) any) any {
	switch value := value.(type) {
	case Values:
		copied := make(Values, len(value))
		for key, inner := range value {
			copied[key] = transform(inner, append(at, key), change)
		}
		return copied
	case []any:
		copied := make([]any, len(value))
		for i, inner := range value {
			copied[i] = transform(inner, append(at, i), change)
		}
		return copied
	}
	return change(at, value)
}

// Copy returns a tree that shares nothing with the original. Helm's merging changes both its inputs.
func Copy(tree Values) Values {
	return Transform(tree, func(_ Path, leaf any) any { return leaf })
}

// DropUnset removes from merged each null that only takes back an earlier value. Helm removes a
// null only together with a default, so the key would otherwise stay, and render as "null".
func DropUnset(merged, earlier, defaults Values) {
	for key, value := range merged {
		before, _ := earlier[key].(Values)
		fallback, _ := defaults[key].(Values)
		if inner, ok := value.(Values); ok {
			DropUnset(inner, before, fallback)
		} else if value == nil && earlier[key] != nil && defaults[key] == nil {
			delete(merged, key)
		}
	}
}

// deeperThan reports whether a value has more levels of maps and lists than that.
func deeperThan(value any, levels int) bool {
	var children []any
	switch value := value.(type) {
	case Values:
		children = slices.Collect(maps.Values(value))
	case []any:
		children = value
	default:
		return false
	}
	return levels <= 0 || slices.ContainsFunc(children, func(child any) bool { return deeperThan(child, levels-1) })
}
