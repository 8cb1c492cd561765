// Package stack brings up and tears down an environment and its apps. A stack's operation orders them,
// and runs each as a child operation of package lifecycle.
package stack

import (
	"cmp"
	"context"
	"time"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/lifecycle"
	"github.com/kdumgr/kdumgr/internal/operation"
	"github.com/kdumgr/kdumgr/internal/store"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// stackTime only ends what would never end: each child has its own timeout.
const stackTime = 7 * 24 * time.Hour

// Service manages stacks. It is safe for concurrent use.
type Service struct {
	lifecycle  *lifecycle.Service
	operations *operation.Runner
	store      *store.Store
}

// New adds the handlers of stacks to a service that has not started.
func New(instances *lifecycle.Service, records *store.Store, runner *operation.Runner) *Service {
	s := &Service{lifecycle: instances, operations: runner, store: records}
	s.operations.Handle(kdumgrv1.OperationKind_OPERATION_KIND_APPLY_STACK, s.apply)
	s.operations.Handle(kdumgrv1.OperationKind_OPERATION_KIND_DELETE_STACK, s.delete)
	return s
}

// named is a request that names a stack.
type named interface {
	GetClusterId() string
	GetName() string
}

func targetOf(req named) (kdu.Target, error) {
	cluster, err := kdu.ParseClusterID(req.GetClusterId())
	if req.GetName() == "" {
		err = cmp.Or(err, error(kdu.FieldErrorf(kdu.InvalidArgument, "name", "is required")))
	}
	return kdu.StackTarget(cluster, req.GetName()), cmp.Or(err, kdu.CheckName(req.GetName()))
}

// idOf is how instances and namespaces name their stack.
func idOf(target kdu.Target) string { return string(target.Cluster) + "/" + target.Name }

// recorded returns a stack as its last operation left it, or nil.
func (s *Service) recorded(ctx context.Context, target kdu.Target) (*kdumgrv1.Stack, error) {
	record, err := s.store.Stack(ctx, target)
	if kdu.Is(err, kdu.StackNotFound) {
		return nil, nil
	}
	return record.GetStack(), err
}

// GetStack returns a stack as far as its operation has come, or as the last one left it.
func (s *Service) GetStack(ctx context.Context, req *kdumgrv1.GetStackRequest) (*kdumgrv1.GetStackResponse, error) {
	target, err := targetOf(req)
	if err != nil {
		return nil, err
	}
	active, err := s.store.ActiveOperation(ctx, target)
	if err != nil && !kdu.Is(err, kdu.OperationNotFound) {
		return nil, err
	}
	resp := &kdumgrv1.GetStackResponse{Stack: active.GetStack(), Operation: active.GetOperation()}
	if resp.GetStack() != nil {
		return resp, nil
	}
	record, err := s.store.Stack(ctx, target)
	if kdu.Is(err, kdu.StackNotFound) && active.GetOperation().GetKind() == kdumgrv1.OperationKind_OPERATION_KIND_APPLY_STACK {
		resp.Stack = &kdumgrv1.Stack{ClusterId: string(target.Cluster), Name: target.Name, State: kdumgrv1.StackState_STACK_STATE_APPLYING}
		return resp, nil
	}
	resp.Stack = record.GetStack()
	return resp, err
}

// submit runs a stack's operation, or joins the one that the same request began.
func (s *Service) submit(ctx context.Context, kind kdumgrv1.OperationKind, req operation.Request, target kdu.Target, check func(context.Context) (warnings []string, err error),
) (*kdumgrv1.Operation, *kdumgrv1.Stack, error) {
	record, err := s.operations.Submit(ctx, req, target, func(ctx context.Context) (spec operation.Spec, err error) {
		spec = operation.Spec{Kind: kind, Target: target, Timeout: stackTime}
		if _, err = s.store.Cluster(ctx, target.Cluster); err == nil {
			spec.Warnings, err = check(ctx)
		}
		return spec, err
	})
	return record.GetOperation(), cmp.Or(record.GetStack(), &kdumgrv1.Stack{ClusterId: string(target.Cluster), Name: target.Name}), err
}
