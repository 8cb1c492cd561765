package server

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"

	"github.com/kdumgr/kdumgr/internal/auth"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

const testToken = "s3cret"

// policyWith returns a policy in which testToken belongs to the caller "noc", who has a role on some clusters.
func policyWith(role, clusters string) []byte {
	const policy = "callers: [{name: noc, token_sha256: %q, grants: [{role: %s, clusters: [%q]}]}]"
	return fmt.Appendf(nil, policy, auth.HashToken(testToken), role, clusters)
}

// authFixture is an interceptor whose caller is an admin of the cluster "edge", with a limit of one call and one stream.
type authFixture struct {
	*authInterceptor
	policyFile string
	auditLog   bytes.Buffer
}

func newAuthFixture(t *testing.T) *authFixture {
	f := &authFixture{policyFile: filepath.Join(t.TempDir(), "policy.yaml")}
	require.NoError(t, os.WriteFile(f.policyFile, policyWith("admin", "edge"), 0o600))
	policy, err := auth.LoadPolicy(slog.New(slog.DiscardHandler), f.policyFile)
	require.NoError(t, err)
	f.authInterceptor = &authInterceptor{
		policy: policy, authorizer: auth.NewAuthorizer(nil), calls: newCallLimiter("calls", 1), streams: newCallLimiter("streams", 1),
		log: slog.New(slog.NewTextHandler(&f.auditLog, nil)),
	}
	return f
}

// incomingContext returns the context of a call with an authorization header.
func incomingContext(t *testing.T, header string) context.Context {
	ctx := peer.NewContext(t.Context(), &peer.Peer{Addr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}})
	return metadata.NewIncomingContext(ctx, metadata.Pairs("authorization", header))
}

func TestAuditLogHasOneLineForEachChangeDisclosureAndRefusal(t *testing.T) {
	const (
		bearer    = "bearer " + testToken
		install   = kdumgrv1.KDUService_Install_FullMethodName
		getValues = kdumgrv1.KDUService_GetValues_FullMethodName
	)
	succeed := func(context.Context) error { return nil }
	accept := func(earlier bool) func(context.Context) error {
		return func(ctx context.Context) error {
			kdu.NotifyAccepted(ctx, "7", earlier)
			return kdu.Errorf(kdu.HookFailed, "the hook failed")
		}
	}
	change := &kdumgrv1.InstallRequest{ClusterId: "edge", Namespace: "core", Name: "upf"}
	for name, test := range map[string]struct {
		header, method string
		req            any
		// handler is nil if the call must not get that far.
		handler func(context.Context) error
		line    string
	}{
		"read": {bearer, getValues, &kdumgrv1.GetValuesRequest{ClusterId: "edge"}, succeed, ""},
		"read with secrets": {
			bearer, getValues, &kdumgrv1.GetValuesRequest{ClusterId: "edge", RevealSecrets: true}, succeed,
			`outcome=OK operation="" cluster_id=edge reveal_secrets=true`,
		},
		"accepted change":     {bearer, install, change, accept(false), "outcome=ACCEPTED operation=7 cluster_id=edge name=upf namespace=core"},
		"repeated request id": {bearer, install, change, accept(true), ""},
		"change without an operation": {
			bearer, install, change, func(context.Context) error { return kdu.Errorf(kdu.ChartNotFound, "no chart") }, "outcome=CHART_NOT_FOUND",
		},
		"another cluster":  {bearer, getValues, &kdumgrv1.GetValuesRequest{ClusterId: "lab"}, nil, "outcome=FORBIDDEN"},
		"unknown token":    {"Bearer guess", getValues, &kdumgrv1.GetValuesRequest{}, nil, "outcome=UNAUTHENTICATED"},
		"malformed header": {"Basic " + testToken, getValues, &kdumgrv1.GetValuesRequest{}, nil, "outcome=UNAUTHENTICATED"},
		"health check":     {"", "/grpc.health.v1.Health/Check", nil, succeed, ""},
	} {
		t.Run(name, func(t *testing.T) {
			f, handled := newAuthFixture(t), false
			info := &grpc.UnaryServerInfo{FullMethod: test.method}
			_, _ = f.unary(incomingContext(t, test.header), test.req, info, func(ctx context.Context, _ any) (any, error) {
				handled = true
				return nil, test.handler(ctx)
			})
			require.Equal(t, test.handler != nil, handled)
			if test.line == "" {
				require.Empty(t, f.auditLog.String())
				return
			}
			require.Contains(t, f.auditLog.String(), test.line)
			require.Equal(t, 1, strings.Count(f.auditLog.String(), "msg=audit"))
		})
	}
}

// watchStream is a stream whose single request is for the cluster "edge".
type watchStream struct {
	grpc.ServerStream
	ctx context.Context
}

func (s watchStream) Context() context.Context { return s.ctx }
func (watchStream) SendMsg(any) error          { return nil }

func (watchStream) RecvMsg(message any) error {
	message.(*kdumgrv1.WatchStatusRequest).ClusterId = "edge"
	return nil
}

func TestOpenStreamEndsOnceThePolicyNoLongerAllowsIt(t *testing.T) {
	for reason, policy := range map[kdu.Reason][]byte{kdu.Forbidden: policyWith("admin", "lab"), kdu.Unauthenticated: []byte("callers: []")} {
		synctest.Test(t, func(t *testing.T) {
			f := newAuthFixture(t)
			info := &grpc.StreamServerInfo{FullMethod: kdumgrv1.KDUService_WatchStatus_FullMethodName, IsServerStream: true}
			err := f.stream(nil, watchStream{ctx: incomingContext(t, "Bearer "+testToken)}, info, func(_ any, stream grpc.ServerStream) error {
				sendUnder := func(policy []byte) error {
					require.NoError(t, os.WriteFile(f.policyFile, policy, 0o600))
					time.Sleep(time.Second)
					return stream.SendMsg(nil)
				}
				require.NoError(t, stream.RecvMsg(&kdumgrv1.WatchStatusRequest{}))
				require.NoError(t, sendUnder(policyWith("viewer", "edge")))
				return sendUnder(policy)
			})
			require.True(t, kdu.Is(err, reason), err)
			require.Contains(t, f.auditLog.String(), "outcome="+string(reason))
		})
	}
}

func TestEachCallerHasALimitOfItsOwn(t *testing.T) {
	limiter := newCallLimiter("streams", 1)
	release, err := limiter.acquire("noc")
	require.NoError(t, err)
	_, err = limiter.acquire("noc")
	require.True(t, kdu.Is(err, kdu.TooManyCalls))
	require.ErrorContains(t, err, "--max-streams-per-caller")
	_, err = limiter.acquire("osm")
	require.NoError(t, err)

	release()
	_, err = limiter.acquire("noc")
	require.NoError(t, err)
}
