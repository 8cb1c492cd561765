package server

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding"
	grpcproto "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/memory"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// gRPC reads a whole message before any interceptor sees it. The code in this file reads messages in its place, so that it can
// reserve their memory once their length is known. Until then, flow control holds the client back.

const (
	// streamWindow is how much a client may send of a message that has no memory yet.
	streamWindow = 256 * kdu.KiB
	// connectionWindow only limits the bytes on their way.
	connectionWindow = 16 * kdu.MiB
	// messageCopies is about how many copies of a message exist while it is decoded and checked.
	messageCopies = 3
	// maxCompression is the best ratio that gzip reaches.
	maxCompression = 1032
	// receiveTimeout is how long a client may take to send a large message, or the next chunk of an upload.
	receiveTimeout = 2 * time.Minute
)

// messageSource has the methods with which gRPC itself reads from a call's transport stream. They are not a part of its
// documented API, so every call in the tests checks that they are still there.
type messageSource interface {
	ReadMessageHeader([]byte) error
	Read(length int) (mem.BufferSlice, error)
	RecvCompress() string
}

// budgetedRegistrar registers services whose requests count towards the memory budget.
type budgetedRegistrar struct {
	server grpc.ServiceRegistrar
	pool   *memory.Pool
	log    *slog.Logger
	// measuring counts the calls that end before the interceptors have seen them.
	measuring telemetryInterceptor
	// authenticating tells whether the caller of a large request is known, before any memory is reserved for the request.
	authenticating *authInterceptor
}

func (r budgetedRegistrar) RegisterService(service *grpc.ServiceDesc, implementation any) {
	budgeted := *service
	budgeted.Methods = slices.Clone(service.Methods)
	for i, method := range service.Methods {
		budgeted.Methods[i].Handler = r.unary("/"+service.ServiceName+"/"+method.MethodName, method.Handler)
	}
	r.server.RegisterService(&budgeted, implementation)
}

// unary keeps a request's memory until the call ends, or its operation is accepted and no longer has the chart.
func (r budgetedRegistrar) unary(method string, handler grpc.MethodHandler) grpc.MethodHandler {
	return func(server any, ctx context.Context, _ func(any) error, interceptor grpc.UnaryServerInterceptor) (any, error) {
		reservation := r.pool.NewReservation()
		defer reservation.Release()
		var request proto.Message
		decode := func(message any) error {
			request, _ = message.(proto.Message)
			err := receive(ctx, reservation, message, receiveOptions{authenticate: func() error {
				return (&call{authInterceptor: r.authenticating}).authenticate(ctx)
			}})
			if kdu.Is(err, kdu.Unauthenticated) {
				// The interceptors refuse the call, and write its audit line.
				return nil
			}
			if errors.Is(err, io.EOF) {
				return status.Error(codes.Internal, "the call has no request")
			}
			if err = toStatus(ctx, r.log, err); err != nil {
				_, end := r.measuring.start(ctx, method)
				end(err)
			}
			return err
		}
		onAccepted := func(_ kdu.OperationID, repeated bool) {
			if repeated {
				proto.Reset(request)
			}
			reservation.Release()
		}
		return handler(server, kdu.WithOnAccepted(ctx, onAccepted), decode, interceptor)
	}
}

// budgetStreams returns an interceptor that keeps the memory of each message until the next is read.
func budgetStreams(pool *memory.Pool) grpc.StreamServerInterceptor {
	return func(server any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
		reservation := pool.NewReservation()
		defer reservation.Release()
		return handler(server, budgetedStream{stream, reservation, info.FullMethod == kdumgrv1.ChartService_UploadChart_FullMethodName})
	}
}

type budgetedStream struct {
	grpc.ServerStream
	reservation *memory.Reservation
	// isUpload is set for a stream that has one of the server's temporary files, which an idle client must not keep.
	isUpload bool
}

func (s budgetedStream) RecvMsg(message any) error {
	s.reservation.Release()
	// A stream has been authenticated before it reads.
	return receive(s.Context(), s.reservation, message, receiveOptions{isUpload: s.isUpload, authenticate: func() error { return nil }})
}

type receiveOptions struct {
	isUpload bool
	// authenticate is called before memory is reserved for a large message.
	authenticate func() error
}

// receive reads a call's next message. It returns io.EOF if there is none.
func receive(ctx context.Context, reservation *memory.Reservation, message any, options receiveOptions) error {
	if other, ok := ctx.Value(transportKey{}).(transport); ok {
		return other.receive(ctx, reservation, message.(proto.Message), options)
	}
	source, ok := grpc.ServerTransportStreamFromContext(ctx).(messageSource)
	if !ok {
		return errors.New("gRPC's transport stream no longer has the methods of messageSource")
	}
	var header [5]byte
	readHeader := func() error { return transportError(source.ReadMessageHeader(header[:])) }
	if err := inTimeIf(options.isUpload, readHeader); err != nil {
		return err
	}
	compressed, length := header[0] != 0, kdu.Bytes(binary.BigEndian.Uint32(header[1:]))
	if length > kdumgrv1.MaxMessageSize {
		return errMessageTooLarge
	}
	size := length
	if compressed {
		size = min(maxCompression*length, kdumgrv1.MaxMessageSize)
	}
	if err := reserveMessage(ctx, reservation, size, options); err != nil {
		return err
	}
	var received mem.BufferSlice
	err := inTimeIf(options.isUpload || length > streamWindow, func() (err error) {
		received, err = source.Read(int(length))
		if errors.Is(err, io.EOF) {
			err = io.ErrUnexpectedEOF
		}
		return transportError(err)
	})
	if err != nil {
		return err
	}
	data := received
	if compressed {
		if data, err = decompress(data, source.RecvCompress()); err != nil {
			return err
		}
		reservation.Shrink(messageCopies * kdu.Bytes(data.Len()))
	}
	defer data.Free()
	if err := encoding.GetCodecV2(grpcproto.Name).Unmarshal(data, message); err != nil {
		return status.Errorf(codes.Internal, "grpc: failed to unmarshal the received message: %v", err)
	}
	return nil
}

// reserveMessage reserves the memory for a message of a size. Only a known caller may take any of the budget.
func reserveMessage(ctx context.Context, reservation *memory.Reservation, size kdu.Bytes, options receiveOptions) error {
	if messageCopies*size > memory.Small {
		if err := options.authenticate(); err != nil {
			return err
		}
	}
	return reservation.Add(ctx, messageCopies*size)
}

var errSlowClient = kdu.Errorf(kdu.LimitExceeded,
	"a message of the call took more than %s to arrive: send a large chart with UploadChart, in chunks and without pauses", receiveTimeout)

var errMessageTooLarge = status.Error(codes.ResourceExhausted,
	fmt.Sprintf("grpc: received message larger than max (%d bytes): send a large chart with UploadChart", kdumgrv1.MaxMessageSize))

func transportError(err error) error {
	if _, isStatus := status.FromError(err); isStatus || errors.Is(err, io.EOF) {
		return err
	}
	return status.Errorf(codes.Unavailable, "cannot read the request: %v", err)
}

// inTimeIf calls read and, if limited, gives up on a client that stops sending. The read itself then ends with the call.
func inTimeIf(limited bool, read func() error) error {
	if !limited {
		return read()
	}
	done := make(chan error, 1)
	go func() { done <- read() }()
	select {
	case err := <-done:
		return err
	case <-time.After(receiveTimeout):
		return errSlowClient
	}
}

func decompress(data mem.BufferSlice, name string) (mem.BufferSlice, error) {
	defer data.Free()
	compressor := encoding.GetCompressor(name)
	if compressor == nil {
		return nil, status.Errorf(codes.Internal, "grpc: the message is compressed, but its encoding is %q", name)
	}
	compressed := data.Reader()
	defer func() { _ = compressed.Close() }()
	reader, err := compressor.Decompress(compressed)
	if err != nil {
		return nil, status.Errorf(codes.Internal, "grpc: failed to decompress the message: %v", err)
	}
	plain, err := io.ReadAll(io.LimitReader(reader, kdumgrv1.MaxMessageSize+1))
	if err != nil {
		return nil, status.Errorf(codes.Internal, "grpc: failed to decompress the message: %v", err)
	}
	if len(plain) > kdumgrv1.MaxMessageSize {
		return nil, errMessageTooLarge
	}
	return mem.BufferSlice{mem.SliceBuffer(plain)}, nil
}
