package connector

import (
	"context"

	"helm.sh/helm/v3/pkg/release"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/connector/manifest"
	"github.com/kdumgr/kdumgr/internal/connector/storage"
	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
)

// written returns the revision that the pass has written, or nil. Its server may have died before it
// could note that.
func (r *Release) written(pass *recordv1.Pass) *storage.Revision {
	for _, revision := range r.history.Revisions {
		if revision.Number == int(pass.GetRevision()) && revision.OperationID() == r.operation.ID() {
			pass.SecretUid = revision.UID()
			return revision
		}
	}
	return nil
}

// Begun reports whether the pass has written its revision.
func (r *Release) Begun(pass *recordv1.Pass) bool {
	return r.written(pass) != nil || pass.GetSecretUid() != ""
}

func errRemoved(revision int32) error {
	return kdu.Errorf(kdu.ReleaseChanged, "another tool removed revision %d of the release meanwhile", revision)
}

// Resume returns the plan of a pass that has begun, from its revision's record.
func (r *Release) Resume(ctx context.Context, pass *recordv1.Pass) (*Plan, error) {
	revision := r.written(pass)
	if revision == nil {
		return nil, errRemoved(pass.GetRevision())
	}
	documents, err := r.documents(revision)
	if err != nil {
		return nil, err
	}
	p := &Plan{release: r, pass: pass, verb: verbs[revision.Status()], revision: revision}
	switch {
	case revision.Status() == release.StatusDeployed, revision.Status() == release.StatusSuperseded:
		pass.Phase = recordv1.Phase_PHASE_END
		return p, nil
	case !revision.Status().IsPending() || revision != r.history.Newest():
		return nil, kdu.Errorf(kdu.ReleaseChanged, "another tool changed the release meanwhile, which is now at revision %d, %s",
			r.history.Newest().Number, r.history.Newest().Status())
	}
	if p.isUndo() {
		r.applier.Validation = kube.ValidationWarn
	}
	if p.content, err = revision.Content(); err != nil {
		return nil, err
	}
	if err := r.history.Touch(ctx, revision); err != nil {
		return nil, err
	}
	objects, _, err := manifest.ResolveStored(documents, r.apis, r.target.Namespace)
	if err != nil {
		return nil, err
	}
	return p, p.compare(ctx, objects)
}
