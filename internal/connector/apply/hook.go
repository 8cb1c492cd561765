package apply

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"

	"google.golang.org/protobuf/types/known/timestamppb"
	"helm.sh/helm/v3/pkg/release"

	"github.com/kdumgr/kdumgr/internal/connector/health"
	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/connector/manifest"
	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// HookRunner runs the hooks of one event of one operation, each once however often the operation is
// resumed: it joins one that is running and skips one that has ended. Helm's default delete policy
// would otherwise kill a running migration.
type HookRunner struct {
	*Applier
	Event     release.HookEvent
	Operation kdu.OperationID
	Journal   *recordv1.Journal
	// Bind addresses a hook's objects. An earlier hook or object may have added their kind.
	Bind func(context.Context, *release.Hook) ([]manifest.Object, error)
	// Say saves the journal.
	Say func(message string, awaited ...*kdumgrv1.Resource) error
	// Leave is told of a failed hook's objects that stay.
	Leave func(kube.Ref)
	// Explain returns an error as the journal may keep it.
	Explain func(context.Context, error) *kdumgrv1.OperationError
	// Tested is set for tests. It is told of each Job or Pod as it ends, and one that fails does not stop the others.
	Tested func(*release.Hook, []*Item, *recordv1.HookRun)
}

// hookRun is one hook and its objects.
type hookRun struct {
	*release.Hook
	items []*Item
	// entry is nil until the hook has begun.
	entry *recordv1.HookRun
}

// Run runs the hooks one after another.
func (h HookRunner) Run(ctx context.Context, hooks []*release.Hook) error {
	var done []*hookRun
	for index, hook := range hooks {
		run := &hookRun{Hook: hook}
		if err := h.run(ctx, run, index); err != nil {
			if h.Tested != nil && run.runs() && run.entry.GetFailure() != nil && ctx.Err() == nil {
				h.cleanUpAfter(ctx, run, nil)
				continue
			}
			h.cleanUpAfter(ctx, run, done)
			return fmt.Errorf("%s: %w", h.title(run), err)
		}
		done = append(done, run)
	}
	// A hook may need an earlier one, such as its service account, so none is deleted before the last ends.
	for _, run := range slices.Backward(done) {
		if err := h.delete(ctx, run, release.HookSucceeded); err != nil {
			return fmt.Errorf("%s: %w", h.title(run), err)
		}
	}
	return nil
}

func (h HookRunner) title(run *hookRun) string {
	return fmt.Sprintf("%s hook %s", h.Event, cmp.Or(run.Name, run.Path))
}

// find reads a hook's objects and its entry in the journal.
func (h HookRunner) find(ctx context.Context, run *hookRun, index int) error {
	objects, err := h.Bind(ctx, run.Hook)
	if err != nil {
		return err
	}
	run.items = Items(objects)
	for i, item := range run.items {
		h.name(item, fmt.Sprint(index, i))
	}
	if err := h.CheckHook(ctx, run.items); err != nil {
		return err
	}
	for _, entry := range h.Journal.GetHooks() {
		if entry.GetEvent() == h.Event.String() && int(entry.GetIndex()) == index {
			run.entry = entry
		}
	}
	return nil
}

// Runs reports whether a hook does more than exist.
func Runs(hook *release.Hook) bool {
	return hook.Kind == kube.Jobs.Kind || hook.Kind == kube.Pods.Kind
}

func (r *hookRun) runs() bool { return Runs(r.Hook) }

func (h HookRunner) run(ctx context.Context, run *hookRun, index int) error {
	if err := h.find(ctx, run, index); err != nil {
		return err
	}
	if run.entry == nil {
		if err := h.begin(ctx, run, index); err != nil {
			return err
		}
	}
	if run.entry.GetEndTime() == nil {
		if err := h.end(ctx, run, h.complete(ctx, run)); err != nil {
			return err
		}
	}
	if failure := run.entry.GetFailure(); failure != nil {
		return kdu.FromProto(failure)
	}
	return nil
}

// name gives an object that asks for a generated name one that a successor can work out too.
func (h HookRunner) name(item *Item, place string) {
	if prefix := item.Body.GetGenerateName(); item.Name == "" && prefix != "" {
		suffix := sha256.Sum256(fmt.Append(nil, h.Operation, h.Event, place))
		item.Name = fmt.Sprintf("%.57s%x", prefix, suffix[:3])
		item.Body.SetName(item.Name)
	}
}

// begin makes sure that the hook's objects are absent. From then on, any that exist are this run's.
func (h HookRunner) begin(ctx context.Context, run *hookRun, index int) error {
	for _, item := range run.items {
		if item.Live != nil && !run.deletedBy(release.HookBeforeHookCreation) {
			return kdu.Errorf(kdu.HookFailed, "%s already exists, and the hook is not deleted before-hook-creation: delete it", item)
		}
	}
	if err := h.delete(ctx, run, release.HookBeforeHookCreation); err != nil {
		return err
	}
	for _, item := range run.items {
		item.Live = nil
	}
	run.entry = &recordv1.HookRun{Event: h.Event.String(), Index: int32(index), StartTime: timestamppb.Now()}
	h.Journal.Hooks = append(h.Journal.Hooks, run.entry)
	return h.Say("running the " + h.title(run))
}

// complete creates what the hook still lacks, and waits for it.
func (h HookRunner) complete(ctx context.Context, run *hookRun) error {
	if !run.entry.GetCreated() {
		absent := slices.DeleteFunc(slices.Clone(run.items), func(item *Item) bool { return item.Live != nil })
		if err := h.CreateIfAbsent(ctx, absent); err != nil {
			return err
		}
		run.entry.Created = true
		// A Job may remove itself when it ends, and must not then be created again.
		if run.runs() {
			if err := h.Say("waiting for the " + h.title(run)); err != nil {
				return err
			}
		}
	}
	return h.Wait(ctx, health.Completed, run.items...)
}

// end saves the outcome before a delete policy removes its evidence.
func (h HookRunner) end(ctx context.Context, run *hookRun, failure error) error {
	run.entry.EndTime = timestamppb.Now()
	outcome := " succeeded"
	if failure != nil {
		told := kdu.AsError(failure)
		if told.Reason == kdu.ObjectFailed {
			told.Reason, failure = kdu.HookFailed, told
		}
		run.entry.Failure, outcome = h.Explain(ctx, failure), " did not succeed"
	}
	if h.Tested != nil && run.runs() {
		h.Tested(run.Hook, run.items, run.entry)
	}
	return h.Say("the " + h.title(run) + outcome)
}

// CheckHook reads a hook's objects, and refuses those of another release. Hooks have no owner
// themselves, so one that belongs to no release is taken for an earlier run.
func (a *Applier) CheckHook(ctx context.Context, items []*Item) error {
	named := slices.DeleteFunc(slices.Clone(items), func(item *Item) bool { return item.Name == "" })
	for _, item := range named {
		item.Reclaimable = true
	}
	if err := Read(ctx, a.Client, named); err != nil {
		return err
	}
	return a.Owner.CheckOwnership(named...)
}
