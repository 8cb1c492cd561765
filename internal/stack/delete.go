package stack

import (
	"cmp"
	"context"
	"slices"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/lifecycle"
	"github.com/kdumgr/kdumgr/internal/operation"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// DeleteStack removes a stack. One that is absent counts as removed.
func (s *Service) DeleteStack(ctx context.Context, req *kdumgrv1.DeleteStackRequest) (*kdumgrv1.DeleteStackResponse, error) {
	target, err := targetOf(req)
	if err := cmp.Or(err, kdu.Options{Options: req.GetOptions()}.Check()); err != nil {
		return nil, err
	}
	op, stack, err := s.submit(ctx, kdumgrv1.OperationKind_OPERATION_KIND_DELETE_STACK, req, target, func(context.Context) ([]string, error) { return nil, nil })
	return &kdumgrv1.DeleteStackResponse{Operation: op, Stack: stack}, err
}

func (s *Service) delete(ctx context.Context, run *operation.Run) error {
	req := &kdumgrv1.DeleteStackRequest{}
	if err := run.Record.GetRequest().UnmarshalTo(req); err != nil {
		return err
	}
	w := &work{Service: s, run: run, width: defaultWidth}
	err := w.begin(ctx, func(recorded *kdumgrv1.Stack) *kdumgrv1.Stack {
		if recorded == nil {
			run.Warn("there was no " + run.Target().String())
			return &kdumgrv1.Stack{ClusterId: string(run.Target().Cluster), Name: run.Target().Name, State: kdumgrv1.StackState_STACK_STATE_DELETED}
		}
		recorded.State, recorded.UpdateTime = kdumgrv1.StackState_STACK_STATE_DELETING, timestamppb.Now()
		for _, app := range everyApp(recorded) {
			app.Outcome, app.Error, app.OperationId = pending, nil, ""
		}
		return recorded
	})
	if err != nil || w.stack.GetNamespace() == "" {
		return err
	}
	defer run.ReleaseSlot()()
	return w.end(ctx, kdumgrv1.StackState_STACK_STATE_DELETED, w.remove(ctx, everyApp(w.stack), req.GetOptions(), true))
}

// remove uninstalls apps, dependants first and the environment last, and deletes the namespaces that
// only they had. With all, the stack's own goes too.
func (w *work) remove(ctx context.Context, apps []*kdumgrv1.StackApp, options *kdumgrv1.Options, all bool) error {
	if err := w.runAll(ctx, w.removals(apps, options), nil); err != nil {
		return err
	}
	placeOf := func(app *kdumgrv1.StackApp) kdu.Target {
		return kdu.Target{Cluster: kdu.ClusterID(app.GetClusterId()), Namespace: app.GetNamespace()}
	}
	vacant := map[kdu.Target]bool{}
	for _, app := range apps {
		vacant[placeOf(app)] = true
	}
	vacant[kdu.Target{Cluster: w.run.Target().Cluster, Namespace: w.stack.GetNamespace()}] = all
	for _, app := range everyApp(w.stack) {
		if app.GetOutcome() != removed {
			vacant[placeOf(app)] = false
		}
	}
	// Kubernetes takes some seconds for each, however little is in it.
	var group errgroup.Group
	group.SetLimit(max(w.width, 32))
	for place, empty := range vacant {
		if empty {
			group.Go(func() error {
				return w.lifecycle.DeleteStackNamespace(ctx, w.run, place, idOf(w.run.Target()), options)
			})
		}
	}
	return group.Wait()
}

// removals returns a task for each app, which follows those of its dependants.
func (w *work) removals(apps []*kdumgrv1.StackApp, options *kdumgrv1.Options) (tasks []*task) {
	for _, app := range slices.Backward(dependenciesFirst(apps)) {
		if app.GetOutcome() == kept {
			app.Outcome = pending
		}
		t := &task{app: app, removes: true, timeout: kdu.Options{Options: options}.Timeout()}
		t.submit = func(ctx context.Context, child lifecycle.Child) (kdu.OperationID, error) {
			child.Member = &recordv1.Member{Stack: idOf(w.run.Target())}
			return w.lifecycle.SubmitChildUninstall(ctx, child, kdu.TargetOf(app), options)
		}
		for _, earlier := range tasks {
			if app == w.stack.GetInit() || slices.Contains(earlier.app.GetDependsOn(), app.GetName()) {
				t.after = append(t.after, earlier)
			}
		}
		tasks = append(tasks, t)
	}
	return tasks
}

// dependenciesFirst keeps the apps' order as far as it can. Apps that left the list at different times
// may form a cycle, whose last dependency is ignored.
func dependenciesFirst(apps []*kdumgrv1.StackApp) (ordered []*kdumgrv1.StackApp) {
	seen := map[*kdumgrv1.StackApp]bool{}
	var place func(*kdumgrv1.StackApp)
	place = func(app *kdumgrv1.StackApp) {
		if seen[app] {
			return
		}
		seen[app] = true
		for _, other := range apps {
			if slices.Contains(app.GetDependsOn(), other.GetName()) {
				place(other)
			}
		}
		ordered = append(ordered, app)
	}
	for _, app := range apps {
		place(app)
	}
	return ordered
}
