package connector

import (
	"cmp"
	"context"

	"helm.sh/helm/v3/pkg/release"

	"github.com/kdumgr/kdumgr/internal/connector/apply"
	"github.com/kdumgr/kdumgr/internal/connector/manifest"
	"github.com/kdumgr/kdumgr/internal/connector/storage"
	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
)

// pass returns the one that is under way.
func (r *Release) pass() *recordv1.Pass { return cmp.Or(r.journal.GetUndo(), r.journal.GetChange()) }

// hooks returns a revision's hooks for an event, unless the options or the pass skip them.
func (r *Release) hooks(content *storage.Content, event release.HookEvent) []*release.Hook {
	if r.options.GetSkipHooks() || r.pass().GetSkipHooks() {
		return nil
	}
	return apply.HooksFor(content.Hooks, event)
}

// runHooks runs an event's hooks. They may take long, so it then checks that no other tool has
// changed the release and reads the items again.
func (r *Release) runHooks(ctx context.Context, revision *storage.Revision, event release.HookEvent, items []*apply.Item) error {
	content, err := revision.Content()
	if err != nil {
		return err
	}
	hooks := r.hooks(content, event)
	if len(hooks) == 0 {
		return nil
	}
	if err := r.hookRunner(event).Run(ctx, hooks); err != nil {
		return err
	}
	if err := r.history.CheckNewest(ctx, revision); err != nil {
		return err
	}
	return apply.Read(ctx, r.client, items)
}

func (r *Release) hookRunner(event release.HookEvent) apply.HookRunner {
	return apply.HookRunner{
		Applier: r.applier, Event: event, Operation: r.operation.ID(), Journal: r.journal,
		Bind: r.bindHook, Say: r.Say, Explain: r.Explain, Leave: r.leave,
	}
}

func (r *Release) bindHook(ctx context.Context, hook *release.Hook) ([]manifest.Object, error) {
	documents, err := manifest.Parse(hook.Manifest, hook.Path)
	if err != nil {
		return nil, err
	}
	objects, err := manifest.Resolve(documents, r.apis, r.target.Namespace)
	if kdu.Is(err, kdu.KindNotServed) {
		if err := r.rediscover(ctx); err != nil {
			return nil, err
		}
		return manifest.Resolve(documents, r.apis, r.target.Namespace)
	}
	return objects, err
}

// checkHooks finds, before anything is written, the hooks that do not parse or that would replace
// another release's object. A kind that is not served yet may be by the time its hook runs.
func (r *Release) checkHooks(ctx context.Context, content *storage.Content, events ...release.HookEvent) error {
	items, err := r.hookItems(content, events...)
	if err != nil {
		return err
	}
	return r.applier.CheckHook(ctx, items)
}

// hookItems returns the objects of the events' hooks, as far as their kinds are served.
func (r *Release) hookItems(content *storage.Content, events ...release.HookEvent) (items []*apply.Item, err error) {
	for _, event := range events {
		for _, hook := range r.hooks(content, event) {
			documents, err := manifest.Parse(hook.Manifest, hook.Path)
			if err != nil {
				return nil, err
			}
			objects, _ := manifest.Resolve(documents, r.apis, r.target.Namespace)
			items = append(items, apply.Items(objects)...)
		}
	}
	return items, nil
}
