package action

import (
	"cmp"
	"context"
	"slices"

	helmrelease "helm.sh/helm/v3/pkg/release"
	helmtime "helm.sh/helm/v3/pkg/time"

	"github.com/kdumgr/kdumgr/internal/connector/apply"
	"github.com/kdumgr/kdumgr/internal/connector/health"
	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/connector/manifest"
	"github.com/kdumgr/kdumgr/internal/connector/release"
	"github.com/kdumgr/kdumgr/internal/connector/storage"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// UninstallSpec says how a release is to be uninstalled.
type UninstallSpec struct {
	// IsUndo is whether this undoes a failed install. An undo deletes nothing that may hold data, and
	// nothing that was in the cluster before the install.
	IsUndo bool
	// Resumed is whether an earlier server started the uninstall. Earlier's revision must then still be the newest.
	Resumed bool
	// Earlier is what the operation has done so far.
	Earlier Result
}

// RevisionStatus is a revision's status and description, as Helm stores them.
type RevisionStatus struct{ Status, Description string }

// NewestStatus returns the status of the newest revision. The release must exist.
func (r *Release) NewestStatus() (RevisionStatus, error) {
	newest := r.state.Storage.Newest()
	content, err := newest.Content()
	if err != nil {
		return RevisionStatus{}, err
	}
	return RevisionStatus{Status: newest.Status().String(), Description: content.Info.Description}, nil
}

// UninstallPlan is the plan to uninstall a release. Its methods from MarkUninstalling to Purge are the
// steps, in their order. Each step can be repeated, and until Purge the release keeps its revisions.
type UninstallPlan struct {
	executor
	isUndo  bool
	newest  *storage.Revision
	content *storage.Content
	// items are the objects of the last deployed revision and of all later ones.
	items []*apply.Item
}

// Uninstall plans the removal of a release that exists.
func (p Planner) Uninstall(ctx context.Context, spec UninstallSpec) (*UninstallPlan, error) {
	r, s := p.release, p.release.state
	u := &UninstallPlan{executor: r.newExecutor(spec.Earlier, false), isUndo: spec.IsUndo, newest: s.Storage.Newest()}
	// Strict validation of a delete hook must not make a release impossible to uninstall.
	u.applier.Validation = kube.ValidationWarn
	u.ignoreForbidden = true
	u.result.Revision = release.IDOf(u.newest)
	var err error
	u.content, err = u.newest.Content()
	if err != nil {
		return nil, err
	}
	if spec.Resumed {
		if spec.Earlier.Revision.UID != u.newest.UID() {
			return nil, kdu.Errorf(kdu.ReleaseChanged,
				"another tool wrote revision %d of the release during this operation", u.newest.Number)
		}
		if err := s.Storage.Touch(ctx, u.newest); err != nil {
			return nil, err
		}
	}
	u.items, err = s.Items(s.Storage.SinceLastDeployed())
	if err != nil {
		return nil, err
	}
	manifest.SortForUninstall(u.items, func(item *apply.Item) string { return item.Resource.Kind })
	if err := u.read(ctx, r.takePrefetched().fillIn(u.items)); err != nil {
		return nil, err
	}
	return u, nil
}

// Instance describes the release as it will be once it is uninstalled.
func (u *UninstallPlan) Instance() *kdumgrv1.Instance {
	instance := u.release.state.Describe(u.newest, u.content)
	instance.State = kdumgrv1.InstanceState_INSTANCE_STATE_UNINSTALLED
	instance.Description = cmp.Or(u.release.options.GetDescription(), "Uninstallation complete")
	return instance
}

// onlyHistory reports whether the release was uninstalled before, with its history kept.
func (u *UninstallPlan) onlyHistory() bool {
	return u.newest.Status() == helmrelease.StatusUninstalled
}

// MarkUninstalling sets the newest revision's status to uninstalling.
func (u *UninstallPlan) MarkUninstalling(ctx context.Context) error {
	if u.onlyHistory() || u.newest.Status() == helmrelease.StatusUninstalling {
		return nil
	}
	u.content.Info.Deleted = helmtime.Now()
	if err := u.deleteBlockingWebhooks(ctx); err != nil {
		return err
	}
	return u.release.setStatus(ctx, u.newest, helmrelease.StatusUninstalling, "Deletion in progress", u.hookRuns())
}

// RunPreHooks runs the pre-delete hooks. It skips them if they succeeded in an earlier uninstall that
// then failed, because the objects that they need may be gone by now.
func (u *UninstallPlan) RunPreHooks(ctx context.Context) error {
	due := slices.ContainsFunc(u.hooksFor(u.content, helmrelease.HookPreDelete), func(hook *helmrelease.Hook) bool {
		return hook.LastRun.Phase != helmrelease.HookPhaseSucceeded || hook.LastRun.StartedAt.Before(u.content.Info.Deleted)
	})
	if u.onlyHistory() || !due {
		return nil
	}
	return u.runHooks(ctx, u.newest, helmrelease.HookPreDelete, u.items)
}

// Delete deletes the objects and, unless the options skip that, waits until they are gone. An object that is
// refused does not stop the others.
func (u *UninstallPlan) Delete(ctx context.Context) error {
	if err := u.deleteUnfinishedHooks(ctx, install.pre, install.post, helmrelease.HookPreDelete); err != nil {
		return err
	}
	finalizerWait := apply.WaitOrFail
	if u.isUndo {
		// The operator of a failed install may never have run.
		finalizerWait = apply.WaitThenGoOn
		if err := u.keepSecretsWithVolumes(ctx, u.items); err != nil {
			return err
		}
	}
	items, err := u.itemsToDelete()
	if err != nil {
		return err
	}
	if err := u.applier.DeleteInOrder(ctx, items, u.finalizerWait(finalizerWait)); err != nil {
		return err
	}
	if err := u.applier.RetryPostponed(ctx, items); err != nil {
		return err
	}
	if err := u.applier.PostponedError(items, "deleted"); err != nil {
		return err
	}
	if u.release.options.GetSkipWait() {
		return nil
	}
	return u.applier.Wait(ctx, health.Deleted, items...)
}

// RunPostHooks runs the post-delete hooks.
func (u *UninstallPlan) RunPostHooks(ctx context.Context) error {
	if u.onlyHistory() {
		return nil
	}
	return u.runHooks(ctx, u.newest, helmrelease.HookPostDelete, nil)
}

// Purge deletes the release's revisions. The undo of an install leaves the history that Helm had kept
// from an earlier release of the same name.
func (u *UninstallPlan) Purge(ctx context.Context) error {
	if err := u.deleteUnfinishedHooks(ctx, helmrelease.HookPostDelete); err != nil {
		return err
	}
	s := u.release.state
	s.RemoveFromCache()
	if u.isUndo {
		return s.Storage.Purge(ctx, s.Storage.SinceLastDeployed())
	}
	return s.Storage.Purge(ctx, s.Storage.Revisions)
}

// MarkUninstalled takes the place of Purge if the history is to be kept.
func (u *UninstallPlan) MarkUninstalled(ctx context.Context) error {
	if err := u.release.state.Storage.Supersede(ctx, u.newest); err != nil {
		return err
	}
	if u.onlyHistory() {
		return nil
	}
	return u.release.setStatus(ctx, u.newest, helmrelease.StatusUninstalled, u.Instance().GetDescription(), u.hookRuns())
}

func (u *UninstallPlan) itemsToDelete() ([]*apply.Item, error) {
	newest, _, err := u.release.state.Objects(u.newest)
	if err != nil {
		return nil, err
	}
	// An object that only older revisions have is one that an upgrade would have pruned, so the rules for pruning apply too.
	isObsolete := func(item *apply.Item) bool {
		return !slices.ContainsFunc(newest, func(object manifest.Object) bool { return object.ID() == item.ID() })
	}
	items := u.deletable(u.items, u.isUndo, func(item *apply.Item) bool {
		return keptWhenUninstalling(item) || keptWhenPruning(item) && isObsolete(item)
	})
	if slices.ContainsFunc(items, func(item *apply.Item) bool { return u.isOwnNamespace(item) && isObsolete(item) }) {
		items = u.withoutOwnNamespace(items)
	}
	return items, nil
}

// deleteUnfinishedHooks makes sure that the undo of an install leaves no hook that may still run.
func (u *UninstallPlan) deleteUnfinishedHooks(ctx context.Context, events ...helmrelease.HookEvent) error {
	if !u.isUndo {
		return nil
	}
	for _, event := range events {
		if err := u.hookRunner(event).DeleteUnfinished(ctx, u.hooksFor(u.content, event)); err != nil {
			return err
		}
	}
	return nil
}

// FailedUninstall describes an uninstall that has stopped.
type FailedUninstall struct {
	Revision release.RevisionID
	// Before is the revision's status before the uninstall.
	Before RevisionStatus
	// DeletedObjects is whether any object may have been deleted.
	DeletedObjects bool
	Cause          string
}

// MarkUninstallFailed writes into the revision why its uninstall stopped. A release that has lost no
// object gets its earlier status back, so that it can still be upgraded.
func (r *Release) MarkUninstallFailed(ctx context.Context, failed FailedUninstall) error {
	newest := r.state.Storage.Newest()
	if release.IDOf(newest).UID != failed.Revision.UID || newest.Status() != helmrelease.StatusUninstalling {
		return nil
	}
	before := helmrelease.Status(failed.Before.Status)
	if before == helmrelease.StatusUninstalling || failed.DeletedObjects {
		return r.setStatus(ctx, newest, helmrelease.StatusUninstalling, "Deletion stopped: "+failed.Cause, r.hookLog.Runs())
	}
	content, err := newest.Content()
	if err != nil {
		return err
	}
	content.Info.Deleted = helmtime.Time{}
	if before.IsPending() {
		before = helmrelease.StatusFailed
	}
	return r.setStatus(ctx, newest, before, failed.Before.Description, r.hookLog.Runs())
}
