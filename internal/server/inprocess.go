package server

import (
	"cmp"
	"context"
	"io"
	"net"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/memory"
)

// inProcessConn is the console's connection to the API. A call whose context comes from an HTTP request has that request's
// peer, and so the browser's address and client certificate. Call options are ignored.
type inProcessConn struct{ api *api }

func (c inProcessConn) Invoke(ctx context.Context, name string, request, response any, _ ...grpc.CallOption) error {
	stream, err := c.NewStream(ctx, nil, name)
	if err != nil {
		return err
	}
	// If the call has ended already, RecvMsg returns its error.
	_ = stream.SendMsg(request)
	return stream.RecvMsg(response)
}

// NewStream starts a call. As with gRPC, the caller must read until an error or cancel ctx.
func (c inProcessConn) NewStream(ctx context.Context, _ *grpc.StreamDesc, name string, _ ...grpc.CallOption) (grpc.ClientStream, error) {
	m, ok := c.api.methods[name]
	if !ok {
		return nil, status.Errorf(codes.Unimplemented, "unknown method %s", name)
	}
	headers, _ := metadata.FromOutgoingContext(ctx)
	ctx = metadata.NewIncomingContext(metadata.NewOutgoingContext(ctx, nil), headers)
	if _, ok := peer.FromContext(ctx); !ok {
		ctx = peer.NewContext(ctx, &peer.Peer{Addr: &net.UnixAddr{Name: "console"}})
	}
	ctx, cancel := context.WithCancel(ctx)
	call := &inProcessCall{
		ctx: ctx, singleResponse: !m.IsServerStream, requests: make(chan proto.Message), responses: make(chan proto.Message),
		began: make(chan struct{}), ended: make(chan struct{}),
	}
	go func() {
		defer close(call.ended)
		defer cancel()
		defer context.AfterFunc(c.api.closing, cancel)()
		call.err = c.api.serve(ctx, m, call)
	}()
	return call, nil
}

// inProcessCall is both ends of a call: the client's grpc.ClientStream, and the server's transport. Each message is copied,
// because handlers edit their requests and may keep their responses.
type inProcessCall struct {
	ctx                 context.Context
	singleResponse      bool
	requests, responses chan proto.Message
	closeRequests       sync.Once

	// began is closed when the handler sends its header or its first response.
	began chan struct{}
	begin sync.Once
	// ended is closed once err is set.
	ended chan struct{}
	err   error
}

func (c *inProcessCall) receive(ctx context.Context, reservation *memory.Reservation, request proto.Message, options receiveOptions) error {
	select {
	case sent, ok := <-c.requests:
		if !ok {
			return io.EOF
		}
		if err := reserveMessage(ctx, reservation, kdu.Bytes(proto.Size(sent)), options); err != nil {
			return err
		}
		proto.Merge(request, sent)
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (c *inProcessCall) sendHeader() error {
	c.begin.Do(func() { close(c.began) })
	return nil
}

func (c *inProcessCall) send(response proto.Message) error {
	_ = c.sendHeader()
	select {
	case c.responses <- proto.Clone(response):
		return nil
	case <-c.ctx.Done():
		return status.FromContextError(c.ctx.Err()).Err()
	}
}

func (c *inProcessCall) Context() context.Context { return c.ctx }
func (*inProcessCall) Trailer() metadata.MD       { return nil }

// Header waits as gRPC's does, and returns nil if the call has ended without a header.
func (c *inProcessCall) Header() (metadata.MD, error) {
	select {
	case <-c.began:
	case <-c.ended:
	}
	select {
	case <-c.began:
		return metadata.MD{}, nil
	default:
		return nil, nil
	}
}

func (c *inProcessCall) CloseSend() error {
	c.closeRequests.Do(func() { close(c.requests) })
	return nil
}

// SendMsg leaves the error of an ended call to RecvMsg, as gRPC does.
func (c *inProcessCall) SendMsg(request any) error {
	select {
	case c.requests <- proto.Clone(request.(proto.Message)):
	case <-c.ended:
		if c.singleResponse {
			return io.EOF
		}
	}
	return nil
}

func (c *inProcessCall) RecvMsg(response any) error {
	select {
	case sent := <-c.responses:
		proto.Reset(response.(proto.Message))
		proto.Merge(response.(proto.Message), sent)
		if !c.singleResponse {
			return nil
		}
		<-c.ended
		return c.err
	case <-c.ended:
		return cmp.Or(c.err, io.EOF)
	}
}
