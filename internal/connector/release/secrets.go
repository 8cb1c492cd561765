package release

import (
	"context"

	"github.com/kdumgr/kdumgr/internal/connector/chart/values"
	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/connector/manifest"
	"github.com/kdumgr/kdumgr/internal/connector/storage"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// maxPastRevisions is how many of the newest revisions AddPastSecrets decodes.
const maxPastRevisions = 20

// SensitiveKeys returns the keys of the values that are masked.
func (s *State) SensitiveKeys() values.Keys {
	return s.Storage.SensitiveKeys().Union(s.KnownSensitiveKeys)
}

// AddSecrets adds a revision's secrets to the masker, including the current data of the Secrets that
// its templates read with lookup.
func (s *State) AddSecrets(ctx context.Context, reader kube.Reader, revision *storage.Revision) error {
	if _, err := s.Documents(revision); err != nil {
		return err
	}
	for _, ref := range revision.LookedUpSecrets() {
		secret, err := reader.Get(ctx, ref)
		if err != nil && !kdu.Is(err, kdu.ClusterForbidden) {
			return err
		}
		if secret != nil {
			s.Masker.AddSecrets([]manifest.Document{{Body: secret}})
		}
	}
	return nil
}

// AddPastSecrets is AddSecrets for masking logs. A log may still hold the secrets of earlier
// revisions, so it adds those too.
func (s *State) AddPastSecrets(ctx context.Context, reader kube.Reader, revision *storage.Revision) error {
	all := s.Storage.Revisions
	for _, past := range all[max(0, len(all)-maxPastRevisions):] {
		// A revision that cannot be decoded has no secrets to add.
		_, _ = s.Documents(past)
	}
	return s.AddSecrets(ctx, reader, revision)
}

// MaskError returns a copy of err with the release's secrets masked. Kubernetes' messages quote objects.
func (s *State) MaskError(err error) *kdu.Error {
	masked := kdu.AsError(err)
	masked.Message = s.Masker.Text(masked.Message)
	s.MaskResources(masked.Diagnosis)
	return masked
}

// MaskResources masks the release's secrets in the resources' messages, in place.
func (s *State) MaskResources(resources []*kdumgrv1.Resource) {
	for _, resource := range resources {
		resource.Message = s.Masker.Text(resource.Message)
	}
}
