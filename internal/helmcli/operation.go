package helmcli

import (
	"context"

	"github.com/kdumgr/kdumgr/internal/client"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// operationResponse is the response of a call that starts an operation.
type operationResponse interface {
	GetOperation() *kdumgrv1.Operation
}

// runOperation starts an operation, and returns the call's response or error once the operation has ended. send must
// use the same request id each time. The wait is a stream with heartbeats, because a proxy would end one long, silent call.
func runOperation[Resp operationResponse](ctx context.Context, c cluster, send func(async bool) (Resp, error)) (Resp, error) {
	var none Resp
	accepted, err := send(true)
	if err != nil {
		return none, err
	}
	err = c.FollowOperation(ctx, accepted.GetOperation().GetId(), func(*kdumgrv1.WatchOperationResponse) {})
	// If the server only refuses the stream, as it does at its limit of streams, the next call waits instead.
	if err != nil && client.ErrorInfo(err) == nil {
		return none, err
	}
	return send(false)
}
