package connector

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"
	"helm.sh/helm/v3/pkg/release"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kdumgr/kdumgr/internal/connector/apply"
	"github.com/kdumgr/kdumgr/internal/connector/cluster"
	"github.com/kdumgr/kdumgr/internal/connector/manifest"
	"github.com/kdumgr/kdumgr/internal/connector/record"
	"github.com/kdumgr/kdumgr/internal/connector/render"
	"github.com/kdumgr/kdumgr/internal/connector/values"
	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Wanted is what a caller asks a release to become.
type Wanted struct {
	// Archive is the chart. An upgrade without one takes the chart in the release's record.
	Archive         []byte
	Values          []*kdumgrv1.ValuesLayer
	Policy          kdumgrv1.ValuesPolicy
	NamespaceLabels map[string]string
}

// PlanInstall renders and checks a release's first revision. It writes nothing.
func (r *Release) PlanInstall(ctx context.Context, wanted Wanted) (*Plan, error) {
	if err := r.CheckUnlocked(); err != nil {
		return nil, err
	}
	// The name of an install that never finished is as free as one with only its history left.
	if newest := r.history.Newest(); newest != nil && newest.Status() != release.StatusUninstalled && newest.Status() != release.StatusPendingInstall {
		return nil, kdu.FieldErrorf(kdu.NameInUse, "name", "%s already exists (revision %d, %s): upgrade it, uninstall it, or choose another name",
			r.target, newest.Number, newest.Status())
	}
	chart, err := render.Load(wanted.Archive)
	if err != nil {
		return nil, err
	}
	return r.planRendered(ctx, install, chart, wanted, render.Earlier{})
}

// Base returns the revision that an upgrade starts from, or why there can be no upgrade.
func (r *Release) Base() (RevisionID, error) {
	base, err := r.base()
	return idOf(base), err
}

func (r *Release) base() (*record.Revision, error) {
	newest := r.history.Newest()
	switch {
	case newest == nil:
		return nil, r.errAbsent()
	case newest.Status() == release.StatusUninstalled:
		return nil, kdu.Errorf(kdu.ReleaseUninstalled, "%s was uninstalled, and only its history is left: install it again", r.target)
	case newest.Status() == release.StatusUninstalling:
		return nil, kdu.Errorf(kdu.ReleaseUninstalled, "%s is partly uninstalled: call Uninstall again to finish", r.target)
	}
	return cmp.Or(r.history.Deployed(), newest), r.CheckUnlocked()
}

func (r *Release) errAbsent() error {
	return kdu.Errorf(kdu.InstanceNotFound, "there is no %s", r.target)
}

// PlanUpgrade renders and checks a release's next revision. It writes nothing.
func (r *Release) PlanUpgrade(ctx context.Context, wanted Wanted) (*Plan, error) {
	base, err := r.base()
	if err != nil {
		return nil, err
	}
	// An error from the templates may quote the earlier secrets.
	if _, err := r.documents(base); err != nil {
		return nil, err
	}
	content, err := base.Content()
	if err != nil {
		return nil, err
	}
	var chart *render.Chart
	if wanted.Archive != nil {
		chart, err = render.Load(wanted.Archive)
	} else {
		if chart, err = render.FromRecord(content.Chart, content.Manifest); err == nil {
			r.Warn("the chart was taken from Helm's record, which shows no trace of a subchart that was disabled: send the chart to enable one")
		}
	}
	if err != nil {
		return nil, err
	}
	return r.planRendered(ctx, upgrade, chart, wanted, render.Earlier{Policy: wanted.Policy, Values: content.Values, Chart: content.Chart})
}

func (r *Release) planRendered(ctx context.Context, v verb, chart *render.Chart, wanted Wanted, earlier render.Earlier) (*Plan, error) {
	given, warnings, err := values.Merge(wanted.Values)
	if err != nil {
		return nil, err
	}
	r.operation.Warn(warnings...)
	prepared, err := chart.Prepare(given, earlier)
	if err != nil {
		return nil, err
	}
	crds, err := r.expectCRDs(prepared)
	if err != nil {
		return nil, err
	}
	out, err := prepared.Render(render.Setting{
		Name: r.target.Name, Namespace: r.target.Namespace, Revision: r.history.NextNumber(), IsUpgrade: v == upgrade,
		SubchartNotes: r.options.GetSubchartNotes(), APIs: r.apis,
		Lookup: func(ref cluster.Ref) (*cluster.Object, error) { return r.lookup(ctx, ref) },
	})
	if err != nil {
		return nil, err
	}
	r.operation.Warn(out.Warnings...)

	p, err := r.draft(r.journal.GetChange(), v, record.Content{
		Info:     release.Info{Description: v.underway, Notes: out.Notes},
		Manifest: out.Manifest, Hooks: out.Hooks, Chart: out.Chart, Values: out.Values,
	})
	if err != nil {
		return nil, err
	}
	p.crds, p.namespaceLabels = crds, wanted.NamespaceLabels
	objects, err := manifest.Bind(r.parsed[p.revision], r.apis, r.target.Namespace)
	if err != nil {
		return nil, err
	}
	if err := manifest.CheckDistinct(objects); err != nil {
		return nil, err
	}
	if err := p.compare(ctx, objects); err != nil {
		return nil, err
	}
	p.noteWhatIsThere()
	return p, nil
}

// noteWhatIsThere gives the journal what an undo needs to know of the cluster before the change.
func (p *Plan) noteWhatIsThere() {
	r := p.release
	if p.mayCreateNamespace() && p.namespace.live == nil && !p.namespace.hidden {
		p.noteNamespace()
	}
	for _, crd := range p.crds {
		r.leave(crd.Ref)
	}
	r.journal.Existed = nil
	for _, item := range p.items {
		if item.Live != nil && len(item.Earlier) == 0 {
			r.journal.Existed = append(r.journal.Existed, item.ID().String())
		}
	}
}

// expectCRDs returns what is in the chart's crds/ folders and may be missing from the cluster. From
// here on the release counts their kinds as served, so that a chart which then turns out not to
// render or not to fit has left no CRD behind.
func (r *Release) expectCRDs(chart *render.Prepared) ([]*apply.Item, error) {
	if r.options.GetCrds() == kdumgrv1.CRDPolicy_CRD_POLICY_SKIP {
		return nil, nil
	}
	documents, err := chart.CRDs()
	if err != nil {
		return nil, err
	}
	objects, err := manifest.Bind(documents, r.apis, r.target.Namespace)
	if err != nil {
		return nil, err
	}
	return apply.Items(slices.DeleteFunc(objects, func(object manifest.Object) bool {
		missing := true
		if object.Is(cluster.CRDs) {
			r.apis, missing = r.apis.With(object.Body)
		}
		return !missing
	})), nil
}

func (r *Release) lookup(ctx context.Context, ref cluster.Ref) (*cluster.Object, error) {
	if ref.Name != "" {
		found, err := r.client.Get(ctx, ref)
		if found != nil {
			r.masker.Learn([]manifest.Document{{Body: found}})
			if ref.Is(cluster.Secrets) {
				r.lookedUp = append(r.lookedUp, ref)
			}
		}
		return found, err
	}
	list, err := r.client.List(ctx, cluster.Query{Resource: ref.Resource, Namespace: ref.Namespace})
	if err != nil {
		if apierrors.IsNotFound(err) {
			err = nil
		}
		return nil, err
	}
	return &cluster.Object{Object: list.Whole.UnstructuredContent()}, nil
}

// draft returns a plan with its revision ready to be written, and no objects yet.
func (r *Release) draft(pass *recordv1.Pass, v verb, content record.Content) (*Plan, error) {
	content.Info.Status = v.pending
	p := &Plan{release: r, pass: pass, verb: v, revision: r.history.Draft(r.operation.ID(), content)}
	pass.Revision = int32(p.revision.Number)
	var err error
	if p.content, err = p.revision.Content(); err != nil {
		return nil, err
	}
	if _, err := r.documents(p.revision); err != nil {
		return nil, err
	}
	// Its own Secrets are in its manifest.
	p.revision.SetLookedUp(slices.DeleteFunc(r.lookedUp, func(ref cluster.Ref) bool {
		return slices.ContainsFunc(r.parsed[p.revision], func(d manifest.Document) bool {
			return d.Body.GetKind() == ref.Resource.Kind && d.Body.GetName() == ref.Name && cmp.Or(d.Body.GetNamespace(), r.target.Namespace) == ref.Namespace
		})
	}))
	return p, p.revision.Seal()
}

// compare settles what to write and what to prune. It reads all the objects at once, and refuses
// those that belong to something else.
func (p *Plan) compare(ctx context.Context, objects []manifest.Object) error {
	r := p.release
	earlier, err := r.recorded(slices.DeleteFunc(slices.Clone(r.history.InForce()), func(revision *record.Revision) bool { return revision == p.revision }))
	if err != nil {
		return err
	}
	p.items = apply.Items(manifest.InstallOrder(objects))
	byID := make(map[cluster.ID]*apply.Item, len(p.items))
	for _, item := range p.items {
		byID[item.ID()] = item
	}
	for _, old := range earlier {
		if item := byID[old.ID()]; item != nil {
			item.Earlier, item.Reclaim = old.Earlier, old.Reclaim
		} else {
			p.obsolete = append(p.obsolete, old)
		}
	}

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return apply.Read(ctx, r.client, slices.Concat(p.items, p.obsolete)) })
	group.Go(func() error { return r.checkHooks(ctx, p.content, p.verb.pre, p.verb.post) })
	group.Go(func() (err error) {
		p.namespace, err = findNamespace(ctx, r.client, r.target.Namespace)
		return err
	})
	if err := group.Wait(); err != nil {
		return err
	}
	return cmp.Or(p.namespace.check(!r.options.GetSkipCreateNamespace()), r.applier.Owner.Check(p.items...))
}

// PlanUndo plans the revision that follows a failed upgrade: the deployed content again.
func (r *Release) PlanUndo(ctx context.Context, pass *recordv1.Pass) (*Plan, error) {
	deployed := r.history.Deployed()
	content, err := deployed.Content()
	if err != nil {
		return nil, err
	}
	// What was accepted before must be again.
	r.applier.Validation = cluster.Warn
	r.lookedUp = deployed.LookedUp()
	undo, err := r.draft(pass, rollback, record.Content{
		Info:     release.Info{Description: fmt.Sprintf("Rollback to %d", deployed.Number), Notes: content.Info.Notes},
		Manifest: content.Manifest, Hooks: copyHooks(content.Hooks), Chart: content.Chart, Values: content.Values,
	})
	if err != nil {
		return nil, err
	}
	objects, _, err := manifest.BindRecorded(r.parsed[undo.revision], r.apis, r.target.Namespace)
	if err != nil {
		return nil, err
	}
	return undo, undo.compare(ctx, objects)
}

func copyHooks(hooks []*release.Hook) []*release.Hook {
	copies := make([]*release.Hook, len(hooks))
	for i, hook := range hooks {
		copies[i] = new(*hook)
	}
	return copies
}
