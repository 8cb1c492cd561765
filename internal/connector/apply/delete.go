package apply

import (
	"context"
	"slices"

	"github.com/kdumgr/kdumgr/internal/connector/health"
	"github.com/kdumgr/kdumgr/internal/connector/kube"
)

// Delete deletes the items that exist, as they were last read. The caller has checked their owner.
// An item's live object stays set while it lingers.
func (a *Applier) Delete(ctx context.Context, items []*Item) error {
	return a.byKind(ctx, items, a.delete)
}

// Prune is Delete for what a new revision no longer has. As in Helm, a refusal does not fail it.
func (a *Applier) Prune(ctx context.Context, items []*Item) error {
	return a.byKind(ctx, items, func(ctx context.Context, item *Item) error {
		err := a.delete(ctx, item)
		if kube.IsRefusal(err) {
			a.Warn(item.String() + " is no longer in the chart, and stays: " + err.Error())
			return nil
		}
		return err
	})
}

func (a *Applier) delete(ctx context.Context, item *Item) error {
	if item.Live == nil || item.Live.GetDeletionTimestamp() != nil {
		return nil
	}
	lingering, err := a.Client.Delete(ctx, item.Ref, item.Live.GetUID())
	item.Written = item.Written || !kube.IsRefusal(err)
	if err == nil {
		item.Live = lingering
	}
	return err
}

// DeleteBlockingPods deletes the pods that a broken revision left in the way of the StatefulSets that were just
// patched, as Kubernetes' manual tells a person to.
func (a *Applier) DeleteBlockingPods(ctx context.Context, items []*Item) error {
	for _, set := range items {
		if !set.Is(kube.StatefulSets) || !set.Written || len(set.Originals) == 0 {
			continue
		}
		lister := health.Lister{Reader: a.Client}
		if !slices.ContainsFunc(health.Pods(set.State(), lister.Finder(ctx)), health.NotReady) {
			continue
		}
		if err := a.Wait(ctx, health.GenerationObserved, set); err != nil {
			return err
		}
		if err := Read(ctx, a.Client, []*Item{set}); err != nil {
			return err
		}
		for _, pod := range health.BlockingPods(set.State(), lister.Finder(ctx)) {
			if _, err := a.Client.Delete(ctx, kube.Ref{Resource: kube.Pods, Namespace: pod.Namespace, Name: pod.Name}, pod.UID); err != nil {
				return err
			}
		}
		if lister.Err != nil {
			return lister.Err
		}
	}
	return nil
}
