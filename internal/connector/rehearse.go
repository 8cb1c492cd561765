package connector

import (
	"cmp"
	"context"
	"reflect"
	"slices"
	"sync"

	"github.com/aymanbagabas/go-udiff"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kdumgr/kdumgr/internal/connector/apply"
	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/connector/manifest"
	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// DryRun stands in for the operation of a change that is only planned.
type DryRun struct {
	journal *recordv1.Journal

	mu       sync.Mutex
	warnings []string
}

// NewDryRun returns one whose change has not begun.
func NewDryRun() *DryRun { return &DryRun{journal: &recordv1.Journal{Change: &recordv1.Pass{}}} }

// ID is as long as an operation's, and goes into no record.
func (*DryRun) ID() kdu.OperationID { return "00000000-0000-0000-0000-000000000000" }

// Journal implements Operation.
func (d *DryRun) Journal() *recordv1.Journal { return d.journal }

// Checkpoint implements Operation. Nobody listens.
func (*DryRun) Checkpoint(string, ...*kdumgrv1.Resource) error { return nil }

// SetDiagnosis implements Operation. Nothing is waited for.
func (*DryRun) SetDiagnosis([]*kdumgrv1.Resource) {}

// ReleaseSlot implements Operation. It has no worker to give up.
func (*DryRun) ReleaseSlot() func() { return func() {} }

// Warn implements Operation.
func (d *DryRun) Warn(warnings ...string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.warnings = append(d.warnings, warnings...)
}

// Warnings returns each once, sorted.
func (d *DryRun) Warnings() []string { return slices.Compact(slices.Sorted(slices.Values(d.warnings))) }

// Rehearse has the cluster judge all that the plan would write, hooks too, and returns the changes.
func (p *Plan) Rehearse(ctx context.Context, reveal bool) ([]*kdumgrv1.Change, error) {
	r := p.release
	rehearsal := apply.DryRun{Applier: r.applier, Served: r.served, OutdatedCRDs: p.crds.outdated}
	rehearsal.IgnoreAllocatedPorts = slices.ContainsFunc(slices.Concat(p.items, p.obsolete), func(item *apply.Item) bool { return item.Is(kube.Services) && item.Live != nil })
	if err := apply.ReadCRDs(ctx, r.client, p.crds.missing, false); err != nil {
		return nil, err
	}
	prepared := slices.DeleteFunc(slices.Clone(p.crds.missing), func(item *apply.Item) bool { return item.Live != nil })
	if p.createsNamespace() && p.ownNamespace() == nil {
		prepared = append(prepared, &apply.Item{Object: manifest.Object{Ref: p.namespace.ref, Document: manifest.Document{Body: p.namespace.body(nil, p.namespaceLabels)}}})
	}
	created, err1 := rehearsal.Create(ctx, prepared)
	updated, err2 := rehearsal.UpdateCRDs(ctx)
	runs := p.earlierRuns()
	put, err3 := rehearsal.Apply(ctx, slices.DeleteFunc(slices.Clone(p.items), func(item *apply.Item) bool { return slices.Contains(runs, item) }))
	for _, item := range runs {
		put = append(put, item.UncheckedUpdate(true))
	}
	hooks, err := r.hookItems(p.content, p.verb.pre, p.verb.post)
	if err == nil {
		_, err = rehearsal.Create(ctx, hooks)
	}
	if err := cmp.Or(err1, err2, err3, err); err != nil {
		return nil, err
	}
	beside, err := p.besideTheChart(ctx)
	if err != nil {
		return nil, err
	}
	return r.changes(slices.Concat(created, updated, beside, put, deletions(r.deletable(p.obsolete, false, keptWhenPruning))), reveal)
}

// besideTheChart returns the changes to the namespace's labels and to the pull Secrets.
func (p *Plan) besideTheChart(ctx context.Context) (outcomes []apply.DryRunResult, err error) {
	note := func(ref kube.Ref, before, after *kube.Object) {
		outcomes = append(outcomes, apply.DryRunResult{Item: &apply.Item{Object: manifest.Object{Ref: ref}}, Before: before, After: after})
	}
	if live := p.namespace.live; live != nil {
		note(p.namespace.ref, live, withLabels(live.DeepCopy(), p.namespaceLabels))
	}
	err = p.release.pullSecrets().Preview(ctx, p.logins(), note)
	return outcomes, err
}

func deletions(items []*apply.Item) (outcomes []apply.DryRunResult) {
	for _, item := range items {
		outcomes = append(outcomes, apply.DryRunResult{Item: item, Before: item.Live})
	}
	return outcomes
}

// Rehearse returns what the removal would delete, masked.
func (rm *Removal) Rehearse() ([]*kdumgrv1.Change, error) {
	doomed, err := rm.doomed()
	if err != nil {
		return nil, err
	}
	return rm.release.changes(deletions(doomed), false)
}

// changes leaves out the outcomes that change nothing.
func (r *Release) changes(outcomes []apply.DryRunResult, reveal bool) (changes []*kdumgrv1.Change, err error) {
	for _, out := range outcomes {
		if out.Before != nil {
			r.masker.AddSecrets([]manifest.Document{{Body: out.Before}})
		}
	}
	for _, out := range outcomes {
		before, after := bare(out.Before), bare(out.After)
		if reflect.DeepEqual(before, after) && !out.Recreate && out.Unchecked == "" {
			continue
		}
		change := &kdumgrv1.Change{
			ApiVersion: out.Resource.GroupVersion().String(), Kind: out.Resource.Kind, Namespace: out.Namespace, Name: out.Name,
			Action: kdumgrv1.ChangeAction_CHANGE_ACTION_UPDATE, Recreate: out.Recreate, Unchecked: r.masker.Text(out.Unchecked),
		}
		if before == nil {
			change.Action = kdumgrv1.ChangeAction_CHANGE_ACTION_CREATE
		} else if after == nil {
			change.Action = kdumgrv1.ChangeAction_CHANGE_ACTION_DELETE
		}
		if !reveal {
			before, after = r.masker.Pair(before, after)
		}
		var texts [2]string
		for i, object := range []*kube.Object{before, after} {
			if object != nil {
				piece, err := manifest.Document{Body: object}.Manifest()
				if err != nil {
					return nil, err
				}
				texts[i] = piece.Text + "\n"
			}
		}
		change.Diff = udiff.Unified("live", "planned", texts[0], texts[1])
		changes = append(changes, change)
	}
	return changes, nil
}

// bare returns an object without the server's bookkeeping, and without kubectl's copy of it.
func bare(object *kube.Object) *kube.Object {
	if object == nil {
		return nil
	}
	object = object.DeepCopy()
	delete(object.Object, "status")
	for _, field := range []string{"managedFields", "resourceVersion", "generation", "uid", "creationTimestamp"} {
		unstructured.RemoveNestedField(object.Object, "metadata", field)
	}
	unstructured.RemoveNestedField(object.Object, "metadata", "annotations", "kubectl.kubernetes.io/last-applied-configuration")
	return object
}
