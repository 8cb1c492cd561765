package action

import (
	"cmp"
	"context"
	"slices"

	helmrelease "helm.sh/helm/v3/pkg/release"

	"github.com/kdumgr/kdumgr/internal/connector/apply"
	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/connector/manifest"
	"github.com/kdumgr/kdumgr/internal/connector/namespace"
	"github.com/kdumgr/kdumgr/internal/connector/release"
	"github.com/kdumgr/kdumgr/internal/connector/storage"
)

// DeployPlan is the plan to deploy one revision. Its methods from Prepare to Commit are the steps, in
// their order. Each step can be repeated, because a server may die before it has saved that the step is done.
type DeployPlan struct {
	executor
	spec Spec
	verb verb

	revision  *storage.Revision
	content   *storage.Content
	documents []manifest.Document

	namespace     *namespace.Namespace
	namespaceSpec namespace.Spec
	crds          crdPlan
	// items are the revision's objects. obsolete are the objects that only earlier revisions have.
	items, obsolete []*apply.Item
}

// Prepare creates and updates the CRDs, and creates and labels the namespace.
func (d *DeployPlan) Prepare(ctx context.Context) error {
	if err := d.applier.CreateAndWaitForCRDs(ctx, d.crds.missing); err != nil {
		return err
	}
	if err := d.applier.UpdateCRDs(ctx, d.crds.outdated); err != nil {
		return err
	}
	if d.mayCreateNamespace() {
		spec := d.namespaceSpec
		spec.FromChart = d.chartNamespace()
		created, err := d.namespace.Create(ctx, spec)
		if err != nil {
			return err
		}
		if created {
			d.result.leaveInPlace(d.namespace.Ref)
		}
	}
	d.applier.WaitForSchemas(ctx, d.crds.outdated, d.items)
	return d.namespace.AddLabels(ctx, d.namespaceSpec.Labels)
}

// CreateRevision writes the pending revision. From then on, that revision is the plan: a server that
// resumes the operation deploys its manifest.
func (d *DeployPlan) CreateRevision(ctx context.Context) error {
	history := d.release.state.Storage
	if err := failPending(ctx, history); err != nil {
		return err
	}
	if err := history.Create(ctx, d.revision); err != nil {
		return err
	}
	d.result.Revision = release.IDOf(d.revision)
	return nil
}

// WritePullSecrets creates or updates the revision's pull Secrets.
func (d *DeployPlan) WritePullSecrets(ctx context.Context) error {
	return d.release.pullSecrets().Write(ctx, d.spec.PullSecrets)
}

// RunPreHooks runs the pre-install, pre-upgrade or pre-rollback hooks.
func (d *DeployPlan) RunPreHooks(ctx context.Context) error {
	return d.runHooks(ctx, d.revision, d.verb.pre, slices.Concat(d.items, d.obsolete))
}

// Apply creates and patches the objects. Then it prunes the obsolete objects, except those that hold data.
func (d *DeployPlan) Apply(ctx context.Context) error {
	defer d.noteWrites()
	if err := d.deleteEarlierInitRuns(ctx); err != nil {
		return err
	}
	if err := d.applier.Apply(ctx, d.items); err != nil {
		return err
	}
	if err := d.applier.DeleteBlockingPods(ctx, d.items); err != nil {
		return err
	}
	return d.applier.Prune(ctx, slices.DeleteFunc(d.prunable(d.obsolete), holdsData))
}

// Wait waits until the objects are ready, unless the options skip that.
func (d *DeployPlan) Wait(ctx context.Context) error {
	if d.release.options.GetSkipWait() {
		return nil
	}
	if err := d.applier.Wait(ctx, d.readyCondition(), d.itemsToWaitFor()...); err != nil {
		return err
	}
	return d.release.state.Storage.CheckNewest(ctx, d.revision)
}

// RunPostHooks runs the post-install, post-upgrade or post-rollback hooks.
func (d *DeployPlan) RunPostHooks(ctx context.Context) error {
	return d.runHooks(ctx, d.revision, d.verb.post, nil)
}

// PruneData deletes the obsolete objects that hold data. It comes after every step that can fail the
// change, because an undo could bring back the objects but not their data. Its own failure is a warning.
func (d *DeployPlan) PruneData(ctx context.Context) error {
	items := slices.DeleteFunc(slices.Clone(d.obsolete), func(item *apply.Item) bool { return item.Live == nil || !holdsData(item) })
	prune := func() error {
		if err := apply.Read(ctx, d.applier.Client, items); err != nil {
			return err
		}
		return d.applier.Prune(ctx, d.prunable(items))
	}
	if err := prune(); err != nil {
		d.release.Reporter.Warn("some objects that are no longer in the chart were not deleted: " + err.Error())
	}
	return nil
}

// Commit marks the revision as deployed, and only then marks the earlier one as superseded. The release
// is therefore never without a deployed revision.
func (d *DeployPlan) Commit(ctx context.Context) error {
	r := d.release
	if d.revision.Status().IsPending() {
		description := "" // A rollback keeps the description that it was created with.
		if d.verb != rollback {
			description = cmp.Or(r.options.GetDescription(), d.verb.complete)
		}
		if err := r.setStatus(ctx, d.revision, helmrelease.StatusDeployed, description, d.hookRuns()); err != nil {
			return err
		}
	}
	supersedeErr := r.state.Storage.Supersede(ctx, d.revision)
	if supersedeErr != nil {
		r.Reporter.Warn("an earlier revision could not be marked as superseded: " + supersedeErr.Error())
	}
	r.TrimHistory(ctx)
	if supersedeErr == nil {
		r.state.AddToCache()
	}
	return nil
}

// Committed reports whether the revision has been marked as deployed, perhaps by an earlier server.
func (d *DeployPlan) Committed() bool {
	return d.revision.Status() == helmrelease.StatusDeployed || d.revision.Status() == helmrelease.StatusSuperseded
}

// noteWrites adds to the result whether any object was written.
func (d *DeployPlan) noteWrites() {
	written := func(item *apply.Item) bool { return item.Written }
	// An object of the deployed revision that is gone may have been pruned by an earlier server.
	pruned := func(item *apply.Item) bool { return item.Written || item.Reclaimable && item.Live == nil }
	if slices.ContainsFunc(d.items, written) || slices.ContainsFunc(d.obsolete, pruned) {
		d.result.Wrote = true
	}
}

// keepsData reports whether the caller did not ask for this revision's objects, as in an undo or a heal.
// Such a deployment prunes nothing that may hold data.
func (d *DeployPlan) keepsData() bool { return d.spec.IsUndo || d.spec.Heal }

func (d *DeployPlan) prunable(items []*apply.Item) []*apply.Item {
	return d.deletable(items, d.keepsData(), keptWhenPruning)
}

func (d *DeployPlan) mayCreateNamespace() bool {
	return !d.release.options.GetSkipCreateNamespace() && !d.release.Exists()
}

// createsNamespace reports whether the namespace is known to be absent, and will be created.
func (d *DeployPlan) createsNamespace() bool {
	return d.mayCreateNamespace() && d.namespace.Absent()
}

// chartNamespace returns the chart's own object for the release's namespace, or nil.
func (d *DeployPlan) chartNamespace() *kube.Object {
	for _, item := range d.items {
		if item.ID() == d.namespace.Ref.ID() {
			return d.applier.Owner.WithOwnership(item.Body)
		}
	}
	return nil
}
