package lifecycle

import (
	"cmp"
	"context"

	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// plannedRequest is one that may be only planned.
type plannedRequest interface {
	changeRequest
	contentRequest
	GetRevealSecrets() bool
}

// validate plans a change as its operation would, and has the cluster check it. It takes no lock and
// writes nothing, not even the chart. place completes the target.
func (s *Service) validate(ctx context.Context, req plannedRequest, place placer, plan func(*change) planner) ([]*kdumgrv1.Change, []string, error) {
	target, err := kdu.ParseTarget(req)
	if err := cmp.Or(err, optionsOf(req).Check()); err != nil {
		return nil, nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, optionsOf(req).Timeout())
	defer cancel()
	view, run := s.catalog.For(target.Cluster), connector.NewDryRun()
	chart, err := place(ctx, view, &target)
	if err != nil {
		return nil, nil, kdu.Stopped(ctx, err, "planning")
	}
	c := &change{service: s, target: target, journal: run.Journal(), options: optionsOf(req), archive: chart.Archive}
	if err := c.read(ctx, run); err != nil {
		return nil, nil, kdu.Stopped(ctx, err, "reading the release")
	}
	p, err := plan(c)(ctx)
	var changes []*kdumgrv1.Change
	if err == nil {
		changes, err = p.Rehearse(ctx, req.GetRevealSecrets())
	}
	if err != nil {
		return nil, nil, c.release.Mask(kdu.Stopped(ctx, err, "planning"))
	}
	return changes, append(view.Warnings, run.Warnings()...), nil
}
