package server

import (
	"cmp"
	"context"

	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	"github.com/kdumgr/kdumgr/internal/store"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

type operationService struct {
	kdumgrv1.UnimplementedOperationServiceServer
	store *store.Store
}

func (s operationService) GetOperation(ctx context.Context, req *kdumgrv1.GetOperationRequest) (*kdumgrv1.GetOperationResponse, error) {
	id, err := kdu.ParseOperationID(req.GetOperationId())
	if err != nil {
		return nil, err
	}
	record, err := s.store.Operation(ctx, id)
	return &kdumgrv1.GetOperationResponse{Operation: record.GetOperation()}, err
}

func (s operationService) ListOperations(ctx context.Context, req *kdumgrv1.ListOperationsRequest) (*kdumgrv1.ListOperationsResponse, error) {
	target, err := targetFilter(req)
	if err := cmp.Or(err, kdu.CheckEnum("kind", req.GetKind()), kdu.CheckEnum("state", req.GetState())); err != nil {
		return nil, err
	}
	operations, next, err := list[store.OperationFilter, *recordv1.Operation, *kdumgrv1.Operation]{
		find: s.store.Operations,
		item: (*recordv1.Operation).GetOperation,
		key:  (*kdumgrv1.Operation).GetId,
	}.page(ctx, req, store.OperationFilter{Target: target, Kind: req.GetKind(), State: req.GetState()})
	return &kdumgrv1.ListOperationsResponse{Operations: operations, NextPageToken: next}, err
}
