package e2e

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"
	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kdumgr/kdumgr/internal/access"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// policyOf returns a policy in which each caller's token is their name.
func policyOf(grants map[string]string) string {
	text := []byte("callers:\n")
	for name, own := range grants {
		text = fmt.Appendf(text, "- {name: %s, token_sha256: %q, grants: [%s]}\n", name, access.HashOf(name), own)
	}
	return string(text)
}

var tenants = map[string]string{
	"root": `{role: admin, clusters: ["*"]}`, "viewer": "{role: viewer, clusters: [edge*]}", "operator": "{role: operator, clusters: [edge1]}",
	"admin": "{role: admin, clusters: [edge1]}", "neighbour": "{role: admin, clusters: [other, edge]}",
}

// as returns the site of a caller with a token.
func (s *site) as(token string) *site {
	other := *s
	other.ctx = metadata.NewOutgoingContext(s.ctx, metadata.Pairs("authorization", "Bearer "+token))
	return &other
}

// withTenants returns the site on a server that has the clusters edge1 and other, and the file of its policy.
func (s *site) withTenants(args ...string) (*site, string) {
	s.Helper()
	policy := s.file("policy.yaml", []byte(policyOf(tenants)))
	s = s.on(s.startServer(append(args, "--auth-file="+policy)...))
	for _, id := range []string{sharedCluster, "other"} {
		s.as("root").initCluster(&kdumgrv1.InitClusterRequest{ClusterId: id, Kubeconfig: string(lab.cluster.Kubeconfig)})
	}
	return s, policy
}

// invoke calls any method with those of the fields that its request has, and returns how it first answers.
func (s *site) invoke(method protoreflect.MethodDescriptor, fields map[protoreflect.Name]protoreflect.Value) error {
	req := dynamicpb.NewMessage(method.Input())
	for name, value := range fields {
		if field := method.Input().Fields().ByName(name); field != nil {
			req.Set(field, value)
		}
	}
	ctx, cancel := context.WithCancel(s.ctx)
	defer cancel()
	stream, err := s.server.Conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true, ClientStreams: true}, pathOf(method))
	require.NoError(s, err)
	_, _ = stream.SendMsg(req), stream.CloseSend()
	return stream.RecvMsg(dynamicpb.NewMessage(method.Output()))
}

// A method that is not named here is taken for one that only an admin may call.
func TestNoCallGetsPastItsRole(t *testing.T) {
	s, _ := newSite(t).withTenants()
	id := s.as("root").install(s.pack(nil)).GetOperation().GetId()
	reading := regexp.MustCompile(`^(Get|List|Watch|Status|History|Render|InspectChart|ServerReflectionInfo)`)
	operating := regexp.MustCompile(`^(Install|Upgrade|Uninstall|Rollback|Scale|Heal|Test|Adopt|Cancel|Upload|UpdateRepository|ApplyStack|DeleteStack)`)
	methods := methodsOf(append(apiFiles(), grpc_reflection_v1.File_grpc_reflection_v1_reflection_proto)...)
	require.Greater(t, len(methods), 30)
	for _, method := range methods {
		name, has := string(method.Name()), func(field protoreflect.Name) bool { return method.Input().Fields().ByName(field) != nil }
		// The name is none, and the reset only planned, so that those who are let in change nothing.
		fields := map[protoreflect.Name]protoreflect.Value{
			"cluster_id": protoreflect.ValueOf("kube-system:edge1"), "operation_id": protoreflect.ValueOf(id), "name": protoreflect.ValueOf("-"), "validate_only": protoreflect.ValueOf(true),
		}
		allowed := func(token string) bool {
			err := s.as(token).invoke(method, fields)
			require.NotEqual(t, codes.Unauthenticated, status.Code(err), "%s by %s", name, token)
			return status.Code(err) != codes.PermissionDenied && (!has("operation_id") || status.Code(err) != codes.NotFound)
		}
		require.Equal(t, codes.Unauthenticated, status.Code(s.invoke(method, fields)), name)
		require.Equal(t, codes.Unauthenticated, status.Code(s.as(access.HashOf("root")).invoke(method, fields)), name)
		require.Equal(t, reading.MatchString(name), allowed("viewer"), name)
		require.Equal(t, reading.MatchString(name) || operating.MatchString(name), allowed("operator"), name)
		require.Equal(t, !has("cluster_id") && !has("operation_id"), allowed("neighbour"), name)
		require.True(t, allowed("admin"), name)
		for field, mayOperate := range map[protoreflect.Name]bool{"reveal_secrets": false, "validate": true} {
			if fields[field] = protoreflect.ValueOf(true); has(field) {
				require.Equal(t, []bool{false, mayOperate, true}, []bool{allowed("viewer"), allowed("operator"), allowed("admin")}, "%s with %s", name, field)
			}
			delete(fields, field)
		}
		if delete(fields, "cluster_id"); has("cluster_id") && !reading.MatchString(name) {
			require.False(t, allowed("admin"), name)
		}
	}
	require.NoError(t, errOf(grpc_health_v1.NewHealthClient(s.server.Conn).Check(s.ctx, &grpc_health_v1.HealthCheckRequest{})))
}

func TestTenantsSeeOnlyTheirOwn(t *testing.T) {
	s, policy := newStackSite(t).withTenants("--max-streams-per-caller=1")
	ours, theirs := s.as("admin"), s.as("neighbour").named("theirs")
	theirs.cluster = "other"
	repo := s.newWeb(nil)
	uploaded, err := ours.tryUpload(s.versioned("amf", "1.0.0"))
	require.NoError(t, err)
	installed := ours.install(nil, from(byDigest(uploaded.GetDigest())), requestID("1")).GetOperation()
	require.Equal(t, "admin", installed.GetCaller())
	require.Regexp(t, `msg=audit caller=admin peer=\S+ method=/kdumgr.v1.KDUService/Install outcome=ACCEPTED operation=`+installed.GetId()+" cluster_id=edge1 ", s.server.Log())
	s.refused(errOf(s.as("operator").tryInstall(nil, from(byDigest(uploaded.GetDigest())), requestID("1"))), codes.AlreadyExists, kdu.NameInUse)
	s.refused(errOf(theirs.tryInspect(byDigest(uploaded.GetDigest()))), codes.NotFound, kdu.ChartNotFound)
	theirs.install(s.pack(nil))
	require.Error(t, errOf(s.server.GetOperation(theirs.ctx, &kdumgrv1.GetOperationRequest{OperationId: installed.GetId()})))
	require.Regexp(t, `msg=audit caller=neighbour .*GetOperation outcome=OPERATION_NOT_FOUND`, s.server.Log())
	ours.install(nil, from(byDigest(uploaded.GetDigest())), requestID("1"))
	require.Len(t, regexp.MustCompile(`msg=audit caller=admin .*/Install `).FindAllString(s.server.Log(), -1), 1)
	for token, keeps := range map[string]bool{"viewer": false, "operator": true} {
		digest := s.as(token).inspect(sent(s.versioned(token, "1.0.0"))).GetDigest()
		require.Equal(t, keeps, errOf(s.as(token).tryInspect(byDigest(digest))) == nil)
	}
	theirs.add("vendor", repo.url, nil)

	far := s.app("far", nil)
	far.ClusterId = "other"
	s.refused(ours.tryApply(s.stack(far)), codes.PermissionDenied, kdu.Forbidden, `operator on cluster "other"`)
	require.Contains(t, s.server.Log(), "method=/kdumgr.v1.StackService/ApplyStack outcome=FORBIDDEN")
	applied := s.as("root").apply(s.stack(far))
	require.Equal(t, "root", s.as("root").operation(applied.GetStack().GetApps()[0].GetOperationId()).GetCaller())
	s.refused(errOf(ours.tryReset(&kdumgrv1.ResetClusterRequest{})), codes.PermissionDenied, kdu.Forbidden, `cluster "other"`)
	prune := s.stack()
	prune.Prune = true
	s.refused(ours.tryApply(prune), codes.PermissionDenied, kdu.Forbidden)
	s.refused(errOf(s.server.DeleteStack(ours.ctx, &kdumgrv1.DeleteStackRequest{ClusterId: s.cluster, Name: s.name})), codes.PermissionDenied, kdu.Forbidden)
	for _, method := range methodsOf(apiFiles()...) {
		if strings.HasPrefix(string(method.Name()), "List") && method.Name() != "ListReleases" {
			for token, sees := range map[string]bool{"admin": false, "root": true} {
				resp := dynamicpb.NewMessage(method.Output())
				require.NoError(t, s.server.Conn.Invoke(s.as(token).ctx, pathOf(method), dynamicpb.NewMessage(method.Input()), resp))
				require.Equal(t, sees, strings.Contains(resp.String(), `"other"`), "%s by %s", method.Name(), token)
			}
		}
	}
	page, err := s.server.ListOperations(ours.ctx, &kdumgrv1.ListOperationsRequest{PageSize: 2})
	require.NoError(t, err)
	require.Equal(t, installed.GetId(), page.GetOperations()[1].GetId())

	watch := func() (kdumgrv1.KDUService_WatchStatusClient, error) {
		stream, err := s.server.WatchStatus(s.as("viewer").ctx, &kdumgrv1.WatchStatusRequest{ClusterId: s.cluster, Name: s.name})
		require.NoError(t, err)
		return stream, errOf(stream.Recv())
	}
	stream, err := watch()
	require.NoError(t, err)
	s.refused(errOf(watch()), codes.ResourceExhausted, kdu.TooManyCalls, "--max-streams-per-caller")
	require.NoError(t, os.WriteFile(policy, []byte("callers: ["), 0o600))
	s.eventually("the broken policy is noticed", func() bool {
		s.as("viewer").status()
		return strings.Contains(s.server.Log(), "the earlier ones stay in force")
	})
	require.NoError(t, os.WriteFile(policy, []byte(policyOf(map[string]string{"viewer": "{role: viewer, clusters: [other]}"})), 0o600))
	s.eventually("the new policy counts", func() bool { return status.Code(errOf(ours.tryStatus())) == codes.Unauthenticated })
	s.delete("ConfigMap", "amf")
	s.refused(errOf(stream.Recv()), codes.PermissionDenied, kdu.Forbidden)
}

func TestCallersAreKnownByCertificateOrServiceAccount(t *testing.T) {
	s := newSite(t)
	server, client, next := s.newIdentity(), s.newIdentity(), s.newIdentity()
	s.create(`{apiVersion: v1, kind: ServiceAccount, metadata: {name: kdumgr}}`)
	own, err := lab.cluster.Client.CoreV1().ServiceAccounts(s.namespace).CreateToken(s.ctx, "kdumgr", &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	require.NoError(t, err)
	dir := s.folder(files{"cert": server.cert, "key": server.key, "ca": client.cert, "client-key": client.key, "trusted": server.cert + next.cert, "policy": fmt.Sprintf(`
issuers: [{url: %[1]q, audience: kdumgr, ca: %q, token_file: %[4]q}]
callers:
- {name: osm, certificate: admin, grants: [{role: admin, clusters: ["*"]}]}
- {name: job, oidc: {issuer: %[1]q, subject: "system:serviceaccount:%[3]s:known"}, grants: [{role: viewer, clusters: [edge1]}]}
`, lab.cluster.Config.Host, lab.cluster.Config.CAData, s.namespace, s.file("own", []byte(own.Status.Token)))})
	at := func(flags string) string { return strings.ReplaceAll(flags, "@", dir+"/") }
	s = s.on(s.startServer(strings.Fields(at("--tls-cert=@cert --tls-key=@key --tls-client-ca=@ca --auth-file=@policy"))...))
	require.Contains(t, s.says(at("cluster add edge1 -o yaml --server-ca @trusted --client-cert @ca --client-key @client-key --kubeconfig"), lab.cluster.KubeconfigFile), "caller: osm")
	require.Contains(t, s.complains(at("cluster list --server-ca @trusted")), "(UNAUTHENTICATED)")

	s.create(`{apiVersion: v1, kind: ServiceAccount, metadata: {name: known}}`, `{apiVersion: v1, kind: ServiceAccount, metadata: {name: stranger}}`)
	withToken := func(account, audience string, edit func(string) string) string {
		token, err := lab.cluster.Client.CoreV1().ServiceAccounts(s.namespace).CreateToken(s.ctx, account,
			&authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{Audiences: []string{audience}}}, metav1.CreateOptions{})
		require.NoError(t, err)
		return at("cluster list --server-ca @trusted --token-file ") + s.file("token", []byte(edit(token.Status.Token)+"\n"))
	}
	require.Contains(t, s.says(withToken("known", "kdumgr", strings.TrimSpace)), "edge1")
	require.Contains(t, s.complains(withToken("known", "vault", strings.TrimSpace)), "audience")
	require.Contains(t, s.complains(withToken("stranger", "kdumgr", strings.TrimSpace)), "no caller for the subject")
	require.Contains(t, s.complains(withToken("known", "kdumgr", func(token string) string { return token[:len(token)-8] + "AAAAAAAA" })), "not valid")

	shakesHands := func(trusted identity, own ...identity) bool {
		config := &tls.Config{RootCAs: x509.NewCertPool()}
		config.RootCAs.AppendCertsFromPEM([]byte(trusted.cert))
		for _, who := range own {
			config.Certificates = s.serving(who).Certificates
		}
		conn, err := grpc.NewClient(s.server.Address, grpc.WithTransportCredentials(credentials.NewTLS(config)))
		require.NoError(t, err)
		defer func() { require.NoError(t, conn.Close()) }()
		return errOf(grpc_health_v1.NewHealthClient(conn).Check(s.ctx, &grpc_health_v1.HealthCheckRequest{})) == nil
	}
	trusted := x509.NewCertPool()
	trusted.AppendCertsFromPEM([]byte(server.cert))
	connected, err := s.server.Connect(grpc.WithTransportCredentials(credentials.NewTLS(&tls.Config{RootCAs: trusted, Certificates: s.serving(client).Certificates})))
	require.NoError(t, err)
	defer func() { require.NoError(t, connected.Conn.Close()) }()
	s.on(connected).instances()
	require.False(t, shakesHands(server, next))
	require.False(t, shakesHands(next))
	for name, text := range (files{"cert": next.cert, "key": next.key, "ca": next.cert}) {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	s.eventually("the new files count", func() bool { return shakesHands(next, next) })
	require.False(t, shakesHands(next, client))
	s.refused(errOf(s.on(connected).tryStatus()), codes.Unauthenticated, kdu.Unauthenticated, "no longer trusted")

	s = s.on(s.startServer(strings.Fields(at("--tls-cert=@cert --tls-key=@key --tls-client-ca=@ca"))...))
	require.True(t, shakesHands(next, next))
	require.False(t, shakesHands(next))
	require.Contains(t, s.refusesToStart(nil, strings.Fields(at("--listen=0.0.0.0:0 --tls-cert=@cert --tls-key=@key"))...), "--auth-file")
}
