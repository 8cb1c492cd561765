package connector

import (
	"cmp"
	"context"
	"slices"

	"helm.sh/helm/v3/pkg/release"
	helmtime "helm.sh/helm/v3/pkg/time"

	"github.com/kdumgr/kdumgr/internal/connector/apply"
	"github.com/kdumgr/kdumgr/internal/connector/health"
	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/connector/manifest"
	"github.com/kdumgr/kdumgr/internal/connector/storage"
	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Removal is the plan to uninstall a release. Its methods are the steps that carry it out, in their
// order. Each can be repeated, and until Purge the release keeps its record.
type Removal struct {
	release *Release
	pass    *recordv1.Pass
	newest  *storage.Revision
	content *storage.Content
	// items are the objects of the revisions in force.
	items []*apply.Item
}

// Removed reports whether the pass has nothing left to remove.
func (r *Release) Removed(pass *recordv1.Pass) bool {
	return !r.Exists() || pass.GetPhase() == recordv1.Phase_PHASE_END && idOf(r.history.Newest()).UID != pass.GetSecretUid()
}

// PlanRemoval reads what the release has in the cluster, for an uninstall or for the undo of an
// install. The release must not be Removed.
func (r *Release) PlanRemoval(ctx context.Context, pass *recordv1.Pass) (*Removal, error) {
	r.applier.Validation = kube.ValidationWarn
	rm := &Removal{release: r, pass: pass, newest: r.history.Newest()}
	var err error
	if rm.content, err = rm.newest.Content(); err != nil {
		return nil, err
	}
	switch {
	case pass.GetSecretUid() == "":
		pass.Revision, pass.SecretUid = int32(rm.newest.Number), rm.newest.UID()
		pass.StatusBefore, pass.DescriptionBefore = rm.newest.Status().String(), rm.content.Info.Description
	case pass.GetSecretUid() != rm.newest.UID():
		return nil, kdu.Errorf(kdu.ReleaseChanged, "another tool wrote revision %d of the release meanwhile", rm.newest.Number)
	default:
		if err := r.history.Touch(ctx, rm.newest); err != nil {
			return nil, err
		}
	}
	if rm.items, err = r.recorded(r.history.SinceLastDeployed()); err != nil {
		return nil, err
	}
	manifest.SortForUninstall(rm.items, func(item *apply.Item) string { return item.Resource.Kind })
	r.dropStale()
	return rm, r.readForPlan(ctx, rm.items)
}

func (rm *Removal) isUndo() bool { return rm.pass == rm.release.journal.GetUndo() }

// onlyHistory reports whether Helm has removed all but the record, with --keep-history.
func (rm *Removal) onlyHistory() bool { return rm.newest.Status() == release.StatusUninstalled }

// Begin marks the release as being uninstalled.
func (rm *Removal) Begin(ctx context.Context) error {
	if rm.onlyHistory() || rm.newest.Status() == release.StatusUninstalling {
		return nil
	}
	rm.content.Info.Deleted = helmtime.Now()
	return rm.release.mark(ctx, rm.newest, release.StatusUninstalling, "Deletion in progress")
}

// RunPreHooks runs the pre-delete hooks, unless an earlier operation got past them: what they need
// may be gone by now.
func (rm *Removal) RunPreHooks(ctx context.Context) error {
	due := slices.ContainsFunc(rm.release.hooks(rm.content, release.HookPreDelete), func(hook *release.Hook) bool {
		return hook.LastRun.Phase != release.HookPhaseSucceeded || hook.LastRun.StartedAt.Before(rm.content.Info.Deleted)
	})
	if rm.onlyHistory() || !due {
		return nil
	}
	return rm.release.runHooks(ctx, rm.newest, release.HookPreDelete, rm.items)
}

// Delete deletes the objects and, unless the options skip that, waits until they are gone.
func (rm *Removal) Delete(ctx context.Context) error {
	r := rm.release
	if err := rm.deleteUnfinishedHooks(ctx, install.pre, install.post, release.HookPreDelete); err != nil {
		return err
	}
	doomed, err := rm.doomed()
	if err != nil {
		return err
	}
	if err := r.applier.Delete(ctx, doomed); err != nil || r.options.GetSkipWait() {
		return err
	}
	return r.applier.Wait(ctx, health.Deleted, doomed...)
}

// doomed returns the items that are to be deleted.
func (rm *Removal) doomed() ([]*apply.Item, error) {
	r := rm.release
	documents, err := r.documents(rm.newest)
	if err != nil {
		return nil, err
	}
	current, _, err := manifest.ResolveStored(documents, r.apis, r.target.Namespace)
	if err != nil {
		return nil, err
	}
	return r.deletable(rm.items, rm.isUndo(), func(item *apply.Item) bool {
		// What only older revisions have was, or would have been, pruned.
		return keptWhenUninstalling(item) ||
			keptWhenPruning(item) && !slices.ContainsFunc(current, func(object manifest.Object) bool { return object.ID() == item.ID() })
	}), nil
}

// deleteUnfinishedHooks makes sure that an install which is undone leaves nothing that may yet run.
func (rm *Removal) deleteUnfinishedHooks(ctx context.Context, events ...release.HookEvent) error {
	if !rm.isUndo() {
		return nil
	}
	for _, event := range events {
		if err := rm.release.hookRunner(event).DeleteUnfinished(ctx, rm.release.hooks(rm.content, event)); err != nil {
			return err
		}
	}
	return nil
}

// RunPostHooks runs the post-delete hooks.
func (rm *Removal) RunPostHooks(ctx context.Context) error {
	if rm.onlyHistory() {
		return nil
	}
	return rm.release.runHooks(ctx, rm.newest, release.HookPostDelete, nil)
}

// Purge deletes the release's records. The undo of an install leaves the history that Helm kept before it.
func (rm *Removal) Purge(ctx context.Context) error {
	if err := rm.deleteUnfinishedHooks(ctx, release.HookPostDelete); err != nil {
		return err
	}
	history := rm.release.history
	rm.release.memory.outlines.Remove(rm.release.target)
	if rm.isUndo() {
		return history.Purge(ctx, history.SinceLastDeployed())
	}
	return history.Purge(ctx, history.Revisions)
}

// KeepHistory takes the place of Purge, and marks the release uninstalled.
func (rm *Removal) KeepHistory(ctx context.Context) error {
	r := rm.release
	if err := r.history.Supersede(ctx, rm.newest); err != nil || rm.onlyHistory() {
		return err
	}
	last, _ := rm.Instance()
	return r.mark(ctx, rm.newest, release.StatusUninstalled, last.GetDescription())
}

// FailRemoval records why a removal stopped. A release that has lost no object goes back to its
// earlier status, and can still be upgraded.
func (r *Release) FailRemoval(ctx context.Context, pass *recordv1.Pass) error {
	newest := r.history.Newest()
	if idOf(newest).UID != pass.GetSecretUid() || newest.Status() != release.StatusUninstalling {
		return nil
	}
	before := release.Status(pass.GetStatusBefore())
	if before == release.StatusUninstalling || pass.GetPhase() >= recordv1.Phase_PHASE_OBJECTS {
		return r.mark(ctx, newest, release.StatusUninstalling, "Deletion stopped: "+pass.GetFailure().GetMessage())
	}
	content, err := newest.Content()
	if err != nil {
		return err
	}
	if content.Info.Deleted = (helmtime.Time{}); before.IsPending() {
		before = release.StatusFailed
	}
	return r.mark(ctx, newest, before, pass.GetDescriptionBefore())
}

// Instance describes the release as it will be once it is purged.
func (rm *Removal) Instance() (*kdumgrv1.Instance, RevisionID) {
	instance := rm.release.describe(rm.newest, rm.content)
	instance.State = kdumgrv1.InstanceState_INSTANCE_STATE_UNINSTALLED
	instance.Description = cmp.Or(rm.release.options.GetDescription(), "Uninstallation complete")
	return instance, idOf(rm.newest)
}
