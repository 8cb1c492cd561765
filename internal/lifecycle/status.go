package lifecycle

import (
	"cmp"
	"context"

	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Status reads a release from its cluster, whoever installed it.
func (s *Service) Status(ctx context.Context, req *kdumgrv1.StatusRequest) (*kdumgrv1.StatusResponse, error) {
	found, err := s.locateForRead(ctx, req)
	if err != nil {
		return nil, err
	}
	return s.status(ctx, found, req)
}

func (s *Service) status(ctx context.Context, found located, req connector.StatusRequest) (*kdumgrv1.StatusResponse, error) {
	active, err := s.activeOperation(ctx, found.target)
	if err != nil {
		return nil, err
	}
	refreshes := found.record.GetInstance() != nil && active == nil
	report, err := found.cluster.Status(ctx, found.target, req, refreshes)
	var observed *kdumgrv1.Observed
	if refreshes {
		observed = s.refresh(ctx, found, report.Observation, err)
	}
	status, newest := report.Status, report.Newest
	if kdu.Is(err, kdu.InstanceNotFound) && mayInstall(active) {
		// The install has not written its revision yet.
		pending := instanceWithoutRevision(found.target, kdumgrv1.InstanceState_INSTANCE_STATE_PENDING_INSTALL)
		status = &kdumgrv1.StatusResponse{Instance: pending}
	} else if err != nil {
		return nil, err
	}
	if found.record.GetInstance().GetRevision() != newest.Number {
		// An operation may have saved the record since it was read.
		found.record, err = s.recordOf(ctx, found.target)
		if err != nil {
			return nil, err
		}
	}
	addStoredState(status, newest, found.record, active)
	status.Instance.Observed = cmp.Or(observed, found.record.GetInstance().GetObserved())
	return status, nil
}

// addStoredState completes a status with the instance's record and its active operation, which may be nil.
func addStoredState(status *kdumgrv1.StatusResponse, newest connector.RevisionID, record *recordv1.Instance, active *recordv1.Operation) {
	addRecordFields(status.GetInstance(), record, newest)
	if active != nil {
		// An install may not have saved its record yet.
		status.Instance.Foreign = false
		status.Operation = active.GetOperation()
	}
}

// GetLogs sends what an instance's containers have logged.
func (s *Service) GetLogs(ctx context.Context, req *kdumgrv1.GetLogsRequest, send func(*kdumgrv1.GetLogsResponse) error) error {
	if req.GetTail() < 0 {
		return kdu.FieldErrorf(kdu.InvalidArgument, "tail", "%d is negative: leave it out for all lines", req.GetTail())
	}
	if after := req.GetAfterTime(); after != nil && !after.IsValid() {
		return kdu.FieldErrorf(kdu.InvalidArgument, "after_time", "is not a valid time between the years 1 and 9999")
	}
	for container, last := range req.GetResumeAfter() {
		if !last.IsValid() {
			return kdu.FieldErrorf(kdu.InvalidArgument, "resume_after", "the time of %.200q is not valid: use that of its last line", container)
		}
	}
	return s.operations.UntilShutdown(ctx, func(ctx context.Context) error {
		found, err := s.locateForRead(ctx, req)
		if err != nil {
			return err
		}
		return found.cluster.Logs(ctx, found.target, req, send)
	})
}
