package stack

import (
	"cmp"
	"context"
	"slices"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/lifecycle"
	"github.com/kdumgr/kdumgr/internal/operation"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// defaultWidth is how many apps are changed at a time.
const defaultWidth = 8

// ApplyStack makes a stack what the request says.
func (s *Service) ApplyStack(ctx context.Context, req *kdumgrv1.ApplyStackRequest) (*kdumgrv1.ApplyStackResponse, error) {
	target, err := targetOf(req)
	if err != nil {
		return nil, err
	}
	resp := &kdumgrv1.ApplyStackResponse{}
	if req.GetValidateOnly() {
		resp.Stack, resp.Warnings, err = s.plan(ctx, target, req)
		return resp, err
	}
	resp.Operation, resp.Stack, err = s.submit(ctx, kdumgrv1.OperationKind_OPERATION_KIND_APPLY_STACK, req, target,
		func(ctx context.Context) ([]string, error) { return s.admit(ctx, target, req) })
	return resp, err
}

func (s *Service) apply(ctx context.Context, run *operation.Run) error {
	req := &kdumgrv1.ApplyStackRequest{}
	if err := run.Record.GetRequest().UnmarshalTo(req); err != nil {
		return err
	}
	l, err := layOut(run.Target(), req)
	if err != nil {
		return err
	}
	w := &work{Service: s, run: run, width: cmp.Or(int(req.GetMaxParallel()), defaultWidth), maxFailures: int(req.GetMaxFailures())}
	if err := w.begin(ctx, l.stack); err != nil {
		return err
	}
	defer run.ReleaseSlot()()
	if !req.GetOptions().GetSkipCreateNamespace() {
		err = s.lifecycle.CreateStackNamespace(ctx, run, l.namespace, idOf(l.target), req.GetOptions())
	}
	err = w.runAll(ctx, w.deployments(l), err)
	if err == nil && req.GetPrune() {
		err = w.remove(ctx, slices.DeleteFunc(everyApp(w.stack), func(app *kdumgrv1.StackApp) bool { return !app.GetUnlisted() }), req.GetOptions(), false)
	}
	return w.end(ctx, kdumgrv1.StackState_STACK_STATE_APPLIED, err)
}

// deployments returns a task for the environment, and for each app one that follows it and the app's dependencies.
func (w *work) deployments(l *layout) (tasks []*task) {
	apps, byMember := everyApp(w.stack), map[*member]*task{}
	for _, m := range l.members() {
		t := &task{app: apps[slices.IndexFunc(apps, func(app *kdumgrv1.StackApp) bool { return kdu.TargetOf(app) == m.target() })]}
		t.timeout = kdu.Options{Options: m.change.GetOptions()}.Timeout()
		t.submit = func(ctx context.Context, child lifecycle.Child) (kdu.OperationID, error) {
			change, err := m.filled(func(from *kdumgrv1.FromApp) (string, error) { return w.addressIn(ctx, l.byName[from.GetApp()], from) })
			if err != nil {
				return "", err
			}
			child.Member = m.claim
			return w.lifecycle.SubmitStackApp(ctx, child, change)
		}
		for _, before := range l.before(m) {
			t.after = append(t.after, byMember[before])
		}
		tasks, byMember[m] = append(tasks, t), t
	}
	return tasks
}
