package stack

import (
	"context"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// GetStack returns a stack with the progress of its active operation or, if there is none, as its last operation left it.
func (s *Service) GetStack(ctx context.Context, req *kdumgrv1.GetStackRequest) (*kdumgrv1.GetStackResponse, error) {
	target, err := parseTarget(req)
	if err != nil {
		return nil, err
	}
	active, err := s.store.ActiveOperation(ctx, target)
	if err != nil && !kdu.Is(err, kdu.OperationNotFound) {
		return nil, err
	}
	op := active.GetOperation()
	if active.GetStack() != nil {
		return &kdumgrv1.GetStackResponse{Stack: active.GetStack(), Operation: op}, nil
	}

	stored, err := s.store.Stack(ctx, target)
	if kdu.Is(err, kdu.StackNotFound) && op.GetKind() == kdumgrv1.OperationKind_OPERATION_KIND_APPLY_STACK {
		// The stack's first apply has been accepted, and has not begun yet.
		stack := &kdumgrv1.Stack{ClusterId: string(target.Cluster), Name: target.Name, State: kdumgrv1.StackState_STACK_STATE_APPLYING}
		return &kdumgrv1.GetStackResponse{Stack: stack, Operation: op}, nil
	}
	if err != nil {
		return nil, err
	}
	return &kdumgrv1.GetStackResponse{Stack: stored.GetStack(), Operation: op}, nil
}
