package connector

import (
	"cmp"
	"context"

	"google.golang.org/protobuf/proto"

	"github.com/kdumgr/kdumgr/internal/connector/apply"
	"github.com/kdumgr/kdumgr/internal/connector/chart/preview"
	"github.com/kdumgr/kdumgr/internal/connector/chart/render"
	"github.com/kdumgr/kdumgr/internal/connector/chart/worker"
	"github.com/kdumgr/kdumgr/internal/connector/manifest"
	"github.com/kdumgr/kdumgr/internal/connector/mask"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// templateJob gives the request Helm's defaults, and takes out its chart.
func templateJob(packed []byte, req *kdumgrv1.RenderRequest, namespace string) render.Job {
	req = proto.CloneOf(req)
	req.Chart, req.Name, req.Namespace = nil, cmp.Or(req.GetName(), "release-name"), cmp.Or(req.GetNamespace(), namespace)
	return render.Job{Archive: packed, Request: worker.Wrap(req), Revision: 1}
}

// Template renders a chart without a cluster. It masks only for a request that names one.
func (w Renderer) Template(ctx context.Context, packed []byte, req *kdumgrv1.RenderRequest) (*kdumgrv1.RenderResponse, error) {
	out, err := w.render(ctx, templateJob(packed, req, "default"), nil)
	if err != nil {
		return nil, err
	}
	shown := preview.New(out, req)
	if w.cluster != "" && !req.GetRevealSecrets() {
		var masker mask.Masker
		if err := cmp.Or(learnRendered(&masker, out), shown.Mask(&masker)); err != nil {
			return nil, maskError(&masker, err)
		}
	}
	return shown.Response(req.GetShowOnly())
}

// learnRendered notes the secrets in all of a chart's output, whatever is shown of it.
func learnRendered(masker *mask.Masker, out render.Output) error {
	masker.AddValues(out.Secrets...)
	documents, err := preview.New(out, nil).Documents()
	masker.AddSecrets(documents)
	return err
}

// Images returns the images that a chart would run with the values, and the warnings of rendering it.
func (w Renderer) Images(ctx context.Context, packed []byte, layers []*kdumgrv1.ValuesLayer) (images, warnings []string, err error) {
	out, err := w.render(ctx, templateJob(packed, &kdumgrv1.RenderRequest{Values: layers}, "default"), nil)
	if err != nil {
		return nil, nil, err
	}
	documents, err := preview.New(out, nil).Documents()
	var masker mask.Masker
	masker.AddValues(out.Secrets...)
	for _, image := range manifest.Images(documents) {
		images = append(images, masker.Text(image))
	}
	return images, out.Warnings, err
}

// Template renders a chart as an install would, and has the cluster check the objects. It writes nothing.
func (c *Cluster) Template(ctx context.Context, packed []byte, req *kdumgrv1.RenderRequest) (*kdumgrv1.RenderResponse, error) {
	apis, err := c.client.Discover(ctx)
	if err != nil {
		return nil, err
	}
	job := templateJob(packed, req, c.DefaultNamespace())
	job.APIs, job.ExpectCRDs = apis, true
	r, run := c.release(kdu.Target{Namespace: job.Request.M.GetNamespace()}), NewDryRun()
	r.apis = apis
	r.join(run, kdu.Options{Options: &kdumgrv1.Options{Strict: true}})
	shown, err := r.validate(ctx, job)
	if err == nil {
		if shown.Warnings = append(shown.Warnings, run.Warnings()...); !req.GetRevealSecrets() {
			err = shown.Mask(&r.masker)
		}
	}
	if err != nil {
		return nil, r.Mask(err)
	}
	return shown.Response(req.GetShowOnly())
}

func (r *Release) validate(ctx context.Context, job render.Job) (*preview.Preview, error) {
	out, err := r.render(ctx, job)
	if err != nil {
		return nil, err
	}
	if err := learnRendered(&r.masker, out); err != nil {
		return nil, err
	}
	if _, err := r.expectCRDs(ctx, out.CRDs); err != nil {
		return nil, err
	}
	shown := preview.New(out, job.Request.M)
	documents, err := shown.Documents()
	if err != nil {
		return nil, err
	}
	objects, err := manifest.Resolve(documents, r.apis, r.target.Namespace)
	if err != nil {
		return nil, err
	}
	_, err = apply.DryRun{Applier: r.applier, Served: job.APIs, IgnoreForbidden: true, IgnoreAllocatedPorts: true}.Create(ctx, apply.Items(objects))
	return shown, err
}
