package security

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"
	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kdumgr/kdumgr/internal/auth"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
)

// policyFor returns a policy in which each caller's token is their name.
func policyFor(grants map[string]string) string {
	text := []byte("callers:\n")
	for name, own := range grants {
		text = fmt.Appendf(text, "- {name: %s, token_sha256: %q, grants: [%s]}\n", name, auth.HashToken(name), own)
	}
	return string(text)
}

var tenants = map[string]string{
	"root": `{role: admin, clusters: ["*"]}`, "viewer": "{role: viewer, clusters: [edge*]}",
	"planner": "{role: planner, clusters: [edge1]}", "operator": "{role: operator, clusters: [edge1]}",
	"admin": "{role: admin, clusters: [edge1]}", "neighbour": "{role: admin, clusters: [other, edge]}",
}

// startWithTenants starts a server with the callers in tenants, and with the clusters "edge1" and "other".
// It returns a fixture on that server, and the path of the policy file.
func startWithTenants(f *Fixture, args ...string) (*Fixture, string) {
	f.Helper()
	policy := f.WriteFile("policy.yaml", []byte(policyFor(tenants)))
	f = f.OnServer(f.StartServer(append(args, "--auth-file="+policy)...))
	for _, id := range []string{SharedCluster, "other"} {
		f.WithToken("root").InitCluster(&kdumgrv1.InitClusterRequest{ClusterId: id, Kubeconfig: string(Env.Cluster.Kubeconfig)})
	}
	return f, policy
}

// The test expects that only an admin may call a method that its patterns do not name.
func TestNoCallGetsPastItsRole(t *testing.T) {
	f, _ := startWithTenants(NewFixture(t))
	id := f.WithToken("root").Install(f.Pack(nil)).GetOperation().GetId()
	reading := regexp.MustCompile(`^(Get|List|Watch|Status|History|Render|InspectChart|DownloadChart|ServerReflectionInfo)`)
	operating := regexp.MustCompile(`^(Install|Upgrade|Uninstall|Rollback|Scale|Heal|Test|Adopt|` +
		`Cancel|Upload|UpdateRepository|ApplyStack|DeleteStack|CreateSubscription|DeleteSubscription|` +
		`ApplyFleet|ApproveWave|PauseFleet|ResumeFleet|HoldSite|DeleteFleet)`)
	methods := MethodsOf(append(APIFiles(), grpc_reflection_v1.File_grpc_reflection_v1_reflection_proto)...)
	require.Greater(t, len(methods), 30)
	for _, method := range methods {
		name, has := string(method.Name()), func(field protoreflect.Name) bool { return method.Input().Fields().ByName(field) != nil }
		// The name is invalid and the reset is only a plan, so that a call that is allowed still changes nothing.
		fields := map[protoreflect.Name]protoreflect.Value{
			"cluster_id": protoreflect.ValueOf("kube-system:edge1"), "operation_id": protoreflect.ValueOf(id),
			"name": protoreflect.ValueOf("-"), "validate_only": protoreflect.ValueOf(true),
		}
		allowed := func(token string) bool {
			err := f.WithToken(token).Invoke(method, fields)
			require.NotEqual(t, codes.Unauthenticated, status.Code(err), "%s by %s", name, token)
			return status.Code(err) != codes.PermissionDenied && (!has("operation_id") || status.Code(err) != codes.NotFound)
		}
		require.Equal(t, codes.Unauthenticated, status.Code(f.Invoke(method, fields)), name)
		require.Equal(t, codes.Unauthenticated, status.Code(f.WithToken(auth.HashToken("root")).Invoke(method, fields)), name)
		require.Equal(t, reading.MatchString(name), allowed("viewer"), name)
		require.Equal(t, reading.MatchString(name) || operating.MatchString(name), allowed("operator"), name)
		require.Equal(t, !has("cluster_id") && !has("operation_id"), allowed("neighbour"), name)
		require.True(t, allowed("admin"), name)
		for field, mayOperate := range map[protoreflect.Name]bool{"reveal_secrets": false, "validate": true} {
			fields[field] = protoreflect.ValueOf(true)
			if has(field) {
				require.Equal(t, []bool{false, mayOperate, true}, []bool{allowed("viewer"), allowed("operator"), allowed("admin")},
					"%s with %s", name, field)
			}
			delete(fields, field)
		}
		delete(fields, "cluster_id")
		// HoldSite without a cluster is not about all clusters, and is refused as invalid.
		if has("cluster_id") && !reading.MatchString(name) && name != "HoldSite" {
			require.False(t, allowed("admin"), name)
		}
	}
	require.NoError(t, ErrOf(grpc_health_v1.NewHealthClient(f.Server.Conn).Check(f.Ctx, &grpc_health_v1.HealthCheckRequest{})))
}

func TestTenantsSeeOnlyTheirOwn(t *testing.T) {
	f, policy := startWithTenants(NewStackFixture(t), "--max-streams-per-caller=1")
	ours, theirs := f.WithToken("admin"), f.WithToken("neighbour").Named("theirs")
	theirs.ClusterID = "other"
	repo := f.NewWebServer(nil)
	uploaded, err := ours.TryUpload(f.UniqueChart("amf", "1.0.0"))
	require.NoError(t, err)
	installed := ours.Install(nil, ChartFrom(ByDigest(uploaded.GetDigest())), RequestID("1")).GetOperation()
	require.Equal(t, "admin", installed.GetCaller())
	require.Regexp(t, `msg=audit caller=admin peer=\S+ method=/kdumgr.v1.KDUService/Install outcome=ACCEPTED operation=`+installed.GetId()+
		" cluster_id=edge1 ", f.Server.Log())
	f.RequireError(ErrOf(f.WithToken("operator").TryInstall(nil, ChartFrom(ByDigest(uploaded.GetDigest())), RequestID("1"))),
		codes.AlreadyExists, kdu.NameInUse)
	f.RequireError(ErrOf(theirs.TryInspect(ByDigest(uploaded.GetDigest()))), codes.NotFound, kdu.ChartNotFound)
	theirs.Install(f.Pack(nil))
	require.Error(t, ErrOf(f.Server.GetOperation(theirs.Ctx, &kdumgrv1.GetOperationRequest{OperationId: installed.GetId()})))
	require.Regexp(t, `msg=audit caller=neighbour .*GetOperation outcome=OPERATION_NOT_FOUND`, f.Server.Log())
	ours.Install(nil, ChartFrom(ByDigest(uploaded.GetDigest())), RequestID("1"))
	require.Len(t, regexp.MustCompile(`msg=audit caller=admin .*/Install `).FindAllString(f.Server.Log(), -1), 1)
	for token, keeps := range map[string]bool{"viewer": false, "operator": true} {
		digest := f.WithToken(token).Inspect(Archive(f.UniqueChart(token, "1.0.0"))).GetDigest()
		require.Equal(t, keeps, ErrOf(f.WithToken(token).TryInspect(ByDigest(digest))) == nil)
	}
	theirs.AddRepository("vendor", repo.URL, nil)

	far := f.App("far", nil)
	far.ClusterId = "other"
	f.RequireError(ours.TryApplyStack(f.StackRequest(far)), codes.PermissionDenied, kdu.Forbidden, `operator on cluster "other"`)
	require.Contains(t, f.Server.Log(), "method=/kdumgr.v1.StackService/ApplyStack outcome=FORBIDDEN")
	applied := f.WithToken("root").ApplyStack(f.StackRequest(far))
	require.Equal(t, "root", f.WithToken("root").Operation(applied.GetStack().GetApps()[0].GetOperationId()).GetCaller())
	f.RequireError(ErrOf(ours.TryReset(&kdumgrv1.ResetClusterRequest{})), codes.PermissionDenied, kdu.Forbidden, `cluster "other"`)
	prune := f.StackRequest()
	prune.Prune = true
	f.RequireError(ours.TryApplyStack(prune), codes.PermissionDenied, kdu.Forbidden)
	f.RequireError(ErrOf(f.Server.DeleteStack(ours.Ctx, &kdumgrv1.DeleteStackRequest{ClusterId: f.ClusterID, Name: f.Release})),
		codes.PermissionDenied, kdu.Forbidden)
	subscription := &kdumgrv1.CreateSubscriptionRequest{Name: "theirs", Url: f.NewReceiver().URL, ClusterIds: []string{"other"}}
	require.NoError(t, ErrOf(f.Server.CreateSubscription(theirs.Ctx, subscription)))
	fleet := &kdumgrv1.ApplyFleetRequest{Name: "theirs", Selector: "absent", Clusters: []string{"other"}, Chart: Archive(f.Pack(nil))}
	require.NoError(t, ErrOf(f.Server.ApplyFleet(theirs.Ctx, fleet)))
	f.RequireError(ErrOf(f.Server.ListSites(ours.Ctx, &kdumgrv1.ListSitesRequest{Name: "theirs"})), codes.NotFound, kdu.FleetNotFound)
	f.RequireError(ErrOf(f.Server.ListFleetRevisions(ours.Ctx, &kdumgrv1.ListFleetRevisionsRequest{Name: "theirs"})), codes.NotFound, kdu.FleetNotFound)
	// These list what one cluster, one repository or one fleet has.
	ofOne := []protoreflect.Name{"ListReleases", "ListCharts", "ListSites", "ListFleetRevisions"}
	for _, method := range MethodsOf(APIFiles()...) {
		if strings.HasPrefix(string(method.Name()), "List") && !slices.Contains(ofOne, method.Name()) {
			for token, sees := range map[string]bool{"admin": false, "root": true} {
				resp := dynamicpb.NewMessage(method.Output())
				require.NoError(t, f.Server.Conn.Invoke(f.WithToken(token).Ctx, PathOf(method), dynamicpb.NewMessage(method.Input()), resp))
				require.Equal(t, sees, strings.Contains(resp.String(), `"other"`), "%s by %s", method.Name(), token)
			}
		}
	}
	page, err := f.Server.ListOperations(ours.Ctx, &kdumgrv1.ListOperationsRequest{PageSize: 2})
	require.NoError(t, err)
	require.Equal(t, installed.GetId(), page.GetOperations()[1].GetId())

	watch := func() (kdumgrv1.KDUService_WatchStatusClient, error) {
		stream, err := f.Server.WatchStatus(f.WithToken("viewer").Ctx,
			&kdumgrv1.WatchStatusRequest{ClusterId: f.ClusterID, Name: f.Release})
		require.NoError(t, err)
		return stream, ErrOf(stream.Recv())
	}
	stream, err := watch()
	require.NoError(t, err)
	f.RequireError(ErrOf(watch()), codes.ResourceExhausted, kdu.TooManyCalls, "--max-streams-per-caller")
	require.NoError(t, os.WriteFile(policy, []byte("callers: ["), 0o600))
	f.Eventually("the broken policy is noticed", func() bool {
		f.WithToken("viewer").Status()
		return strings.Contains(f.Server.Log(), "the last good version stays in force")
	})
	require.NoError(t, os.WriteFile(policy, []byte(policyFor(map[string]string{"viewer": "{role: viewer, clusters: [other]}"})), 0o600))
	f.Eventually("the new policy counts", func() bool { return status.Code(ErrOf(ours.TryStatus())) == codes.Unauthenticated })
	f.Delete("ConfigMap", "amf")
	f.RequireError(ErrOf(stream.Recv()), codes.PermissionDenied, kdu.Forbidden)
}

func TestCallersAreKnownByCertificateOrServiceAccount(t *testing.T) {
	f := NewFixture(t)
	server, client, next := f.NewIdentity(), f.NewIdentity(), f.NewIdentity()
	f.Create(`{apiVersion: v1, kind: ServiceAccount, metadata: {name: kdumgr}}`)
	own, err := Env.Cluster.Client.CoreV1().ServiceAccounts(f.Namespace).CreateToken(f.Ctx, "kdumgr",
		&authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	require.NoError(t, err)
	dir := f.WriteDir(Files{"cert": server.Cert, "key": server.Key, "ca": client.Cert, "client-key": client.Key,
		"trusted": server.Cert + next.Cert, "policy": fmt.Sprintf(`
issuers: [{url: %[1]q, audience: kdumgr, ca: %q, token_file: %[4]q}]
callers:
- {name: osm, certificate: admin, grants: [{role: admin, clusters: ["*"]}]}
- {name: job, oidc: {issuer: %[1]q, subject: "system:serviceaccount:%[3]s:known"}, grants: [{role: viewer, clusters: [edge1]}]}
`, Env.Cluster.Config.Host, Env.Cluster.Config.CAData, f.Namespace, f.WriteFile("own", []byte(own.Status.Token)))})
	at := func(flags string) string { return strings.ReplaceAll(flags, "@", dir+"/") }
	f = f.OnServer(f.StartServer(strings.Fields(at("--tls-cert=@cert --tls-key=@key --tls-client-ca=@ca --auth-file=@policy"))...))
	require.Contains(t, f.CLI(at("cluster add edge1 -o yaml --server-ca @trusted --client-cert @ca --client-key @client-key --kubeconfig"),
		Env.Cluster.KubeconfigFile), "caller: osm")
	require.Contains(t, f.CLIFails(at("cluster list --server-ca @trusted")), "(UNAUTHENTICATED)")

	f.Create(`{apiVersion: v1, kind: ServiceAccount, metadata: {name: known}}`,
		`{apiVersion: v1, kind: ServiceAccount, metadata: {name: stranger}}`)
	withToken := func(account, audience string, edit func(string) string) string {
		token, err := Env.Cluster.Client.CoreV1().ServiceAccounts(f.Namespace).CreateToken(f.Ctx, account,
			&authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{Audiences: []string{audience}}}, metav1.CreateOptions{})
		require.NoError(t, err)
		return at("cluster list --server-ca @trusted --token-file ") + f.WriteFile("token", []byte(edit(token.Status.Token)+"\n"))
	}
	require.Contains(t, f.CLI(withToken("known", "kdumgr", strings.TrimSpace)), "edge1")
	require.Contains(t, f.CLIFails(withToken("known", "vault", strings.TrimSpace)), "audience")
	require.Contains(t, f.CLIFails(withToken("stranger", "kdumgr", strings.TrimSpace)), "no caller for the subject")
	require.Contains(t, f.CLIFails(withToken("known", "kdumgr", func(token string) string { return token[:len(token)-8] + "AAAAAAAA" })),
		"not valid")

	connects := func(trusted Identity, own ...Identity) bool {
		config := &tls.Config{RootCAs: x509.NewCertPool()}
		config.RootCAs.AppendCertsFromPEM([]byte(trusted.Cert))
		for _, who := range own {
			config.Certificates = f.TLSConfig(who).Certificates
		}
		conn, err := grpc.NewClient(f.Server.Address, grpc.WithTransportCredentials(credentials.NewTLS(config)))
		require.NoError(t, err)
		defer func() { require.NoError(t, conn.Close()) }()
		return ErrOf(grpc_health_v1.NewHealthClient(conn).Check(f.Ctx, &grpc_health_v1.HealthCheckRequest{})) == nil
	}
	trusted := x509.NewCertPool()
	trusted.AppendCertsFromPEM([]byte(server.Cert))
	connected, err := f.Server.Connect(grpc.WithTransportCredentials(credentials.NewTLS(&tls.Config{RootCAs: trusted,
		Certificates: f.TLSConfig(client).Certificates})))
	require.NoError(t, err)
	defer func() { require.NoError(t, connected.Conn.Close()) }()
	f.OnServer(connected).Instances()
	require.False(t, connects(server, next))
	require.False(t, connects(next))
	for name, text := range (Files{"cert": next.Cert, "key": next.Key, "ca": next.Cert}) {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	f.Eventually("the new files count", func() bool { return connects(next, next) })
	require.False(t, connects(next, client))
	f.RequireError(ErrOf(f.OnServer(connected).TryStatus()), codes.Unauthenticated, kdu.Unauthenticated, "no longer trusted")

	f = f.OnServer(f.StartServer(strings.Fields(at("--tls-cert=@cert --tls-key=@key --tls-client-ca=@ca"))...))
	require.True(t, connects(next, next))
	require.False(t, connects(next))
	require.Contains(t, f.ServeFails(nil, strings.Fields(at("--listen=0.0.0.0:0 --tls-cert=@cert --tls-key=@key"))...), "--auth-file")
}
