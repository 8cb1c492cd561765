package server

import (
	"context"
	"slices"

	"github.com/kdumgr/kdumgr/internal/auth"
	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/operation"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	"github.com/kdumgr/kdumgr/internal/store"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

type operationService struct {
	kdumgrv1.UnimplementedOperationServiceServer
	runner *operation.Runner
	store  *store.Store
}

func (s operationService) GetOperation(ctx context.Context, req *kdumgrv1.GetOperationRequest) (*kdumgrv1.GetOperationResponse, error) {
	id, err := kdu.ParseOperationID(req.GetOperationId())
	if err != nil {
		return nil, err
	}
	record, err := s.store.Operation(ctx, id)
	return &kdumgrv1.GetOperationResponse{Operation: record.GetOperation()}, err
}

func (s operationService) ListOperations(ctx context.Context, req *kdumgrv1.ListOperationsRequest,
) (*kdumgrv1.ListOperationsResponse, error) {
	target, err := parseTargetFilter(req)
	if err != nil {
		return nil, err
	}
	if err := kdu.CheckEnum("kind", req.GetKind()); err != nil {
		return nil, err
	}
	if err := kdu.CheckEnum("state", req.GetState()); err != nil {
		return nil, err
	}
	filter := store.OperationFilter{Target: target, Kind: req.GetKind(), State: req.GetState(), Caller: req.GetCaller()}
	if filter.Since, err = parseTime("since_time", req.GetSinceTime()); err != nil {
		return nil, err
	}
	if filter.Until, err = parseTime("until_time", req.GetUntilTime()); err != nil {
		return nil, err
	}
	operations, next, err := list[store.OperationFilter, *recordv1.Operation, *kdumgrv1.Operation]{
		find:     s.store.Operations,
		clusters: auth.OperationClusters,
		item:     (*recordv1.Operation).GetOperation,
		key:      (*kdumgrv1.Operation).GetId,
	}.page(ctx, req, filter)
	return &kdumgrv1.ListOperationsResponse{Operations: operations, NextPageToken: next}, err
}

func (s operationService) WatchOperation(req *kdumgrv1.WatchOperationRequest, stream kdumgrv1.OperationService_WatchOperationServer) error {
	return withHeartbeats(req, stream, &kdumgrv1.WatchOperationResponse{Heartbeat: true}, s.sendEvents)
}

func (s operationService) sendEvents(
	ctx context.Context, req *kdumgrv1.WatchOperationRequest, send func(*kdumgrv1.WatchOperationResponse) error,
) error {
	id, err := kdu.ParseOperationID(req.GetOperationId())
	if err != nil {
		return err
	}
	lastSent := req.GetAfterEvent()
	return s.runner.Watch(ctx, id, func(record *recordv1.Operation) error {
		op := record.GetOperation()
		unsent := slices.DeleteFunc(record.GetEvents(), func(event *kdumgrv1.OperationEvent) bool { return event.GetNumber() <= lastSent })
		if len(unsent) == 0 && op.GetEndTime() != nil {
			return send(&kdumgrv1.WatchOperationResponse{Operation: op})
		}
		for i, event := range unsent {
			resp := &kdumgrv1.WatchOperationResponse{Event: event}
			// Only the last response has the operation, so a client that stops at the operation's end has had all the events.
			if i == len(unsent)-1 {
				resp.Operation = op
			}
			if err := send(resp); err != nil {
				return err
			}
			lastSent = event.GetNumber()
		}
		return nil
	})
}

func (s operationService) CancelOperation(ctx context.Context, req *kdumgrv1.CancelOperationRequest,
) (*kdumgrv1.CancelOperationResponse, error) {
	id, err := kdu.ParseOperationID(req.GetOperationId())
	if err != nil {
		return nil, err
	}
	record, err := s.runner.Cancel(ctx, id, req.GetSkipUndo())
	return &kdumgrv1.CancelOperationResponse{Operation: record.GetOperation()}, err
}
