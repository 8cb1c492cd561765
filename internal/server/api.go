package server

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"

	"github.com/kdumgr/kdumgr/internal/auth"
	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/memory"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// api has the API's methods and their interceptors. gRPC, HTTP and the console all call these same handlers through these same
// interceptors. They differ only in how a call's messages travel.
type api struct {
	grpc   *grpc.Server
	unary  grpc.UnaryServerInterceptor
	stream grpc.StreamServerInterceptor
	// methods is keyed by full names, such as /kdumgr.v1.KDUService/Install.
	methods map[string]method
	log     *slog.Logger

	// closing ends when close is called.
	closing     context.Context
	cancelCalls context.CancelFunc
	// openCalls is locked for reading by each call of serve.
	openCalls sync.RWMutex
}

// method is a handler behind its interceptors.
type method struct {
	grpc.StreamServerInfo
	handle func(grpc.ServerStream) error
}

// transport carries the messages of a call that gRPC does not carry.
type transport interface {
	// receive reads the next request, and reserves its memory first. It returns io.EOF if there is none.
	receive(ctx context.Context, reservation *memory.Reservation, request proto.Message, options receiveOptions) error
	sendHeader() error
	send(response proto.Message) error
}

// transportKey is where a call's context has its transport. gRPC keeps its own transport stream in the context too.
type transportKey struct{}

// newEmptyAPI returns an API without services, and the registrar with which to add them.
func newEmptyAPI(settings Settings, authorizer *auth.Authorizer, log *slog.Logger) (*api, grpc.ServiceRegistrar) {
	security := insecure.NewCredentials()
	if settings.TLS != nil {
		security = credentials.NewTLS(settings.TLS)
	}
	authorizing := newAuthInterceptor(settings, authorizer, log)
	server := &api{methods: map[string]method{}, log: log}
	server.closing, server.cancelCalls = context.WithCancel(context.Background())
	server.unary, server.stream = interceptors(settings, authorizing, log)
	server.grpc = grpc.NewServer(
		grpc.UnaryInterceptor(server.unary),
		grpc.StreamInterceptor(server.stream),
		grpc.Creds(security),
		grpc.MaxRecvMsgSize(kdumgrv1.MaxMessageSize),
		grpc.MaxSendMsgSize(kdumgrv1.MaxMessageSize),
		grpc.StaticStreamWindowSize(int32(streamWindow)),
		grpc.StaticConnWindowSize(int32(connectionWindow)),
		// A call may wait minutes for its operation, and the client may send keepalive pings meanwhile.
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second, PermitWithoutStream: true}),
	)
	return server, budgetedRegistrar{
		server: server, pool: settings.Memory, log: log, measuring: telemetryInterceptor{metrics: settings.Metrics}, authenticating: authorizing,
	}
}

// RegisterService adds a service to the gRPC server and to a.methods.
func (a *api) RegisterService(service *grpc.ServiceDesc, implementation any) {
	a.grpc.RegisterService(service, implementation)
	prefix := "/" + service.ServiceName + "/"
	for _, unary := range service.Methods {
		info := grpc.StreamServerInfo{FullMethod: prefix + unary.MethodName}
		a.methods[info.FullMethod] = method{info, func(stream grpc.ServerStream) error {
			response, err := unary.Handler(implementation, stream.Context(), stream.RecvMsg, a.unary)
			if err != nil {
				return err
			}
			return stream.SendMsg(response)
		}}
	}
	for _, streaming := range service.Streams {
		info := grpc.StreamServerInfo{
			FullMethod: prefix + streaming.StreamName, IsClientStream: streaming.ClientStreams, IsServerStream: streaming.ServerStreams,
		}
		a.methods[info.FullMethod] = method{info, func(stream grpc.ServerStream) error {
			return a.stream(implementation, stream, &info, streaming.Handler)
		}}
	}
}

// serve runs one call over a transport, and returns a gRPC status or nil. ctx must have the peer and the incoming metadata.
func (a *api) serve(ctx context.Context, m method, messages transport) error {
	if !a.openCalls.TryRLock() {
		return toStatus(ctx, a.log, kdu.Errorf(kdu.ShuttingDown, "the server is stopping: try again shortly"))
	}
	defer a.openCalls.RUnlock()
	ctx, cancel := context.WithCancel(context.WithValue(ctx, transportKey{}, messages))
	defer cancel()
	defer context.AfterFunc(a.closing, cancel)()
	return toStatus(ctx, a.log, m.handle(transportStream{ctx, messages}))
}

// close cancels the calls of serve, waits for them, and refuses later ones by keeping the lock for good.
func (a *api) close() {
	a.cancelCalls()
	a.openCalls.Lock()
}

// transportStream presents a transport to the interceptors and the handlers. No handler sends metadata.
type transportStream struct {
	ctx      context.Context
	messages transport
}

func (s transportStream) Context() context.Context     { return s.ctx }
func (s transportStream) SendHeader(metadata.MD) error { return s.messages.sendHeader() }
func (transportStream) SetHeader(metadata.MD) error    { return nil }
func (transportStream) SetTrailer(metadata.MD)         {}

func (s transportStream) SendMsg(message any) error { return s.messages.send(message.(proto.Message)) }

// RecvMsg is never reached. As with gRPC, receive.go reads each request itself, so that none escapes the memory budget.
func (transportStream) RecvMsg(any) error {
	return errors.New("a request was read without a memory reservation")
}
