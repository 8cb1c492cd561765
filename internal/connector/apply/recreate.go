package apply

import (
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kdumgr/kdumgr/internal/connector/health"
	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// recreate deletes and creates an object whose update failed with updateErr, if checkRecreatable allows that.
func (a *Applier) recreate(ctx context.Context, item *Item, updateErr error) error {
	if err := a.checkRecreatable(ctx, item, updateErr); err != nil {
		return err
	}
	a.warnOfRecreation(item)
	body := a.wholeObject(item)
	if err := a.delete(ctx, item); err != nil {
		return err
	}
	if err := a.Wait(ctx, health.Deleted, item); err != nil {
		return err
	}
	item.Live = nil
	return a.create(ctx, item, body)
}

// warnOfRecreation says that an object is recreated, and what even that cannot change.
func (a *Applier) warnOfRecreation(item *Item) {
	a.Warn(item.String() + " is deleted and created again, because an immutable field has changed")
	change := a.patchFor(item)
	changes := func(path string) bool {
		return slices.ContainsFunc(change.paths(), func(changed fieldPath) bool { return isWithin(changed.String(), path) })
	}
	switch item.Resource.GroupKind().String() {
	case "StatefulSet.apps":
		if changes("spec.volumeClaimTemplates") {
			a.Warn(item.String() + ": its existing claims keep their size and their other settings, " +
				"because spec.volumeClaimTemplates applies only to new claims. Change the claims themselves")
		}
	case "StorageClass.storage.k8s.io", "VolumeAttributesClass.storage.k8s.io":
		a.Warn(item.String() + ": the existing volumes of this class keep their settings")
	case "PriorityClass.scheduling.k8s.io", "RuntimeClass.node.k8s.io":
		a.Warn(item.String() + ": the existing pods of this class keep their settings until they are replaced")
	}
}

// checkRecreatable returns nil if an object whose update failed with updateErr may be deleted and created instead.
// Otherwise it returns the error to report.
func (a *Applier) checkRecreatable(ctx context.Context, item *Item, updateErr error) error {
	if !kdu.Is(updateErr, kdu.ImmutableField) || !a.RecreateImmutable && item.deletionLosesData() {
		return updateErr
	}
	if !a.RecreateImmutable {
		return fmt.Errorf("%w; set options.recreate_immutable to delete the object and create it again", updateErr)
	}
	if item.deletionLosesData() {
		return fmt.Errorf("%w; the object is not recreated, because deleting it would lose data", updateErr)
	}
	// Do not delete a working object if its replacement is invalid. The API server validates an object before it notices that
	// the name is taken, so a dry run can tell.
	body := withoutResourceVersion(a.Owner.WithOwnership(item.Body))
	_, err := a.Client.Create(ctx, item.Ref, body, kube.WriteOptions{Validation: a.Validation, DryRun: true})
	if apierrors.IsBadRequest(err) || apierrors.IsInvalid(err) && !isAlreadyAllocated(err) {
		return item.wrapError("recreate", err)
	}
	return nil
}

// deletionLosesData reports whether deleting the live object would delete a volume or other objects with it.
func (i *Item) deletionLosesData() bool {
	claimPolicy, _, _ := unstructured.NestedString(i.Live.Object, "spec", "persistentVolumeClaimRetentionPolicy", "whenDeleted")
	return claimPolicy == "Delete" || i.Is(kube.Claims) || i.Is(kube.Volumes) || i.Is(kube.CRDs) || i.Is(kube.Namespaces)
}
