package connector

import (
	"context"
	"fmt"

	"github.com/kdumgr/kdumgr/internal/connector/apply"
	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/connector/manifest"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// crdPlan is what becomes of the objects in a chart's crds/ folders.
type crdPlan struct {
	// missing are to be created, unless they turn out to exist, and outdated to be updated.
	missing, outdated []*apply.Item
}

func (r *Release) upgradesCRDs() bool {
	return r.options.GetCrds() == kdumgrv1.CRDPolicy_CRD_POLICY_UPGRADE
}

// expectCRDs compares a chart's CRDs with the cluster's. From here on the release counts their kinds
// as served, so that a chart which then turns out not to render or not to fit has left no CRD behind.
func (r *Release) expectCRDs(ctx context.Context, documents []manifest.Document) (plan crdPlan, err error) {
	objects, err := manifest.Resolve(documents, r.apis, r.target.Namespace)
	if err != nil {
		return plan, err
	}
	var present []*apply.Item
	for _, item := range apply.Items(objects) {
		missing := true
		if item.Is(kube.CRDs) {
			r.apis, missing = r.apis.WithCRD(item.Body, r.upgradesCRDs())
		}
		if missing {
			plan.missing = append(plan.missing, item)
		} else {
			present = append(present, item)
		}
	}
	if err := apply.ReadCRDs(ctx, r.client, present, r.upgradesCRDs()); err != nil {
		return plan, err
	}
	for _, item := range present {
		switch {
		case item.Live == nil || !item.Outdated():
		case !r.upgradesCRDs():
			r.Warn(fmt.Sprintf("the cluster's CRD %s differs from the chart's (%s), and stays: set options.crds to CRD_POLICY_UPGRADE to update it", item.Name, item.Source))
		default:
			if err := r.applier.CheckCRDUpdate(item); err != nil {
				return plan, err
			}
			plan.outdated = append(plan.outdated, item)
		}
	}
	return plan, nil
}
