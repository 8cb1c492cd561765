package connector

import (
	"cmp"
	"context"
	"slices"

	"helm.sh/helm/v3/pkg/release"
	helmtime "helm.sh/helm/v3/pkg/time"

	"github.com/kdumgr/kdumgr/internal/connector/apply"
	"github.com/kdumgr/kdumgr/internal/connector/cluster"
	"github.com/kdumgr/kdumgr/internal/connector/health"
	"github.com/kdumgr/kdumgr/internal/connector/manifest"
	"github.com/kdumgr/kdumgr/internal/connector/record"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Removal is the plan to uninstall a release. Its methods are the steps that carry it out, in their
// order. Until Purge the release keeps its record, so a removal that failed can be repeated.
type Removal struct {
	release *Release
	newest  *record.Revision
	content *record.Content
	// before is the newest revision's info before Begin.
	before release.Info
	// items are the objects of the revisions in force, and deleted those that Delete took on.
	items, deleted []*apply.Item
	// undoes is the failed install that this removal undoes, if any.
	undoes *Plan
}

// PlanRemoval reads what the release has in the cluster. The release must exist.
func (r *Release) PlanRemoval(ctx context.Context) (*Removal, error) {
	rm := &Removal{release: r, newest: r.history.Newest()}
	var err error
	if rm.content, err = rm.newest.Content(); err != nil {
		return nil, err
	}
	rm.before = rm.content.Info
	if rm.items, err = r.recorded(r.history.InForce()); err != nil {
		return nil, err
	}
	manifest.SortForUninstall(rm.items, func(item *apply.Item) string { return item.Resource.Kind })
	return rm, apply.Read(ctx, r.client, rm.items)
}

// PlanRemoval plans the undo of a failed install.
func (p *Plan) PlanRemoval(ctx context.Context) (*Removal, error) {
	p.release.applier.Validation = cluster.Warn
	rm, err := p.release.PlanRemoval(ctx)
	if err == nil {
		rm.undoes = p
	}
	return rm, err
}

// onlyHistory reports whether Helm has removed all but the record, with --keep-history.
func (rm *Removal) onlyHistory() bool { return rm.before.Status == release.StatusUninstalled }

// Begin marks the release as being uninstalled.
func (rm *Removal) Begin(ctx context.Context) error {
	if rm.onlyHistory() || rm.before.Status == release.StatusUninstalling {
		return nil
	}
	rm.content.Info.Deleted = helmtime.Now()
	return rm.release.history.Update(ctx, rm.newest, release.StatusUninstalling, "Deletion in progress")
}

// RunPreHooks runs the pre-delete hooks, unless an earlier attempt got past them: what they need
// may be gone by now.
func (rm *Removal) RunPreHooks(ctx context.Context) error {
	due := slices.ContainsFunc(rm.release.hooks(rm.content, release.HookPreDelete), func(hook *release.Hook) bool {
		return hook.LastRun.Phase != release.HookPhaseSucceeded || hook.LastRun.StartedAt.Before(rm.content.Info.Deleted)
	})
	if rm.onlyHistory() || !due {
		return nil
	}
	return rm.release.runHooks(ctx, rm.content, release.HookPreDelete, rm.items)
}

// Delete deletes the objects.
func (rm *Removal) Delete(ctx context.Context) error {
	documents, err := rm.release.documents(rm.newest)
	if err != nil {
		return err
	}
	current, _, err := manifest.BindRecorded(documents, rm.release.apis, rm.release.target.Namespace)
	if err != nil {
		return err
	}
	rm.deleted = rm.release.deletable(rm.items, rm.undoes, func(item *apply.Item) bool {
		// What only older revisions have was, or would have been, pruned.
		return keptWhenUninstalling(item) ||
			keptWhenPruning(item) && !slices.ContainsFunc(current, func(object manifest.Object) bool { return object.ID() == item.ID() })
	})
	return rm.release.applier.Delete(ctx, rm.deleted)
}

// Wait waits until the objects are gone, unless the options skip that.
func (rm *Removal) Wait(ctx context.Context) error {
	if rm.release.options.GetSkipWait() {
		return nil
	}
	return rm.release.applier.Wait(ctx, health.Gone, rm.deleted...)
}

// RunPostHooks runs the post-delete hooks.
func (rm *Removal) RunPostHooks(ctx context.Context) error {
	if rm.onlyHistory() {
		return nil
	}
	return rm.release.runHooks(ctx, rm.content, release.HookPostDelete, nil)
}

// Purge deletes the release's records. The undo of an install leaves the history that was kept before it.
func (rm *Removal) Purge(ctx context.Context) error {
	if rm.undoes != nil {
		return rm.release.history.Delete(ctx, rm.newest)
	}
	return rm.release.history.Purge(ctx)
}

// Fail records why the removal stopped. A release that has lost no object goes back to its earlier
// status, and can still be upgraded.
func (rm *Removal) Fail(ctx context.Context, cause error) error {
	r := rm.release
	if rm.newest.Status() != release.StatusUninstalling {
		return nil
	}
	if rm.before.Status != release.StatusUninstalling && !slices.ContainsFunc(rm.items, func(item *apply.Item) bool { return item.Written }) {
		rm.content.Info.Deleted = rm.before.Deleted
		return r.history.Update(ctx, rm.newest, rm.before.Status, rm.before.Description)
	}
	return r.history.Update(ctx, rm.newest, release.StatusUninstalling, "Deletion stopped: "+r.masker.Text(cause.Error()))
}

// Revision identifies the release's newest revision.
func (rm *Removal) Revision() RevisionID { return idOf(rm.newest) }

// Instance describes the release as it will be once it is purged.
func (rm *Removal) Instance() *kdumgrv1.Instance {
	instance := rm.release.describe(rm.newest, rm.content)
	instance.State = kdumgrv1.InstanceState_INSTANCE_STATE_UNINSTALLED
	instance.Description = cmp.Or(rm.release.options.GetDescription(), "Uninstallation complete")
	return instance
}
