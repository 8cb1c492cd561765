package release

import (
	"cmp"
	"context"

	"github.com/kdumgr/kdumgr/internal/connector/storage"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// RevisionID identifies a revision. The number alone is not enough, because Helm reuses numbers after
// an uninstall.
type RevisionID struct {
	Number int32
	// UID is that of the revision's release Secret.
	UID string
}

// IDOf returns a revision's id, or the zero id for nil.
func IDOf(revision *storage.Revision) RevisionID {
	if revision == nil {
		return RevisionID{}
	}
	return RevisionID{Number: int32(revision.Number), UID: revision.UID()}
}

// History answers questions about a release's revisions, and writes nothing. It is for one goroutine.
type History struct{ state *State }

// History returns a view of the state that follows later changes to it.
func (s *State) History() History { return History{s} }

// History reads the revisions of a release. It returns InstanceNotFound if there are none.
func (c Cluster) History(ctx context.Context, target kdu.Target) (History, error) {
	s := c.NewState(target)
	if err := s.Reload(ctx); err != nil {
		return History{}, err
	}
	if !s.Exists() {
		return History{}, s.ErrNotFound()
	}
	return s.History(), nil
}

// Exists reports whether the cluster stores any revision of the release.
func (h History) Exists() bool { return h.state.Exists() }

// Installed reports whether the release exists and was not uninstalled with its history kept.
func (h History) Installed() bool { return h.state.Installed() }

// SensitiveKeys returns the keys of the values that are masked.
func (h History) SensitiveKeys() []string { return h.state.SensitiveKeys() }

// Revisions returns the stored revisions, oldest first.
func (h History) Revisions() []RevisionID {
	ids := make([]RevisionID, len(h.state.Storage.Revisions))
	for i, revision := range h.state.Storage.Revisions {
		ids[i] = IDOf(revision)
	}
	return ids
}

// Newest returns the newest revision, or the zero id.
func (h History) Newest() RevisionID { return IDOf(h.state.Storage.Newest()) }

// PendingOperation returns the operation that wrote the newest revision, if that revision is pending, and else "".
func (h History) PendingOperation() kdu.OperationID {
	if newest := h.state.Storage.Newest(); newest != nil && newest.Status().IsPending() {
		return newest.OperationID()
	}
	return ""
}

// Deployed returns the deployed revision, or the zero id.
func (h History) Deployed() RevisionID { return IDOf(h.state.Storage.Deployed()) }

// Revision returns the revision with a number. For 0 it returns the deployed revision, or the newest
// if none is deployed.
func (h History) Revision(number int32) (RevisionID, error) {
	if number == 0 {
		return cmp.Or(h.Deployed(), h.Newest()), nil
	}
	revision, err := h.state.Revision(number)
	return IDOf(revision), err
}

// Instance describes the newest revision, with its secrets masked. The release must exist.
func (h History) Instance() (*kdumgrv1.Instance, error) {
	newest := h.state.Storage.Newest()
	if _, err := h.state.Documents(newest); err != nil {
		return nil, err
	}
	return h.Describe(IDOf(newest), false), nil
}

// Describe returns the instance as of a revision. If the revision cannot be decoded, the description says why.
func (h History) Describe(id RevisionID, revealSecrets bool) *kdumgrv1.Instance {
	s := h.state
	revision := s.Storage.Find(int(id.Number))
	content, err := revision.Content()
	if err != nil {
		content = &storage.Content{}
		content.Info.Description = err.Error()
	}
	instance := s.Describe(revision, content)
	if !revealSecrets {
		// A manifest that does not parse has no Secret that a description could quote.
		_, _ = s.Documents(revision)
		instance.Description = s.Masker.Text(instance.GetDescription())
	}
	return instance
}
