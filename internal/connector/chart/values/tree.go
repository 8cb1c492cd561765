package values

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Path locates a value. Each step is a map's key (a string) or a list's index (an int).
type Path []any

// String returns the path in the notation of `set`.
func (p Path) String() string {
	var text strings.Builder
	for i, step := range p {
		key, isKey := step.(string)
		if !isKey {
			fmt.Fprintf(&text, "[%d]", step)
			continue
		}
		if i > 0 {
			text.WriteByte('.')
		}
		text.WriteString(strings.ReplaceAll(key, ".", `\.`))
	}
	return text.String()
}

func (p Path) child(step any) Path { return append(slices.Clip(p), step) }

// Transform returns a copy of the tree in which each leaf is replaced by the result of change. change
// must not keep the path, whose memory is reused.
func Transform(tree Values, change func(at Path, leaf any) any) Values {
	copied, _ := transform(tree, nil, change).(Values)
	return copied
}

func transform(value any, at Path, change func(Path, any) any) any {
	switch value := value.(type) {
	case Values:
		copied := make(Values, len(value))
		for key, child := range value {
			copied[key] = transform(child, append(at, key), change)
		}
		return copied
	case []any:
		copied := make([]any, len(value))
		for i, child := range value {
			copied[i] = transform(child, append(at, i), change)
		}
		return copied
	}
	return change(at, value)
}

// Copy returns a deep copy. Helm's merge functions need copies, because they modify both of their inputs.
func Copy(tree Values) Values {
	return Transform(tree, func(_ Path, leaf any) any { return leaf })
}

// DropUnset removes from merged each null that unsets a previous value and has no chart default. Helm
// removes a null only if the key has a default, so the key would otherwise stay and render as "null".
func DropUnset(merged, previous, defaults Values) {
	for key, value := range merged {
		previousChild, _ := previous[key].(Values)
		defaultChild, _ := defaults[key].(Values)
		if child, ok := value.(Values); ok {
			DropUnset(child, previousChild, defaultChild)
		} else if value == nil && previous[key] != nil && defaults[key] == nil {
			delete(merged, key)
		}
	}
}

// deeperThan reports whether a value nests maps and lists more than the given number of levels deep.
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
