package apply

import (
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// The API server keeps two entries for the manager `helm`: one for its applies, and one for its other writes. An apply conflicts
// with the fields in the second entry, and does not remove them. The functions in this file therefore empty that entry. They go
// by the live object, so they also finish what a crash or a failed revision has left half done.

// Method is how an applier writes objects.
type Method int

const (
	// ClientSide creates and patches.
	ClientSide Method = iota
	// ServerSide applies, as Helm 4 does.
	ServerSide
	// LeavingServerSide is ClientSide while the deployed revision is still a server-side one. If this revision fails, Helm 4 will
	// expect no patched fields, so those are given to the apply's entry.
	LeavingServerSide
)

// isFullyApplied reports whether Helm's apply manages a live object, and Helm's other writes manage nothing but a restart.
func isFullyApplied(live *kube.Object) bool {
	return slices.ContainsFunc(entriesOf(live), managerEntry.isApplied) && !hasPatchedFields(live) && !isAppliedInOtherVersion(live)
}

func isAppliedInOtherVersion(live *kube.Object) bool {
	return slices.ContainsFunc(entriesOf(live), func(entry managerEntry) bool {
		return entry.isApplied() && entry["apiVersion"] != live.GetAPIVersion()
	})
}

func hasPatchedFields(live *kube.Object) bool {
	return slices.ContainsFunc(entriesOf(live), func(entry managerEntry) bool {
		return entry.isPatched() && !entry.fieldSet().Difference(restartFields()).Empty()
	})
}

// NeedsFieldsMoved reports whether an item's live object needs a write even if it has all that the chart says.
func (a *Applier) NeedsFieldsMoved(item *Item) bool {
	switch {
	case item.Live == nil, a.Method == ClientSide:
		return false
	case a.Method == LeavingServerSide:
		return hasPatchedFields(item.Live)
	}
	// The chart may have added a field with the value that the live object has anyway.
	mayHaveNewFields := !item.applied && !item.restarted && item.DiffersFromOriginals()
	return mayHaveNewFields || !isFullyApplied(item.Live) || item.hasStaleCount()
}

// hasStaleCount reports whether Helm's apply still manages a replica count that the chart has left to an autoscaler.
// Helm 4's next apply would reset that count to 1.
func (i *Item) hasStaleCount() bool {
	return i.chartHasNoCount && i.Live != nil && managedBy(i.Live, managerEntry.isApplied).Has(replicasPath)
}

// moveFields gives the fields of an object that is up to date to the apply's entry, if the method needs that. desired is the
// chart's object.
func (a *Applier) moveFields(ctx context.Context, item *Item, desired *kube.Object) error {
	if !a.NeedsFieldsMoved(item) {
		return nil
	}
	if a.Method == LeavingServerSide {
		return a.rewriteEntries(ctx, item, transferPatched)
	}
	// An apply fails if its entry is in a version that the object's CRD no longer has.
	if isAppliedInOtherVersion(item.Live) {
		if err := a.rewriteEntries(ctx, item, transferPatched); err != nil {
			return err
		}
	}
	// After an apply, its entry has just the chart's fields. The patches' entry also has defaults and an autoscaler's count.
	err := a.writeMetadata(ctx, item, func(ctx context.Context) (*kube.Object, error) {
		return a.applyToLive(ctx, item, appliable(desired), nil, kube.WriteOptions{Validation: a.Validation})
	})
	if isInvalid(err) {
		// The object has kept a field that cannot go back.
		return a.rewriteEntries(ctx, item, transferPatched)
	}
	if err != nil {
		return err
	}
	if item.hasStaleCount() {
		return a.rewriteEntries(ctx, item, releasePatchedAndCount)
	}
	return a.rewriteEntries(ctx, item, releasePatched)
}

// patchedFieldsPolicy is what becomes of the fields in the entry of Helm's patches.
type patchedFieldsPolicy int

const (
	// transferPatched gives them to the apply's entry.
	transferPatched patchedFieldsPolicy = iota
	// releasePatched leaves those that the apply's entry lacks without a manager.
	releasePatched
	// releasePatchedAndCount also takes the replica count out of the apply's entry.
	releasePatchedAndCount
)

func (a *Applier) rewriteEntries(ctx context.Context, item *Item, policy patchedFieldsPolicy) error {
	return a.writeMetadata(ctx, item, func(ctx context.Context) (*kube.Object, error) {
		change, err := withoutPatchedFields(item.Live, policy)
		if err != nil {
			return nil, err
		}
		return change.send(ctx, a.Client, item, kube.WriteOptions{})
	})
}

func isInvalid(err error) bool {
	return kdu.Is(err, kdu.InvalidObject) || kdu.Is(err, kdu.ImmutableField)
}

// writeMetadata repeats one write until it meets an unchanged object. The write leaves nothing to undo, so it does not set Written.
func (a *Applier) writeMetadata(ctx context.Context, item *Item, write func(context.Context) (*kube.Object, error)) error {
	if item.Live == nil {
		return nil
	}
	uid := item.Live.GetUID()
	return a.retryOnConflict(ctx, item, func(ctx context.Context, item *Item) error {
		if item.Live == nil || item.Live.GetUID() != uid {
			return nil
		}
		reply, err := write(ctx)
		if err != nil {
			return item.wrapError("move to server-side apply the fields of", err)
		}
		item.Live = reply
		return nil
	})
}

// withoutPatchedFields returns the patch that leaves only a restart in the entry of Helm's patches, and that
// gives Helm's entries the live object's API version.
func withoutPatchedFields(live *kube.Object, policy patchedFieldsPolicy) (patch, error) {
	if !hasPatchedFields(live) && !isAppliedInOtherVersion(live) && policy != releasePatchedAndCount {
		return nil, nil
	}
	patched, applied := managedBy(live, managerEntry.isPatched), managedBy(live, managerEntry.isApplied)
	restart := &fieldpath.Set{}
	if restartPath.valueIn(live) != nil {
		restart = patched.Intersection(restartFields()).Difference(applied)
	}
	if policy == transferPatched {
		applied = applied.Union(patched.Difference(restart))
	}
	if policy == releasePatchedAndCount {
		applied = applied.Difference(fieldpath.NewSet(replicasPath))
	}

	entries := slices.DeleteFunc(slices.Clone(rawEntriesOf(live)), func(entry any) bool {
		asMap, _ := entry.(fields)
		return !managerEntry(asMap).isForeign()
	})
	for operation, set := range map[metav1.ManagedFieldsOperationType]*fieldpath.Set{
		metav1.ManagedFieldsOperationApply: applied, metav1.ManagedFieldsOperationUpdate: restart,
	} {
		if set.Empty() {
			continue
		}
		entry, err := newEntry(operation, live, set)
		if err != nil {
			return nil, err
		}
		entries = append(entries, entry)
	}
	return patch{"metadata": fields{"managedFields": entries}}, nil
}
