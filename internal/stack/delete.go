package stack

import (
	"context"
	"slices"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/lifecycle"
	"github.com/kdumgr/kdumgr/internal/operation"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// DeleteStack accepts an operation that removes a stack, which runDelete carries out. Deleting a stack
// that does not exist succeeds with a warning.
func (s *Service) DeleteStack(ctx context.Context, req *kdumgrv1.DeleteStackRequest) (*kdumgrv1.DeleteStackResponse, error) {
	target, err := parseTarget(req)
	if err != nil {
		return nil, err
	}
	if err := (kdu.Options{Options: req.GetOptions()}).Check(); err != nil {
		return nil, err
	}
	if req.GetValidateOnly() {
		return s.planDelete(ctx, target, req)
	}
	record, err := s.operations.Submit(ctx, req, target, func(ctx context.Context) (operation.Spec, error) {
		if _, err := s.store.Cluster(ctx, target.Cluster); err != nil {
			return operation.Spec{}, err
		}
		return operation.Spec{Kind: kdumgrv1.OperationKind_OPERATION_KIND_DELETE_STACK, Target: target, Timeout: operationTimeout}, nil
	})
	if err != nil {
		return nil, err
	}
	return &kdumgrv1.DeleteStackResponse{Operation: record.GetOperation(), Stack: resultOf(record, target)}, nil
}

// runDelete is the handler of DeleteStack's operation. It is resumed in the same way as runApply.
func (s *Service) runDelete(ctx context.Context, run *operation.Run) error {
	req := &kdumgrv1.DeleteStackRequest{}
	if err := run.Record.GetRequest().UnmarshalTo(req); err != nil {
		return err
	}
	r := &stackRun{Service: s, run: run, maxParallel: defaultMaxParallel}
	if err := r.begin(ctx, r.markDeleting); err != nil {
		return err
	}
	if r.stack.GetState() == kdumgrv1.StackState_STACK_STATE_DELETED {
		return nil
	}
	// From here on the operation mostly waits, so it gives its worker slot back.
	defer run.ReleaseSlot()()
	failure := r.delete(ctx, req.GetOptions())
	return r.end(ctx, kdumgrv1.StackState_STACK_STATE_DELETED, failure)
}

// delete uninstalls the apps and the init, and then deletes their namespaces and the stack's own.
func (r *stackRun) delete(ctx context.Context, options *kdumgrv1.Options) error {
	apps := allApps(r.stack)
	if err := r.runTasks(ctx, r.uninstallTasks(apps, options)); err != nil {
		return err
	}
	return r.deleteNamespaces(ctx, namespacesToDelete(r.stack), options)
}

// namespacesToDelete returns the namespaces that a delete is left with, once it has removed the stack's apps.
func namespacesToDelete(stack *kdumgrv1.Stack) []kdu.Target {
	return unusedNamespaces(stack, append(namespacesOf(allApps(stack)), ownNamespace(stack)))
}

// markDeleting returns the stack with which a delete begins. If there is no stored stack, the result is deleted already.
func (r *stackRun) markDeleting(stored *kdumgrv1.Stack) *kdumgrv1.Stack {
	if stored == nil {
		absent, warning := absentStack(r.run.Target())
		r.run.Warn(warning)
		return absent
	}
	stored.State, stored.UpdateTime = kdumgrv1.StackState_STACK_STATE_DELETING, timestamppb.Now()
	for _, app := range allApps(stored) {
		app.Outcome, app.Error, app.OperationId = pending, nil, ""
	}
	return stored
}

// absentStack returns the result and the warning of deleting a stack that does not exist.
func absentStack(target kdu.Target) (*kdumgrv1.Stack, string) {
	stack := &kdumgrv1.Stack{ClusterId: string(target.Cluster), Name: target.Name, State: kdumgrv1.StackState_STACK_STATE_DELETED}
	return stack, "there was no " + target.String()
}

// uninstallTasks returns a task for each app, which uninstalls it after the apps that depend on it. The init goes last.
func (r *stackRun) uninstallTasks(apps []*kdumgrv1.StackApp, options *kdumgrv1.Options) []*appTask {
	var tasks []*appTask
	for _, app := range slices.Backward(sortStoredApps(apps)) {
		// An app that has left the request counts as kept until it is pruned.
		if app.GetOutcome() == kept {
			app.Outcome = pending
		}
		task := newAppTask(app, options)
		task.uninstalls = true
		// A cluster that has been reset must not keep the stack from being deleted.
		task.Tolerated = kdu.ClusterNotFound
		task.Submit = func(ctx context.Context) (kdu.OperationID, error) {
			child := lifecycle.Child{Parent: r.run.ID(), StackApp: &recordv1.Member{Stack: stackID(r.run.Target())}}
			return r.lifecycle.SubmitChildUninstall(ctx, child, instanceOf(app), options)
		}
		for _, earlier := range tasks {
			if app == r.stack.GetInit() || slices.Contains(earlier.app.GetDependsOn(), app.GetName()) {
				task.DependsOn = append(task.DependsOn, earlier.Task)
			}
		}
		tasks = append(tasks, task)
	}
	return tasks
}
