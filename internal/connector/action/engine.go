package action

import (
	"cmp"
	"fmt"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/connector/manifest"
	"github.com/kdumgr/kdumgr/internal/connector/storage"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// The functions in this file choose a new revision's engine and apply method.

// helmVersion returns the engine that renders a revision. previous is that of the revision which an upgrade starts from, and
// is zero for an install.
func (p Planner) helmVersion(previous kdu.HelmVersion) kdu.HelmVersion {
	r := p.release
	return cmp.Or(r.options.HelmVersion(), previous, r.state.Renderer.DefaultHelm(r.options.GetHelmValues()))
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

// warnOfEngineChange says that an upgrade moves a release to the other engine. It names the hooks that differ, because a plan
// shows only the changes to the other objects.
func (p Planner) warnOfEngineChange(base, planned *storage.Content) {
	if base.HelmVersion == planned.HelmVersion {
		return
	}
	warning := fmt.Sprintf("the release moves from Helm %d's engine to Helm %d's", base.HelmVersion, planned.HelmVersion)
	if changed := differingKeys(p.hookObjects(base), p.hookObjects(planned)); len(changed) > 0 {
		warning += ". These hooks change too: " + kdu.Enumerate(changed, ", ")
	}
	p.release.Reporter.Warn(warning)
}

// hookObjects returns the objects of a revision's hooks by their templates and kinds.
func (p Planner) hookObjects(content *storage.Content) map[string][]*kube.Object {
	objects := map[string][]*kube.Object{}
	// A hook that does not parse is reported when the hooks are checked.
	documents, _ := p.release.state.Parse(manifest.Join(manifest.OfHooks(content.Hooks)))
	for _, document := range documents {
		name := document.Body.GetKind() + " in " + document.Source
		objects[name] = append(objects[name], document.Body)
	}
	return objects
}
