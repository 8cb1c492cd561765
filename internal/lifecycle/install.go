package lifecycle

import (
	"cmp"
	"context"

	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

var errNoChart = kdu.FieldErrorf(kdu.InvalidArgument, "chart", "is required to install")

// Install installs a chart as a new instance. It resolves the request and has it accepted as an
// operation, which then runs change.install. If the server dies, the next one to claim the operation
// runs change.install again; that may be this server after a restart.
func (s *Service) Install(ctx context.Context, req *kdumgrv1.InstallRequest) (*kdumgrv1.InstallResponse, error) {
	if req.GetValidateOnly() || req.GetRenderOnly() {
		result, err := dryRunContent(ctx, s, req, nil, s.resolveInstall, (*change).planInstall)
		return &kdumgrv1.InstallResponse{Changes: result.Changes, Warnings: result.Warnings, Release: result.Release}, err
	}
	result, err := submitDeployment(ctx, s, kdumgrv1.OperationKind_OPERATION_KIND_INSTALL, req, s.resolveInstall)
	return &kdumgrv1.InstallResponse{Operation: result.operation, Instance: result.instance, Release: result.release}, err
}

// resolveInstall downloads the chart and the values, and chooses a namespace and a name if the request has none.
func (s *Service) resolveInstall(ctx context.Context, req *kdumgrv1.InstallRequest, target kdu.Target) (resolved, error) {
	cluster, err := s.connector.Cluster(ctx, target.Cluster, kdu.CredentialsOf(req))
	if err != nil {
		return resolved{}, err
	}
	if req.GetChart() == nil {
		return resolved{}, errNoChart
	}
	if err := kdu.CheckEnum("name_reuse", req.GetNameReuse()); err != nil {
		return resolved{}, err
	}
	r, err := s.resolveContent(ctx, req, target)
	if err != nil {
		return resolved{}, err
	}
	r.target.Namespace = cmp.Or(target.Namespace, cluster.DefaultNamespace())
	r.target.Name = cmp.Or(target.Name, kdu.GenerateName(r.chart.Reference))
	return r, nil
}

// install is the operation: plan or resume, deploy, and undo on failure. The undo uninstalls only if this
// operation wrote a revision, so a release that is in the way is left alone. After a crash during the undo,
// planOrResume returns the saved failure, and the undo continues.
func (c *change) install(ctx context.Context, req *kdumgrv1.InstallRequest) error {
	// An existing instance record is either stale or from an earlier attempt of this install, so start
	// with a fresh one. Its revisions' inputs stay for as long as the cluster has those revisions.
	c.instanceRecord.Instance = nil
	c.setLabels(req.GetLabels())

	plan, err := c.planOrResume(ctx, c.forward(), func() (*connector.DeployPlan, error) { return c.planInstall(ctx, req) })
	if err != nil {
		return c.undo(ctx, err, c.undoInstall)
	}
	if err := c.deploy(ctx, c.forward(), plan); err != nil {
		return c.undo(ctx, err, c.undoInstall)
	}
	return nil
}

// planInstall renders the chart and compares it with the cluster. It writes nothing. The chart is no
// longer in the request: submit has moved it to the file store, under the digest c.chart.
func (c *change) planInstall(ctx context.Context, req *kdumgrv1.InstallRequest) (*connector.DeployPlan, error) {
	content, err := c.chooseContent(ctx, req, nil)
	if err != nil {
		return nil, err
	}
	if content.Archive == nil {
		return nil, errNoChart
	}
	content.NameReuse = req.GetNameReuse()
	return c.release.Planner().Install(ctx, content, c.spec(c.forward()))
}
