package action

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	helmrelease "helm.sh/helm/v3/pkg/release"

	"github.com/kdumgr/kdumgr/internal/connector/apply"
	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/connector/manifest"
	"github.com/kdumgr/kdumgr/internal/connector/namespace"
	"github.com/kdumgr/kdumgr/internal/connector/release"
	"github.com/kdumgr/kdumgr/internal/connector/storage"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// DeployPlan is the plan to deploy one revision. Its methods from Prepare to Commit are the steps, which
// lifecycle puts in order. Each step can be repeated, because a server may die before it has saved that the step is done.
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
	// unrecorded are the items that were in the cluster at planning, but in no earlier revision's manifest.
	unrecorded []*apply.Item
	// keptValues is the render's KeptValues.
	keptValues []string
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
	if err := d.runHooks(ctx, d.revision, d.verb.pre, slices.Concat(d.items, d.obsolete)); err != nil {
		return err
	}
	// A chart may have the same object as a pre-hook and as an ordinary object.
	d.reclaimHookObjects()
	return nil
}

// Wait waits until the objects are ready, unless the options skip that.
func (d *DeployPlan) Wait(ctx context.Context) error {
	if d.release.options.GetSkipWait() {
		return nil
	}
	if err := d.applier.Wait(ctx, d.readyCondition(), d.itemsToWaitFor()...); err != nil {
		return d.withPendingHooks(err)
	}
	return d.release.state.Storage.CheckNewest(ctx, d.revision)
}

// withPendingHooks adds to the error of a wait that the post-hooks have not run. A chart that was written for a Helm that does
// not wait may have pods that need them.
func (d *DeployPlan) withPendingHooks(err error) error {
	var names []string
	for _, hook := range d.hooksFor(d.content, d.verb.post) {
		names = append(names, cmp.Or(hook.Name, hook.Path))
	}
	if len(names) == 0 || !kdu.Is(err, kdu.Timeout) && !kdu.Is(err, kdu.Stuck) {
		return err
	}
	// Pods that ran before an upgrade or a rollback, and now cannot pull their image, do not wait for a hook.
	hasOtherCause := func(resource *kdumgrv1.Resource) bool { return !strings.Contains(resource.GetReason(), "Image") }
	if d.verb != install && kdu.Is(err, kdu.Stuck) && !slices.ContainsFunc(kdu.AsError(err).Diagnosis, hasOtherCause) {
		return err
	}
	return fmt.Errorf("%w. The %s hook %s was still to run: if the pods need it, set options.skip_wait",
		err, d.verb.post, kdu.Enumerate(names, ", "))
}

// RunPostHooks runs the post-install, post-upgrade or post-rollback hooks.
func (d *DeployPlan) RunPostHooks(ctx context.Context) error {
	return d.runHooks(ctx, d.revision, d.verb.post, nil)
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
	if kdu.Is(supersedeErr, kdu.ReleaseChanged) {
		// An uninstall read the history before this revision was written. That uninstall may have deleted any of the objects.
		if err := r.setFailed(ctx, d.revision, d.verb, supersedeErr.Error(), d.hookRuns()); err != nil {
			return err
		}
		return supersedeErr
	}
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
