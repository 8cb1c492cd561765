package apply

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kdumgr/kdumgr/internal/connector/health"
	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// checkRecreatable says why an item whose update was refused cannot be deleted and created instead.
func (a *Applier) checkRecreatable(ctx context.Context, item *Item, refusal error) error {
	claims, _, _ := unstructured.NestedString(item.Live.Object, "spec", "persistentVolumeClaimRetentionPolicy", "whenDeleted")
	switch {
	case !kdu.Is(refusal, kdu.ImmutableField):
		return refusal
	case item.Is(kube.Claims), item.Is(kube.Volumes), item.Is(kube.CRDs), item.Is(kube.Namespaces), claims == "Delete":
		if a.RecreateImmutable {
			return fmt.Errorf("%w; it is not recreated, because that would lose data", refusal)
		}
		return refusal
	case !a.RecreateImmutable:
		return refusal
	}
	// What works is not deleted for what cannot be created. The server checks an object before it finds its name taken.
	body := a.Owner.WithOwnership(item.Body)
	body.SetResourceVersion("")
	_, err := a.Client.Create(ctx, item.Ref, body, kube.WriteOptions{Validation: a.Validation, DryRun: true})
	if apierrors.IsBadRequest(err) || apierrors.IsInvalid(err) && !isAllocated(err) {
		return fmt.Errorf("recreate %s (%s): %w", item, item.Source, err)
	}
	return nil
}

// recreate deletes and creates an item whose update was refused, if that is allowed.
func (a *Applier) recreate(ctx context.Context, item *Item, refusal error) error {
	if err := a.checkRecreatable(ctx, item, refusal); err != nil {
		return err
	}
	a.Warn(item.String() + " is deleted and created again, because an immutable field has changed")
	if err := a.delete(ctx, item); err != nil {
		return err
	}
	if err := a.Wait(ctx, health.Deleted, item); err != nil {
		return err
	}
	item.Live = nil
	return a.create(ctx, item, a.Owner.WithOwnership(item.Body))
}
