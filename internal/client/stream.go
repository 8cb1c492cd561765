package client

import (
	"context"
	"errors"
	"io"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/durationpb"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// heartbeatInterval is far below any usual timeout of a proxy. A heartbeat costs only a few bytes.
const heartbeatInterval = 2 * time.Second

// StreamMethod is a method of the generated clients that streams its responses.
type StreamMethod[Req proto.Message, Resp any] func(context.Context, Req, ...grpc.CallOption) (grpc.ServerStreamingClient[Resp], error)

// Receive calls handle with each response of a stream. It asks for heartbeats, and does not pass them on.
// If the server becomes unavailable or a proxy ends the stream, Receive opens it again with the next result of request.
func Receive[Req proto.Message, Resp any](
	ctx context.Context, c *Client, open StreamMethod[Req, Resp], request func() Req, handle func(*Resp) error,
) error {
	return c.Retry(ctx, func(answered func()) error { return receiveOnce(ctx, open, request(), answered, handle) })
}

// receiveAll returns all the responses of a stream that cannot be resumed, and so starts anew after it breaks.
func receiveAll[Req proto.Message, Resp any](ctx context.Context, c *Client, open StreamMethod[Req, Resp], req Req) ([]*Resp, error) {
	var all []*Resp
	// A response does not restart Retry's timeout. A proxy that always ends the stream too early would be tried for ever.
	answered := func() { c.serverAnswered.Store(true) }
	err := c.Retry(ctx, func(func()) error {
		all = nil
		return receiveOnce(ctx, open, req, answered, func(resp *Resp) error {
			all = append(all, resp)
			return nil
		})
	})
	return all, err
}

// receiveOnce opens a stream and reads it to its end. It calls answered for each message, even a heartbeat.
func receiveOnce[Req proto.Message, Resp any](
	ctx context.Context, open StreamMethod[Req, Resp], req Req, answered func(), handle func(*Resp) error,
) error {
	fields := req.ProtoReflect().Descriptor().Fields()
	req.ProtoReflect().Set(fields.ByName("heartbeat_interval"), protoreflect.ValueOfMessage(durationpb.New(heartbeatInterval).ProtoReflect()))
	stream, err := open(ctx, req)
	if err != nil {
		return err
	}
	for {
		resp, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		answered()
		if message, ok := any(resp).(interface{ GetHeartbeat() bool }); ok && message.GetHeartbeat() {
			continue
		}
		if err := handle(resp); err != nil {
			return err
		}
	}
}

// FollowOperation calls handle with each response of an operation's watch until the operation ends.
// It passes each event once, also across reconnections.
func (c *Client) FollowOperation(ctx context.Context, id string, handle func(*kdumgrv1.WatchOperationResponse)) error {
	req := &kdumgrv1.WatchOperationRequest{OperationId: id}
	return Receive(ctx, c, c.WatchOperation, func() *kdumgrv1.WatchOperationRequest { return proto.CloneOf(req) },
		func(resp *kdumgrv1.WatchOperationResponse) error {
			req.AfterEvent = max(req.GetAfterEvent(), resp.GetEvent().GetNumber())
			handle(resp)
			return nil
		})
}

// FollowEvents calls handle with each event after the request's cursor. It passes each event once, also across reconnections.
// Without a cursor, an event is lost if it is recorded while the stream reconnects before its first event.
func (c *Client) FollowEvents(ctx context.Context, req *kdumgrv1.WatchEventsRequest, handle func(*kdumgrv1.WatchEventsResponse) error) error {
	next := proto.CloneOf(req)
	return Receive(ctx, c, c.WatchEvents, func() *kdumgrv1.WatchEventsRequest { return proto.CloneOf(next) },
		func(resp *kdumgrv1.WatchEventsResponse) error {
			next.AfterCursor = resp.GetEvent().GetCursor()
			return handle(resp)
		})
}
