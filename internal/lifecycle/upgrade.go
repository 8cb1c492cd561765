package lifecycle

import (
	"context"

	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Upgrade changes an instance's chart or values. It resolves the request and has it accepted as an
// operation, which then runs change.upgrade.
func (s *Service) Upgrade(ctx context.Context, req *kdumgrv1.UpgradeRequest) (*kdumgrv1.UpgradeResponse, error) {
	if req.GetValidateOnly() || req.GetRenderOnly() {
		result, err := dryRunContent(ctx, s, req, nil, s.resolveUpgrade, (*change).planUpgradeOrInstall)
		return &kdumgrv1.UpgradeResponse{
			Changes: result.Changes, Warnings: result.Warnings, Release: result.Release, KeptValues: result.KeptValues,
		}, err
	}
	result, err := submitDeployment(ctx, s, kdumgrv1.OperationKind_OPERATION_KIND_UPGRADE, req, s.resolveUpgrade)
	return &kdumgrv1.UpgradeResponse{Operation: result.operation, Instance: result.instance, Release: result.release}, err
}

// resolveUpgrade finds the instance, and downloads the chart and the values.
func (s *Service) resolveUpgrade(ctx context.Context, req *kdumgrv1.UpgradeRequest, target kdu.Target) (resolved, error) {
	var err error
	if req.GetInstallIfAbsent() {
		target, err = s.locateOrDefault(ctx, target, kdu.CredentialsOf(req))
	} else {
		target, _, err = s.locate(ctx, target, kdu.CredentialsOf(req))
	}
	if err != nil {
		return resolved{}, err
	}
	if err := kdu.CheckEnum("values_policy", req.GetValuesPolicy()); err != nil {
		return resolved{}, err
	}
	return s.resolveContent(ctx, req, target)
}

// upgrade is the operation: plan or resume, deploy, and roll back on failure.
func (c *change) upgrade(ctx context.Context, req *kdumgrv1.UpgradeRequest) error {
	if err := c.checkMayChange(); err != nil {
		return err
	}
	if c.upgradeInstalls(req) {
		return c.install(ctx, asInstall(req))
	}
	plan, err := c.planOrResume(ctx, c.forward(), func() (*connector.DeployPlan, error) { return c.planUpgrade(ctx, req) })
	if err != nil {
		return c.undo(ctx, err, c.undoUpgrade)
	}
	if !c.forward().revisionWritten() {
		c.run.Record.GetOperation().KeptValues = plan.KeptValues()
	}
	if !c.forward().revisionWritten() && c.isUnchangedMember(plan) {
		if err := c.keepDeployedRevision(ctx, plan); err != nil {
			return kdu.FromContextError(ctx, err, "checking the unchanged app")
		}
	} else if err := c.deploy(ctx, c.forward(), plan); err != nil {
		return c.undo(ctx, err, c.undoUpgrade)
	}
	c.setLabels(req.GetLabels())
	return nil
}

// planUpgrade renders the next revision and compares it with the cluster. It writes nothing.
func (c *change) planUpgrade(ctx context.Context, req *kdumgrv1.UpgradeRequest) (*connector.DeployPlan, error) {
	base, err := c.baseRevision(req)
	if err != nil {
		return nil, err
	}
	content, err := c.chooseContent(ctx, req, inputsOf(c.instanceRecord, base))
	if err != nil {
		return nil, err
	}
	content.ValuesPolicy = req.GetValuesPolicy()
	return c.release.Planner().Upgrade(ctx, content, c.spec(c.forward()))
}

func (c *change) planUpgradeOrInstall(ctx context.Context, req *kdumgrv1.UpgradeRequest) (*connector.DeployPlan, error) {
	if c.upgradeInstalls(req) {
		return c.planInstall(ctx, asInstall(req))
	}
	return c.planUpgrade(ctx, req)
}

// upgradeInstalls reports whether an upgrade is to install the release. The answer goes into the journal,
// because a server that resumes the install finds that the release exists.
func (c *change) upgradeInstalls(req *kdumgrv1.UpgradeRequest) bool {
	if !c.forward().started() {
		c.journal.Installs = req.GetInstallIfAbsent() && req.GetExpectedRevision() == 0 && !c.release.Installed()
	}
	return c.journal.GetInstalls()
}

// asInstall returns the content of an upgrade as an install's. The change has the target and the options.
func asInstall(req *kdumgrv1.UpgradeRequest) *kdumgrv1.InstallRequest {
	return &kdumgrv1.InstallRequest{
		Values: req.GetValues(), Labels: req.GetLabels(), NamespaceLabels: req.GetNamespaceLabels(),
		PostRender: req.GetPostRender(), RegistryCredentials: req.GetRegistryCredentials(),
		Rendered: req.GetRendered(), RenderOnly: req.GetRenderOnly(),
	}
}
