package lifecycle

import (
	"cmp"
	"context"

	"google.golang.org/protobuf/proto"

	"github.com/kdumgr/kdumgr/internal/connector"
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
	if found.record.GetInstance().GetStack() != app.GetStack() {
		// An error is ignored, so that a cluster that does not answer fails only its own apps. Their
		// operations make this check again.
		if history, err := found.cluster.History(ctx, found.target); err == nil && history.Installed() {
			return nil, errNotOwnedByStack(found.target, found.record)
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
	return dryRun(ctx, s, req, app, s.resolveUpgrade, (*change).planUpgradeOrInstall)
}

// makeDeclarative makes an upgrade install a missing release, and keep none of the earlier values.
func makeDeclarative(req *kdumgrv1.UpgradeRequest) {
	req.InstallIfAbsent = true
	req.ValuesPolicy = kdumgrv1.ValuesPolicy_VALUES_POLICY_REPLACE
}

// notOwnedByStack reports whether a stack's change, before it starts, finds a release that is not the stack's.
func (c *change) notOwnedByStack() bool {
	if c.stackApp == nil || c.forward().started() {
		return false
	}
	return c.release.Installed() && c.instanceRecord.GetInstance().GetStack() != c.stackApp.GetStack()
}

func (c *change) checkOwnedByStack() error {
	if c.notOwnedByStack() {
		return errNotOwnedByStack(c.target, c.instanceRecord)
	}
	return nil
}

func errNotOwnedByStack(target kdu.Target, record *recordv1.Instance) error {
	owner := "no stack"
	if stack := record.GetInstance().GetStack(); stack != "" {
		owner = "the stack " + stack
	}
	return kdu.FieldErrorf(kdu.NameInUse, "name",
		"%s already exists, and belongs to %s: uninstall it, or choose another name or namespace", target, owner)
}

// isUnchangedStackApp reports whether a stack asks for the chart, values and post-rendering that are deployed.
func (c *change) isUnchangedStackApp(planned *connector.DeployPlan) bool {
	if c.stackApp == nil || !planned.HasDeployedValues() {
		return false
	}
	wanted, deployed := c.forward().GetRecipe(), inputsOf(c.instanceRecord, c.release.Deployed())
	none := &kdumgrv1.PostRender{}
	return wanted.GetChartDigest() == deployed.GetChartDigest() &&
		wanted.GetEnvironment() == deployed.GetEnvironment() &&
		proto.Equal(cmp.Or(wanted.GetPostRender(), none), cmp.Or(deployed.GetPostRender(), none))
}

// keepDeployedRevision takes the place of deploy for an unchanged app. It writes no revision, but it still
// updates what is outside the manifest, and waits, because the apps that depend on this one need it ready.
func (c *change) keepDeployedRevision(ctx context.Context, planned *connector.DeployPlan) error {
	if err := planned.Prepare(ctx); err != nil {
		return err
	}
	if err := planned.WritePullSecrets(ctx); err != nil {
		return err
	}
	if err := c.dropPullSecrets(c.forward().GetRecipe())(ctx); err != nil {
		return err
	}
	if err := planned.WaitForDeployed(ctx); err != nil {
		return kdu.FromContextError(ctx, err, "waiting for the objects to be ready")
	}
	c.markUnchanged()
	return nil
}
