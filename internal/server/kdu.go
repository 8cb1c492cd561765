package server

import (
	"cmp"
	"context"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/lifecycle"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	"github.com/kdumgr/kdumgr/internal/store"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

type kduService struct {
	kdumgrv1.UnimplementedKDUServiceServer
	lifecycle *lifecycle.Service
	store     *store.Store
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
	target, err := targetFilter(req)
	if err := cmp.Or(err, kdu.CheckLabels(req.GetLabels()), kdu.CheckEnum("state", req.GetState())); err != nil {
		return nil, err
	}
	instances, next, err := list[store.InstanceFilter, *recordv1.Instance, *kdumgrv1.Instance]{
		find: s.store.Instances,
		item: (*recordv1.Instance).GetInstance,
		key:  func(instance *kdumgrv1.Instance) string { return kdu.TargetOf(instance).Key() },
	}.page(ctx, req, store.InstanceFilter{Target: target, State: req.GetState(), ChartName: req.GetChartName(), Labels: req.GetLabels()})
	return &kdumgrv1.ListInstancesResponse{Instances: instances, NextPageToken: next}, err
}
