package lifecycle

import (
	"context"
	"slices"

	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// dryRunRequest is a request that has validate_only.
type dryRunRequest interface {
	changeRequest
	GetRevealSecrets() bool
}

// contentDryRunRequest is an install or an upgrade that has validate_only or render_only.
type contentDryRunRequest interface {
	dryRunRequest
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
	// KeptValues is what an upgrade's operation would have in kept_values.
	KeptValues []string
	// Target has the release's namespace.
	Target kdu.Target
}

// previewFunc takes the place of a verb in a dry run. It plans as the verb does, and writes nothing.
type previewFunc[R dryRunRequest] func(*change, context.Context, R) (DryRunResult, error)

// planFunc is the planning that a verb and its dry run share.
type planFunc[R dryRunRequest] func(*change, context.Context, R) (*connector.DeployPlan, error)

// dryRun resolves a request and reads its release as an operation would, and calls preview. It takes no
// lock and stores nothing, not even the chart. member is set if a stack or a fleet asks.
func dryRun[R dryRunRequest](ctx context.Context, s *Service, req R, member *recordv1.Member, resolve resolveFunc[R], preview previewFunc[R],
) (DryRunResult, error) {
	target, err := checkRequest(req)
	if err != nil {
		return DryRunResult{}, err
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
	if r.chart.Archive != nil {
		c.chart, c.archive = r.chart.Archive.Digest, r.chart.Archive
	}
	result, err := preview(c, ctx, req)
	if err != nil {
		return DryRunResult{}, c.release.Reporter.MaskError(kdu.FromContextError(ctx, err, "planning"))
	}
	result.Target, result.Warnings = r.target, slices.Concat(r.warnings(), op.Warnings())
	return result, nil
}

// previewDeployment returns the preview of a verb that deploys whatever it has planned. The cluster validates the writes.
func previewDeployment[R dryRunRequest](plan planFunc[R]) previewFunc[R] {
	return func(c *change, ctx context.Context, req R) (DryRunResult, error) {
		c.warnOfFleet()
		deployment, err := plan(c, ctx, req)
		if err != nil {
			return DryRunResult{}, err
		}
		changes, err := deployment.DryRun(ctx, req.GetRevealSecrets())
		return DryRunResult{Changes: changes}, err
	}
}

// dryRunContent is dryRun for an install or an upgrade.
func dryRunContent[R contentDryRunRequest](ctx context.Context, s *Service, req R, member *recordv1.Member,
	resolve resolveFunc[R], plan planFunc[R],
) (DryRunResult, error) {
	if req.GetRenderOnly() && !req.GetRevealSecrets() {
		return DryRunResult{}, kdu.FieldErrorf(kdu.InvalidArgument, "render_only", "needs reveal_secrets, because its result is not masked")
	}
	return dryRun(ctx, s, req, member, resolve, func(c *change, ctx context.Context, req R) (DryRunResult, error) {
		if err := c.checkMayChange(); err != nil {
			return DryRunResult{}, err
		}
		deployment, err := plan(c, ctx, req)
		if err != nil {
			return DryRunResult{}, err
		}
		return c.previewContent(ctx, req, deployment)
	})
}

func (c *change) previewContent(ctx context.Context, req contentDryRunRequest, deployment *connector.DeployPlan) (DryRunResult, error) {
	result := DryRunResult{Installs: !c.release.Installed(), KeptValues: deployment.KeptValues()}
	if c.member != nil && !result.Installs && !belongsTo(c.instanceRecord.GetInstance(), c.member) {
		result.Adopts, result.LostValues = true, deployment.LostValues()
	}
	var err error
	switch {
	case req.GetRenderOnly():
		result.Release, err = deployment.Export(ctx, req.GetIncludeAllValues())
	case !result.Installs && c.isUnchangedMember(deployment):
		result.Changes, err = c.planKeptRevision(ctx, deployment, req.GetRevealSecrets())
		result.Unchanged = len(result.Changes) == 0
	default:
		c.warnOfFleet()
		result.Changes, err = deployment.DryRun(ctx, req.GetRevealSecrets())
	}
	return result, err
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
