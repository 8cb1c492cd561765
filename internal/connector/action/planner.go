package action

import (
	"cmp"
	"context"
	"time"

	helmrelease "helm.sh/helm/v3/pkg/release"

	"github.com/kdumgr/kdumgr/internal/connector/chart/preview"
	"github.com/kdumgr/kdumgr/internal/connector/chart/render"
	"github.com/kdumgr/kdumgr/internal/connector/manifest"
	"github.com/kdumgr/kdumgr/internal/connector/namespace"
	"github.com/kdumgr/kdumgr/internal/connector/release"
	"github.com/kdumgr/kdumgr/internal/connector/storage"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Planner decides whether a release can be changed, and plans the change. Planning reads and renders,
// and writes nothing. Only resuming writes, to fence off an earlier server.
type Planner struct{ release *Release }

// Planner returns the release's planner.
func (r *Release) Planner() Planner { return Planner{r} }

// CheckUnlocked refuses a release whose newest revision another tool has left pending, unless the options
// force it. A pending revision that kdumgr wrote is no lock: only one operation at a time changes an
// instance, so the operation that wrote it has ended.
func (p Planner) CheckUnlocked() error {
	s := p.release.state
	newest := s.Storage.Newest()
	if newest == nil || !newest.Status().IsPending() || newest.OperationID() != "" || p.release.options.GetForceUnlock() {
		return nil
	}
	return kdu.Errorf(kdu.ReleasePending,
		"revision %d of %s has been %s for %s, and another tool such as helm wrote it: "+
			"wait for that tool to finish or, if it has died, set options.force_unlock",
		newest.Number, s.Target, newest.Status(), newest.Age().Round(time.Second))
}

// Base returns the revision that an upgrade starts from, or why the release cannot be upgraded.
func (p Planner) Base() (release.RevisionID, error) {
	base, err := p.base()
	return release.IDOf(base), err
}

func (p Planner) base() (*storage.Revision, error) {
	s := p.release.state
	newest := s.Storage.Newest()
	switch {
	case newest == nil:
		return nil, s.ErrNotFound()
	case newest.Status() == helmrelease.StatusUninstalled:
		return nil, kdu.Errorf(kdu.ReleaseUninstalled,
			"%s was uninstalled, and only its history is left: roll it back, or install it again", s.Target)
	case newest.Status() == helmrelease.StatusUninstalling:
		return nil, kdu.Errorf(kdu.ReleaseUninstalled, "%s is partly uninstalled: call Uninstall again to finish", s.Target)
	}
	if err := p.CheckUnlocked(); err != nil {
		return nil, err
	}
	return cmp.Or(s.Storage.Deployed(), newest), nil
}

// Install plans a release's first revision.
func (p Planner) Install(ctx context.Context, content Content, spec Spec) (*DeployPlan, error) {
	if !content.RenderOnly {
		if err := p.checkNameIsFree(content.NameReuse, spec); err != nil {
			return nil, err
		}
	}
	out, err := p.release.render(ctx, p.renderJob(install, content, spec, render.Previous{}))
	if err != nil {
		return nil, err
	}
	d, objects, err := p.planRevision(ctx, install, content, spec, out)
	if err != nil || content.RenderOnly {
		return d, err
	}
	if err := d.compareAndCheck(ctx, objects); err != nil {
		return nil, err
	}
	return d, nil
}

func (p Planner) checkNameIsFree(reuse kdumgrv1.NameReuse, spec Spec) error {
	if err := p.CheckUnlocked(); err != nil {
		return err
	}
	s := p.release.state
	if newest := s.Storage.Newest(); newest != nil && !mayInstallOver(newest, reuse, spec.Earlier.Revision.Number) {
		return kdu.FieldErrorf(kdu.NameInUse, "name",
			"%s already exists (revision %d, %s): upgrade it, uninstall it, or choose another name",
			s.Target, newest.Number, newest.Status())
	}
	return nil
}

// mayInstallOver reports whether a release's name is free although it has revisions: only its history is
// left, or its install never finished. plannedNumber is the revision that this operation planned before it
// was resumed, if any. The operation may then have marked the unfinished install as failed itself.
func mayInstallOver(newest *storage.Revision, reuse kdumgrv1.NameReuse, plannedNumber int32) bool {
	if reuse == kdumgrv1.NameReuse_NAME_REUSE_NEVER {
		return false
	}
	switch newest.Status() {
	case helmrelease.StatusUninstalled, helmrelease.StatusPendingInstall:
		return true
	case helmrelease.StatusFailed:
		return reuse == kdumgrv1.NameReuse_NAME_REUSE_FAILED || newest.Number+1 == int(plannedNumber)
	default:
		return false
	}
}

// Upgrade plans a release's next revision.
func (p Planner) Upgrade(ctx context.Context, content Content, spec Spec) (*DeployPlan, error) {
	base, err := p.base()
	if err != nil {
		return nil, err
	}
	previous, err := p.previous(base, content)
	if err != nil {
		return nil, err
	}
	job := p.renderJob(upgrade, content, spec, previous)
	out, err := p.release.render(ctx, job)
	if err != nil {
		return nil, err
	}
	d, objects, err := p.planRevision(ctx, upgrade, content, spec, out)
	if err != nil || content.RenderOnly {
		return d, err
	}
	deployed, err := base.Content()
	if err != nil {
		return nil, err
	}
	p.warnOfEngineChange(deployed, d.content)
	if err := p.warnOfChangedNumbers(ctx, deployed, d.content, job); err != nil {
		return nil, err
	}
	if err := d.compareAndCheck(ctx, objects); err != nil {
		return nil, err
	}
	return d, nil
}

// planRevision makes a revision of a render. It returns the revision's objects, and a plan that has yet to compare them with the cluster.
func (p Planner) planRevision(ctx context.Context, v verb, content Content, spec Spec, out rendered) (*DeployPlan, []manifest.Object, error) {
	r, s := p.release, p.release.state
	s.Masker.AddValues(out.Secrets...)
	s.KnownSensitiveKeys = out.Sensitive
	for _, warning := range out.Warnings {
		r.Reporter.Warn(warning)
	}
	if v == upgrade && content.Archive == nil {
		r.Reporter.Warn("the chart was taken from Helm's release Secret, which leaves out disabled subcharts: to enable a subchart, send the chart")
	}

	d := r.newDeployPlan(v, spec)
	d.keptValues = out.KeptValues
	d.namespaceSpec = namespace.Spec{Labels: content.NamespaceLabels, Stack: content.Stack}
	var err error
	d.crds, err = r.planCRDs(ctx, out.CRDs)
	if err != nil {
		return nil, nil, err
	}
	stored := storage.Content{
		Info:     helmrelease.Info{Description: v.underway, Notes: out.Notes},
		Manifest: manifest.Join(out.Manifest), Hooks: out.Hooks, Chart: out.Chart, Values: out.Values,
		HelmVersion: out.helmVersion, ApplyMethod: p.applyMethod(v, out.helmVersion),
	}
	if given := content.Rendered; given != nil {
		stored.Manifest, stored.Hooks, stored.Info.Notes = given.GetManifest(), preview.HooksOf(given), given.GetNotes()
	}
	if err := d.newRevision(out.Sensitive, out.lookedUp, stored); err != nil {
		return nil, nil, err
	}
	if content.RenderOnly {
		// The caller's post-renderer may yet replace the kinds that the cluster does not serve.
		return d, nil, nil
	}
	objects, err := manifest.Resolve(d.documents, s.APIs, s.Target.Namespace)
	if err != nil {
		return nil, nil, err
	}
	return d, objects, manifest.CheckDistinct(objects)
}

// Resume returns the deployment of the revision that the operation has already written. It takes the
// manifest from that revision and does not render again, so generated passwords stay the same.
func (p Planner) Resume(ctx context.Context, spec Spec) (*DeployPlan, error) {
	r, s := p.release, p.release.state
	revision := r.findOwnRevision(spec.Earlier.Revision.Number)
	if revision == nil {
		return nil, errRevisionRemoved(spec.Earlier.Revision.Number)
	}
	d := r.newDeployPlan(verbByStatus[revision.Status()], spec)
	if err := d.setRevision(revision); err != nil {
		return nil, err
	}
	if d.Committed() {
		return d, nil
	}
	if newest := s.Storage.Newest(); !revision.Status().IsPending() || revision != newest {
		return nil, kdu.Errorf(kdu.ReleaseChanged,
			"another tool changed the release during this operation: it is now at revision %d, %s", newest.Number, newest.Status())
	}
	if err := s.Storage.Touch(ctx, revision); err != nil {
		return nil, err
	}
	objects, _, err := s.Objects(revision)
	if err != nil {
		return nil, err
	}
	if err := d.compare(ctx, objects); err != nil {
		return nil, err
	}
	return d, nil
}
