package action

import (
	"context"

	helmrelease "helm.sh/helm/v3/pkg/release"

	"github.com/kdumgr/kdumgr/internal/connector/apply"
	"github.com/kdumgr/kdumgr/internal/connector/hooks"
	"github.com/kdumgr/kdumgr/internal/connector/manifest"
	"github.com/kdumgr/kdumgr/internal/connector/storage"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// executor is what a DeployPlan and an UninstallPlan share: they run hooks, delete objects, and
// collect a Result.
type executor struct {
	release *Release
	applier *apply.Applier
	// skipHooks is the spec's. The request's options may skip hooks too.
	skipHooks bool
	// ignoreForbidden makes an object that may not be read fail alone, and not the whole plan.
	ignoreForbidden bool
	result          Result
}

func (r *Release) newExecutor(earlier Result, skipHooks bool) executor {
	return executor{release: r, applier: r.newApplier(), skipHooks: skipHooks, result: earlier.clone()}
}

// Result returns what planning and the steps so far have found and done, including steps that failed.
func (e *executor) Result() Result { return e.result.clone() }

// hooksFor returns a revision's hooks for an event, or none if hooks are skipped.
func (e *executor) hooksFor(content *storage.Content, event helmrelease.HookEvent) []*helmrelease.Hook {
	if e.skipHooks || e.release.options.GetSkipHooks() {
		return nil
	}
	return hooks.ForEvent(content.Hooks, event)
}

func (e *executor) hookRuns() []hooks.Run { return e.release.hookRuns(e.skipHooks) }

// runHooks runs an event's hooks. Hooks may take long, so afterwards it checks that no other tool has
// changed the release, and reads the items again.
func (e *executor) runHooks(ctx context.Context, revision *storage.Revision, event helmrelease.HookEvent, items []*apply.Item) error {
	content, err := revision.Content()
	if err != nil {
		return err
	}
	due := e.hooksFor(content, event)
	if len(due) == 0 {
		return nil
	}
	leftInPlace, err := e.hookRunner(event).Run(ctx, due)
	e.result.leaveInPlace(leftInPlace...)
	if err != nil {
		return err
	}
	if err := e.release.state.Storage.CheckNewest(ctx, revision); err != nil {
		return err
	}
	return e.read(ctx, items)
}

// read sets the items' live objects.
func (e *executor) read(ctx context.Context, items []*apply.Item) error {
	if e.ignoreForbidden {
		return apply.ReadIgnoringForbidden(ctx, apply.NewBatch(e.applier.Client, items), items)
	}
	return apply.Read(ctx, e.applier.Client, items)
}

// finalizerWait returns wait, unless the options skip waiting.
func (e *executor) finalizerWait(wait apply.FinalizerWait) apply.FinalizerWait {
	if e.release.options.GetSkipWait() {
		return apply.DoNotWait
	}
	return wait
}

func (e *executor) hookRunner(event helmrelease.HookEvent) hooks.Runner {
	return hooks.Runner{Event: event, Applier: e.applier, Operation: e.release.Reporter, Log: e.release.hookLog, Resolve: e.resolveHook}
}

// resolveHook returns a hook's objects. If their kind is unknown it runs discovery again, because an
// earlier hook or object may have been a CRD.
func (e *executor) resolveHook(ctx context.Context, hook *helmrelease.Hook) ([]manifest.Object, error) {
	s := e.release.state
	documents, err := manifest.Parse(hook.Manifest, hook.Path)
	if err != nil {
		return nil, err
	}
	objects, err := manifest.Resolve(documents, s.APIs, s.Target.Namespace)
	if !kdu.Is(err, kdu.KindNotServed) {
		return objects, err
	}
	if err := s.Discover(ctx); err != nil {
		return nil, err
	}
	return manifest.Resolve(documents, s.APIs, s.Target.Namespace)
}

// checkHooks refuses, before anything is written, a hook that does not parse or that would replace
// another release's object.
func (e *executor) checkHooks(ctx context.Context, content *storage.Content, events ...helmrelease.HookEvent) error {
	items, err := e.hookItems(content, events...)
	if err != nil {
		return err
	}
	return hooks.ReadAndCheck(ctx, e.applier, items)
}

// hookItems returns the objects of the events' hooks. It leaves out kinds that are not served yet,
// because they may be by the time that their hook runs.
func (e *executor) hookItems(content *storage.Content, events ...helmrelease.HookEvent) ([]*apply.Item, error) {
	s := e.release.state
	var items []*apply.Item
	for _, event := range events {
		for _, hook := range e.hooksFor(content, event) {
			documents, err := manifest.Parse(hook.Manifest, hook.Path)
			if err != nil {
				return nil, err
			}
			objects, _ := manifest.Resolve(documents, s.APIs, s.Target.Namespace)
			items = append(items, apply.Items(objects)...)
		}
	}
	return items, nil
}
