package connector

import (
	"context"

	"helm.sh/helm/v3/pkg/release"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kdumgr/kdumgr/internal/connector/chart/render"
	"github.com/kdumgr/kdumgr/internal/connector/chart/worker"
	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/connector/manifest"
	"github.com/kdumgr/kdumgr/internal/connector/storage"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// job returns the rendering of the release's next revision.
func (r *Release) job(v verb, wanted Wanted, earlier render.Previous) render.Job {
	return render.Job{
		Archive: wanted.Archive, Previous: earlier, Revision: r.history.NextNumber(), APIs: r.apis, ForStorage: true,
		ExpectCRDs: r.options.GetCrds() != kdumgrv1.CRDPolicy_CRD_POLICY_SKIP, UpdateCRDs: r.upgradesCRDs(),
		StackInit: r.journal.GetChange().GetRecipe().GetEnvironment(),
		Request: worker.Wrap(&kdumgrv1.RenderRequest{
			Name: r.target.Name, Namespace: r.target.Namespace, IsUpgrade: v == upgrade, SubchartNotes: r.options.GetSubchartNotes(),
			Values: wanted.Values, PostRender: r.journal.GetChange().GetRecipe().GetPostRender(),
		}),
	}
}

// planRendered plans a revision from a chart.
func (r *Release) planRendered(ctx context.Context, v verb, wanted Wanted, earlier render.Previous) (*Plan, error) {
	pass := r.journal.GetChange()
	out, err := r.render(ctx, r.job(v, wanted, earlier))
	if err != nil {
		return nil, err
	}
	r.masker.AddValues(out.Secrets...)
	r.known = out.Sensitive
	for _, warning := range out.Warnings {
		r.Warn(warning)
	}
	crds, err := r.expectCRDs(ctx, out.CRDs)
	if err != nil {
		return nil, err
	}

	p, err := r.draft(pass, v, out.Sensitive, storage.Content{
		Info:     release.Info{Description: v.underway, Notes: out.Notes},
		Manifest: manifest.Join(out.Manifest), Hooks: out.Hooks, Chart: out.Chart, Values: out.Values,
	})
	if err != nil {
		return nil, err
	}
	p.crds, p.namespaceLabels, p.stack = crds, wanted.NamespaceLabels, wanted.Stack
	objects, err := manifest.Resolve(r.parsed[p.revision], r.apis, r.target.Namespace)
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
	return p, p.checkPullSecrets(ctx)
}

func (r *Release) render(ctx context.Context, job render.Job) (render.Output, error) {
	return r.workshop.render(ctx, job, render.LookupHandler(func(ref kube.Ref) (*kube.Object, error) { return r.lookup(ctx, ref) }))
}

func (r *Release) lookup(ctx context.Context, ref kube.Ref) (*kube.Object, error) {
	if ref.Name != "" {
		found, err := r.client.Get(ctx, ref)
		if found != nil {
			r.masker.AddSecrets([]manifest.Document{{Body: found}})
			if ref.Is(kube.Secrets) {
				r.lookedUp = append(r.lookedUp, ref)
			}
		}
		return found, err
	}
	list, err := r.client.List(ctx, kube.Query{Resource: ref.Resource, Namespace: ref.Namespace})
	if err != nil {
		if apierrors.IsNotFound(err) {
			err = nil
		}
		return nil, err
	}
	if ref.Is(kube.Secrets) {
		for _, secret := range list.Objects {
			r.masker.AddSecrets([]manifest.Document{{Body: secret}})
		}
	}
	return &kube.Object{Object: list.Whole.UnstructuredContent()}, nil
}
