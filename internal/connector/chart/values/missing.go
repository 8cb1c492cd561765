package values

import (
	"maps"
	"slices"
)

// MissingKeys returns the keys of the leaves that tree has and other lacks, sorted. It treats a list as one value, as merging does.
func MissingKeys(tree, other Values) []string { return missingKeys("", tree, other) }

func missingKeys(prefix string, tree, other Values) (missing []string) {
	for _, key := range slices.Sorted(maps.Keys(tree)) {
		counterpart, found := other[key]
		if inner, _ := tree[key].(Values); len(inner) > 0 {
			otherInner, _ := counterpart.(Values)
			missing = append(missing, missingKeys(prefix+key+".", inner, otherInner)...)
		} else if !found {
			missing = append(missing, prefix+key)
		}
	}
	return missing
}
