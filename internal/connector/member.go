package connector

import (
	"bytes"
	"context"
	"slices"

	"github.com/kdumgr/kdumgr/internal/connector/apply"
	"github.com/kdumgr/kdumgr/internal/connector/health"
	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/connector/manifest"
	"github.com/kdumgr/kdumgr/internal/connector/storage"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// KeepsValues reports whether the newest revision is deployed, and has the values that the plan has.
func (p *Plan) KeepsValues() bool {
	history := p.release.history
	if history.Deployed() != history.Newest() {
		return false
	}
	deployed, err := history.Deployed().Content()
	return err == nil && bytes.Equal(deployed.Values, p.content.Values)
}

// PrepareOnly writes what a plan has beside its revision, where that is missing.
func (p *Plan) PrepareOnly(ctx context.Context) error {
	if err := p.Prepare(ctx); err != nil {
		return err
	}
	return p.WritePullSecrets(ctx)
}

// goal is what the objects of the pass under way have to meet.
func (r *Release) goal() health.Condition {
	if r.pass().GetRecipe().GetEnvironment() {
		return health.Initialized
	}
	return health.Ready
}

// AwaitDeployed waits until the deployed revision's objects are ready, unless the options skip that.
func (r *Release) AwaitDeployed(ctx context.Context) error {
	if r.options.GetSkipWait() {
		return nil
	}
	items, err := r.recorded([]*storage.Revision{r.history.Deployed()})
	if err == nil {
		err = apply.Read(ctx, r.client, items)
	}
	if err != nil {
		return err
	}
	// What has run once may have been cleared away since.
	items = slices.DeleteFunc(items, func(item *apply.Item) bool {
		return item.Live == nil && (item.Is(kube.Jobs) || runOf(item.Body) != "")
	})
	if i := slices.IndexFunc(items, func(item *apply.Item) bool { return item.Live == nil }); i >= 0 {
		return kdu.Errorf(kdu.ObjectFailed, "nothing in it has changed, but %s is missing from the cluster: call Heal", items[i])
	}
	return r.applier.Wait(ctx, r.goal(), items...)
}

func runOf(object *kube.Object) string { return object.GetAnnotations()[manifest.RunAnnotation] }

// earlierRuns returns the Pods and Jobs of a stack's init that another revision has started.
func (p *Plan) earlierRuns() []*apply.Item {
	return slices.DeleteFunc(slices.Clone(p.items), func(item *apply.Item) bool {
		return item.Live == nil || runOf(item.Body) == "" || runOf(item.Body) == runOf(item.Live)
	})
}

func (p *Plan) deleteEarlierRuns(ctx context.Context) error {
	applier, runs := p.release.applier, p.earlierRuns()
	if err := applier.Delete(ctx, runs); err != nil {
		return err
	}
	if err := applier.Wait(ctx, health.Deleted, runs...); err != nil {
		return err
	}
	for _, item := range runs {
		item.Live = nil
	}
	return nil
}
