package action

import (
	"slices"

	helmrelease "helm.sh/helm/v3/pkg/release"

	"github.com/kdumgr/kdumgr/internal/connector/apply"
	"github.com/kdumgr/kdumgr/internal/connector/hooks"
	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/connector/manifest"
	"github.com/kdumgr/kdumgr/internal/connector/storage"
)

// The functions in this file handle an object that is a hook in one revision, and an ordinary object in another.

// hookObject is one of a hook's objects.
type hookObject struct {
	manifest.Object
	hook *helmrelease.Hook
}

// hookObjects returns the objects of all the hooks in a revision's content. It leaves out what does not parse or is not served.
func (d *DeployPlan) hookObjects(content *storage.Content) map[kube.ID]hookObject {
	s := d.release.state
	found := map[kube.ID]hookObject{}
	for _, hook := range content.Hooks {
		documents, _ := manifest.Parse(hook.Manifest, hook.Path)
		objects, _, _ := manifest.ResolveStored(documents, s.APIs, s.Target.Namespace)
		for _, object := range objects {
			found[object.ID()] = hookObject{object, hook}
		}
	}
	return found
}

// reclaimHookObjects lets the revision take over the live objects that the release's own hooks have created. Helm gives those
// no ownership annotations. The hook counts as an original, so that its annotations and its other fields are removed.
func (d *DeployPlan) reclaimHookObjects() {
	candidates := only(d.items, func(item *apply.Item) bool {
		return item.Live != nil && item.Live.GetAnnotations()[helmrelease.HookAnnotation] != "" &&
			item.Body.GetAnnotations()[helmrelease.HookAnnotation] == ""
	})
	for _, revision := range slices.Backward(d.release.state.Storage.Revisions) {
		if len(candidates) == 0 {
			return
		}
		content, err := revision.Content()
		if err != nil {
			// A revision that cannot be decoded proves nothing.
			continue
		}
		objects := d.hookObjects(content)
		candidates = slices.DeleteFunc(candidates, func(item *apply.Item) bool {
			object, found := objects[item.ID()]
			if found {
				item.Originals, item.Reclaimable = append(item.Originals, object.Body), true
			}
			return found
		})
	}
}

// keepObjectsThatBecomeHooks spares the obsolete objects that the revision still has as hooks. If such a hook runs now, it
// replaces the object. If it does not, the object is patched to what the hook would have left in the cluster.
func (d *DeployPlan) keepObjectsThatBecomeHooks() {
	if len(d.obsolete) == 0 {
		return
	}
	objects := d.hookObjects(d.content)
	due := slices.Concat(d.hooksFor(d.content, d.verb.pre), d.hooksFor(d.content, d.verb.post))
	var patched []*apply.Item
	d.obsolete = slices.DeleteFunc(d.obsolete, func(item *apply.Item) bool {
		object, isHook := objects[item.ID()]
		switch {
		case !isHook:
			return false
		case slices.Contains(due, object.hook):
			// If the change fails, an undo has to bring the object back.
			d.result.Wrote = d.result.Wrote || item.Reclaimable
			return true
		case item.Live != nil && d.applier.Owner.Owns(item.Live) && hooks.LeavesItsObjects(object.hook):
			item.Object = object.Object
			patched = append(patched, item)
			return true
		}
		return false
	})
	// Other objects may need these, as they would need a pre-install hook's.
	d.items = append(patched, d.items...)
}
