package release

import (
	"context"

	"github.com/kdumgr/kdumgr/internal/connector/chart/preview"
	"github.com/kdumgr/kdumgr/internal/connector/chart/values"
	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/connector/manifest"
	"github.com/kdumgr/kdumgr/internal/connector/storage"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Parts says what an exported revision should include. Chart needs RevealSecrets.
type Parts struct{ AllValues, Chart, RevealSecrets bool }

// Export returns a stored revision with its content.
func (h History) Export(ctx context.Context, id RevisionID, parts Parts) (*kdumgrv1.Release, error) {
	return h.state.Export(ctx, h.state.Storage.Find(int(id.Number)), parts)
}

// Export returns a revision with its content. The revision need not have been written.
func (s *State) Export(ctx context.Context, revision *storage.Revision, parts Parts) (*kdumgrv1.Release, error) {
	content, err := revision.Content()
	if err != nil {
		return nil, err
	}
	exported := &kdumgrv1.Release{
		Instance:   s.Describe(revision, content),
		Rendered:   preview.Rendered(content.Manifest, content.Hooks, content.Info.Notes),
		DeleteTime: kube.Timestamp(content.Info.Deleted.Time),
	}
	if !parts.RevealSecrets {
		if err := s.AddSecrets(ctx, s.Client, revision); err != nil {
			return nil, err
		}
		if err := s.maskExported(exported); err != nil {
			return nil, s.MaskError(err)
		}
	}
	if parts.Chart {
		exported.Chart = string(content.Chart)
	}
	if len(content.Values) > 0 {
		given, err := values.FromJSON(content.Values)
		if err != nil {
			return nil, kdu.Errorf(kdu.ReleaseCorrupt, "the values in the release Secret of revision %d cannot be decoded", revision.Number)
		}
		exported.Values, err = s.encodeValues(given, parts.RevealSecrets)
		if err != nil {
			return nil, err
		}
	}
	if !parts.AllValues {
		return exported, nil
	}
	all, err := s.AllValues(ctx, revision, nil)
	if err != nil {
		return nil, err
	}
	exported.AllValues, err = s.encodeValues(all, parts.RevealSecrets)
	return exported, err
}

func (s *State) maskExported(exported *kdumgrv1.Release) error {
	rendered := exported.GetRendered()
	exported.Instance.Description = s.Masker.Text(exported.GetInstance().GetDescription())
	rendered.Notes = s.Masker.Text(rendered.GetNotes())
	objects, err := s.maskObjects(rendered.GetManifest())
	if err != nil {
		return err
	}
	rendered.Manifest = manifest.Join(objects)
	for _, hook := range rendered.GetHooks() {
		objects, err := s.maskObjects(hook.GetManifest())
		if err != nil {
			return err
		}
		hook.Manifest = ""
		for i, object := range objects {
			if i > 0 {
				hook.Manifest += "\n---\n"
			}
			hook.Manifest += object.Text
		}
	}
	return nil
}

// maskObjects encodes each object in YAML text again, masked. Comments are dropped, because they may hold secrets too.
func (s *State) maskObjects(text string) ([]manifest.Manifest, error) {
	documents, err := manifest.Parse(text, "the manifest")
	if err != nil {
		return nil, err
	}
	for i := range documents {
		documents[i].Body = s.Masker.Object(documents[i].Body)
	}
	return manifest.Write(documents)
}
