package action

import (
	"context"

	"github.com/kdumgr/kdumgr/internal/connector/chart/render"
	"github.com/kdumgr/kdumgr/internal/connector/chart/renderer"
	"github.com/kdumgr/kdumgr/internal/connector/chart/worker"
	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/connector/storage"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// previous returns what a render may reuse from the base revision.
func (p Planner) previous(base *storage.Revision, content Content) (render.Previous, error) {
	s := p.release.state
	// A template's error may quote the base revision's secrets, so the masker must know them first.
	if _, err := s.Documents(base); err != nil {
		return render.Previous{}, err
	}
	stored, err := base.Content()
	if err != nil {
		return render.Previous{}, err
	}
	previous := render.Previous{Policy: content.ValuesPolicy, Values: stored.Values, Sensitive: s.SensitiveKeys(), HelmVersion: stored.HelmVersion}
	if content.Archive == nil || content.ValuesPolicy == kdumgrv1.ValuesPolicy_VALUES_POLICY_REUSE {
		previous.Chart, previous.Manifest = stored.Chart, stored.Manifest
	}
	return previous, nil
}

// renderJob returns the job that renders the release's next revision.
func (p Planner) renderJob(v verb, content Content, spec Spec, previous render.Previous) render.Job {
	r, s := p.release, p.release.state
	return render.Job{
		Archive:    content.Archive,
		Previous:   previous,
		Revision:   s.Storage.NextNumber(),
		APIs:       s.APIs,
		ForStorage: true,
		ExpectCRDs: r.options.GetCrds() != kdumgrv1.CRDPolicy_CRD_POLICY_SKIP,
		UpdateCRDs: r.upgradesCRDs(),
		StackInit:  spec.StackInit,
		Request: worker.Wrap(&kdumgrv1.RenderRequest{
			Name:                 s.Target.Name,
			Namespace:            s.Target.Namespace,
			IsUpgrade:            v == upgrade,
			SubchartNotes:        r.options.GetSubchartNotes(),
			Values:               content.Values,
			PostRender:           spec.PostRender,
			HelmValues:           r.options.GetHelmValues(),
			HelmVersion:          int32(p.helmVersion(previous.HelmVersion)),
			SkipSchemaValidation: r.options.GetSkipSchemaValidation(),
		}),
	}
}

// rendered is a render's output.
type rendered struct {
	render.Output
	// lookedUp has the Secrets that the templates read by name.
	lookedUp    []kube.Ref
	helmVersion kdu.HelmVersion
}

// render runs a job in a worker. The worker has no credentials, so this process answers its lookups.
func (r *Release) render(ctx context.Context, job render.Job) (rendered, error) {
	lookups := newLookups(r.state)
	defer lookups.memory.Release()
	out, err := renderer.Render(ctx, r.state.Renderer, job, func(ref kube.Ref) (*kube.Object, error) { return lookups.answer(ctx, ref) })
	lookups.maskListedSecrets(out, err)
	if err != nil {
		return rendered{}, err
	}
	return rendered{out, lookups.namedSecrets, kdu.HelmVersion(job.Request.M.GetHelmVersion())}, nil
}
