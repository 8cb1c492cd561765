package lifecycle

import (
	"context"

	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// ResolveStackApp refuses a stack's app if its content is invalid, or if another release has its name. In
// the request, it replaces the chart with its digest in the file store, and each values URL with its text.
func (s *Service) ResolveStackApp(ctx context.Context, app *recordv1.Member, req *kdumgrv1.UpgradeRequest, hold *ChartHold,
) (warnings []string, err error) {
	found, err := s.locateForRead(ctx, req)
	if err != nil {
		return nil, kdu.InField("cluster_id", err)
	}
	if req.GetChart() == nil {
		return nil, errNoChart
	}
	if !mayChange(app, found.record) {
		// An error is ignored, so that a cluster that does not answer fails only its own apps. Their
		// operations make this check again.
		if history, err := found.cluster.History(ctx, found.target); err == nil && history.Installed() {
			return nil, errNotAMember(found.target, found.record)
		}
	}
	r, err := s.resolveContent(ctx, req, found.target)
	if err != nil {
		return nil, err
	}
	defer r.close()
	digest, err := r.storeChart(ctx, hold)
	if err != nil {
		return nil, err
	}
	req.GetChart().Source = &kdumgrv1.Chart_Digest{Digest: string(digest)}
	return r.warnings(), nil
}

// SubmitStackApp has the install or upgrade of a stack's app accepted as a child operation, and returns its id.
func (s *Service) SubmitStackApp(ctx context.Context, child Child, req *kdumgrv1.UpgradeRequest) (kdu.OperationID, error) {
	makeDeclarative(req)
	req.RequestId, req.Async = string(child.Parent), true
	return submitChild(ctx, s, child, kdumgrv1.OperationKind_OPERATION_KIND_UPGRADE, req, s.resolveUpgrade)
}

// DryRunStackApp returns what SubmitStackApp's operation would do.
func (s *Service) DryRunStackApp(ctx context.Context, app *recordv1.Member, req *kdumgrv1.UpgradeRequest) (DryRunResult, error) {
	makeDeclarative(req)
	return dryRunContent(ctx, s, req, app, s.resolveUpgrade, (*change).planUpgradeOrInstall)
}
