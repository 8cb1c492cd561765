package lifecycle

import (
	"context"

	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Status reads a release from its cluster, whoever installed it.
func (s *Service) Status(ctx context.Context, req *kdumgrv1.StatusRequest) (*kdumgrv1.StatusResponse, error) {
	f, err := s.find(ctx, req)
	if err != nil {
		return nil, err
	}
	return s.status(ctx, f, req)
}

func (s *Service) status(ctx context.Context, f found, req connector.StatusRequest) (*kdumgrv1.StatusResponse, error) {
	active, err := s.activeOn(ctx, f.target)
	if err != nil {
		return nil, err
	}
	status, newest, err := f.cluster.Status(ctx, f.target, req)
	if kdu.Is(err, kdu.InstanceNotFound) && installs(active) {
		status, err = &kdumgrv1.StatusResponse{Instance: instanceAt(f.target, kdumgrv1.InstanceState_INSTANCE_STATE_PENDING_INSTALL)}, nil
	}
	if err == nil && f.record.GetInstance().GetRevision() != newest.Number {
		// The revision may have been recorded meanwhile.
		f.record, err = s.recordOf(ctx, f.target)
	}
	if err != nil {
		return nil, err
	}
	return withRecords(status, newest, f.record, active), nil
}

// activeOn returns the operation that is changing a target, or nil.
func (s *Service) activeOn(ctx context.Context, target kdu.Target) (*recordv1.Operation, error) {
	active, err := s.store.ActiveOperation(ctx, target)
	if kdu.Is(err, kdu.OperationNotFound) {
		return nil, nil
	}
	return active, err
}

// installs reports whether an operation would install a release that is absent.
func installs(active *recordv1.Operation) bool {
	upgrade := &kdumgrv1.UpgradeRequest{}
	return active.GetOperation().GetKind() == kdumgrv1.OperationKind_OPERATION_KIND_INSTALL ||
		active.GetRequest().UnmarshalTo(upgrade) == nil && upgrade.GetInstallIfAbsent()
}

func withRecords(status *kdumgrv1.StatusResponse, newest connector.RevisionID, record *recordv1.Instance, active *recordv1.Operation) *kdumgrv1.StatusResponse {
	decorate(status.GetInstance(), record, newest)
	// An install has yet to make its record.
	status.Instance.Foreign = status.GetInstance().GetForeign() && active == nil
	status.Operation = active.GetOperation()
	return status
}
