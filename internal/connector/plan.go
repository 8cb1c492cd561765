package connector

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"helm.sh/helm/v3/pkg/release"

	"github.com/kdumgr/kdumgr/internal/connector/apply"
	"github.com/kdumgr/kdumgr/internal/connector/cluster"
	"github.com/kdumgr/kdumgr/internal/connector/health"
	"github.com/kdumgr/kdumgr/internal/connector/record"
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
)

// Plan is a new revision that has been checked against the cluster. Its methods are the steps that
// carry it out, in their order.
type Plan struct {
	// Restores is the revision whose content an undo brings back.
	Restores RevisionID
	// CreatedNamespace is whether Prepare created the release's namespace.
	CreatedNamespace bool

	release  *Release
	verb     verb
	revision *record.Revision
	content  *record.Content

	namespace       *namespace
	namespaceLabels map[string]string
	crds            []*apply.Item
	// items are the revision's objects, and obsolete those that only earlier revisions have.
	items, obsolete []*apply.Item
	// existed has the items that were in the cluster, though in no revision in force.
	existed map[cluster.ID]bool
	// undoes is the failed plan that this one undoes, if any.
	undoes *Plan
	// spared names what the undo of this plan left in place.
	spared []string
}

// Revision identifies the plan's revision, once Begin has written it.
func (p *Plan) Revision() RevisionID { return idOf(p.revision) }

// Prepare creates the missing CRDs and the namespace.
func (p *Plan) Prepare(ctx context.Context) error {
	if err := p.release.applier.CreateMissing(ctx, p.crds); err != nil {
		return err
	}
	return p.prepareNamespace(ctx)
}

// Begin writes the pending revision.
func (p *Plan) Begin(ctx context.Context) error {
	r := p.release
	// Only one operation at a time changes an instance, so a pending revision of kdumgr's is left over.
	if newest := r.history.Newest(); newest != nil && newest.Status().IsPending() {
		if err := r.history.Update(ctx, newest, release.StatusFailed, "Interrupted"); err != nil {
			return err
		}
	}
	return r.history.Create(ctx, p.revision)
}

func (p *Plan) prepareNamespace(ctx context.Context) (err error) {
	r := p.release
	if !r.options.GetSkipCreateNamespace() && !r.Exists() {
		var body *cluster.Object
		if i := slices.IndexFunc(p.items, func(item *apply.Item) bool { return item.ID() == p.namespace.ref.ID() }); i >= 0 {
			body = r.applier.Owner.Mark(p.items[i].Body)
		}
		if p.CreatedNamespace, err = p.namespace.create(ctx, body, p.namespaceLabels); err != nil {
			return err
		}
	}
	return p.namespace.label(ctx, p.namespaceLabels)
}

// RunPreHooks runs the hooks that come before the objects.
func (p *Plan) RunPreHooks(ctx context.Context) error {
	return p.release.runHooks(ctx, p.content, p.verb.pre, slices.Concat(p.items, p.obsolete))
}

// Apply creates and patches the objects.
func (p *Plan) Apply(ctx context.Context) error {
	applier := p.release.applier
	if err := applier.Put(ctx, p.items); err != nil {
		return err
	}
	return applier.Unblock(ctx, p.items)
}

// Prune deletes the objects that only earlier revisions have.
func (p *Plan) Prune(ctx context.Context) error {
	return p.release.applier.Prune(ctx, p.release.deletable(p.obsolete, p.undoes, keptWhenPruning))
}

// Wait waits until the objects are ready, unless the options skip that.
func (p *Plan) Wait(ctx context.Context) error {
	r := p.release
	if r.options.GetSkipWait() {
		return nil
	}
	if err := r.applier.Wait(ctx, health.Ready, p.items...); err != nil {
		return err
	}
	return r.history.CheckNewest(ctx)
}

// RunPostHooks runs the hooks that come after the objects.
func (p *Plan) RunPostHooks(ctx context.Context) error {
	return p.release.runHooks(ctx, p.content, p.verb.post, nil)
}

// Commit marks the revision deployed, and only then supersedes the earlier one: the release is
// never without a deployed revision.
func (p *Plan) Commit(ctx context.Context) error {
	r := p.release
	description := ""
	if p.undoes == nil {
		description = cmp.Or(r.options.GetDescription(), p.verb.complete)
	}
	if err := r.history.Update(ctx, p.revision, release.StatusDeployed, description); err != nil {
		return err
	}
	if err := errors.Join(r.history.Supersede(ctx), r.history.Trim(ctx, r.options.MaxHistory())); err != nil {
		r.Warn("the older revisions were not tidied: " + err.Error())
	}
	return nil
}

// Fail marks the revision failed. It returns ReleaseChanged if another tool has changed the release,
// which must then be left as it is.
func (p *Plan) Fail(ctx context.Context, cause error) error {
	r := p.release
	description := fmt.Sprintf("%s %q failed: %s", p.verb.noun, r.target.Name, r.masker.Text(cause.Error()))
	if err := r.history.Update(ctx, p.revision, release.StatusFailed, description); err != nil {
		return err
	}
	return r.history.CheckNewest(ctx)
}

// TrimHistory is for a failure that no other revision follows. It applies max_history.
func (p *Plan) TrimHistory(ctx context.Context) {
	if err := p.release.history.Trim(ctx, p.release.options.MaxHistory()); err != nil {
		p.release.Warn("the older revisions were not tidied: " + err.Error())
	}
}

// Applied reports whether any of the release's objects was, or may have been, written.
func (p *Plan) Applied() bool {
	return slices.ContainsFunc(slices.Concat(p.items, p.obsolete), func(item *apply.Item) bool { return item.Written })
}

// CanUndo reports whether there is a deployed revision to go back to.
func (p *Plan) CanUndo() bool { return p.release.history.Deployed() != nil }

// Leftovers names what the plan made or used and its undo left in place.
func (p *Plan) Leftovers() []string {
	var names []string
	if p.CreatedNamespace {
		names = append(names, p.namespace.ref.String())
	}
	for _, crd := range p.crds {
		if crd.Written {
			names = append(names, crd.String())
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(append(names, p.spared...))))
}
