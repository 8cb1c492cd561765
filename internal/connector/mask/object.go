package mask

import (
	"reflect"
	"strconv"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// identityFields say which object an object is. They are never masked, even if a secret happens to be the same word.
var identityFields = [][]string{{"apiVersion"}, {"kind"}, {"metadata", "name"}, {"metadata", "namespace"}}

// SameIdentity reports whether two objects have the same API version, kind, name and namespace.
func SameIdentity(a, b *kube.Object) bool {
	return a.GroupVersionKind() == b.GroupVersionKind() && a.GetName() == b.GetName() && a.GetNamespace() == b.GetNamespace()
}

// Object returns a copy of the object with the secrets masked in all its values but identityFields. In a Secret, it masks all
// data, however short.
func (m *Masker) Object(object *kube.Object) *kube.Object {
	masked := object.DeepCopy()
	m.maskValue(masked.Object)
	for _, path := range identityFields {
		if text, found, _ := unstructured.NestedString(object.Object, path...); found {
			_ = unstructured.SetNestedField(masked.Object, text, path...)
		}
	}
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

// Hides reports whether masking would change a JSON value.
func (m *Masker) Hides(value any) bool {
	return !reflect.DeepEqual(value, m.maskValue(runtime.DeepCopyJSONValue(value)))
}

// Pair masks two versions of one object, either of which may be nil, so that a diff still shows which secrets change. If only
// one version has a known secret in a field, the other version's value may be the old or the new secret, and is masked too.
func (m *Masker) Pair(before, after *kube.Object) (maskedBefore, maskedAfter *kube.Object) {
	if before != nil {
		maskedBefore = m.Object(before)
	}
	if after != nil {
		maskedAfter = m.Object(after)
	}
	if before != nil && after != nil {
		markChangedSecrets(before.Object, after.Object, maskedBefore.Object, maskedAfter.Object)
	}
	return maskedBefore, maskedAfter
}

// markChangedSecrets takes two values and their masked copies. It returns the copies, in which it has replaced each changed
// secret with two masks that differ. It modifies maps and lists in place.
func markChangedSecrets(before, after, maskedBefore, maskedAfter any) (shownBefore, shownAfter any) {
	switch maskedOld := maskedBefore.(type) {
	case map[string]any:
		maskedNew, _ := maskedAfter.(map[string]any)
		plainOld, _ := before.(map[string]any)
		plainNew, _ := after.(map[string]any)
		for key := range maskedOld {
			if _, inBoth := maskedNew[key]; inBoth {
				maskedOld[key], maskedNew[key] = markChangedSecrets(plainOld[key], plainNew[key], maskedOld[key], maskedNew[key])
			}
		}
	case []any:
		maskedNew, _ := maskedAfter.([]any)
		plainOld, _ := before.([]any)
		plainNew, _ := after.([]any)
		for i := range min(len(maskedOld), len(maskedNew)) {
			maskedOld[i], maskedNew[i] = markChangedSecrets(plainOld[i], plainNew[i], maskedOld[i], maskedNew[i])
		}
	default:
		if isChangedSecret(before, after, maskedBefore, maskedAfter) {
			return kdu.Mask + " (before)", kdu.Mask + " (after)"
		}
	}
	return maskedBefore, maskedAfter
}

// isChangedSecret reports whether a value has changed in a way that its masked copies would hide, or that could reveal a secret.
func isChangedSecret(before, after, maskedBefore, maskedAfter any) bool {
	if reflect.DeepEqual(before, after) {
		return false
	}
	onlyOneIsMasked := reflect.DeepEqual(before, maskedBefore) != reflect.DeepEqual(after, maskedAfter)
	masksHideTheChange := reflect.DeepEqual(maskedBefore, maskedAfter)
	oneIsMaskedWhole := maskedBefore == kdu.Mask || maskedAfter == kdu.Mask
	return onlyOneIsMasked || masksHideTheChange || oneIsMaskedWhole
}

// maskValue masks a JSON value and returns it. It modifies maps and lists in place.
func (m *Masker) maskValue(value any) any {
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
			value[key] = m.maskValue(inner)
		}
	case []any:
		for i, inner := range value {
			value[i] = m.maskValue(inner)
		}
	}
	return value
}
