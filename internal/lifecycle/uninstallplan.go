package lifecycle

import (
	"context"

	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// The functions in this file are the dry runs of those in uninstall.go and namespace.go.

// DryRunChildUninstall returns what the uninstall that a stack, a fleet or a reset starts would do. member is nil for a reset.
func (s *Service) DryRunChildUninstall(ctx context.Context, member *recordv1.Member, target kdu.Target, options *kdumgrv1.Options,
	revealSecrets bool,
) (DryRunResult, error) {
	req := &kdumgrv1.UninstallRequest{
		ClusterId: string(target.Cluster), Namespace: target.Namespace, Name: target.Name, Options: options, RevealSecrets: revealSecrets,
	}
	resolve := func(context.Context, *kdumgrv1.UninstallRequest, kdu.Target) (resolved, error) {
		return resolved{target: target}, nil
	}
	return dryRun(ctx, s, req, member, resolve, (*change).previewRemoval)
}

// DryRunUninstall returns the changes and the warnings of DryRunChildUninstall with the default options.
func (s *Service) DryRunUninstall(ctx context.Context, member *recordv1.Member, target kdu.Target) ([]*kdumgrv1.Change, []string, error) {
	result, err := s.DryRunChildUninstall(ctx, member, target, nil, false)
	return result.Changes, result.Warnings, err
}

// previewUninstall is uninstall's dry run.
func (c *change) previewUninstall(ctx context.Context, req *kdumgrv1.UninstallRequest) (DryRunResult, error) {
	c.warnOfFleet()
	result, err := c.previewRemoval(ctx, req)
	if err != nil || !c.deletesNamespace(req) {
		return result, err
	}
	deletion := connector.NamespaceDeletion{InUse: c.service.namespaceInUse(c.target)}
	changes, err := c.release.DryRunDeleteNamespace(ctx, deletion, []connector.PlannedUninstall{{Target: c.target, Changes: result.Changes}})
	result.Changes = append(result.Changes, changes...)
	return result, err
}

// previewRemoval is uninstallIfPresent's dry run.
func (c *change) previewRemoval(ctx context.Context, req *kdumgrv1.UninstallRequest) (DryRunResult, error) {
	if c.findsForeignRelease() {
		c.warnOfForeignRelease()
		return DryRunResult{Unchanged: true}, nil
	}
	var result DryRunResult
	if c.release.Exists() {
		if err := c.checkMayUninstall(req); err != nil {
			return result, err
		}
		plan, err := c.planUninstall(ctx, c.forward())
		if err != nil {
			return result, err
		}
		if result.Changes, err = plan.DryRun(ctx, req.GetRevealSecrets()); err != nil {
			return result, err
		}
	} else {
		c.warnOfAbsentRelease()
	}
	if !c.hadOtherPullSecrets(nil) {
		return result, nil
	}
	dropped, err := c.release.DryRunDropPullSecrets(ctx, req.GetRevealSecrets())
	result.Changes = append(result.Changes, dropped...)
	return result, err
}

// PlannedUninstall is an instance with the changes of its uninstall's dry run.
type PlannedUninstall = connector.PlannedUninstall

// DryRunDeleteStackNamespace returns what DeleteStackNamespace would do after the planned uninstalls.
func (s *Service) DryRunDeleteStackNamespace(ctx context.Context, target kdu.Target, stack string, after []PlannedUninstall,
) (DryRunResult, error) {
	cluster, err := s.connector.Cluster(ctx, target.Cluster, kdu.ClusterCredentials)
	if kdu.Is(err, kdu.ClusterNotFound) {
		return DryRunResult{}, nil
	}
	if err != nil {
		return DryRunResult{}, err
	}
	op := &connector.DryRunOperation{}
	deletion := connector.NamespaceDeletion{Stack: stack, InUse: s.namespaceInUse(target)}
	changes, err := cluster.DryRunDeleteNamespace(ctx, connector.OpenRequest{Target: target, Operation: op}, deletion, after)
	return DryRunResult{Changes: changes, Warnings: op.Warnings()}, kdu.FromContextError(ctx, err, "planning")
}
