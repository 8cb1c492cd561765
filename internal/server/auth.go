package server

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"log/slog"
	"strings"
	"sync/atomic"

	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/logging"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/protobuf/proto"

	"github.com/kdumgr/kdumgr/internal/auth"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// authInterceptor authenticates each call, limits the open calls of each caller, authorizes the request,
// and writes the audit log. Package auth makes the decisions.
type authInterceptor struct {
	tls *tls.Config
	// policy is nil if every caller may do everything.
	policy         *auth.Reloader[*auth.Policy]
	authorizer     *auth.Authorizer
	calls, streams *callLimiter
	log            *slog.Logger
}

func newAuthInterceptor(settings Settings, authorizer *auth.Authorizer, log *slog.Logger) *authInterceptor {
	return &authInterceptor{
		tls: settings.TLS, policy: settings.Policy, authorizer: authorizer, log: log,
		calls: newCallLimiter("calls", settings.CallsPerCaller), streams: newCallLimiter("streams", settings.StreamsPerCaller),
	}
}

// call is what authInterceptor knows of one unary call or stream.
type call struct {
	*authInterceptor
	method string
	caller auth.Caller
	// usedPolicy is the version of the policy that authenticated the caller.
	usedPolicy *auth.Policy
	// req is nil until the request has been read. It stays nil if the client streams its requests.
	req proto.Message
	// auditFields has the keys and values that the audit log takes from req.
	auditFields []any
	// denied is whether the call failed authorization.
	denied bool
	// hasOperation is whether the call has started an operation, or found that of an earlier call.
	hasOperation atomic.Bool
}

func (a *authInterceptor) unary(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (resp any, err error) {
	if isHealthMethod(info.FullMethod) {
		return handler(ctx, req)
	}
	c := &call{authInterceptor: a, method: info.FullMethod}
	c.setRequest(req)
	defer func() { c.auditEnd(ctx, resp, err) }()

	if err := c.authenticate(ctx); err != nil {
		return nil, err
	}
	logging.AddFields(ctx, logging.Fields{"caller", c.caller.Name})
	release, err := a.calls.acquire(c.caller.Name)
	if err != nil {
		return nil, err
	}
	defer release()
	if err := c.authorize(ctx); err != nil {
		return nil, err
	}
	onAccepted := func(id kdu.OperationID, earlier bool) { c.auditAccepted(ctx, id, earlier) }
	return handler(kdu.WithOnAccepted(auth.WithCaller(ctx, c.caller), onAccepted), req)
}

func (a *authInterceptor) stream(srv any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) (err error) {
	if isHealthMethod(info.FullMethod) {
		return handler(srv, stream)
	}
	ctx := stream.Context()
	c := &call{authInterceptor: a, method: info.FullMethod}
	defer func() { c.auditEnd(ctx, nil, err) }()

	if err := c.authenticate(ctx); err != nil {
		return err
	}
	logging.AddFields(ctx, logging.Fields{"caller", c.caller.Name})
	release, err := a.streams.acquire(c.caller.Name)
	if err != nil {
		return err
	}
	defer release()
	// A stream of requests is authorized by its method alone. A single request is authorized in RecvMsg.
	if info.IsClientStream {
		if err := c.authorize(ctx); err != nil {
			return err
		}
	}
	return handler(srv, &authorizedStream{
		ServerStream: stream, ctx: auth.WithCaller(ctx, c.caller), call: c, singleRequest: !info.IsClientStream,
	})
}

// authenticate sets c.caller.
func (c *call) authenticate(ctx context.Context) error {
	certificate, err := c.clientCertificate(ctx)
	if err != nil {
		return err
	}
	if c.policy == nil {
		c.caller = auth.Anonymous
		return nil
	}
	token, err := bearerToken(ctx)
	if err != nil {
		return err
	}
	c.usedPolicy = c.policy.Current()
	c.caller, err = c.usedPolicy.Identify(ctx, token, certificate)
	return err
}

// clientCertificate returns the connection's verified client certificate, or nil if the client showed none.
func (c *call) clientCertificate(ctx context.Context) (*x509.Certificate, error) {
	client, ok := peer.FromContext(ctx)
	if !ok {
		return nil, nil
	}
	info, ok := client.AuthInfo.(credentials.TLSInfo)
	if !ok || len(info.State.VerifiedChains) == 0 {
		return nil, nil
	}
	if err := auth.RecheckClientCert(c.tls, info.State); err != nil {
		return nil, err
	}
	return info.State.VerifiedChains[0][0], nil
}

// bearerToken returns the token in the call's authorization header, or "" if there is no such header.
func bearerToken(ctx context.Context) (string, error) {
	headers := metadata.ValueFromIncomingContext(ctx, "authorization")
	if len(headers) == 0 {
		return "", nil
	}
	scheme, token, _ := strings.Cut(headers[0], " ")
	token = strings.TrimSpace(token)
	if !strings.EqualFold(scheme, "bearer") || token == "" {
		return "", kdu.Errorf(kdu.Unauthenticated, `the authorization header must have the form "Bearer <token>"`)
	}
	return token, nil
}

func (c *call) authorize(ctx context.Context) error {
	err := c.authorizer.Authorize(ctx, c.caller, c.method, c.req)
	c.denied = err != nil
	return err
}

// recheck authenticates and authorizes the call again if the policy has changed since the last check.
func (c *call) recheck(ctx context.Context) error {
	if c.policy == nil || c.policy.Current() == c.usedPolicy {
		return nil
	}
	if err := c.authenticate(ctx); err != nil {
		c.denied = true
		return err
	}
	return c.authorize(ctx)
}

// authorizedStream authorizes a stream's single request when the handler reads it. Before each response,
// it checks that a changed policy still allows the stream.
type authorizedStream struct {
	grpc.ServerStream
	ctx           context.Context
	call          *call
	singleRequest bool
}

func (s *authorizedStream) Context() context.Context { return s.ctx }

func (s *authorizedStream) RecvMsg(message any) error {
	if err := s.ServerStream.RecvMsg(message); err != nil {
		return err
	}
	if !s.singleRequest {
		return nil
	}
	s.call.setRequest(message)
	return s.call.authorize(s.ctx)
}

func (s *authorizedStream) SendMsg(message any) error {
	if err := s.call.recheck(s.ctx); err != nil {
		return err
	}
	return s.ServerStream.SendMsg(message)
}
