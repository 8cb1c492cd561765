package mask

import (
	"reflect"
	"strconv"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// Object returns a copy with all its text masked and, if it is a Secret, all its data however short.
func (m *Masker) Object(object *kube.Object) *kube.Object {
	masked := object.DeepCopy()
	m.walk(masked.Object)
	if isSecret(object) {
		for _, field := range secretFields {
			entries, ok := masked.Object[field].(map[string]any)
			if !ok && masked.Object[field] != nil {
				masked.Object[field] = kdu.Mask
			}
			for key := range entries {
				entries[key] = kdu.Mask
			}
		}
	}
	return masked
}

// Hides reports whether a value has a secret in it.
func (m *Masker) Hides(value any) bool {
	return !reflect.DeepEqual(value, m.walk(runtime.DeepCopyJSONValue(value)))
}

// Pair masks two states of one object, either of which may be nil, so that a diff still shows which
// secrets change. Where only one state has a secret, the other's value may be its successor or its
// predecessor, and is masked too.
func (m *Masker) Pair(before, after *kube.Object) (_, _ *kube.Object) {
	masked := []*kube.Object{before, after}
	for i, object := range masked {
		if object != nil {
			masked[i] = m.Object(object)
		}
	}
	if before != nil && after != nil {
		tellApart(before.Object, after.Object, masked[0].Object, masked[1].Object)
	}
	return masked[0], masked[1]
}

// tellApart takes two values and their masked copies, and returns those as they are to be shown.
func tellApart(before, after, maskedBefore, maskedAfter any) (_, _ any) {
	switch shown := maskedBefore.(type) {
	case map[string]any:
		other, _ := maskedAfter.(map[string]any)
		first, _ := before.(map[string]any)
		second, _ := after.(map[string]any)
		for key := range shown {
			if _, both := other[key]; both {
				shown[key], other[key] = tellApart(first[key], second[key], shown[key], other[key])
			}
		}
	case []any:
		other, _ := maskedAfter.([]any)
		first, _ := before.([]any)
		second, _ := after.([]any)
		for i := range min(len(shown), len(other)) {
			shown[i], other[i] = tellApart(first[i], second[i], shown[i], other[i])
		}
	default:
		hidden, stillHidden := !reflect.DeepEqual(before, maskedBefore), !reflect.DeepEqual(after, maskedAfter)
		if !reflect.DeepEqual(before, after) && (hidden != stillHidden || reflect.DeepEqual(maskedBefore, maskedAfter) || maskedBefore == kdu.Mask || maskedAfter == kdu.Mask) {
			return kdu.Mask + " (before)", kdu.Mask + " (after)"
		}
	}
	return maskedBefore, maskedAfter
}

func (m *Masker) walk(value any) any {
	switch value := value.(type) {
	case string:
		return m.Text(value)
	case int64:
		// An unquoted PIN or key in a template is parsed as a number.
		if digits := strconv.FormatInt(value, 10); m.Text(digits) != digits {
			return kdu.Mask
		}
	case map[string]any:
		for key, inner := range value {
			value[key] = m.walk(inner)
		}
	case []any:
		for i, inner := range value {
			value[i] = m.walk(inner)
		}
	}
	return value
}
