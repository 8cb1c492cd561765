package lifecycle

import (
	"cmp"
	"context"
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/monitor"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// A member is an instance that a stack or a fleet keeps as its request says. The functions in this file are what both need.

// makeDeclarative makes an upgrade install a missing release, and keep none of the earlier values.
func makeDeclarative(req *kdumgrv1.UpgradeRequest) {
	req.InstallIfAbsent = true
	req.ValuesPolicy = kdumgrv1.ValuesPolicy_VALUES_POLICY_REPLACE
}

func belongsTo(instance *kdumgrv1.Instance, member *recordv1.Member) bool {
	return instance.GetStack() == member.GetStack() && instance.GetFleet() == member.GetFleet()
}

func ownerKind(member *recordv1.Member) string {
	if member.GetFleet() != "" {
		return "fleet"
	}
	return "stack"
}

// mayChange reports whether a stack or a fleet may change a release that exists. record is empty if the release has none.
func mayChange(member *recordv1.Member, record *recordv1.Instance) bool {
	return belongsTo(record.GetInstance(), member) || member.GetAdopt() && belongsTo(record.GetInstance(), nil)
}

// findsForeignRelease reports whether a member's change, before it starts, finds a release that it may not change.
func (c *change) findsForeignRelease() bool {
	return c.member != nil && !c.forward().started() && c.release.Installed() && !mayChange(c.member, c.instanceRecord)
}

func (c *change) checkMayChange() error {
	if c.findsForeignRelease() {
		return errNotAMember(c.target, c.instanceRecord)
	}
	return nil
}

func errNotAMember(target kdu.Target, record *recordv1.Instance) error {
	owner, advice := "no stack and no fleet", "set adopt to take it over, uninstall it"
	if stack := record.GetInstance().GetStack(); stack != "" {
		owner, advice = "the stack "+stack, "uninstall it"
	}
	if fleet := record.GetInstance().GetFleet(); fleet != "" {
		owner, advice = "the fleet "+fleet, "uninstall it"
	}
	return kdu.FieldErrorf(kdu.NameInUse, "name", "%s already exists, and belongs to %s: %s, or choose another name or namespace",
		target, owner, advice)
}

// warnIfBypassingFleet tells a caller who changes a fleet's site directly how long that lasts.
func (c *change) warnIfBypassingFleet() {
	switch c.run.Record.GetOperation().GetKind() {
	case kdumgrv1.OperationKind_OPERATION_KIND_TEST, kdumgrv1.OperationKind_OPERATION_KIND_HEAL, kdumgrv1.OperationKind_OPERATION_KIND_ADOPT:
	default:
		c.warnOfFleet()
	}
}

func (c *change) warnOfFleet() {
	if fleet := c.instanceRecord.GetInstance().GetFleet(); fleet != "" && c.member == nil {
		c.release.Reporter.Warn(fmt.Sprintf("the instance belongs to the fleet %s, so this change lasts only until the fleet's next revision", fleet))
	}
}

// noteWritesForFleet tells a fleet whether its change may have cut the site off, and whether it proves anything about the revision.
func (c *change) noteWritesForFleet() {
	if record := c.run.Record; c.member.GetFleet() != "" {
		record.Wrote = c.forward().started() && !record.GetOperation().GetUnchanged()
		record.ChangedObjects = c.forward().GetApplied()
	}
}

// isUnchangedMember reports whether a stack or a fleet asks for the chart, values and post-rendering that are deployed.
func (c *change) isUnchangedMember(planned *connector.DeployPlan) bool {
	if c.member == nil || !planned.HasDeployedValues() {
		return false
	}
	wanted, deployed := c.forward().GetRecipe(), inputsOf(c.instanceRecord, c.release.Deployed())
	none := &kdumgrv1.PostRender{}
	return wanted.GetChartDigest() == deployed.GetChartDigest() &&
		wanted.GetEnvironment() == deployed.GetEnvironment() &&
		proto.Equal(cmp.Or(wanted.GetPostRender(), none), cmp.Or(deployed.GetPostRender(), none))
}

// keepDeployedRevision takes the place of deploy for an unchanged member. It writes no revision, but it still
// updates what is outside the manifest, and waits, because what follows a member needs it ready.
func (c *change) keepDeployedRevision(ctx context.Context, planned *connector.DeployPlan) error {
	changes, err := planned.DryRunWithoutRevision(ctx, false)
	if err != nil {
		return err
	}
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
	if len(changes) > 0 {
		c.forward().useExistingRevision(c.release.Deployed())
	} else {
		c.markUnchanged()
	}
	return nil
}

// planKeptRevision is the dry run of keepDeployedRevision. It fails if that would wait for objects that are missing or broken.
func (c *change) planKeptRevision(ctx context.Context, planned *connector.DeployPlan, revealSecrets bool) ([]*kdumgrv1.Change, error) {
	if !c.options.GetSkipWait() && !c.member.GetEnvironment() {
		cluster, err := c.service.connector.Cluster(ctx, c.target.Cluster, c.credentials)
		if err != nil {
			return nil, err
		}
		seen, err := monitor.Check(ctx, cluster, c.instanceRecord)
		if err != nil {
			return nil, err
		}
		if seen.Condition == kdumgrv1.Condition_CONDITION_DEGRADED && !seen.Uncertain && !seen.OnlyScaledToZero {
			return nil, kdu.Errorf(kdu.ObjectFailed, "the release has not changed, and so would stay not ready: %s: call Heal", seen.Message)
		}
	}
	return planned.DryRunWithoutRevision(ctx, revealSecrets)
}
