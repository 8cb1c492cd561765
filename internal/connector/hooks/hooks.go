// Package hooks runs a chart's hooks, each exactly once for an operation, however often the operation
// is resumed. Helm's default delete policy would otherwise kill a migration that is still running.
package hooks

import (
	"cmp"
	"context"
	"slices"
	"time"

	helmrelease "helm.sh/helm/v3/pkg/release"
	helmtime "helm.sh/helm/v3/pkg/time"

	"github.com/kdumgr/kdumgr/internal/connector/apply"
	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Run is one run of a hook. It starts once the objects of earlier runs are gone, so any of the hook's
// objects that exists from then on belongs to this run.
type Run struct {
	// Event is Helm's name for the event, and Index the hook's position in ForEvent's order.
	Event string
	Index int
	// Created is whether the hook's objects are known to have been created.
	Created bool
	// EndTime is zero until the run has ended.
	StartTime, EndTime time.Time
	// Failure is why the run failed, with secrets masked, or nil.
	Failure *kdumgrv1.OperationError
}

// Log holds an operation's hook runs, including those that an earlier server started.
type Log interface {
	Runs() []Run
	// Put adds a run, or replaces the one with the same event and index. The operation's next
	// checkpoint makes it durable.
	Put(Run)
}

func (r Run) ended() bool { return !r.EndTime.IsZero() }

// finished reports whether the hook succeeded or failed by itself, and did not just time out or get cancelled.
func (r Run) finished() bool {
	return r.ended() && (r.Failure == nil || kdu.Reason(r.Failure.GetReason()) == kdu.HookFailed)
}

// ForEvent returns an event's hooks in the order that Helm runs them: by weight, then by name.
func ForEvent(all []*helmrelease.Hook, event helmrelease.HookEvent) []*helmrelease.Hook {
	hooks := slices.DeleteFunc(slices.Clone(all), func(h *helmrelease.Hook) bool { return !slices.Contains(h.Events, event) })
	slices.SortStableFunc(hooks, func(a, b *helmrelease.Hook) int {
		return cmp.Or(cmp.Compare(a.Weight, b.Weight), cmp.Compare(a.Name, b.Name))
	})
	return hooks
}

// IsWorkload reports whether a hook is a Job or a Pod. Hooks of other kinds are done once they exist.
func IsWorkload(hook *helmrelease.Hook) bool {
	return hook.Kind == kube.Jobs.Kind || hook.Kind == kube.Pods.Kind
}

// LeavesItsObjects reports whether a hook's objects are in the cluster after an install, an upgrade or a rollback, for other
// objects to use.
func LeavesItsObjects(hook *helmrelease.Hook) bool {
	deploys := slices.ContainsFunc(hook.Events, func(event helmrelease.HookEvent) bool {
		return event != helmrelease.HookTest && event != helmrelease.HookPreDelete && event != helmrelease.HookPostDelete
	})
	return deploys && !IsWorkload(hook) && !deletedBy(hook, helmrelease.HookSucceeded)
}

// SetLastRuns copies the ended runs for the events into the hooks, in the form that Helm stores.
func SetLastRuns(all []*helmrelease.Hook, runs []Run, events ...helmrelease.HookEvent) {
	for _, run := range runs {
		event := helmrelease.HookEvent(run.Event)
		if !run.ended() || !slices.Contains(events, event) {
			continue
		}
		hook := ForEvent(all, event)[run.Index]
		hook.DeletePolicies = deletePolicies(hook)
		hook.LastRun = helmrelease.HookExecution{
			StartedAt:   helmtime.Time{Time: run.StartTime},
			CompletedAt: helmtime.Time{Time: run.EndTime},
			Phase:       helmrelease.HookPhaseSucceeded,
		}
		if run.Failure != nil {
			hook.LastRun.Phase = helmrelease.HookPhaseFailed
		}
	}
}

// deletePolicies returns a hook's delete policies, with Helm's default.
func deletePolicies(hook *helmrelease.Hook) []helmrelease.HookDeletePolicy {
	if len(hook.DeletePolicies) == 0 {
		return []helmrelease.HookDeletePolicy{helmrelease.HookBeforeHookCreation}
	}
	return hook.DeletePolicies
}

// ReadAndCheck reads the objects of hooks, and refuses those that belong to another release. Helm gives
// hook objects no owner, so an object without one is assumed to be from an earlier run.
func ReadAndCheck(ctx context.Context, applier *apply.Applier, items []*apply.Item) error {
	named := slices.DeleteFunc(slices.Clone(items), func(item *apply.Item) bool { return item.Name == "" })
	for _, item := range named {
		item.Reclaimable = true
	}
	if err := apply.Read(ctx, applier.Client, named); err != nil {
		return err
	}
	return applier.Owner.CheckOwnership(named...)
}
