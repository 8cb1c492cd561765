package connector

import (
	"cmp"
	"context"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/kdumgr/kdumgr/internal/connector/apply"
	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/connector/manifest"
	"github.com/kdumgr/kdumgr/internal/connector/storage"
)

// compare settles what to write and what to prune. It reads all the objects at once, and refuses
// those that belong to something else.
func (p *Plan) compare(ctx context.Context, objects []manifest.Object) error {
	r := p.release
	earlier, err := r.recorded(slices.DeleteFunc(slices.Clone(r.history.SinceLastDeployed()), func(revision *storage.Revision) bool { return revision == p.revision }))
	if err != nil {
		return err
	}
	p.items = apply.Items(manifest.InstallOrder(objects))
	byID := make(map[kube.ID]*apply.Item, len(p.items))
	for _, item := range p.items {
		byID[item.ID()] = item
	}
	for _, old := range earlier {
		if item := byID[old.ID()]; item != nil {
			item.Originals, item.Reclaimable = old.Originals, old.Reclaimable
		} else {
			p.obsolete = append(p.obsolete, old)
		}
	}

	if err := p.read(ctx); err != nil {
		return err
	}
	if err := cmp.Or(p.namespace.check(!r.options.GetSkipCreateNamespace()), r.applier.CheckOwnership(p.items...)); err != nil || !p.pass.GetNarrow() {
		return err
	}
	return p.narrow(ctx)
}

// read reads the namespace, the objects and those of the hooks.
func (p *Plan) read(ctx context.Context) (err error) {
	r, items := p.release, slices.Concat(p.items, p.obsolete)
	r.dropStale()
	// A delete is not tied to a resource version, so what is pruned is judged as late as can be.
	for _, item := range p.obsolete {
		delete(r.readAhead, item.Ref)
	}
	group, ctx := errgroup.WithContext(ctx)
	switch p.namespace, r.namespace = r.namespace, nil; {
	case p.namespace == nil:
		group.Go(func() (err error) {
			p.namespace, err = findNamespace(ctx, r.client, r.target.Namespace)
			return err
		})
	case p.namespace.absent() && !r.options.GetTakeOwnership():
		// An object that gets there first all the same is met, and its owner checked, when it is to be created.
		items = slices.DeleteFunc(items, func(item *apply.Item) bool { return item.Namespace == r.target.Namespace })
	}
	group.Go(func() error { return r.readForPlan(ctx, items) })
	group.Go(func() error { return r.checkHooks(ctx, p.content, p.verb.pre, p.verb.post) })
	if err = group.Wait(); err == nil {
		p.namespace.stack = p.stack
	}
	return err
}

// noteWhatIsThere gives the journal what an undo needs to know of the cluster before the change.
func (p *Plan) noteWhatIsThere() {
	r := p.release
	if p.createsNamespace() {
		r.leave(p.namespace.ref)
	}
	for _, crd := range slices.Concat(p.crds.missing, p.crds.outdated) {
		r.leave(crd.Ref)
	}
	r.journal.Existed = nil
	for _, item := range p.items {
		if item.Live != nil && len(item.Originals) == 0 {
			r.journal.Existed = append(r.journal.Existed, item.ID().String())
		}
	}
}
