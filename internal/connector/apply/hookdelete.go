package apply

import (
	"context"
	"slices"
	"time"

	"helm.sh/helm/v3/pkg/release"

	"github.com/kdumgr/kdumgr/internal/connector/health"
	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/lease"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
)

// cleanupTime is what deleting hooks gets after one has failed, perhaps by using up all the time.
const cleanupTime = 15 * time.Second

// finished reports whether a hook has succeeded or failed by itself, rather than being given up on.
func finished(entry *recordv1.HookRun) bool {
	return entry.GetEndTime() != nil && (entry.GetFailure() == nil || kdu.Reason(entry.GetFailure().GetReason()) == kdu.HookFailed)
}

// DeleteUnfinished deletes the Job or Pod of a hook that was given up on, whatever its policy.
func (h HookRunner) DeleteUnfinished(ctx context.Context, hooks []*release.Hook) error {
	for _, entry := range h.Journal.GetHooks() {
		if entry.GetEvent() != h.Event.String() || finished(entry) {
			continue
		}
		run := &hookRun{Hook: hooks[entry.GetIndex()]}
		if !run.runs() {
			continue
		}
		if err := h.find(ctx, run, int(entry.GetIndex())); err != nil {
			return err
		}
		return h.Delete(ctx, run.items)
	}
	return nil
}

// cleanUpAfter applies the delete policies after a hook has failed. As in Helm, one that could not
// even be created leaves the earlier ones in place.
func (h HookRunner) cleanUpAfter(ctx context.Context, failed *hookRun, done []*hookRun) {
	if !failed.entry.GetCreated() || failed.Kind == kube.CRDs.Kind {
		return
	}
	ctx, cancel := lease.Detach(ctx, time.Now().Add(cleanupTime))
	defer cancel()
	errs := []error{h.delete(ctx, failed, release.HookFailed)}
	if finished(failed.entry) && !failed.deletedBy(release.HookFailed) {
		for _, item := range failed.items {
			h.Leave(item.Ref)
		}
	}
	for _, run := range done {
		errs = append(errs, h.delete(ctx, run, release.HookSucceeded))
	}
	if err := JoinErrors(errs); err != nil {
		h.Warn("a hook was not deleted: " + err.Error())
	}
}

// deletedBy is never true of a CRD, whose deletion would take all its objects along.
func (r *hookRun) deletedBy(policy release.HookDeletePolicy) bool {
	return r.Kind != kube.CRDs.Kind && slices.Contains(policiesOf(r.Hook), policy)
}

func (h HookRunner) delete(ctx context.Context, run *hookRun, policy release.HookDeletePolicy) error {
	if !run.deletedBy(policy) {
		return nil
	}
	if err := h.Delete(ctx, run.items); err != nil {
		return err
	}
	return h.Wait(ctx, health.Deleted, run.items...)
}
