package lifecycle

import (
	"context"
	"slices"

	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// dryRunRequest is a request that has validate_only or render_only.
type dryRunRequest interface {
	changeRequest
	GetRevealSecrets() bool
	GetRenderOnly() bool
	GetIncludeAllValues() bool
}

// DryRunResult is what a change would do.
type DryRunResult struct {
	Changes  []*kdumgrv1.Change
	Warnings []string
	// Release takes the place of Changes for render_only.
	Release *kdumgrv1.Release
	// Installs is whether there is no release yet. Unchanged is whether a stack or a fleet would leave the release as it is.
	Installs, Unchanged bool
	// Adopts is whether a stack or a fleet would take the release over. LostValues then has the keys of the values that would go.
	Adopts     bool
	LostValues []string
	// Target has the release's namespace.
	Target kdu.Target
}

// dryRun resolves and plans a change as its operation would, and has the cluster validate the writes. It
// takes no lock and stores nothing, not even the chart. member is set if a stack or a fleet asks.
func dryRun[R dryRunRequest](ctx context.Context, s *Service, req R, member *recordv1.Member,
	resolve resolveFunc[R], plan func(*change, context.Context, R) (*connector.DeployPlan, error),
) (DryRunResult, error) {
	target, err := checkRequest(req)
	if err != nil {
		return DryRunResult{}, err
	}
	if req.GetRenderOnly() && !req.GetRevealSecrets() {
		return DryRunResult{}, kdu.FieldErrorf(kdu.InvalidArgument, "render_only", "needs reveal_secrets, because its result is not masked")
	}
	ctx, cancel := context.WithTimeout(ctx, optionsOf(req).Timeout())
	defer cancel()
	r, err := resolve(ctx, req, target)
	if err != nil {
		return DryRunResult{}, kdu.FromContextError(ctx, err, "planning")
	}
	defer r.close()
	c, op, err := s.openDryRun(ctx, r.target, kdu.CredentialsOf(req), member, optionsOf(req))
	if err != nil {
		return DryRunResult{}, kdu.FromContextError(ctx, err, "reading the release")
	}
	if err := c.checkMayChange(); err != nil {
		return DryRunResult{}, err
	}
	if r.chart.Archive != nil {
		c.chart, c.archive = r.chart.Archive.Digest, r.chart.Archive
	}

	deployment, err := plan(c, ctx, req)
	if err != nil {
		return DryRunResult{}, c.release.Reporter.MaskError(kdu.FromContextError(ctx, err, "planning"))
	}
	result := DryRunResult{Installs: !c.release.Installed(), Target: r.target}
	if member != nil && !result.Installs && !belongsTo(c.instanceRecord.GetInstance(), member) {
		result.Adopts, result.LostValues = true, deployment.LostValues()
	}
	switch {
	case req.GetRenderOnly():
		result.Release, err = deployment.Export(ctx, req.GetIncludeAllValues())
	case !result.Installs && c.isUnchangedMember(deployment):
		result.Changes, err = c.planKeptRevision(ctx, deployment, req.GetRevealSecrets())
		result.Unchanged = len(result.Changes) == 0
	default:
		result.Changes, err = deployment.DryRun(ctx, req.GetRevealSecrets())
	}
	if err != nil {
		return DryRunResult{}, c.release.Reporter.MaskError(kdu.FromContextError(ctx, err, "planning"))
	}
	result.Warnings = slices.Concat(r.warnings(), op.Warnings())
	return result, nil
}

// DryRunUninstall returns what an uninstall would delete, and its warnings. member is set if a stack or a fleet asks.
func (s *Service) DryRunUninstall(ctx context.Context, member *recordv1.Member, target kdu.Target) ([]*kdumgrv1.Change, []string, error) {
	c, op, err := s.openDryRun(ctx, target, kdu.ClusterCredentials, member, kdu.Options{})
	if err != nil {
		return nil, nil, err
	}
	if !c.release.Exists() || c.findsForeignRelease() {
		return nil, nil, nil
	}
	if err := c.release.Planner().CheckUnlocked(); err != nil {
		return nil, nil, err
	}
	uninstallation, err := c.release.Planner().Uninstall(ctx, connector.UninstallSpec{})
	if err != nil {
		return nil, nil, err
	}
	changes, err := uninstallation.DryRun()
	return changes, op.Warnings(), err
}

// openDryRun returns a change that has no operation, and a journal that is never saved.
func (s *Service) openDryRun(ctx context.Context, target kdu.Target, credentials kdu.CredentialsID, member *recordv1.Member,
	options kdu.Options,
) (*change, *connector.DryRunOperation, error) {
	c := &change{
		service: s, target: target, credentials: credentials, options: options, member: member,
		journal: &recordv1.Journal{Change: &recordv1.Pass{}},
	}
	op := &connector.DryRunOperation{}
	return c, op, c.read(ctx, op, nil, connector.PrefetchOptions{})
}
