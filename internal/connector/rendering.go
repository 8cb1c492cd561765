package connector

import (
	"context"
	"slices"

	"helm.sh/helm/v3/pkg/release"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kdumgr/kdumgr/internal/connector/apply"
	"github.com/kdumgr/kdumgr/internal/connector/cluster"
	"github.com/kdumgr/kdumgr/internal/connector/manifest"
	"github.com/kdumgr/kdumgr/internal/connector/record"
	"github.com/kdumgr/kdumgr/internal/connector/render"
	"github.com/kdumgr/kdumgr/internal/connector/values"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// planRendered plans a revision from a chart.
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
