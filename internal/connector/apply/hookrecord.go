package apply

import (
	"cmp"
	"slices"

	"helm.sh/helm/v3/pkg/release"
	helmtime "helm.sh/helm/v3/pkg/time"

	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
)

// HooksFor returns an event's hooks in the order that they run: by weight, then name.
func HooksFor(hooks []*release.Hook, event release.HookEvent) []*release.Hook {
	hooks = slices.DeleteFunc(slices.Clone(hooks), func(h *release.Hook) bool { return !slices.Contains(h.Events, event) })
	slices.SortStableFunc(hooks, func(a, b *release.Hook) int {
		return cmp.Or(cmp.Compare(a.Weight, b.Weight), cmp.Compare(a.Name, b.Name))
	})
	return hooks
}

// NoteHookRuns writes into the hooks what the journal knows of their runs for the events, as Helm records it.
func NoteHookRuns(hooks []*release.Hook, journal *recordv1.Journal, events ...release.HookEvent) {
	for _, entry := range journal.GetHooks() {
		event := release.HookEvent(entry.GetEvent())
		if entry.GetEndTime() == nil || !slices.Contains(events, event) {
			continue
		}
		hook := HooksFor(hooks, event)[entry.GetIndex()]
		hook.DeletePolicies = policiesOf(hook)
		hook.LastRun = release.HookExecution{
			StartedAt: helmtime.Time{Time: entry.GetStartTime().AsTime()}, CompletedAt: helmtime.Time{Time: entry.GetEndTime().AsTime()},
			Phase: release.HookPhaseSucceeded,
		}
		if entry.GetFailure() != nil {
			hook.LastRun.Phase = release.HookPhaseFailed
		}
	}
}

func policiesOf(hook *release.Hook) []release.HookDeletePolicy {
	if len(hook.DeletePolicies) == 0 {
		return []release.HookDeletePolicy{release.HookBeforeHookCreation}
	}
	return hook.DeletePolicies
}
