package lifecycle

import (
	"context"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/operation"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Child says which operation starts another. The parent's id serves as the child's request id. A request
// id counts for one instance, so each instance gets one child, however often the parent is resumed.
type Child struct {
	Parent kdu.OperationID
	// StackApp is set if the parent is a stack's operation.
	StackApp *recordv1.Member
}

// SubmitChildUninstall has the uninstall of an instance accepted as a child operation, and returns its id.
func (s *Service) SubmitChildUninstall(ctx context.Context, child Child, target kdu.Target, options *kdumgrv1.Options,
) (kdu.OperationID, error) {
	req := &kdumgrv1.UninstallRequest{
		ClusterId: string(target.Cluster), Namespace: target.Namespace, Name: target.Name,
		Options: options, RequestId: string(child.Parent), Async: true,
	}
	resolve := func(ctx context.Context, _ *kdumgrv1.UninstallRequest, target kdu.Target) (resolved, error) {
		_, err := s.store.Cluster(ctx, target.Cluster)
		return resolved{target: target}, err
	}
	return submitChild(ctx, s, child, kdumgrv1.OperationKind_OPERATION_KIND_UNINSTALL, req, resolve)
}

// submitChild returns the id of a child that is accepted now, or was accepted before the parent was resumed.
func submitChild[R changeRequest](ctx context.Context, s *Service, child Child, kind kdumgrv1.OperationKind, req R, resolve resolveFunc[R],
) (kdu.OperationID, error) {
	record, err := submitSpec(ctx, s, operation.Spec{Kind: kind, Parent: child.Parent, Member: child.StackApp}, req, resolve)
	if kdu.Is(err, kdu.RequestIDReused) {
		// The earlier request may differ from this one, if an address from another app has changed since.
		return kdu.AsError(err).OperationID, nil
	}
	return kdu.OperationID(record.GetOperation().GetId()), err
}

// FindChild returns the id of a parent's child for an instance, or "" if the parent has none.
func (s *Service) FindChild(ctx context.Context, parent kdu.OperationID, target kdu.Target) (kdu.OperationID, error) {
	return s.operations.FindByRequestID(ctx, string(parent), target)
}
