package server

import (
	"context"
	"maps"
	"slices"

	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/logging"
	"google.golang.org/grpc/peer"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/kdumgr/kdumgr/internal/auth"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// accepted writes a change's line as soon as its operation is recorded: the call may never end.
func (v *visit) accepted(ctx context.Context, id kdu.OperationID, earlier bool) {
	if v.operated.Store(true); !earlier {
		v.write(ctx, "ACCEPTED", string(id))
	}
}

// audit writes the line of a refusal, of a secret's disclosure, and of a change that has no operation.
func (v *visit) audit(ctx context.Context, resp any, err error) {
	outcome, id := "OK", ""
	if err != nil {
		told := kdu.AsError(err)
		if outcome, id = string(told.Reason), string(told.OperationID); ctx.Err() != nil {
			outcome = "CALLER_LEFT"
		}
	} else if operated, ok := resp.(interface{ GetOperation() *kdumgrv1.Operation }); ok {
		id = operated.GetOperation().GetId()
	}
	if byID, ok := v.req.(interface{ GetOperationId() string }); ok {
		id = kdu.Shorten(byID.GetOperationId(), 200)
	}
	if id != "" {
		logging.AddFields(ctx, logging.Fields{"operation", id})
	}
	refused := v.barred || slices.Contains([]kdu.Reason{kdu.Unauthenticated, kdu.TooManyCalls}, kdu.Reason(outcome))
	reveals := v.req != nil && rules[v.method].raisedBy(v.req) == auth.Admin
	if refused || (rules[v.method].changes || reveals) && !v.operated.Load() {
		v.write(ctx, outcome, id)
	}
}

func (v *visit) write(ctx context.Context, outcome, operation string) {
	from, _ := peer.FromContext(ctx)
	fields := []any{"caller", v.caller.Name, "peer", from.Addr.String(), "method", v.method, "outcome", outcome, "operation", operation}
	for _, name := range slices.Sorted(maps.Keys(v.target)) {
		fields = append(fields, string(name), v.target[name])
	}
	v.log.InfoContext(ctx, "audit", fields...)
}

// read takes the call's request. What the audit line has of it is copied now, as handlers change it.
func (v *visit) read(req any) {
	if v.req, _ = req.(proto.Message); v.req == nil {
		return
	}
	message := v.req.ProtoReflect()
	v.target = map[protoreflect.Name]string{}
	for _, name := range []protoreflect.Name{"cluster_id", "namespace", "name", "validate_only", "reveal_secrets"} {
		if field := message.Descriptor().Fields().ByName(name); field != nil && message.Has(field) {
			v.target[name] = kdu.Shorten(message.Get(field).String(), 200)
		}
	}
}
