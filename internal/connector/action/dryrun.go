package action

import (
	"cmp"
	"context"
	"slices"

	"github.com/kdumgr/kdumgr/internal/connector/apply"
	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/connector/manifest"
	"github.com/kdumgr/kdumgr/internal/connector/namespace"
	"github.com/kdumgr/kdumgr/internal/connector/release"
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
	var results []apply.DryRunResult
	add := func(ref kube.Ref, before, after *kube.Object) {
		results = append(results, apply.DryRunResult{Item: &apply.Item{Object: manifest.Object{Ref: ref}}, Before: before, After: after})
	}
	if live := d.namespace.Live; live != nil {
		add(d.namespace.Ref, live, namespace.WithLabels(live, d.namespaceSpec.Labels))
	}
	if err := d.release.pullSecrets().Preview(ctx, d.spec.PullSecrets, add); err != nil {
		return nil, err
	}
	if d.spec.DropsPullSecrets {
		if err := d.release.pullSecrets().PreviewDrop(ctx, d.spec.PullSecrets, add); err != nil {
			return nil, err
		}
	}
	return results, nil
}

// DryRun returns the objects that the uninstall would delete, with secrets masked.
func (u *UninstallPlan) DryRun() ([]*kdumgrv1.Change, error) {
	items, err := u.itemsToDelete()
	if err != nil {
		return nil, err
	}
	for _, item := range items {
		if item.ForbiddenErr != nil {
			return nil, item.ForbiddenErr
		}
	}
	return describeChanges(deletions(items), &u.release.state.Masker, false)
}

func deletions(items []*apply.Item) []apply.DryRunResult {
	results := make([]apply.DryRunResult, len(items))
	for i, item := range items {
		results[i] = apply.DryRunResult{Item: item, Before: item.Live}
	}
	return results
}
