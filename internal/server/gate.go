package server

import (
	"cmp"
	"context"
	"crypto/x509"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/logging"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/kdumgr/kdumgr/internal/auth"
	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/store"
)

// gate lets calls in, bounds each caller's, and writes the audit lines.
type gate struct {
	Settings
	records *store.Store
	log     *slog.Logger

	mu   sync.Mutex
	open map[opening]int
}

// opening is one caller's calls, or their streams.
type opening struct {
	caller string
	stream bool
}

// visit is one call's way through the gate.
type visit struct {
	*gate
	method string
	policy *auth.Policy
	caller auth.Caller
	// req is nil until it has been read, and for a stream of requests.
	req    proto.Message
	target map[protoreflect.Name]string
	// barred is whether it was not authorized, and operated whether it has an operation.
	barred   bool
	operated atomic.Bool
}

func isHealth(method string) bool {
	return strings.HasPrefix(method, "/"+grpc_health_v1.Health_ServiceDesc.ServiceName+"/")
}

// certificate returns the client's, if it has shown one.
func (v *visit) certificate(ctx context.Context) (*x509.Certificate, error) {
	if from, ok := peer.FromContext(ctx); ok {
		if info, ok := from.AuthInfo.(credentials.TLSInfo); ok && len(info.State.VerifiedChains) > 0 {
			return info.State.VerifiedChains[0][0], auth.StillTrusted(v.TLS, info.State)
		}
	}
	return nil, nil
}

func (v *visit) identify(ctx context.Context) error {
	certificate, err := v.certificate(ctx)
	if err != nil {
		return err
	}
	if v.Policy == nil {
		v.caller = auth.Anybody
		return nil
	}
	var token string
	if headers := metadata.ValueFromIncomingContext(ctx, "authorization"); len(headers) > 0 {
		scheme, rest, _ := strings.Cut(headers[0], " ")
		if token = strings.TrimSpace(rest); !strings.EqualFold(scheme, "bearer") || token == "" {
			return kdu.Errorf(kdu.Unauthenticated, `the header authorization must be "Bearer" and a token`)
		}
	}
	v.policy = v.Policy.Current()
	v.caller, err = v.policy.Identify(ctx, token, certificate)
	return err
}

func (v *visit) authorize(ctx context.Context) error {
	err := authorize(ctx, v.records, v.caller, v.method, v.req)
	v.barred = err != nil
	return err
}

// enter returns the context of a call that has a caller and a place, and the function that frees that.
func (v *visit) enter(ctx context.Context, stream bool) (_ context.Context, leave func(), err error) {
	if err := v.identify(ctx); err != nil {
		return nil, nil, err
	}
	logging.AddFields(ctx, logging.Fields{"caller", v.caller.Name})
	key, most, what := opening{v.caller.Name, stream}, v.CallsPerCaller, "calls"
	if stream {
		most, what = v.StreamsPerCaller, "streams"
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.open[key] >= most {
		return nil, nil, kdu.Errorf(kdu.TooManyCalls, "the caller has %d %s open, which is the limit (the server's --max-%[2]s-per-caller)", most, what)
	}
	v.open[key]++
	return auth.With(ctx, v.caller), func() {
		v.mu.Lock()
		defer v.mu.Unlock()
		if v.open[key]--; v.open[key] == 0 {
			delete(v.open, key)
		}
	}, nil
}

func (g *gate) unary(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (resp any, err error) {
	if isHealth(info.FullMethod) {
		return handler(ctx, req)
	}
	v := &visit{gate: g, method: info.FullMethod}
	v.read(req)
	defer func() { v.audit(ctx, resp, err) }()
	entered, leave, err := v.enter(ctx, false)
	if err != nil {
		return nil, err
	}
	defer leave()
	if err := v.authorize(entered); err != nil {
		return nil, err
	}
	return handler(kdu.WithOnAccepted(entered, func(id kdu.OperationID, earlier bool) { v.accepted(ctx, id, earlier) }), req)
}

func (g *gate) stream(server any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) (err error) {
	if isHealth(info.FullMethod) {
		return handler(server, stream)
	}
	v := &visit{gate: g, method: info.FullMethod}
	defer func() { v.audit(stream.Context(), nil, err) }()
	entered, leave, err := v.enter(stream.Context(), true)
	if err != nil {
		return err
	}
	defer leave()
	if info.IsClientStream {
		if err := v.authorize(entered); err != nil {
			return err
		}
	}
	return handler(server, &gatedStream{ServerStream: stream, ctx: entered, visit: v, single: !info.IsClientStream})
}

// gatedStream authorizes its one request when the handler reads it, and again before a response
// whenever the policy has changed.
type gatedStream struct {
	grpc.ServerStream
	ctx    context.Context
	visit  *visit
	single bool
}

func (s *gatedStream) Context() context.Context { return s.ctx }

func (s *gatedStream) RecvMsg(message any) error {
	if err := s.ServerStream.RecvMsg(message); err != nil || !s.single {
		return err
	}
	s.visit.read(message)
	return s.visit.authorize(s.ctx)
}

func (s *gatedStream) SendMsg(message any) error {
	if v := s.visit; v.Policy != nil && v.Policy.Current() != v.policy {
		if err := cmp.Or(v.identify(s.ctx), v.authorize(s.ctx)); err != nil {
			return err
		}
	}
	return s.ServerStream.SendMsg(message)
}
