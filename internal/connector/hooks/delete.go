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
	errs := []error{r.deleteByPolicy(ctx, failed, helmrelease.HookFailed)}
	for _, e := range succeeded {
		errs = append(errs, r.deleteByPolicy(ctx, e, helmrelease.HookSucceeded))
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
	if err := r.Applier.Delete(ctx, e.items); err != nil {
		return err
	}
	return r.Applier.Wait(ctx, health.Deleted, e.items...)
}
