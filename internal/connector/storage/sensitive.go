package storage

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/kdumgr/kdumgr/internal/connector/chart/values"
	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// These annotations say what to mask in a revision, besides the Secrets in its manifest. They are created with the release
// Secret, so a revision never exists without them.
const (
	// lookedUpAnnotation names the Secrets that the revision's templates read with `lookup`.
	lookedUpAnnotation = "kdumgr/looked-up-secrets"
	// sensitiveAnnotation has the keys of the revision's sensitive values, as a JSON list.
	sensitiveAnnotation = "kdumgr/sensitive-keys"
	// maxSensitiveBytes is half of Kubernetes' limit on an object's annotations.
	maxSensitiveBytes = 128 << 10
)

// SetSensitiveSources records, in a new revision, the Secrets that its templates read and the keys of its sensitive values.
func (r *Revision) SetSensitiveSources(lookedUp []kube.Ref, sensitive values.Keys) error {
	var names []string
	for _, ref := range lookedUp {
		names = append(names, ref.Namespace+"/"+ref.Name)
	}
	if len(names) > 0 {
		slices.Sort(names)
		if err := r.annotate(lookedUpAnnotation, strings.Join(slices.Compact(names), " ")); err != nil {
			return err
		}
	}
	if len(sensitive) == 0 {
		return nil
	}
	keys, err := json.Marshal(sensitive)
	if err != nil {
		return err
	}
	if len(keys) > maxSensitiveBytes {
		return kdu.FieldErrorf(kdu.LimitExceeded, "values",
			"the names of the sensitive keys take %d bytes, and the limit is %d: mark fewer values as sensitive",
			len(keys), maxSensitiveBytes)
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

// SensitiveKeys returns the keys that are sensitive in any revision. A revision that Helm wrote has no annotation, but may
// reuse the values of an earlier revision.
func (h *History) SensitiveKeys() (all values.Keys) {
	for _, revision := range h.Revisions {
		var keys values.Keys
		if json.Unmarshal([]byte(revision.secret.GetAnnotations()[sensitiveAnnotation]), &keys) == nil {
			all = all.Union(keys)
		}
	}
	return all
}
