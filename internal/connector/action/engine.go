package action

import (
	"cmp"

	"github.com/kdumgr/kdumgr/internal/connector/storage"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// The functions in this file choose a new revision's engine and apply method.

// helmVersion returns the engine that renders a revision. previous is that of the revision which an upgrade starts from, and
// is zero for an install.
func (p Planner) helmVersion(previous kdu.HelmVersion) kdu.HelmVersion {
	return cmp.Or(p.release.options.HelmVersion(), previous, kdu.Helm3)
}

// applyMethod returns the method of a revision that is rendered. As in Helm 4, an upgrade follows the newest revision, even a failed one.
func (p Planner) applyMethod(v verb, engine kdu.HelmVersion) kdumgrv1.ApplyMethod {
	if asked := p.release.options.GetApplyMethod(); asked != kdumgrv1.ApplyMethod_APPLY_METHOD_UNSPECIFIED {
		return asked
	}
	if v == upgrade {
		if newest, err := p.release.state.Storage.Newest().Content(); err == nil {
			return newest.ApplyMethod
		}
	}
	if engine == kdu.Helm4 {
		return kdumgrv1.ApplyMethod_APPLY_METHOD_SERVER_SIDE
	}
	return kdumgrv1.ApplyMethod_APPLY_METHOD_CLIENT_SIDE
}

// rollbackApplyMethod returns the method of a revision that repeats a stored one. As in Helm 4, it follows that revision. The
// request's own method is for the change that it asked for, so an undo does not use it.
func (p Planner) rollbackApplyMethod(source *storage.Content, spec Spec) kdumgrv1.ApplyMethod {
	if spec.IsUndo {
		return source.ApplyMethod
	}
	return cmp.Or(p.release.options.GetApplyMethod(), source.ApplyMethod)
}
