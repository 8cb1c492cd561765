package server

import (
	"context"

	"github.com/kdumgr/kdumgr/internal/auth"
	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	"github.com/kdumgr/kdumgr/internal/stack"
	"github.com/kdumgr/kdumgr/internal/store"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

type stackService struct {
	kdumgrv1.UnimplementedStackServiceServer
	stacks *stack.Service
	store  *store.Store
}

func (s stackService) ApplyStack(ctx context.Context, req *kdumgrv1.ApplyStackRequest) (*kdumgrv1.ApplyStackResponse, error) {
	return s.stacks.ApplyStack(ctx, req)
}

func (s stackService) GetStack(ctx context.Context, req *kdumgrv1.GetStackRequest) (*kdumgrv1.GetStackResponse, error) {
	return s.stacks.GetStack(ctx, req)
}

func (s stackService) DeleteStack(ctx context.Context, req *kdumgrv1.DeleteStackRequest) (*kdumgrv1.DeleteStackResponse, error) {
	return s.stacks.DeleteStack(ctx, req)
}

func (s stackService) ListStacks(ctx context.Context, req *kdumgrv1.ListStacksRequest) (*kdumgrv1.ListStacksResponse, error) {
	cluster, err := parseClusterFilter(req.GetClusterId())
	if err != nil {
		return nil, err
	}
	if err := kdu.CheckEnum("state", req.GetState()); err != nil {
		return nil, err
	}
	stacks, next, err := list[store.StackFilter, *recordv1.Stack, *kdumgrv1.Stack]{
		find: s.store.Stacks, item: (*recordv1.Stack).GetStack, key: store.StackKey,
		clusters: func(record *recordv1.Stack) []kdu.ClusterID { return auth.StackClusters(record.GetStack()) },
	}.page(ctx, req, store.StackFilter{Cluster: cluster, State: req.GetState()})
	return &kdumgrv1.ListStacksResponse{Stacks: stacks, NextPageToken: next}, err
}
