package hooks

import (
	"context"
	"slices"
	"time"

	helmrelease "helm.sh/helm/v3/pkg/release"

	"github.com/kdumgr/kdumgr/internal/connector/apply"
	"github.com/kdumgr/kdumgr/internal/connector/health"
	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/lease"
)

// cleanupTimeout is the time for deleting hooks after one has failed. The failed hook may have used up
// the operation's own time.
const cleanupTimeout = 15 * time.Second

// DeleteUnfinished deletes the Job or Pod of a hook that timed out or was cancelled, whatever its delete
// policy. The hooks must be in ForEvent's order.
func (r Runner) DeleteUnfinished(ctx context.Context, hooks []*helmrelease.Hook) error {
	for _, run := range r.Log.Runs() {
		if run.Event != r.Event.String() || run.finished() || !IsWorkload(hooks[run.Index]) {
			continue
		}
		// Hooks run one at a time, so there is no other unfinished one.
		e := &execution{hook: hooks[run.Index], run: run}
		if err := r.readObjects(ctx, e); err != nil {
			return err
		}
		return r.Applier.Delete(ctx, e.items)
	}
	return nil
}

// cleanUpAfterFailure applies the delete policies, and returns the failed hook's objects that stay. As
// in Helm, a hook that could not even be created leaves the earlier hooks in place.
func (r Runner) cleanUpAfterFailure(ctx context.Context, failed *execution, succeeded []*execution) (leftInPlace []kube.Ref) {
	if !failed.run.Created || failed.hook.Kind == kube.CRDs.Kind {
		return nil
	}
	ctx, cancel := lease.Detach(ctx, time.Now().Add(cleanupTimeout))
	defer cancel()
	errs := []error{r.deleteAfterFailure(ctx, failed, helmrelease.HookFailed)}
	for _, e := range succeeded {
		errs = append(errs, r.deleteAfterFailure(ctx, e, helmrelease.HookSucceeded))
	}
	if err := apply.JoinErrors(errs); err != nil {
		r.Applier.Warn("a hook was not deleted: " + err.Error())
	}
	if failed.run.finished() && !deletedBy(failed.hook, helmrelease.HookFailed) {
		for _, item := range failed.items {
			leftInPlace = append(leftInPlace, item.Ref)
		}
	}
	return leftInPlace
}

// deletedBy reports whether a hook has a delete policy. It is false for a CRD, because deleting a CRD
// deletes all its custom resources.
func deletedBy(hook *helmrelease.Hook, policy helmrelease.HookDeletePolicy) bool {
	return hook.Kind != kube.CRDs.Kind && slices.Contains(deletePolicies(hook), policy)
}

// deleteByPolicy deletes a hook's objects if it has the policy, and waits until they are gone.
func (r Runner) deleteByPolicy(ctx context.Context, e *execution, policy helmrelease.HookDeletePolicy) error {
	if !deletedBy(e.hook, policy) {
		return nil
	}
	return r.deleteAndWait(ctx, e)
}

// deleteAfterFailure is deleteByPolicy for when a hook has failed. The pod of that hook may hold a claim, and stays for the
// sake of its log. So a claim is not waited for, and the next run releases it.
func (r Runner) deleteAfterFailure(ctx context.Context, e *execution, policy helmrelease.HookDeletePolicy) error {
	if e.hook.Kind == kube.Claims.Kind && deletedBy(e.hook, policy) {
		return r.Applier.Delete(ctx, r.deletable(e))
	}
	return r.deleteByPolicy(ctx, e, policy)
}

func (r Runner) deleteAndWait(ctx context.Context, e *execution) error {
	items := r.deletable(e)
	if err := r.Applier.Delete(ctx, items); err != nil {
		return err
	}
	for _, item := range items {
		if item.Is(kube.Claims) && item.Live != nil {
			if err := r.releaseClaim(ctx, item); err != nil {
				return err
			}
		}
	}
	if err := r.Applier.Wait(ctx, health.Deleted, items...); err != nil {
		return err
	}
	for _, item := range items {
		item.Live = nil
	}
	return nil
}

func (r Runner) deletable(e *execution) []*apply.Item {
	return slices.DeleteFunc(slices.Clone(e.items), r.mustStay)
}

// mustStay reports whether a hook's live object is never deleted: it is the release's namespace, or it holds data and was an
// ordinary object of the release.
func (r Runner) mustStay(item *apply.Item) bool {
	if item.Live == nil {
		return false
	}
	owner := r.Applier.Owner
	return item.Is(kube.Namespaces) && item.Name == owner.Namespace || owner.Owns(item.Live) && item.HoldsData()
}
