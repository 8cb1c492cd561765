package lifecycle

import (
	"context"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Status reads a release from its cluster, whoever installed it.
func (s *Service) Status(ctx context.Context, req *kdumgrv1.StatusRequest) (*kdumgrv1.StatusResponse, error) {
	target, err := kdu.ParseTarget(req)
	if err != nil {
		return nil, err
	}
	target, cluster, err := s.locate(ctx, target)
	if err != nil {
		return nil, err
	}
	active, err := s.store.ActiveOperation(ctx, target)
	if err != nil && !kdu.Is(err, kdu.OperationNotFound) {
		return nil, err
	}
	status, newest, err := cluster.Status(ctx, target, req)
	if kdu.Is(err, kdu.InstanceNotFound) && active.GetOperation().GetKind() == kdumgrv1.OperationKind_OPERATION_KIND_INSTALL {
		// The install has not written its revision yet.
		status, err = &kdumgrv1.StatusResponse{Instance: instanceAt(target, kdumgrv1.InstanceState_INSTANCE_STATE_PENDING_INSTALL)}, nil
	}
	if err != nil {
		return nil, err
	}
	record, err := s.recordOf(ctx, target)
	if err != nil {
		return nil, err
	}
	decorate(status.Instance, record, newest)
	status.Operation = active.GetOperation()
	return status, nil
}
