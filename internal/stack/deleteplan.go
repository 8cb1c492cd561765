package stack

import (
	"context"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/lifecycle"
	"github.com/kdumgr/kdumgr/internal/operation"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// planDelete is DeleteStack's dry run. It returns the stack with each app's changes, and the namespaces that would go.
func (s *Service) planDelete(ctx context.Context, target kdu.Target, req *kdumgrv1.DeleteStackRequest) (*kdumgrv1.DeleteStackResponse, error) {
	if err := operation.CheckRequestID(req); err != nil {
		return nil, err
	}
	if _, err := s.store.Cluster(ctx, target.Cluster); err != nil {
		return nil, err
	}
	stack, err := s.storedStack(ctx, target)
	if err != nil {
		return nil, err
	}
	if stack == nil {
		absent, warning := absentStack(target)
		return &kdumgrv1.DeleteStackResponse{Stack: absent, Warnings: []string{warning}}, nil
	}

	uninstalls, err := planEach(ctx, allApps(stack), func(ctx context.Context, app *kdumgrv1.StackApp) (lifecycle.PlannedUninstall, error) {
		planned, err := s.planUninstall(ctx, target, app, req)
		if err != nil {
			return planned, fmt.Errorf("app %q: %w", app.GetName(), err)
		}
		return planned, nil
	})
	if err != nil {
		return nil, err
	}
	namespaces, err := planEach(ctx, namespacesToDelete(stack), func(ctx context.Context, namespace kdu.Target) (lifecycle.DryRunResult, error) {
		ctx, cancel := context.WithTimeout(ctx, kdu.Options{Options: req.GetOptions()}.Timeout())
		defer cancel()
		isElsewhere := func(planned lifecycle.PlannedUninstall) bool { return planned.Target.Cluster != namespace.Cluster }
		return s.lifecycle.DryRunDeleteStackNamespace(ctx, namespace, stackID(target), slices.DeleteFunc(slices.Clone(uninstalls), isElsewhere))
	})
	if err != nil {
		return nil, err
	}
	resp := &kdumgrv1.DeleteStackResponse{Stack: stack}
	for _, result := range namespaces {
		resp.Changes, resp.Warnings = append(resp.Changes, result.Changes...), append(resp.Warnings, result.Warnings...)
	}
	return resp, nil
}

// planEach plans the items concurrently, and returns the plans in the items' order.
func planEach[Item, Plan any](ctx context.Context, items []Item, plan func(context.Context, Item) (Plan, error)) ([]Plan, error) {
	plans := make([]Plan, len(items))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(maxParallelChecks)
	for i, item := range items {
		group.Go(func() (err error) {
			plans[i], err = plan(ctx, item)
			return err
		})
	}
	return plans, group.Wait()
}

// uninstallingRequest is a delete, or an apply that prunes.
type uninstallingRequest interface {
	GetOptions() *kdumgrv1.Options
	GetRevealSecrets() bool
}

// planUninstall is the dry run of one of uninstallTasks. It fills in the app's outcome, changes and warnings. The result is
// empty if the app's release would stay.
func (s *Service) planUninstall(ctx context.Context, stack kdu.Target, app *kdumgrv1.StackApp, req uninstallingRequest,
) (lifecycle.PlannedUninstall, error) {
	member := &recordv1.Member{Stack: stackID(stack)}
	result, err := s.lifecycle.DryRunChildUninstall(ctx, member, instanceOf(app), req.GetOptions(), req.GetRevealSecrets())
	if kdu.Is(err, kdu.ClusterNotFound) {
		result, err = lifecycle.DryRunResult{Unchanged: true, Warnings: []string{clusterGoneWarning}}, nil
	}
	if err != nil {
		return lifecycle.PlannedUninstall{}, err
	}
	app.Outcome, app.Error, app.OperationId = removed, nil, ""
	app.Changes, app.Warnings = result.Changes, result.Warnings
	if result.Unchanged {
		return lifecycle.PlannedUninstall{}, nil
	}
	return lifecycle.PlannedUninstall{Target: instanceOf(app), Changes: result.Changes}, nil
}
