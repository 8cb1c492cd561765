package action

import (
	"context"
	"fmt"

	"github.com/kdumgr/kdumgr/internal/connector/apply"
	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/connector/manifest"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// crdPlan says what happens to the objects in a chart's crds/ directories.
type crdPlan struct {
	// missing are to be created, unless they turn out to exist. outdated are to be updated.
	missing, outdated []*apply.Item
}

func (r *Release) upgradesCRDs() bool {
	return r.options.GetCrds() == kdumgrv1.CRDPolicy_CRD_POLICY_UPGRADE
}

// planCRDs compares a chart's CRDs with the cluster's. From then on the release treats their kinds as
// served, although they are not created yet. A chart that fails a later check thus leaves no CRD behind.
func (r *Release) planCRDs(ctx context.Context, documents []manifest.Document) (crdPlan, error) {
	s := r.state
	objects, err := manifest.Resolve(documents, s.APIs, s.Target.Namespace)
	if err != nil {
		return crdPlan{}, err
	}
	var plan crdPlan
	var present []*apply.Item
	for _, item := range apply.Items(objects) {
		missing := true
		if item.Is(kube.CRDs) {
			s.APIs, missing = s.APIs.WithCRD(item.Body, r.upgradesCRDs())
		}
		if missing {
			plan.missing = append(plan.missing, item)
		} else {
			present = append(present, item)
		}
	}
	if err := apply.ReadCRDs(ctx, s.Client, present, r.upgradesCRDs()); err != nil {
		return crdPlan{}, err
	}
	for _, item := range present {
		if item.Live == nil || !item.Outdated() {
			continue
		}
		if !r.upgradesCRDs() {
			r.Reporter.Warn(fmt.Sprintf("the cluster's CRD %s differs from the chart's (%s), and stays: "+
				"set options.crds to CRD_POLICY_UPGRADE to update it", item.Name, item.Source))
			continue
		}
		if err := r.newApplier().CheckCRDUpdate(item); err != nil {
			return crdPlan{}, err
		}
		plan.outdated = append(plan.outdated, item)
	}
	return plan, nil
}

// expectKindsOf treats the kinds as served that the documents need, and that CRDs among the documents themselves define.
func (r *Release) expectKindsOf(documents []manifest.Document) {
	s := r.state
	for _, document := range documents {
		kind := document.Body.GroupVersionKind()
		if _, served := s.APIs.Find(kind); served {
			continue
		}
		for _, crd := range documents {
			if manifest.Defines(crd.Body, kind.GroupKind()) {
				const replaceVersions = true
				s.APIs, _ = s.APIs.WithCRD(crd.Body, replaceVersions)
			}
		}
	}
}
