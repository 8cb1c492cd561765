package action

import (
	"cmp"
	"context"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/kdumgr/kdumgr/internal/connector/apply"
	"github.com/kdumgr/kdumgr/internal/connector/chart/values"
	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/connector/manifest"
	"github.com/kdumgr/kdumgr/internal/connector/namespace"
	"github.com/kdumgr/kdumgr/internal/connector/release"
	"github.com/kdumgr/kdumgr/internal/connector/storage"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// The functions in this file fill in a DeployPlan while it is planned.

func (r *Release) newDeployPlan(v verb, spec Spec) *DeployPlan {
	d := &DeployPlan{executor: r.newExecutor(spec.Earlier, spec.SkipHooks), spec: spec, verb: v}
	switch {
	case spec.IsUndo:
		d.applier.Mode, d.ignoreForbidden = apply.Undo, true
		// The cluster accepted these objects before, so strict validation must not refuse them now.
		d.applier.Validation = kube.ValidationWarn
	case spec.Heal:
		d.applier.Mode = apply.Heal
	case v == rollback:
		d.applier.Mode = apply.Rollback
	}
	// An undo, a heal and a scale write no more than they must.
	d.applier.Replace = r.options.GetReplaceObjects() && !spec.IsUndo && !spec.ChangedOnly
	return d
}

// newRevision encodes the pending revision, which also checks that it fits into a Secret.
func (d *DeployPlan) newRevision(sensitive values.Keys, lookedUp []kube.Ref, content storage.Content) error {
	s := d.release.state
	content.Info.Status = d.verb.pending
	if err := d.setRevision(s.Storage.NewRevision(d.release.Reporter.ID(), content)); err != nil {
		return err
	}
	d.revision.AddLabels(d.release.options.GetReleaseLabels())
	// The chart's own Secrets are in the manifest, and are masked for that reason.
	others := slices.DeleteFunc(lookedUp, func(ref kube.Ref) bool {
		return slices.ContainsFunc(d.documents, func(document manifest.Document) bool {
			body := document.Body
			return body.GetKind() == ref.Resource.Kind && body.GetName() == ref.Name &&
				cmp.Or(body.GetNamespace(), s.Target.Namespace) == ref.Namespace
		})
	})
	if err := d.revision.SetSensitiveSources(others, sensitive); err != nil {
		return err
	}
	return d.revision.Encode()
}

func (d *DeployPlan) setRevision(revision *storage.Revision) error {
	content, err := revision.Content()
	if err != nil {
		return err
	}
	documents, err := d.release.state.Documents(revision)
	if err != nil {
		return err
	}
	d.release.expectKindsOf(documents)
	d.revision, d.content, d.documents = revision, content, documents
	d.result.Revision = release.IDOf(revision)
	d.chooseMethod()
	return nil
}

// compare decides what to write and what to prune. It reads all the objects at once, and refuses those
// that belong to something else.
func (d *DeployPlan) compare(ctx context.Context, objects []manifest.Object) error {
	s := d.release.state
	earlier := slices.DeleteFunc(slices.Clone(s.Storage.SinceLastDeployed()), func(r *storage.Revision) bool { return r == d.revision })
	earlierItems, err := s.Items(earlier)
	if err != nil {
		return err
	}
	d.items = apply.Items(manifest.InstallOrder(objects))
	d.obsolete = mergeEarlier(d.items, earlierItems)

	if err := d.readLive(ctx); err != nil {
		return err
	}
	if err := d.namespace.CheckUsable(!d.release.options.GetSkipCreateNamespace()); err != nil {
		return err
	}
	d.unrecorded = only(d.items, func(item *apply.Item) bool { return item.Live != nil && len(item.Originals) == 0 })
	d.reclaimHookObjects()
	d.keepObjectsThatBecomeHooks()
	// An undo restores the other objects, and names one that it does not own when it comes to write it.
	if err := d.applier.CheckOwnership(d.items...); err != nil && !d.spec.IsUndo {
		return err
	}
	d.keepAutoscaledCounts()
	if d.spec.ChangedOnly {
		return d.findChanged(ctx)
	}
	return nil
}

// compareAndCheck is compare for a change that a caller has asked for, and that has written nothing yet.
func (d *DeployPlan) compareAndCheck(ctx context.Context, objects []manifest.Object) error {
	if err := d.compare(ctx, objects); err != nil {
		return err
	}
	if err := d.checkMethod(ctx); err != nil {
		return err
	}
	d.notePreExisting()
	return d.checkPullSecrets(ctx)
}

// mergeEarlier gives each item the forms that earlier revisions had of it, for three-way patches. It
// returns the earlier items that the new revision no longer has.
func mergeEarlier(items, earlier []*apply.Item) (obsolete []*apply.Item) {
	byID := make(map[kube.ID]*apply.Item, len(items))
	for _, item := range items {
		byID[item.ID()] = item
	}
	for _, old := range earlier {
		if item := byID[old.ID()]; item != nil {
			item.Originals, item.Reclaimable = old.Originals, old.Reclaimable
		} else {
			obsolete = append(obsolete, old)
		}
	}
	return obsolete
}

// readLive reads the namespace, the release's objects and the hooks' objects, all at the same time.
func (d *DeployPlan) readLive(ctx context.Context) error {
	s := d.release.state
	prefetched := d.release.takePrefetched()
	// A delete carries no resource version, so an object that is to be pruned is read as late as possible.
	for _, item := range d.obsolete {
		delete(prefetched.objects, item.Ref)
	}
	items := slices.Concat(d.items, d.obsolete)
	d.namespace = prefetched.namespace
	if d.namespace != nil && d.namespace.Absent() && !d.release.options.GetTakeOwnership() {
		// The namespace does not exist, so skip reading its objects. If one appears meanwhile, its create
		// returns AlreadyExists, and its owner is checked then.
		items = slices.DeleteFunc(items, func(item *apply.Item) bool { return item.Namespace == s.Target.Namespace })
	}

	group, ctx := errgroup.WithContext(ctx)
	if d.namespace == nil {
		group.Go(func() (err error) {
			d.namespace, err = namespace.Get(ctx, s.Client, s.Target.Namespace)
			return err
		})
	}
	group.Go(func() error { return d.read(ctx, prefetched.fillIn(items)) })
	group.Go(func() error { return d.checkHooks(ctx, d.content, d.verb.pre, d.verb.post) })
	return group.Wait()
}

// notePreExisting adds to the result what an undo must know about the cluster before the change.
func (d *DeployPlan) notePreExisting() {
	if d.createsNamespace() {
		d.result.leaveInPlace(d.namespace.Ref)
	}
	for _, crd := range slices.Concat(d.crds.missing, d.crds.outdated) {
		d.result.leaveInPlace(crd.Ref)
	}
	d.result.PreExisting = nil
	for _, item := range d.unrecorded {
		d.result.PreExisting = append(d.result.PreExisting, item.ID().String())
	}
}

// checkPullSecrets refuses a pull Secret that the chart has too, or that belongs to something else.
func (d *DeployPlan) checkPullSecrets(ctx context.Context) error {
	for _, item := range d.items {
		sameName := slices.ContainsFunc(d.spec.PullSecrets, func(c *kdumgrv1.RegistryCredential) bool {
			return c.GetSecretName() == item.Name
		})
		if sameName && item.Is(kube.Secrets) && item.Namespace == d.release.state.Target.Namespace {
			return kdu.FieldErrorf(kdu.InvalidArgument, "registry_credentials",
				"the chart has %s itself (%s): choose another secret_name", item, item.Source)
		}
	}
	return d.release.pullSecrets().Preview(ctx, d.spec.PullSecrets, func(kube.Ref, *kube.Object, *kube.Object) {})
}
