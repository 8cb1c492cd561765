package server

import (
	"context"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/lifecycle"
	"github.com/kdumgr/kdumgr/internal/monitor"
	"github.com/kdumgr/kdumgr/internal/store"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

type kduService struct {
	kdumgrv1.UnimplementedKDUServiceServer
	lifecycle *lifecycle.Service
	monitor   *monitor.Monitor
}

func (s kduService) Install(ctx context.Context, req *kdumgrv1.InstallRequest) (*kdumgrv1.InstallResponse, error) {
	return s.lifecycle.Install(ctx, req)
}

func (s kduService) Status(ctx context.Context, req *kdumgrv1.StatusRequest) (*kdumgrv1.StatusResponse, error) {
	return s.lifecycle.Status(ctx, req)
}

func (s kduService) Upgrade(ctx context.Context, req *kdumgrv1.UpgradeRequest) (*kdumgrv1.UpgradeResponse, error) {
	return s.lifecycle.Upgrade(ctx, req)
}

func (s kduService) Uninstall(ctx context.Context, req *kdumgrv1.UninstallRequest) (*kdumgrv1.UninstallResponse, error) {
	return s.lifecycle.Uninstall(ctx, req)
}

func (s kduService) ListInstances(ctx context.Context, req *kdumgrv1.ListInstancesRequest) (*kdumgrv1.ListInstancesResponse, error) {
	target, err := parseTargetFilter(req)
	if err != nil {
		return nil, err
	}
	if err := kdu.CheckLabels(req.GetLabels()); err != nil {
		return nil, err
	}
	if err := kdu.CheckEnum("state", req.GetState()); err != nil {
		return nil, err
	}
	records := store.InstanceFilter{Target: target, State: req.GetState(), ChartName: req.GetChartName(), Labels: req.GetLabels()}
	if records.Search, err = store.ParseSearch(req.GetSearch()); err != nil {
		return nil, err
	}
	filter := monitor.Filter{Records: records, Conditions: req.GetConditions(), Drifted: req.Drifted, ClusterSelector: req.GetClusterSelector()}
	found, err := s.monitor.NewList(ctx, filter)
	if err != nil {
		return nil, err
	}
	instances, next, err := list[string, *kdumgrv1.Instance, *kdumgrv1.Instance]{
		find: func(ctx context.Context, _ string, page store.Page) ([]*kdumgrv1.Instance, error) {
			return found.Candidates(ctx, page)
		},
		matches:  found.Matches,
		clusters: func(instance *kdumgrv1.Instance) []kdu.ClusterID { return clusterList(instance.GetClusterId()) },
		item:     identity[*kdumgrv1.Instance],
		key:      instanceKey,
	}.page(ctx, req, filter.String())
	return &kdumgrv1.ListInstancesResponse{Instances: instances, NextPageToken: next}, err
}

func (s kduService) Rollback(ctx context.Context, req *kdumgrv1.RollbackRequest) (*kdumgrv1.RollbackResponse, error) {
	return s.lifecycle.Rollback(ctx, req)
}

func (s kduService) GetValues(ctx context.Context, req *kdumgrv1.GetValuesRequest) (*kdumgrv1.GetValuesResponse, error) {
	return s.lifecycle.GetValues(ctx, req)
}

func (s kduService) GetRelease(ctx context.Context, req *kdumgrv1.GetReleaseRequest) (*kdumgrv1.GetReleaseResponse, error) {
	return s.lifecycle.GetRelease(ctx, req)
}

func (s kduService) Scale(ctx context.Context, req *kdumgrv1.ScaleRequest) (*kdumgrv1.ScaleResponse, error) {
	return s.lifecycle.Scale(ctx, req)
}

func (s kduService) GetScale(ctx context.Context, req *kdumgrv1.GetScaleRequest) (*kdumgrv1.GetScaleResponse, error) {
	return s.lifecycle.GetScale(ctx, req)
}

func (s kduService) Heal(ctx context.Context, req *kdumgrv1.HealRequest) (*kdumgrv1.HealResponse, error) {
	return s.lifecycle.Heal(ctx, req)
}

func (s kduService) Test(ctx context.Context, req *kdumgrv1.TestRequest) (*kdumgrv1.TestResponse, error) {
	return s.lifecycle.Test(ctx, req)
}

func (s kduService) Adopt(ctx context.Context, req *kdumgrv1.AdoptRequest) (*kdumgrv1.AdoptResponse, error) {
	return s.lifecycle.Adopt(ctx, req)
}

func (s kduService) WatchStatus(req *kdumgrv1.WatchStatusRequest, stream kdumgrv1.KDUService_WatchStatusServer) error {
	return withHeartbeats(req, stream, &kdumgrv1.WatchStatusResponse{Heartbeat: true}, s.lifecycle.WatchStatus)
}

func (s kduService) GetLogs(req *kdumgrv1.GetLogsRequest, stream kdumgrv1.KDUService_GetLogsServer) error {
	return withHeartbeats(req, stream, &kdumgrv1.GetLogsResponse{Heartbeat: true}, s.lifecycle.GetLogs)
}

func (s kduService) History(ctx context.Context, req *kdumgrv1.HistoryRequest) (*kdumgrv1.HistoryResponse, error) {
	revisions, next, err := list[kdu.Target, *kdumgrv1.Instance, *kdumgrv1.Instance]{
		find: func(ctx context.Context, _ kdu.Target, page store.Page) ([]*kdumgrv1.Instance, error) {
			return s.lifecycle.History(ctx, req, page)
		},
		item: identity[*kdumgrv1.Instance],
		key:  func(revision *kdumgrv1.Instance) string { return lifecycle.RevisionKey(revision.GetRevision()) },
	}.page(ctx, req, kdu.TargetOf(req))
	return &kdumgrv1.HistoryResponse{Revisions: revisions, NextPageToken: next}, err
}
