package action

import (
	"context"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kdumgr/kdumgr/internal/connector/apply"
	"github.com/kdumgr/kdumgr/internal/connector/health"
	"github.com/kdumgr/kdumgr/internal/connector/kube"
)

// The functions in this file are the steps of a DeployPlan that write and prune the revision's objects.

// Apply creates and patches the objects. Then it prunes the obsolete objects, except those that hold data.
func (d *DeployPlan) Apply(ctx context.Context) error {
	defer d.noteWrites()
	if d.keepsData() {
		if err := d.keepSecretsWithVolumes(ctx, d.obsolete); err != nil {
			return err
		}
	}
	obsolete := slices.DeleteFunc(d.prunable(d.obsolete), (*apply.Item).HoldsData)
	if err := d.deleteEarlierInitRuns(ctx); err != nil {
		return err
	}
	// An autoscaler that leaves the chart would otherwise overwrite the chart's replica count.
	if err := d.prune(ctx, only(obsolete, (*apply.Item).IsAutoscaler)); err != nil {
		return err
	}
	if err := d.applier.Apply(ctx, d.items, obsolete); err != nil {
		return err
	}
	if err := d.applier.DeleteBlockingPods(ctx, d.items); err != nil {
		return err
	}
	if err := d.applyPostponed(ctx, obsolete); err != nil {
		return err
	}
	for _, item := range d.itemsToWaitFor() {
		d.warnIfNothingRollsOut(item, item.Live)
	}
	return d.prune(ctx, obsolete)
}

// applyPostponed tries again to write the objects that were refused, now that all the others are written.
func (d *DeployPlan) applyPostponed(ctx context.Context, obsolete []*apply.Item) error {
	if len(apply.Postponed(d.items)) == 0 {
		return nil
	}
	// The webhook that refuses may be one that the revision no longer has. An undo or a heal prunes all that it can, because the
	// retry may use up its time. Any other change may yet be undone.
	if !d.keepsData() {
		obsolete = only(obsolete, (*apply.Item).ConfiguresAdmission)
	}
	if err := d.prune(ctx, obsolete); err != nil {
		return err
	}
	if err := d.applier.RetryPostponed(ctx, d.items); err != nil {
		return err
	}
	if slices.ContainsFunc(d.items, (*apply.Item).DeniedByWebhook) {
		// The webhook may run in one of the workloads that were just restored.
		restored := only(d.items, func(item *apply.Item) bool { return item.IsWorkload() && item.Written && item.Live != nil })
		if len(restored) > 0 && d.applier.Wait(ctx, health.Ready, restored...) == nil {
			if err := d.applier.RetryPostponed(ctx, d.items); err != nil {
				return err
			}
		}
	}
	switch {
	case !d.keepsData():
		return d.applier.PostponedError(d.items, "written")
	case len(apply.Postponed(d.items)) > 0 && len(apply.Postponed(obsolete)) > 0:
		// The change ends here, so FinishPruning will not name the objects that are left.
		if err := d.applier.RetryPostponed(ctx, obsolete); err != nil {
			return err
		}
		return d.applier.PostponedError(slices.Concat(d.items, obsolete), "restored or deleted")
	}
	return d.applier.PostponedError(d.items, "restored")
}

// warnIfNothingRollsOut warns of a workload that counts as ready although its pods do not get the chart's template. after is
// the workload as it is, or would be, after the write.
func (d *DeployPlan) warnIfNothingRollsOut(item *apply.Item, after *kube.Object) {
	if after == nil || !item.IsWorkload() {
		return
	}
	if paused, _, _ := unstructured.NestedBool(after.Object, "spec", "paused"); paused {
		d.release.Reporter.Warn(item.String() + " is paused, so nothing rolled out: its pods stay as they are until it is resumed")
	}
	template := func(object *kube.Object) any {
		value, _, _ := unstructured.NestedFieldNoCopy(object.Object, "spec", "template")
		return value
	}
	strategy, _, _ := unstructured.NestedString(after.Object, "spec", "updateStrategy", "type")
	if strategy == "OnDelete" && len(item.Originals) > 0 && !reflect.DeepEqual(template(item.Originals[0]), template(item.Body)) {
		d.release.Reporter.Warn(item.String() + " has the update strategy OnDelete, so nothing rolled out: delete its pods to replace them")
	}
}

// prune deletes obsolete objects. FinishPruning repeats the deletes that fail.
func (d *DeployPlan) prune(ctx context.Context, items []*apply.Item) error {
	return d.applier.DeleteInOrder(ctx, items, d.finalizerWait(apply.WaitThenGoOn))
}

// FinishPruning deletes the obsolete objects that hold data, and those that Apply could not delete. It comes after every step
// that can fail the change, because an undo could bring back an object but not its data. Its own failure is a warning.
func (d *DeployPlan) FinishPruning(ctx context.Context) error {
	items := only(d.prunable(d.obsolete), func(item *apply.Item) bool { return item.Live == nil || item.Live.GetDeletionTimestamp() == nil })
	finish := func() error {
		if err := d.read(ctx, items); err != nil {
			return err
		}
		items = d.prunable(items)
		if err := d.prune(ctx, items); err != nil {
			return err
		}
		return d.applier.FinishPruning(ctx, items)
	}
	if err := finish(); err != nil {
		d.release.Reporter.Warn("some objects that are no longer in the chart were not deleted: " + err.Error())
	}
	return nil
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

// prunable returns those of the obsolete items that may be deleted.
func (d *DeployPlan) prunable(items []*apply.Item) []*apply.Item {
	return d.withoutOwnNamespace(d.deletable(items, d.keepsData(), keptWhenPruning))
}
