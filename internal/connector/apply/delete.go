package apply

import (
	"context"
	"fmt"
	"slices"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"

	"github.com/kdumgr/kdumgr/internal/connector/health"
	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// Delete deletes the items' live objects, each only if it still has the UID that was last read. The caller must have checked
// their ownership. An item's Live stays set if the object is still terminating.
func (a *Applier) Delete(ctx context.Context, items []*Item) error {
	return a.forEachByKind(ctx, items, a.delete)
}

// FinalizerWait says how long DeleteInOrder waits for custom resources before it deletes the workloads.
type FinalizerWait int

const (
	// DoNotWait is for the option skip_wait.
	DoNotWait FinalizerWait = iota
	// WaitOrFail waits until ctx ends. The workloads then stay, so that their operator can still finish.
	WaitOrFail
	// WaitThenGoOn waits for half of the time that is left. It then warns, and deletes the workloads.
	WaitThenGoOn
)

// DeleteInOrder is like Delete, but postpones each delete that fails. Webhook configurations go first, because a webhook
// whose pods are gone refuses other deletes. Custom resources with a finalizer go next if there are workloads among the
// items, because one of those may be the operator that removes the finalizer. The other items keep their order.
func (a *Applier) DeleteInOrder(ctx context.Context, items []*Item, wait FinalizerWait) error {
	remover := *a
	remover.Mode = Removal
	hasWorkloads := slices.ContainsFunc(items, (*Item).IsWorkload)
	var admission, finalized, rest []*Item
	for _, item := range items {
		switch {
		case item.ConfiguresAdmission():
			admission = append(admission, item)
		case hasWorkloads && item.Live != nil && len(item.Live.GetFinalizers()) > 0 && newTyped(item.Live) == nil && !item.Is(kube.CRDs):
			finalized = append(finalized, item)
		default:
			rest = append(rest, item)
		}
	}
	if err := remover.attempt(ctx, admission, (*Applier).delete); err != nil {
		return err
	}
	if err := remover.deleteFinalized(ctx, finalized, wait); err != nil {
		return err
	}
	for sameKind := range byKind(rest) {
		if err := remover.attempt(ctx, sameKind, (*Applier).delete); err != nil {
			return err
		}
	}
	return nil
}

// ConfiguresAdmission reports whether the object makes the API server check other objects' writes.
func (i *Item) ConfiguresAdmission() bool { return i.Resource.Group == admissionv1.GroupName }

// IsWorkload reports whether the object is of a built-in kind that keeps pods running.
func (i *Item) IsWorkload() bool {
	return i.Resource.Group == "apps" || i.Resource.Group == "" && len(i.PodSpecs()) > 0
}

// deleteFinalized deletes custom resources that have a finalizer, and waits until they are gone.
func (a *Applier) deleteFinalized(ctx context.Context, items []*Item, wait FinalizerWait) error {
	if err := a.attempt(ctx, items, (*Applier).delete); err != nil {
		return err
	}
	// A retry after the operator has gone would be too late.
	if err := a.retryBriefly(ctx, items); err != nil {
		return err
	}
	if wait == DoNotWait {
		return nil
	}
	waitCtx := ctx
	if deadline, ok := ctx.Deadline(); ok && wait == WaitThenGoOn {
		var cancel context.CancelFunc
		waitCtx, cancel = context.WithTimeout(ctx, time.Until(deadline)/2)
		defer cancel()
	}
	deleted := slices.DeleteFunc(slices.Clone(items), func(item *Item) bool { return item.postponed != nil })
	err := a.Wait(waitCtx, health.Deleted, deleted...)
	switch {
	case !kdu.Is(err, kdu.Timeout):
		return err
	case wait == WaitThenGoOn:
		a.Warn("the workloads were deleted before their custom resources had gone: " + err.Error())
		return nil
	}
	return fmt.Errorf("%w. The workloads stay, because one of them may be the operator that removes the finalizer; "+
		"set options.skip_wait to delete them anyway", err)
}

// FinishPruning tries the postponed deletes again. As in Helm, an object that cannot be pruned is only a warning.
func (a *Applier) FinishPruning(ctx context.Context, items []*Item) error {
	if err := a.retryBriefly(ctx, items); err != nil {
		return err
	}
	for _, item := range Postponed(items) {
		a.Warn(item.String() + " is no longer in the chart, but could not be deleted: " + item.postponed.err.Error())
	}
	return nil
}

func (a *Applier) delete(ctx context.Context, item *Item) error {
	if item.ForbiddenErr != nil {
		return item.ForbiddenErr
	}
	if item.Live == nil || item.Live.GetDeletionTimestamp() != nil {
		return nil
	}
	terminating, err := a.Client.Delete(ctx, item.Ref, item.Live.GetUID())
	item.Written = item.Written || mayHaveTakenEffect(err)
	if err != nil {
		return err
	}
	item.Live = terminating
	return nil
}
