package action

import (
	"context"

	"github.com/kdumgr/kdumgr/internal/connector/apply"
	"github.com/kdumgr/kdumgr/internal/connector/chart/preview"
	"github.com/kdumgr/kdumgr/internal/connector/chart/render"
	"github.com/kdumgr/kdumgr/internal/connector/chart/renderer"
	"github.com/kdumgr/kdumgr/internal/connector/manifest"
	"github.com/kdumgr/kdumgr/internal/connector/release"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Template renders a chart as an install would, and has the cluster validate the objects, like
// `helm template --validate`. It writes nothing.
func Template(ctx context.Context, c release.Cluster, archive *kdu.Blob, req *kdumgrv1.RenderRequest) (*kdumgrv1.RenderResponse, error) {
	job := renderer.TemplateJob(c.Renderer, archive, req, c.Client.Config().Namespace)
	s := c.NewState(kdu.Target{Namespace: job.Request.M.GetNamespace()})
	if err := s.Discover(ctx); err != nil {
		return nil, err
	}
	job.APIs, job.ExpectCRDs = s.APIs, true
	op := &DryRunOperation{}
	r := newRelease(s, Request{Operation: op, Options: kdu.Options{Options: &kdumgrv1.Options{Strict: true}}})

	shown, err := r.renderAndValidate(ctx, job)
	if err != nil {
		return nil, s.MaskError(err)
	}
	shown.Warnings = append(shown.Warnings, op.Warnings()...)
	if !req.GetRevealSecrets() {
		if err := shown.Mask(&s.Masker); err != nil {
			return nil, s.MaskError(err)
		}
	}
	return shown.Response(req.GetShowOnly())
}

func (r *Release) renderAndValidate(ctx context.Context, job render.Job) (*preview.Preview, error) {
	s := r.state
	out, err := r.render(ctx, job)
	if err != nil {
		return nil, err
	}
	if err := renderer.AddRenderedSecrets(&s.Masker, out.Output); err != nil {
		return nil, err
	}
	if _, err := r.planCRDs(ctx, out.CRDs); err != nil {
		return nil, err
	}
	shown := preview.New(out.Output, job.Request.M)
	documents, err := shown.Documents()
	if err != nil {
		return nil, err
	}
	r.expectKindsOf(documents)
	objects, err := manifest.Resolve(documents, s.APIs, s.Target.Namespace)
	if err != nil {
		return nil, err
	}
	dryRun := apply.DryRun{Applier: r.newApplier(), Served: s.ServedAPIs, IgnoreForbidden: true, IgnoreAllocatedPorts: true}
	if _, err := dryRun.Create(ctx, apply.Items(objects)); err != nil {
		return nil, err
	}
	return shown, nil
}
