package apply

import (
	"context"
	"slices"

	"github.com/kdumgr/kdumgr/internal/connector/health"
	"github.com/kdumgr/kdumgr/internal/connector/kube"
)

// DeleteBlockingPods deletes the pods of a broken revision that block the rollout of a StatefulSet that was just patched.
// Kubernetes would wait for those pods for ever, and its manual says to delete them by hand ("Forced rollback").
func (a *Applier) DeleteBlockingPods(ctx context.Context, items []*Item) error {
	for _, item := range items {
		if !item.Is(kube.StatefulSets) || !item.Written || len(item.Originals) == 0 {
			continue
		}
		if err := a.deleteBlockingPodsOf(ctx, item); err != nil {
			return err
		}
	}
	return nil
}

func (a *Applier) deleteBlockingPodsOf(ctx context.Context, statefulSet *Item) error {
	lister := health.Lister{Reader: a.Client}
	if !slices.ContainsFunc(health.Pods(statefulSet.State(), lister.Finder(ctx)), health.NotReady) {
		return nil
	}
	// The status names the new revision only after the controller has seen the patch.
	if err := a.Wait(ctx, health.GenerationObserved, statefulSet); err != nil {
		return err
	}
	if err := Read(ctx, a.Client, []*Item{statefulSet}); err != nil {
		return err
	}
	for _, pod := range health.BlockingPods(statefulSet.State(), lister.Finder(ctx)) {
		ref := kube.Ref{Resource: kube.Pods, Namespace: pod.Namespace, Name: pod.Name}
		if _, err := a.Client.Delete(ctx, ref, pod.UID); err != nil {
			return err
		}
	}
	return lister.Err
}
