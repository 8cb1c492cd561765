package lifecycle

import (
	"cmp"
	"context"
	"slices"

	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// plannedRequest is one that may be only planned.
type plannedRequest interface {
	changeRequest
	contentRequest
	GetRevealSecrets() bool
}

// DryRunResult is what a change would come to.
type DryRunResult struct {
	Changes  []*kdumgrv1.Change
	Warnings []string
	// Installs is whether there is no release yet, and Unchanged whether a stack would leave it as it is.
	Installs, Unchanged bool
}

// validate plans a change as its operation would, and has the cluster check it. It takes no lock and
// writes nothing, not even the chart. member is set for a stack's.
func (s *Service) validate(ctx context.Context, member *recordv1.Member, req plannedRequest, place placer, plan func(*change) planner) (DryRunResult, error) {
	target, err := kdu.ParseTarget(req)
	if err := cmp.Or(err, optionsOf(req).Check()); err != nil {
		return DryRunResult{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, optionsOf(req).Timeout())
	defer cancel()
	view, run := s.catalog.For(target.Cluster), connector.NewDryRun()
	chart, err := place(ctx, view, &target)
	if err != nil {
		return DryRunResult{}, kdu.FromContextError(ctx, err, "planning")
	}
	c := &change{service: s, target: target, member: member, journal: run.Journal(), options: optionsOf(req), archive: chart.Archive}
	if err := c.read(ctx, run); err != nil {
		return DryRunResult{}, kdu.FromContextError(ctx, err, "reading the release")
	}
	if err := c.checkMember(); err != nil {
		return DryRunResult{}, err
	}
	planned := DryRunResult{Installs: c.release.Absent()}
	p, err := plan(c)(ctx)
	if planned.Unchanged = err == nil && !planned.Installs && c.sameAsDeployed(p); err == nil && !planned.Unchanged {
		planned.Changes, err = p.Rehearse(ctx, req.GetRevealSecrets())
	}
	if err != nil {
		return DryRunResult{}, c.release.Mask(kdu.FromContextError(ctx, err, "planning"))
	}
	planned.Warnings = slices.Concat(view.Warnings, run.Warnings())
	return planned, nil
}

// DryRunUninstall plans an uninstall, for a stack or with no member for none.
func (s *Service) DryRunUninstall(ctx context.Context, member *recordv1.Member, target kdu.Target) ([]*kdumgrv1.Change, []string, error) {
	run := connector.NewDryRun()
	c := &change{service: s, target: target, member: member, journal: run.Journal()}
	if err := c.read(ctx, run); err != nil || !c.release.Exists() || c.isStranger() {
		return nil, nil, err
	}
	removal, err := c.release.PlanRemoval(ctx, c.journal.GetChange())
	if err := cmp.Or(c.release.CheckUnlocked(), err); err != nil {
		return nil, nil, err
	}
	changes, err := removal.Rehearse()
	return changes, run.Warnings(), err
}
