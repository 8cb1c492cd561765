package stack

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// plan returns a stack as a request would leave it, with each app's changes. It writes nothing.
func (s *Service) plan(ctx context.Context, target kdu.Target, req *kdumgrv1.ApplyStackRequest) (*kdumgrv1.Stack, []string, error) {
	if _, err := s.store.Cluster(ctx, target.Cluster); err != nil {
		return nil, nil, err
	}
	l, recorded, err := s.prepare(ctx, target, req)
	if err != nil {
		return nil, nil, err
	}
	stack := l.stack(recorded)
	stack.State = recorded.GetState()
	planned := map[*member]chan struct{}{}
	for _, m := range l.members() {
		planned[m] = make(chan struct{})
	}
	group, planning := errgroup.WithContext(ctx)
	group.SetLimit(admitWidth)
	for _, m := range l.members() {
		group.Go(func() error {
			defer close(planned[m])
			// They have all been started, as they come first.
			for _, before := range l.before(m) {
				<-planned[before]
			}
			if err := planning.Err(); err != nil {
				return err
			}
			return kdu.InParentField(m.field, s.planMember(planning, l, m))
		})
	}
	if err := group.Wait(); err != nil {
		return nil, nil, err
	}
	for _, app := range everyApp(stack) {
		if app.GetUnlisted() && req.GetPrune() {
			app.Outcome = removed
			if app.Changes, app.Warnings, err = s.lifecycle.DryRunUninstall(ctx, &recordv1.Member{Stack: idOf(target)}, kdu.TargetOf(app)); err != nil {
				return nil, nil, fmt.Errorf("prune %s: %w", app.GetName(), err)
			}
		}
	}
	return stack, l.remoteAddresses(), nil
}

func (s *Service) planMember(ctx context.Context, l *layout, m *member) error {
	app := m.app
	change, err := m.filled(func(from *kdumgrv1.FromApp) (string, error) {
		dependency := l.byName[from.GetApp()]
		text, err := s.addressIn(ctx, dependency, from)
		if !kdu.Is(err, kdu.InstanceNotFound) && !kdu.Is(err, kdu.AddressNotFound) {
			if mayBring(dependency.app, from.GetService()) {
				app.Warnings = append(app.Warnings, fmt.Sprintf("%s is %s for now, but the plan of %q changes that Service, and this app would follow", from.GetKey(), text, from.GetApp()))
			}
			return text, err
		}
		if !mayBring(dependency.app, from.GetService()) {
			return "", kdu.Errorf(kdu.AddressNotFound, "the plan of %q does not bring what it takes from the Service %.80q: %v", from.GetApp(), from.GetService(), err)
		}
		text, err = standIn(from)
		app.StandIns = append(app.StandIns, from.GetKey())
		app.Warnings = append(app.Warnings, fmt.Sprintf("%s is %s, a stand-in for what %q does not have yet", from.GetKey(), text, from.GetApp()))
		return text, err
	})
	if err != nil {
		return err
	}
	p, err := s.lifecycle.DryRunStackApp(ctx, m.claim, change)
	app.Outcome, app.Changes, app.Warnings = outcomeOf(p.Installs, p.Unchanged), p.Changes, append(app.Warnings, p.Warnings...)
	if kdu.Is(err, kdu.KindNotServed) && slices.ContainsFunc(l.before(m), func(before *member) bool { return before.app.GetOutcome() != unchanged }) {
		app.Outcome, app.Warnings = pending, append(app.Warnings, "it has no plan, as it needs a kind that an earlier app may bring: "+err.Error())
		return nil
	}
	return err
}

// mayBring reports whether an app's plan creates or changes a Service, or is not known.
func mayBring(app *kdumgrv1.StackApp, service string) bool {
	return app.GetOutcome() == pending || slices.ContainsFunc(app.GetChanges(), func(change *kdumgrv1.Change) bool {
		return change.GetKind() == "Service" && cmp.Or(service, change.GetName()) == change.GetName()
	})
}
