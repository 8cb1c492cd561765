package lifecycle

import (
	"cmp"
	"context"

	"github.com/kdumgr/kdumgr/internal/catalog"
	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/operation"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Site is a fleet's instance on one cluster.
type Site struct {
	Member *recordv1.Member
	// Target has no namespace if the kubeconfig's is to be used.
	Target kdu.Target
}

// LocateSite fills in a site's namespace.
func (s *Service) LocateSite(ctx context.Context, site Site) (kdu.Target, error) {
	target := site.Target
	cluster, err := s.connector.Cluster(ctx, target.Cluster, kdu.ClusterCredentials)
	if err != nil {
		return target, err
	}
	target.Namespace = cmp.Or(target.Namespace, cluster.DefaultNamespace())
	return target, nil
}

// SiteRequest is the request of an operation on a site: an upgrade, a test, a heal or an uninstall. It names no namespace, so that
// it stays the same when the site's namespace becomes known.
type SiteRequest = changeRequest

// ChangeSite runs an operation on a site, or joins the one that has the request's id, and returns the record of the ended
// operation. The operation's own failure is in that record, and is no error. chart is for an upgrade, whose request has none, and
// must be in the file store. An upgrade's values must be resolved.
func (s *Service) ChangeSite(ctx context.Context, site Site, kind kdumgrv1.OperationKind, req SiteRequest, chart kdu.Digest,
) (*recordv1.Operation, error) {
	if upgrade, ok := req.(*kdumgrv1.UpgradeRequest); ok {
		makeDeclarative(upgrade)
	}
	record, err := s.operations.Submit(ctx, req, kdu.TargetOf(req), func(ctx context.Context) (operation.Spec, error) {
		target, err := s.LocateSite(ctx, site)
		return operation.Spec{Kind: kind, Target: target, Chart: chart, Timeout: optionsOf(req).Timeout(), Member: site.Member}, err
	})
	if record.GetOperation().GetEndTime() != nil {
		return record, nil
	}
	return nil, err
}

// DryRunSite returns what ChangeSite's upgrade would do.
func (s *Service) DryRunSite(ctx context.Context, site Site, req *kdumgrv1.UpgradeRequest, archive *kdu.Blob) (DryRunResult, error) {
	makeDeclarative(req)
	resolve := func(ctx context.Context, _ *kdumgrv1.UpgradeRequest, _ kdu.Target) (resolved, error) {
		target, err := s.LocateSite(ctx, site)
		return resolved{target: target, chart: catalog.Chart{Archive: archive}}, err
	}
	return dryRunContent(ctx, s, req, site.Member, resolve, (*change).planUpgradeOrInstall)
}

// CheckContent checks all of an upgrade that needs neither its cluster nor its chart nor its values.
func CheckContent(req *kdumgrv1.UpgradeRequest) error {
	if err := connector.CheckReleaseLabels(req.GetOptions().GetReleaseLabels()); err != nil {
		return err
	}
	if err := optionsOf(req).Check(); err != nil {
		return err
	}
	return checkContent(req)
}
