package connector

import (
	"cmp"
	"context"
	"slices"

	"helm.sh/helm/v3/pkg/release"

	"github.com/kdumgr/kdumgr/internal/connector/apply"
	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/connector/storage"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
)

// verb is what tells an install, an upgrade and a rollback apart. The words are Helm's.
type verb struct {
	pending   release.Status
	pre, post release.HookEvent
	// underway and complete are descriptions, and noun starts the one of a failure.
	underway, complete, noun string
}

var (
	install  = verb{release.StatusPendingInstall, release.HookPreInstall, release.HookPostInstall, "Initial install underway", "Install complete", "Release"}
	upgrade  = verb{release.StatusPendingUpgrade, release.HookPreUpgrade, release.HookPostUpgrade, "Preparing upgrade", "Upgrade complete", "Upgrade"}
	rollback = verb{pending: release.StatusPendingRollback, pre: release.HookPreRollback, post: release.HookPostRollback, noun: "Rollback"}

	verbs = map[release.Status]verb{install.pending: install, upgrade.pending: upgrade, rollback.pending: rollback}
)

// Plan is a revision on its way into the cluster. Its methods are the steps that take it there, in
// their order. Each can be repeated.
type Plan struct {
	release  *Release
	pass     *recordv1.Pass
	verb     verb
	revision *storage.Revision
	content  *storage.Content

	namespace       *namespace
	namespaceLabels map[string]string
	// stack is the one whose change this is, if any.
	stack string
	crds  crdPlan
	// items are the revision's objects, and obsolete those that only earlier revisions have.
	items, obsolete []*apply.Item
}

func (p *Plan) isUndo() bool { return p.pass == p.release.journal.GetUndo() }

// sparesData reports whether the plan prunes without having been asked to.
func (p *Plan) sparesData() bool { return p.isUndo() || p.pass.GetHeals() }

// Prepare creates and updates the CRDs, and creates the namespace.
func (p *Plan) Prepare(ctx context.Context) error {
	r := p.release
	if err := r.applier.CreateMissing(ctx, p.crds.missing); err != nil {
		return err
	}
	if err := r.applier.UpdateCRDs(ctx, p.crds.outdated); err != nil {
		return err
	}
	if p.mayCreateNamespace() {
		created, err := p.namespace.create(ctx, p.ownNamespace(), p.namespaceLabels)
		if err != nil {
			return err
		}
		if created {
			r.leave(p.namespace.ref)
		}
	}
	r.applier.WaitForSchemas(ctx, p.crds.outdated, p.items)
	return p.namespace.label(ctx, p.namespaceLabels)
}

func (p *Plan) mayCreateNamespace() bool {
	return !p.release.options.GetSkipCreateNamespace() && !p.release.Exists()
}

// createsNamespace reports whether the namespace is known to be absent, and will be created.
func (p *Plan) createsNamespace() bool {
	return p.mayCreateNamespace() && p.namespace.absent()
}

// ownNamespace returns the chart's own object for the release's namespace, or nil.
func (p *Plan) ownNamespace() *kube.Object {
	if i := slices.IndexFunc(p.items, func(item *apply.Item) bool { return item.ID() == p.namespace.ref.ID() }); i >= 0 {
		return p.release.owner().WithOwnership(p.items[i].Body)
	}
	return nil
}

// Begin writes the pending revision. From here on that is the plan: a resumed operation applies its
// manifest and never renders again, so generated passwords stay the same.
func (p *Plan) Begin(ctx context.Context) error {
	r := p.release
	if err := r.failPending(ctx); err != nil {
		return err
	}
	if err := r.history.Create(ctx, p.revision); err != nil {
		return err
	}
	p.pass.SecretUid = p.revision.UID()
	return nil
}

// RunPreHooks runs the hooks that come before the objects.
func (p *Plan) RunPreHooks(ctx context.Context) error {
	return p.release.runHooks(ctx, p.revision, p.verb.pre, slices.Concat(p.items, p.obsolete))
}

// Apply creates and patches the objects, and then deletes those that only earlier revisions have,
// unless they hold data.
func (p *Plan) Apply(ctx context.Context) error {
	r := p.release
	defer func() {
		// An object of the deployed revision that is gone may have been pruned before a resume.
		p.pass.Applied = p.pass.GetApplied() ||
			slices.ContainsFunc(p.items, func(item *apply.Item) bool { return item.Written }) ||
			slices.ContainsFunc(p.obsolete, func(item *apply.Item) bool { return item.Written || item.Reclaimable && item.Live == nil })
	}()
	if err := p.deleteEarlierRuns(ctx); err != nil {
		return err
	}
	if err := r.applier.Apply(ctx, p.items); err != nil {
		return err
	}
	if err := r.applier.DeleteBlockingPods(ctx, p.items); err != nil {
		return err
	}
	return r.applier.Prune(ctx, slices.DeleteFunc(r.deletable(p.obsolete, p.sparesData(), keptWhenPruning), holdsData))
}

// PruneData deletes the obsolete objects that Apply spared. It comes after all that can fail the
// change, because an undo could bring back the objects and not their data.
func (p *Plan) PruneData(ctx context.Context) error {
	r := p.release
	spared := slices.DeleteFunc(slices.Clone(p.obsolete), func(item *apply.Item) bool { return item.Live == nil || !holdsData(item) })
	err := apply.Read(ctx, r.client, spared)
	if err == nil {
		err = r.applier.Prune(ctx, r.deletable(spared, p.sparesData(), keptWhenPruning))
	}
	if err != nil {
		r.Warn("what is no longer in the chart was not all deleted: " + err.Error())
	}
	return nil
}

// Wait waits until the objects are ready, unless the options skip that.
func (p *Plan) Wait(ctx context.Context) error {
	r := p.release
	if r.options.GetSkipWait() {
		return nil
	}
	if err := r.applier.Wait(ctx, r.goal(), p.awaited()...); err != nil {
		return err
	}
	return r.history.CheckNewest(ctx, p.revision)
}

// RunPostHooks runs the hooks that come after the objects.
func (p *Plan) RunPostHooks(ctx context.Context) error {
	return p.release.runHooks(ctx, p.revision, p.verb.post, nil)
}

// Commit marks the revision deployed, and only then supersedes the earlier one: the release is
// never without a deployed revision.
func (p *Plan) Commit(ctx context.Context) error {
	r := p.release
	if p.revision.Status().IsPending() {
		description := ""
		if p.verb != rollback {
			description = cmp.Or(r.options.GetDescription(), p.verb.complete)
		}
		if err := r.mark(ctx, p.revision, release.StatusDeployed, description); err != nil {
			return err
		}
	}
	untidy := r.history.Supersede(ctx, p.revision)
	r.warnUntidy(untidy)
	if r.TrimHistory(ctx); untidy == nil {
		r.remember()
	}
	return nil
}
