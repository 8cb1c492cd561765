package stack

import (
	"context"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// plan is ApplyStack's dry run. It returns the stack as the request would leave it, with each app's changes.
func (s *Service) plan(ctx context.Context, target kdu.Target, req *kdumgrv1.ApplyStackRequest) (*kdumgrv1.ApplyStackResponse, error) {
	l, stored, err := s.loadLayout(ctx, target, req)
	if err != nil {
		return nil, err
	}
	stack := l.initialStack(stored)
	stack.State = stored.GetState()
	if err := s.planApps(ctx, l); err != nil {
		return nil, err
	}
	if req.GetPrune() {
		if err := s.planPrune(ctx, target, stack, req); err != nil {
			return nil, err
		}
	}
	return &kdumgrv1.ApplyStackResponse{Stack: stack, Warnings: l.crossClusterWarnings()}, nil
}

// planApps plans the init and the apps concurrently, each after its dependencies.
func (s *Service) planApps(ctx context.Context, l *layout) error {
	planned := map[*appSpec]chan struct{}{}
	for _, spec := range l.all() {
		planned[spec] = make(chan struct{})
	}
	plans, ctx := errgroup.WithContext(ctx)
	plans.SetLimit(maxParallelChecks)
	for _, spec := range l.all() {
		plans.Go(func() error {
			defer close(planned[spec])
			// The limit cannot cause a deadlock: dependencies come first in the list, so they have all started.
			for _, dependency := range l.dependenciesOf(spec) {
				<-planned[dependency]
			}
			if err := ctx.Err(); err != nil {
				return err
			}
			return spec.wrapError(s.planApp(ctx, l, spec))
		})
	}
	return plans.Wait()
}

// planApp fills in the outcome, the changes and the warnings of spec.app.
func (s *Service) planApp(ctx context.Context, l *layout, spec *appSpec) error {
	app := spec.app
	upgrade, err := spec.withAddresses(func(from *kdumgrv1.FromApp) (string, error) {
		dependency := l.byName[from.GetApp()].app
		services, err := s.liveServices(ctx, dependency)
		if err != nil && !kdu.Is(err, kdu.InstanceNotFound) {
			return "", err
		}
		return planAddress(app, dependency, from, services)
	})
	if err != nil {
		return err
	}
	plan, err := s.lifecycle.DryRunStackApp(ctx, spec.stackApp, upgrade)
	if err := l.countDownloads(spec, upgrade); err != nil {
		return err
	}
	app.Changes, app.LostValues, app.Warnings = plan.Changes, plan.LostValues, append(app.Warnings, plan.Warnings...)
	dependencyChanges := slices.ContainsFunc(l.dependenciesOf(spec), func(d *appSpec) bool { return d.app.GetOutcome() != unchanged })
	if kdu.Is(err, kdu.KindNotServed) && dependencyChanges {
		// The app stays pending.
		app.Warnings = append(app.Warnings, "this app has no plan yet, because it needs a kind that a dependency may add: "+err.Error())
		return nil
	}
	if err != nil {
		return err
	}
	app.Outcome = deployOutcome(plan.Installs, plan.Unchanged)
	return nil
}

// planAddress returns the JSON value with which to plan one of app's from_app layers: the live address if there
// is one, or a placeholder if the dependency's plan may create it. It adds to app's warnings if the real apply
// may use another value. dependency has been planned, and services are its live Services.
func planAddress(app, dependency *kdumgrv1.StackApp, from *kdumgrv1.FromApp, services []*kdumgrv1.Service) (string, error) {
	value, err := addressIn(services, from)
	mayChange := mayChangeService(dependency, from.GetService())
	switch {
	case err == nil && mayChange:
		app.Warnings = append(app.Warnings, fmt.Sprintf(
			"%s is planned with its present value %s, but the plan of %q changes that Service, and this app would follow the change",
			from.GetKey(), value, from.GetApp()))
		return value, nil
	case err == nil:
		return value, nil
	case mayChange:
		placeholder := placeholderFor(from)
		app.StandIns = append(app.StandIns, from.GetKey())
		app.Warnings = append(app.Warnings, fmt.Sprintf("%s is planned with the placeholder %s, because %q does not have the real value yet",
			from.GetKey(), placeholder, from.GetApp()))
		return placeholder, nil
	case findService(services, from.GetService()) == nil:
		return "", errNoService(from, plannedServiceNames(dependency, services))
	default:
		return "", err
	}
}

// mayChangeService reports whether an app's plan has a change to the named Service, or to any Service if the name
// is empty. It also reports true for an app that could not be planned.
func mayChangeService(app *kdumgrv1.StackApp, name string) bool {
	if app.GetOutcome() == pending {
		return true
	}
	return slices.ContainsFunc(app.GetChanges(), func(change *kdumgrv1.Change) bool {
		return change.GetKind() == "Service" && (name == "" || name == change.GetName())
	})
}

// plannedServiceNames returns the names of the Services that an app would have after its plan, sorted.
func plannedServiceNames(app *kdumgrv1.StackApp, live []*kdumgrv1.Service) []string {
	names := serviceNames(live)
	for _, change := range app.GetChanges() {
		if change.GetKind() != "Service" {
			continue
		}
		names = slices.DeleteFunc(names, func(name string) bool { return name == change.GetName() })
		if change.GetAction() != kdumgrv1.ChangeAction_CHANGE_ACTION_DELETE {
			names = append(names, change.GetName())
		}
	}
	slices.Sort(names)
	return names
}

// planPrune fills in the changes of the apps that the request no longer lists.
func (s *Service) planPrune(ctx context.Context, target kdu.Target, stack *kdumgrv1.Stack, req *kdumgrv1.ApplyStackRequest) error {
	for _, app := range allApps(stack) {
		if !app.GetUnlisted() {
			continue
		}
		if _, err := s.planUninstall(ctx, target, app, req); err != nil {
			return fmt.Errorf("prune app %q: %w", app.GetName(), err)
		}
	}
	return nil
}
