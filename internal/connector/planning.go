package connector

import (
	"cmp"
	"context"
	"slices"

	"helm.sh/helm/v3/pkg/release"

	"github.com/kdumgr/kdumgr/internal/connector/chart/render"
	"github.com/kdumgr/kdumgr/internal/connector/chart/values"
	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/connector/manifest"
	"github.com/kdumgr/kdumgr/internal/connector/storage"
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
	// Stack is the one that asks, if any. It may delete a namespace that is created for it.
	Stack string
}

// PlanInstall renders and checks a release's first revision. It writes nothing.
func (r *Release) PlanInstall(ctx context.Context, wanted Wanted) (*Plan, error) {
	if err := r.CheckUnlocked(); err != nil {
		return nil, err
	}
	if newest := r.history.Newest(); newest != nil && !r.mayInstallOver(newest) {
		return nil, kdu.FieldErrorf(kdu.NameInUse, "name", "%s already exists (revision %d, %s): upgrade it, uninstall it, or choose another name",
			r.target, newest.Number, newest.Status())
	}
	return r.planRendered(ctx, install, wanted, render.Previous{})
}

// mayInstallOver reports whether a name is free in spite of its newest revision: only its history is
// left, or its install never finished. This operation may have marked that one failed before a resume.
func (r *Release) mayInstallOver(newest *storage.Revision) bool {
	return newest.Status() == release.StatusUninstalled || newest.Status() == release.StatusPendingInstall ||
		newest.Status() == release.StatusFailed && newest.Number+1 == int(r.journal.GetChange().GetRevision())
}

// Base returns the revision that an upgrade starts from, or why there can be no upgrade.
func (r *Release) Base() (RevisionID, error) {
	base, err := r.base()
	return idOf(base), err
}

func (r *Release) base() (*storage.Revision, error) {
	newest := r.history.Newest()
	switch {
	case newest == nil:
		return nil, r.errAbsent()
	case newest.Status() == release.StatusUninstalled:
		return nil, kdu.Errorf(kdu.ReleaseUninstalled, "%s was uninstalled, and only its history is left: roll it back, or install it again", r.target)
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
	earlier, err := r.earlier(base, wanted)
	if err != nil {
		return nil, err
	}
	plan, err := r.planRendered(ctx, upgrade, wanted, earlier)
	if err == nil && wanted.Archive == nil {
		r.Warn("the chart was taken from Helm's record, which shows no trace of a subchart that was disabled: send the chart to enable one")
	}
	return plan, err
}

// earlier returns what a rendering may take from a revision.
func (r *Release) earlier(base *storage.Revision, wanted Wanted) (render.Previous, error) {
	// An error from the templates may quote the earlier secrets.
	if _, err := r.documents(base); err != nil {
		return render.Previous{}, err
	}
	content, err := base.Content()
	if err != nil {
		return render.Previous{}, err
	}
	earlier := render.Previous{Policy: wanted.Policy, Values: content.Values, Sensitive: r.Sensitive()}
	if wanted.Archive == nil || wanted.Policy == kdumgrv1.ValuesPolicy_VALUES_POLICY_REUSE {
		earlier.Chart, earlier.Manifest = content.Chart, content.Manifest
	}
	return earlier, nil
}

// draft returns a plan with its revision ready to be written, and no objects yet.
func (r *Release) draft(pass *recordv1.Pass, v verb, sensitive values.Keys, content storage.Content) (*Plan, error) {
	content.Info.Status = v.pending
	p := &Plan{release: r, pass: pass, verb: v, revision: r.history.NewRevision(r.operation.ID(), content)}
	pass.Revision = int32(p.revision.Number)
	var err error
	if p.content, err = p.revision.Content(); err != nil {
		return nil, err
	}
	if _, err := r.documents(p.revision); err != nil {
		return nil, err
	}
	// Its own Secrets are in its manifest.
	lookedUp := slices.DeleteFunc(r.lookedUp, func(ref kube.Ref) bool {
		return slices.ContainsFunc(r.parsed[p.revision], func(d manifest.Document) bool {
			return d.Body.GetKind() == ref.Resource.Kind && d.Body.GetName() == ref.Name && cmp.Or(d.Body.GetNamespace(), r.target.Namespace) == ref.Namespace
		})
	})
	if err := p.revision.SetSensitiveSources(lookedUp, sensitive); err != nil {
		return nil, err
	}
	return p, p.revision.Encode()
}
