package apply

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"helm.sh/helm/v3/pkg/release"
	helmtime "helm.sh/helm/v3/pkg/time"

	"github.com/kdumgr/kdumgr/internal/connector/cluster"
	"github.com/kdumgr/kdumgr/internal/connector/health"
	"github.com/kdumgr/kdumgr/internal/connector/manifest"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// cleanupTime is what deleting hooks gets after one has failed, perhaps by using up all the time.
const cleanupTime = 15 * time.Second

// HooksFor returns an event's hooks in the order that they run: by weight, then name.
func HooksFor(hooks []*release.Hook, event release.HookEvent) []*release.Hook {
	hooks = slices.DeleteFunc(slices.Clone(hooks), func(h *release.Hook) bool { return !slices.Contains(h.Events, event) })
	slices.SortStableFunc(hooks, func(a, b *release.Hook) int {
		return cmp.Or(cmp.Compare(a.Weight, b.Weight), cmp.Compare(a.Name, b.Name))
	})
	return hooks
}

// Binder addresses a hook's objects. An earlier hook or object may have added their kind.
type Binder func(context.Context, *release.Hook) ([]manifest.Object, error)

// hookRun is one hook and its objects.
type hookRun struct {
	*release.Hook
	items []*Item
}

// RunHooks runs an event's hooks one after another, and notes each outcome in its hook.
func (a *Applier) RunHooks(ctx context.Context, event release.HookEvent, hooks []*release.Hook, bind Binder) error {
	var done []hookRun
	for _, hook := range hooks {
		run, err := a.runHook(ctx, hook, bind)
		if err != nil {
			a.cleanUpAfter(ctx, run, done)
			if kdu.Is(err, kdu.ObjectFailed) {
				failure := kdu.AsError(err)
				failure.Reason = kdu.HookFailed
				err = failure
			}
			return fmt.Errorf("%s hook %s: %w", event, hook.Name, err)
		}
		done = append(done, run)
	}
	// A hook may need an earlier one, such as its service account, so none is deleted before the last ends.
	for _, run := range slices.Backward(done) {
		if err := a.deleteHook(ctx, run, release.HookSucceeded); err != nil {
			return fmt.Errorf("%s hook %s: %w", event, run.Name, err)
		}
	}
	return nil
}

func (a *Applier) runHook(ctx context.Context, hook *release.Hook, bind Binder) (hookRun, error) {
	if len(hook.DeletePolicies) == 0 {
		hook.DeletePolicies = []release.HookDeletePolicy{release.HookBeforeHookCreation}
	}
	objects, err := bind(ctx, hook)
	if err != nil {
		return hookRun{}, err
	}
	run := hookRun{hook, Items(objects)}
	if run.deletedBy(release.HookBeforeHookCreation) {
		if err := a.CheckHook(ctx, run.items); err != nil {
			return hookRun{}, err
		}
		if err := a.deleteHook(ctx, run, release.HookBeforeHookCreation); err != nil {
			return hookRun{}, err
		}
	}

	hook.LastRun = release.HookExecution{StartedAt: helmtime.Now(), Phase: release.HookPhaseFailed}
	defer func() { hook.LastRun.CompletedAt = helmtime.Now() }()
	err = a.byKind(ctx, run.items, func(ctx context.Context, item *Item) error { return a.create(ctx, item, item.Body) })
	if err != nil {
		return hookRun{}, err
	}
	if err := a.Wait(ctx, health.Completed, run.items...); err != nil {
		return run, err
	}
	hook.LastRun.Phase = release.HookPhaseSucceeded
	return run, nil
}

// CheckHook reads a hook's objects, and refuses those of another release. Hooks have no owner
// themselves, so one that belongs to no release is taken for an earlier run.
func (a *Applier) CheckHook(ctx context.Context, items []*Item) error {
	named := slices.DeleteFunc(slices.Clone(items), func(item *Item) bool { return item.Name == "" })
	for _, item := range named {
		item.Reclaim = true
	}
	if err := Read(ctx, a.Client, named); err != nil {
		return err
	}
	return a.Owner.Check(named...)
}

// cleanUpAfter applies the delete policies after a hook has failed. As in Helm, one that could not
// even be created leaves the earlier ones in place.
func (a *Applier) cleanUpAfter(ctx context.Context, failed hookRun, done []hookRun) {
	if failed.Hook == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTime)
	defer cancel()
	errs := []error{a.deleteHook(ctx, failed, release.HookFailed)}
	for _, run := range done {
		errs = append(errs, a.deleteHook(ctx, run, release.HookSucceeded))
	}
	if err := joined(errs); err != nil {
		a.Warn("a hook was not deleted: " + err.Error())
	}
}

// deletedBy is never true of a CRD, whose deletion would take all its objects along.
func (r hookRun) deletedBy(policy release.HookDeletePolicy) bool {
	return r.Kind != cluster.CRDs.Kind && slices.Contains(r.DeletePolicies, policy)
}

func (a *Applier) deleteHook(ctx context.Context, run hookRun, policy release.HookDeletePolicy) error {
	if !run.deletedBy(policy) {
		return nil
	}
	if err := a.Delete(ctx, run.items); err != nil {
		return err
	}
	return a.Wait(ctx, health.Gone, run.items...)
}
