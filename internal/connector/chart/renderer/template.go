package renderer

import (
	"cmp"
	"context"

	"google.golang.org/protobuf/proto"

	"github.com/kdumgr/kdumgr/internal/connector/chart/preview"
	"github.com/kdumgr/kdumgr/internal/connector/chart/render"
	"github.com/kdumgr/kdumgr/internal/connector/chart/worker"
	"github.com/kdumgr/kdumgr/internal/connector/manifest"
	"github.com/kdumgr/kdumgr/internal/connector/mask"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// TemplateJob returns the job for a Render request, with the defaults of `helm template`.
func TemplateJob(r Renderer, packed *kdu.Blob, req *kdumgrv1.RenderRequest, defaultNamespace string) render.Job {
	req = proto.CloneOf(req)
	req.Chart = nil // The worker gets the archive instead.
	req.Name = cmp.Or(req.GetName(), "release-name")
	req.Namespace = cmp.Or(req.GetNamespace(), defaultNamespace)
	req.HelmVersion = cmp.Or(req.GetHelmVersion(), int32(r.DefaultHelm(req.GetHelmValues())))
	return render.Job{Archive: packed, Request: worker.Wrap(req), Revision: 1}
}

// Template renders a chart without contacting a cluster, as `helm template` does. It masks secrets only
// if the request names a cluster.
func (r Renderer) Template(ctx context.Context, packed *kdu.Blob, req *kdumgrv1.RenderRequest) (*kdumgrv1.RenderResponse, error) {
	out, err := Render(ctx, r, TemplateJob(r, packed, req, "default"), nil)
	if err != nil {
		return nil, err
	}
	shown := preview.New(out, req)
	if r.cluster != "" && !req.GetRevealSecrets() {
		var masker mask.Masker
		if err := AddRenderedSecrets(&masker, out); err != nil {
			return nil, maskError(&masker, err)
		}
		if err := shown.Mask(&masker); err != nil {
			return nil, maskError(&masker, err)
		}
	}
	return shown.Response(req.GetShowOnly())
}

func maskError(masker *mask.Masker, err error) *kdu.Error {
	masked := kdu.AsError(err)
	masked.Message = masker.Text(masked.Message)
	return masked
}

// AddRenderedSecrets adds the secrets in all of a chart's output to the masker, including those in
// templates that the caller did not ask to see.
func AddRenderedSecrets(masker *mask.Masker, out render.Output) error {
	masker.AddValues(out.Secrets...)
	documents, err := preview.New(out, nil).Documents()
	masker.AddSecrets(documents)
	return err
}

// Images returns the images that a chart would run with the values, and the warnings from rendering it.
func (r Renderer) Images(ctx context.Context, packed *kdu.Blob, layers []*kdumgrv1.ValuesLayer) (images, warnings []string, err error) {
	out, err := Render(ctx, r, TemplateJob(r, packed, &kdumgrv1.RenderRequest{Values: layers}, "default"), nil)
	if err != nil {
		return nil, nil, err
	}
	documents, err := preview.New(out, nil).Documents()
	if err != nil {
		return nil, nil, err
	}
	var masker mask.Masker
	masker.AddValues(out.Secrets...)
	for _, image := range manifest.Images(documents) {
		images = append(images, masker.Text(image))
	}
	return images, out.Warnings, nil
}
