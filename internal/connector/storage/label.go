package storage

import (
	"maps"
	"slices"
	"strings"

	metav1validation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

// helmLabels are the labels of a release Secret that Helm sets itself.
var helmLabels = []string{"name", "owner", "status", "version", "createdAt", "modifiedAt"}

func isReserved(key string) bool {
	return slices.Contains(helmLabels, key) || strings.HasPrefix(key, "kdumgr/")
}

// CheckLabels refuses labels that a caller cannot put on a release Secret.
func CheckLabels(labels map[string]string) error {
	const field, maxLabels = "options.release_labels", 64
	if len(labels) > maxLabels {
		return kdu.FieldErrorf(kdu.InvalidArgument, field, "has %d labels, and the limit is %d", len(labels), maxLabels)
	}
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		if isReserved(key) {
			return kdu.FieldErrorf(kdu.InvalidArgument, field, "the label %.80q is reserved for Helm or kdumgr: choose another key", key)
		}
	}
	if problems := metav1validation.ValidateLabels(labels, nil); len(problems) > 0 {
		return kdu.FieldErrorf(kdu.InvalidArgument, field, "%.300s", problems[0].ErrorBody())
	}
	return nil
}

// Labels returns a copy of the release Secret's labels.
func (r *Revision) Labels() map[string]string { return r.secret.GetLabels() }

// TakeLabelsOf gives a revision that is not written yet the callers' labels of another revision, in place of its own.
func (r *Revision) TakeLabelsOf(source *Revision) {
	labels := r.secret.GetLabels()
	maps.DeleteFunc(labels, func(key, _ string) bool { return !isReserved(key) })
	for key, value := range source.Labels() {
		if !isReserved(key) {
			labels[key] = value
		}
	}
	r.secret.SetLabels(labels)
}

// AddLabels adds a caller's labels to a revision that is not written yet. As in Helm, the value "null" removes a label.
func (r *Revision) AddLabels(added map[string]string) {
	labels := r.secret.GetLabels()
	for key, value := range added {
		labels[key] = value
		if value == "null" {
			delete(labels, key)
		}
	}
	r.secret.SetLabels(labels)
}
