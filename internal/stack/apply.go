package stack

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/lease"
	"github.com/kdumgr/kdumgr/internal/lifecycle"
	"github.com/kdumgr/kdumgr/internal/operation"
	"github.com/kdumgr/kdumgr/internal/operation/group"
	"github.com/kdumgr/kdumgr/internal/retry"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// ApplyStack installs or upgrades a stack's apps so that they match the request. It checks the request and
// fetches the charts, and then accepts an operation, which runApply carries out.
func (s *Service) ApplyStack(ctx context.Context, req *kdumgrv1.ApplyStackRequest) (*kdumgrv1.ApplyStackResponse, error) {
	target, err := parseTarget(req)
	if err != nil {
		return nil, err
	}
	if err := operation.CheckRequestID(req); err != nil {
		return nil, err
	}
	if req.GetValidateOnly() {
		return s.plan(ctx, target, req)
	}
	record, err := s.operations.Submit(ctx, req, target, func(ctx context.Context) (operation.Spec, error) {
		hold := s.lifecycle.NewChartHold()
		warnings, err := s.resolve(ctx, target, req, hold)
		if err != nil {
			hold.Drop(ctx)
			return operation.Spec{}, err
		}
		return operation.Spec{
			Kind: kdumgrv1.OperationKind_OPERATION_KIND_APPLY_STACK, Target: target, Timeout: operationTimeout, Warnings: warnings,
			ChartHold: hold.Name(), OnRefused: func() { hold.Drop(ctx) },
		}, nil
	})
	if err != nil {
		return nil, err
	}
	return &kdumgrv1.ApplyStackResponse{Operation: record.GetOperation(), Stack: resultOf(record, target)}, nil
}

// runApply is the handler of ApplyStack's operation. If the server dies, another server calls it again,
// and it continues from the apps' outcomes in the operation's record.
func (s *Service) runApply(ctx context.Context, run *operation.Run) error {
	req := &kdumgrv1.ApplyStackRequest{}
	if err := run.Record.GetRequest().UnmarshalTo(req); err != nil {
		return err
	}
	l, err := newLayout(run.Target(), req)
	if err != nil {
		return err
	}
	r := &stackRun{
		Service: s, run: run, maxParallel: cmp.Or(int(req.GetMaxParallel()), defaultMaxParallel), maxFailures: int(req.GetMaxFailures()),
		charts: kdu.ChartsOfStack(req),
	}
	if err := r.keepCharts(ctx); err != nil {
		return err
	}
	if err := r.begin(ctx, l.initialStack); err != nil {
		return err
	}
	// From here on the operation mostly waits, so it gives its worker slot back.
	defer run.ReleaseSlot()()
	failure := r.apply(ctx, l, req)
	return r.end(ctx, kdumgrv1.StackState_STACK_STATE_APPLIED, failure)
}

// keepCharts ends the request's hold on its charts. An accepted stack needs them, even if it is cancelled.
func (r *stackRun) keepCharts(ctx context.Context) error {
	ctx, cancel := lease.Detach(ctx, time.Time{})
	defer cancel()
	keep := func(ctx context.Context) error {
		return r.lifecycle.KeepCharts(ctx, r.run.Record.GetChartHold(), r.charts)
	}
	if err := retry.WhileStoreUnavailable(ctx, keep); err != nil {
		return kdu.FromContextError(ctx, err, "storing the charts")
	}
	r.run.Record.ChartHold = ""
	return nil
}

// apply creates the stack's namespace, deploys the init and the apps, and prunes the apps that the request no longer lists.
func (r *stackRun) apply(ctx context.Context, l *layout, req *kdumgrv1.ApplyStackRequest) error {
	tasks := r.deployTasks(l)
	if !req.GetOptions().GetSkipCreateNamespace() {
		if err := r.lifecycle.CreateStackNamespace(ctx, r.run, l.namespace, stackID(l.target), req.GetOptions()); err != nil {
			return r.abortTasks(ctx, tasks, err)
		}
	}
	if err := r.runTasks(ctx, tasks); err != nil {
		return err
	}
	if !req.GetPrune() {
		return nil
	}
	unlisted := slices.DeleteFunc(allApps(r.stack), func(app *kdumgrv1.StackApp) bool { return !app.GetUnlisted() })
	if err := r.runTasks(ctx, r.uninstallTasks(unlisted, req.GetOptions())); err != nil {
		return err
	}
	namespaces := unusedNamespaces(r.stack, namespacesOf(unlisted))
	// The stack's own namespace stays for as long as the stack does.
	namespaces = slices.DeleteFunc(namespaces, func(namespace kdu.Target) bool { return namespace == ownNamespace(r.stack) })
	return r.deleteNamespaces(ctx, namespaces, req.GetOptions())
}

// deployTasks returns a task for the init and for each app, which installs or upgrades its instance.
func (r *stackRun) deployTasks(l *layout) []*appTask {
	apps := map[kdu.Target]*kdumgrv1.StackApp{}
	for _, app := range allApps(r.stack) {
		apps[instanceOf(app)] = app
	}
	var tasks []*appTask
	bySpec := map[*appSpec]*group.Task{}
	for _, spec := range l.all() {
		task := newAppTask(apps[spec.target()], spec.upgrade.GetOptions())
		task.Submit = func(ctx context.Context) (kdu.OperationID, error) { return r.submitDeploy(ctx, l, spec) }
		for _, dependency := range l.dependenciesOf(spec) {
			task.DependsOn = append(task.DependsOn, bySpec[dependency])
		}
		tasks = append(tasks, task)
		bySpec[spec] = task.Task
	}
	return tasks
}

// submitDeploy reads the addresses that an app takes from its dependencies, and submits the app's child operation.
func (r *stackRun) submitDeploy(ctx context.Context, l *layout, spec *appSpec) (kdu.OperationID, error) {
	upgrade, err := spec.withAddresses(func(from *kdumgrv1.FromApp) (string, error) {
		return r.liveAddress(ctx, l.byName[from.GetApp()], from)
	})
	if err != nil {
		return "", err
	}
	return r.lifecycle.SubmitStackApp(ctx, lifecycle.Child{Parent: r.run.ID(), StackApp: spec.stackApp}, upgrade)
}
