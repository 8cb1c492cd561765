package connector

import (
	"k8s.io/apimachinery/pkg/labels"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

const maxSelectorBytes = 4096

// Selector chooses records by their labels, in the syntax of Kubernetes' label selectors.
type Selector struct{ parsed labels.Selector }

// ParseSelector reads the selector in a request's field. An empty text matches all labels.
func ParseSelector(field, text string) (Selector, error) {
	if len(text) > maxSelectorBytes {
		return Selector{}, kdu.FieldErrorf(kdu.InvalidArgument, field, "has %d bytes, and the limit is %d", len(text), maxSelectorBytes)
	}
	parsed, err := labels.Parse(text)
	if err != nil {
		return Selector{}, kdu.FieldErrorf(kdu.InvalidArgument, field,
			`is not a label selector such as "tier=edge,region in (north,south)": %.300s`, err.Error())
	}
	return Selector{parsed}, nil
}

// EverySelector returns the selector that matches all labels.
func EverySelector() Selector { return Selector{labels.Everything()} }

// Matches reports whether a record with the labels is selected.
func (s Selector) Matches(recordLabels map[string]string) bool {
	return s.parsed.Matches(labels.Set(recordLabels))
}
