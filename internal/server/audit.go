package server

import (
	"context"

	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/logging"
	"google.golang.org/grpc/peer"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/kdumgr/kdumgr/internal/auth"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// maxAuditValueBytes limits each value that an audit line takes from a request.
const maxAuditValueBytes = 200

// auditedFields are the request fields that an audit line has, in the line's order.
var auditedFields = []protoreflect.Name{"cluster_id", "name", "namespace", "reveal_secrets", "validate_only"}

// setRequest notes the call's request. It copies the audited fields now, because handlers edit their requests.
func (c *call) setRequest(req any) {
	message, ok := req.(proto.Message)
	if !ok {
		return
	}
	c.req, c.auditFields = message, nil
	reflected := message.ProtoReflect()
	for _, name := range auditedFields {
		field := reflected.Descriptor().Fields().ByName(name)
		if field != nil && reflected.Has(field) {
			c.auditFields = append(c.auditFields, string(name), kdu.Shorten(reflected.Get(field).String(), maxAuditValueBytes))
		}
	}
}

// auditAccepted writes a change's audit line as soon as its operation is stored, because the server may die before
// the call ends. It writes nothing if an earlier call with the same request id started the operation.
func (c *call) auditAccepted(ctx context.Context, id kdu.OperationID, earlier bool) {
	c.hasOperation.Store(true)
	if !earlier {
		c.writeAudit(ctx, "ACCEPTED", string(id))
	}
}

// auditEnd runs when the call has ended. It writes an audit line if the call was refused, or if the call is
// an audited one and auditAccepted has not dealt with it.
func (c *call) auditEnd(ctx context.Context, resp any, err error) {
	operationID := c.operationID(resp, err)
	if operationID != "" {
		logging.AddFields(ctx, logging.Fields{"operation", operationID})
	}
	outcome := auditOutcome(ctx, err)
	refused := c.denied || outcome == string(kdu.Unauthenticated) || outcome == string(kdu.TooManyCalls)
	if refused || auth.IsAudited(c.method, c.req) && !c.hasOperation.Load() {
		c.writeAudit(ctx, outcome, operationID)
	}
}

func auditOutcome(ctx context.Context, err error) string {
	switch {
	case err == nil:
		return "OK"
	case ctx.Err() != nil:
		return "CALLER_LEFT"
	default:
		return string(kdu.AsError(err).Reason)
	}
}

// operationID returns the id of the operation that the call's request, error or response names, or "".
func (c *call) operationID(resp any, err error) string {
	if req, ok := c.req.(interface{ GetOperationId() string }); ok {
		return kdu.Shorten(req.GetOperationId(), maxAuditValueBytes)
	}
	if err != nil {
		return string(kdu.AsError(err).OperationID)
	}
	if resp, ok := resp.(interface{ GetOperation() *kdumgrv1.Operation }); ok {
		return resp.GetOperation().GetId()
	}
	return ""
}

func (c *call) writeAudit(ctx context.Context, outcome, operationID string) {
	client, _ := peer.FromContext(ctx)
	fields := []any{"caller", c.caller.Name, "peer", client.Addr.String(), "method", c.method, "outcome", outcome, "operation", operationID}
	c.log.InfoContext(ctx, "audit", append(fields, c.auditFields...)...)
}
