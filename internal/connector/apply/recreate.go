package apply

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kdumgr/kdumgr/internal/connector/cluster"
	"github.com/kdumgr/kdumgr/internal/connector/health"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// checkRecreatable says why an item whose update was refused cannot be deleted and created instead.
func (a *Applier) checkRecreatable(ctx context.Context, item *Item, refusal error) error {
	claims, _, _ := unstructured.NestedString(item.Live.Object, "spec", "persistentVolumeClaimRetentionPolicy", "whenDeleted")
	switch {
	case !kdu.Is(refusal, kdu.ImmutableField):
		return refusal
	case item.Is(cluster.Claims), item.Is(cluster.Volumes), item.Is(cluster.CRDs), item.Is(cluster.Namespaces), claims == "Delete":
		if a.RecreateImmutable {
			return fmt.Errorf("%w; it is not recreated, because that would lose data", refusal)
		}
		return refusal
	case !a.RecreateImmutable:
		return refusal
	}
	// What works is not deleted for what cannot be created. The server checks an object before it finds its name taken.
	body := a.Owner.Mark(item.Body)
	body.SetResourceVersion("")
	_, err := a.Client.Create(cluster.WithDryRun(ctx), item.Ref, body, a.Validation)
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
	if err := a.Wait(ctx, health.Gone, item); err != nil {
		return err
	}
	item.Live = nil
	return a.create(ctx, item, a.Owner.Mark(item.Body))
}
