package storage

import (
	"encoding/json"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kdumgr/kdumgr/internal/connector/chart/values"
	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// These annotations say what to mask in a revision beside its own Secrets. They are written with it,
// so it is never there without them.
const (
	// lookedUpAnnotation names the Secrets that its templates read.
	lookedUpAnnotation = "kdumgr/looked-up-secrets"
	// sensitiveAnnotation has the keys of its sensitive values, as a JSON list.
	sensitiveAnnotation = "kdumgr/sensitive-keys"
	// maxSensitive is half of Kubernetes' limit on an object's annotations.
	maxSensitive = 128 << 10
)

func (r *Revision) annotate(name, text string) error {
	return unstructured.SetNestedField(r.secret.Object, text, "metadata", "annotations", name)
}

// SetSensitiveSources notes in a draft the Secrets that its templates read, and the keys of its sensitive values.
func (r *Revision) SetSensitiveSources(lookedUp []kube.Ref, sensitive values.Keys) error {
	var names []string
	for _, ref := range lookedUp {
		names = append(names, ref.Namespace+"/"+ref.Name)
	}
	if slices.Sort(names); len(names) > 0 {
		if err := r.annotate(lookedUpAnnotation, strings.Join(slices.Compact(names), " ")); err != nil {
			return err
		}
	}
	keys, err := json.Marshal(sensitive)
	switch {
	case err != nil || len(sensitive) == 0:
		return err
	case len(keys) > maxSensitive:
		return kdu.FieldErrorf(kdu.LimitExceeded, "values", "the names of the sensitive keys take %d bytes, and the limit is %d", len(keys), maxSensitive)
	}
	return r.annotate(sensitiveAnnotation, string(keys))
}

// LookedUpSecrets returns the Secrets that the revision's templates read.
func (r *Revision) LookedUpSecrets() (secrets []kube.Ref) {
	for text := range strings.FieldsSeq(r.secret.GetAnnotations()[lookedUpAnnotation]) {
		namespace, name, _ := strings.Cut(text, "/")
		secrets = append(secrets, kube.Ref{Resource: kube.Secrets, Namespace: namespace, Name: name})
	}
	return secrets
}

// SensitiveKeys returns the keys that are sensitive in any of the revisions, for Helm's own have no such note.
func (h *History) SensitiveKeys() (all values.Keys) {
	for _, revision := range h.Revisions {
		var keys values.Keys
		if json.Unmarshal([]byte(revision.secret.GetAnnotations()[sensitiveAnnotation]), &keys) == nil {
			all = all.With(keys)
		}
	}
	return all
}
