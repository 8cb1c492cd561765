package kdu

import (
	"maps"
	"regexp"
	"slices"
)

const (
	maxLabels          = 64
	maxLabelValueBytes = 256
)

var labelKey = regexp.MustCompile(`^[A-Za-z0-9][-A-Za-z0-9._/]{0,316}$`)

// CheckLabels validates the labels of a cluster or an instance. These labels exist only in kdumgr's store, never in
// Kubernetes, so a value may be any text.
func CheckLabels(labels map[string]string) error {
	if len(labels) > maxLabels {
		return FieldErrorf(InvalidArgument, "labels", "there are %d labels, and the limit is %d", len(labels), maxLabels)
	}
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		if !labelKey.MatchString(key) {
			return FieldErrorf(InvalidArgument, "labels",
				"invalid label key %.80q: use up to 317 letters, digits, '.', '_', '-' and '/', starting with a letter or digit", key)
		}
		if size := len(labels[key]); size > maxLabelValueBytes {
			return FieldErrorf(InvalidArgument, "labels",
				"the value of %q has %d bytes, and the limit is %d", key, size, maxLabelValueBytes)
		}
	}
	return nil
}
