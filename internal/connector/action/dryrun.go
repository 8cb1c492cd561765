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
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// DryRun sends every write of the deployment, hooks included, as a server-side dry run, and returns the
// changes. It takes the place of all the steps.
func (d *DeployPlan) DryRun(ctx context.Context, revealSecrets bool) ([]*kdumgrv1.Change, error) {
	d.release.warnIfClusterIsOld()
	s := d.release.state
	dryRun := apply.DryRun{Applier: d.applier, Served: s.ServedAPIs, OutdatedCRDs: d.crds.outdated}
	prepared, err := d.dryRunPrepare(ctx, dryRun)
	if err != nil {
		return nil, err
	}
	applied, err := d.dryRunApply(ctx, dryRun)
	if err != nil {
		return nil, err
	}
	hookItems, err := d.hookItems(d.content, d.verb.pre, d.verb.post)
	if err != nil {
		return nil, err
	}
	if _, err := dryRun.Create(ctx, hookItems); err != nil {
		return nil, err
	}
	extras, err := d.previewLabelsAndPullSecrets(ctx)
	if err != nil {
		return nil, err
	}
	return describeChanges(slices.Concat(prepared, extras, applied, deletions(d.prunable(d.obsolete))), &s.Masker, revealSecrets)
}

// Export returns the planned revision, with its chart and with nothing masked.
func (d *DeployPlan) Export(ctx context.Context, allValues bool) (*kdumgrv1.Release, error) {
	return d.release.state.Export(ctx, d.revision, release.Parts{AllValues: allValues, Chart: true, RevealSecrets: true})
}

// dryRunPrepare checks the creation of the CRDs and the namespace, and the updates of CRDs.
func (d *DeployPlan) dryRunPrepare(ctx context.Context, dryRun apply.DryRun) ([]apply.DryRunResult, error) {
	if err := apply.ReadCRDs(ctx, d.applier.Client, d.crds.missing, false); err != nil {
		return nil, err
	}
	toCreate := slices.DeleteFunc(slices.Clone(d.crds.missing), func(item *apply.Item) bool { return item.Live != nil })
	if d.createsNamespace() && d.chartNamespace() == nil {
		document := manifest.Document{Body: d.namespace.NewObject(d.namespaceSpec)}
		toCreate = append(toCreate, &apply.Item{Object: manifest.Object{Ref: d.namespace.Ref, Document: document}})
	}
	created, err := dryRun.Create(ctx, toCreate)
	if err != nil {
		return nil, err
	}
	updated, err := dryRun.UpdateCRDs(ctx)
	if err != nil {
		return nil, err
	}
	return slices.Concat(created, updated), nil
}

// dryRunApply checks the writes of the objects. An init chart's Jobs and Pods would be deleted and
// created again, which a dry run cannot check.
func (d *DeployPlan) dryRunApply(ctx context.Context, dryRun apply.DryRun) ([]apply.DryRunResult, error) {
	recreated := d.earlierInitRuns()
	others := slices.DeleteFunc(slices.Clone(d.items), func(item *apply.Item) bool { return slices.Contains(recreated, item) })
	results, err := dryRun.Apply(ctx, others, d.prunable(d.obsolete))
	if err != nil {
		return nil, err
	}
	for _, result := range results {
		d.warnIfNothingRollsOut(result.Item, cmp.Or(result.After, result.Live))
	}
	for _, item := range recreated {
		results = append(results, item.UncheckedUpdate(true))
	}
	return results, nil
}

// previewLabelsAndPullSecrets returns the changes to the namespace's labels and to the pull Secrets.
func (d *DeployPlan) previewLabelsAndPullSecrets(ctx context.Context) ([]apply.DryRunResult, error) {
	var results previews
	if live := d.namespace.Live; live != nil {
		results.add(d.namespace.Ref, live, namespace.WithLabels(live, d.namespaceSpec.Labels))
	}
	if err := d.release.pullSecrets().Preview(ctx, d.spec.PullSecrets, results.add); err != nil {
		return nil, err
	}
	if d.spec.DropsPullSecrets {
		if err := d.release.pullSecrets().PreviewDrop(ctx, d.spec.PullSecrets, results.add); err != nil {
			return nil, err
		}
	}
	return results, nil
}

// DryRun returns the objects that the uninstall would delete. The cluster checks the creation of the hooks. It is not asked about
// the deletes, which a hook, or the removal of the release's own webhooks, may only make possible.
func (u *UninstallPlan) DryRun(ctx context.Context, revealSecrets bool) ([]*kdumgrv1.Change, error) {
	s := u.release.state
	items, err := u.itemsToDelete()
	if err != nil {
		return nil, err
	}
	for _, item := range items {
		if item.ForbiddenErr != nil {
			return nil, item.ForbiddenErr
		}
	}
	if !u.onlyHistory() {
		hookItems, err := u.hookItems(u.content, helmrelease.HookPreDelete, helmrelease.HookPostDelete)
		if err != nil {
			return nil, err
		}
		if _, err := (apply.DryRun{Applier: u.applier, Served: s.ServedAPIs}).Create(ctx, hookItems); err != nil {
			return nil, err
		}
	}
	return describeChanges(deletions(items), &s.Masker, revealSecrets)
}

// DryRunDropPullSecrets returns the changes with which the release would stop using all its pull Secrets.
func (r *Release) DryRunDropPullSecrets(ctx context.Context, revealSecrets bool) ([]*kdumgrv1.Change, error) {
	var results previews
	if err := r.pullSecrets().PreviewDrop(ctx, nil, results.add); err != nil {
		return nil, err
	}
	return describeChanges(results, &r.state.Masker, revealSecrets)
}

// PlannedUninstall is a release with the changes of its uninstall's dry run.
type PlannedUninstall struct {
	Target  kdu.Target
	Changes []*kdumgrv1.Change
}

// removes reports whether an object is one of the release's revisions, or among its changes. The only update among those is of a
// pull Secret that another release shares. That release either goes too, or keeps the namespace itself.
func (p PlannedUninstall) removes(resource kube.Resource, object *kube.Object) bool {
	if name := namespace.ReleaseStoredIn(resource, object); name != "" {
		return name == p.Target.Name && object.GetNamespace() == p.Target.Namespace
	}
	return slices.ContainsFunc(p.Changes, func(change *kdumgrv1.Change) bool {
		return change.GetName() == object.GetName() && change.GetKind() == resource.Kind && change.GetNamespace() == object.GetNamespace()
	})
}

// DryRunDeleteNamespace is the dry run of the function DeleteNamespace.
func DryRunDeleteNamespace(ctx context.Context, c release.Cluster, req Request, deletion NamespaceDeletion, after []PlannedUninstall,
) ([]*kdumgrv1.Change, error) {
	return newRelease(c.NewState(req.Target), req).DryRunDeleteNamespace(ctx, deletion, after)
}

// DryRunDeleteNamespace returns what DeleteNamespace would do once the planned uninstalls have run.
func (r *Release) DryRunDeleteNamespace(ctx context.Context, deletion NamespaceDeletion, after []PlannedUninstall) ([]*kdumgrv1.Change, error) {
	isGone := func(resource kube.Resource, object *kube.Object) bool {
		return slices.ContainsFunc(after, func(planned PlannedUninstall) bool { return planned.removes(resource, object) })
	}
	n, err := namespace.Get(ctx, r.state.Client, r.state.Target.Namespace)
	// A chart may have its namespace among its own objects.
	if err != nil || n.Absent() || n.Live != nil && isGone(n.Ref.Resource, n.Live) {
		return nil, err
	}
	n.IsGone = isGone
	if deletable, err := r.isDeletable(ctx, n, deletion); !deletable {
		return nil, err
	}
	var results previews
	results.add(n.Ref, n.Live, nil)
	return describeChanges(results, &r.state.Masker, false)
}

// previews collects changes that the cluster is not asked to check.
type previews []apply.DryRunResult

func (p *previews) add(ref kube.Ref, before, after *kube.Object) {
	*p = append(*p, apply.DryRunResult{Item: &apply.Item{Object: manifest.Object{Ref: ref}}, Before: before, After: after})
}

func deletions(items []*apply.Item) []apply.DryRunResult {
	results := make([]apply.DryRunResult, len(items))
	for i, item := range items {
		results[i] = apply.DryRunResult{Item: item, Before: item.Live}
	}
	return results
}
