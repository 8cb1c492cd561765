package release

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/kdumgr/kdumgr/internal/connector/chart/render"
	"github.com/kdumgr/kdumgr/internal/connector/chart/renderer"
	"github.com/kdumgr/kdumgr/internal/connector/chart/values"
	"github.com/kdumgr/kdumgr/internal/connector/mask"
	"github.com/kdumgr/kdumgr/internal/connector/storage"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// AllValues returns a revision's values merged with its chart's defaults. If archive is nil, the
// chart is taken from the release Secret.
func (s *State) AllValues(ctx context.Context, revision *storage.Revision, archive *kdu.Blob) (values.Values, error) {
	content, err := revision.Content()
	if err != nil {
		return nil, err
	}
	job := render.Job{Archive: archive, Previous: render.Previous{Chart: content.Chart, Values: content.Values, HelmVersion: content.HelmVersion}}
	return renderer.AllValues(ctx, s.Renderer, job)
}

// Values returns a revision's values as JSON. archive is the revision's chart, or nil; it is used only
// if the request asks for all values.
func (h History) Values(ctx context.Context, id RevisionID, archive *kdu.Blob, req *kdumgrv1.GetValuesRequest) (string, error) {
	s := h.state
	revision := s.Storage.Find(int(id.Number))
	content, err := revision.Content()
	if err != nil {
		return "", err
	}
	tree, err := values.FromJSON(content.Values)
	if err != nil {
		return "", kdu.Errorf(kdu.ReleaseCorrupt, "the values in the release Secret of revision %d cannot be decoded", id.Number)
	}
	if req.GetAll() {
		tree, err = s.AllValues(ctx, revision, archive)
		if err != nil {
			return "", err
		}
	}
	if !req.GetRevealSecrets() {
		if err := s.AddSecrets(ctx, s.Client, revision); err != nil {
			return "", err
		}
	}
	return s.encodeValues(tree, req.GetRevealSecrets())
}

// encodeValues returns values as JSON. Unless revealSecrets is set, the masker must know the revision's secrets.
func (s *State) encodeValues(tree values.Values, revealSecrets bool) (string, error) {
	if !revealSecrets {
		tree = maskValues(tree, s.SensitiveKeys(), &s.Masker)
	}
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	err := encoder.Encode(tree)
	return text.String(), err
}

// maskValues masks the values under sensitive keys, and the known secrets within any other value.
func maskValues(tree values.Values, sensitive values.Keys, masker *mask.Masker) values.Values {
	return values.Transform(tree, func(at values.Path, leaf any) any {
		if leaf != nil && sensitive.Covers(at) {
			return kdu.Mask
		}
		text := fmt.Sprint(leaf)
		if masked := masker.Text(text); masked != text {
			return masked
		}
		return leaf
	})
}

// ReplicaCount returns the replica count that a revision's values have for a resource, and the key of
// that value. archive is the revision's chart, or nil.
func (h History) ReplicaCount(ctx context.Context, id RevisionID, archive *kdu.Blob, resource string) (key string, count int32, err error) {
	all, err := h.state.AllValues(ctx, h.state.Storage.Find(int(id.Number)), archive)
	if err != nil {
		return "", 0, err
	}
	path, count, err := values.ReplicaCount(all, resource)
	return path.String(), count, err
}
