package helmcli

import (
	"errors"
	"fmt"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/kdumgr/kdumgr/internal/auth"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
	"github.com/kdumgr/kdumgr/test/sandbox"
)

func clustersOf(f *Fixture) (ids []string) {
	f.Helper()
	resp, err := f.Server.ListClusters(f.Ctx, &kdumgrv1.ListClustersRequest{})
	require.NoError(f, err)
	for _, cluster := range resp.GetClusters() {
		ids = append(ids, cluster.GetId())
	}
	return ids
}

func connect(f *Fixture, kubeconfig string) *kdumgrv1.ConnectClusterResponse {
	f.Helper()
	resp, err := f.Server.ConnectCluster(f.Ctx, &kdumgrv1.ConnectClusterRequest{Kubeconfig: kubeconfig})
	require.NoError(f, err)
	return resp
}

func releasesOf(f *Fixture, c *kdumgrv1.ConnectClusterResponse) error {
	return ErrOf(f.Server.ListReleases(f.Ctx, &kdumgrv1.ListReleasesRequest{
		ClusterId: c.GetCluster().GetId(), CredentialsId: c.GetCredentialsId(), Namespace: f.Namespace,
	}))
}

func withToken(f *Fixture, token string) string {
	return f.Kubeconfig(WithUser(api.AuthInfo{Token: strings.TrimSpace(token)}))
}

func TestOneClusterIsOneRecord(t *testing.T) {
	f := NewFixture(t)
	f = f.OnServer(f.StartServer())
	s := kdumgrShell(f)
	s.run(`helm repo list -o yaml; helm template ./nf`)
	require.Empty(t, clustersOf(f), "only a command that needs the cluster records it")

	tokens := []string{adminToken(f), adminToken(f), adminToken(f)}
	_, errs := Concurrently(len(tokens), func(i int) (*kdumgrv1.ConnectClusterResponse, error) {
		return f.Server.ConnectCluster(f.Ctx, &kdumgrv1.ConnectClusterRequest{Kubeconfig: withToken(f, tokens[i])})
	})
	require.NoError(t, errors.Join(errs...))
	s.with("KUBECONFIG=", tackerFlags(f, adminToken(f))).run(`helm install nf ./nf -n $NS $AUTH`)
	// These credentials may not read the cluster's UID, and those reach the cluster at another address.
	limited := f.NamespacedKubeconfig()
	for _, kubeconfig := range []string{limited, f.NewRecorder().Kubeconfig} {
		require.Equal(t, "nf\n", s.with("KUBECONFIG="+f.WriteFile("config", []byte(kubeconfig))).run(`helm list -q -n $NS`))
	}
	s.with("KUBECONFIG=" + f.WriteFile("config", []byte(limited))).run(`helm list --kube-tls-server-name kubernetes`)
	require.Len(t, clustersOf(f), 1)

	f.ClusterID = clustersOf(f)[0]
	require.Regexp(t, `^auto-127.0.0.1-`, f.ClusterID)
	require.Len(t, f.Instances(), 1)
	_, err := f.Server.Status(f.Ctx, &kdumgrv1.StatusRequest{ClusterId: f.ClusterID, Name: "nf"})
	f.RequireError(err, codes.NotFound, kdu.KubeconfigNotFound, "call InitCluster")
	f.InitCluster(&kdumgrv1.InitClusterRequest{ClusterId: f.ClusterID, Kubeconfig: string(Env.Cluster.Kubeconfig)})
	require.EqualValues(t, 1, f.Status().GetInstance().GetRevision())
}

func TestClusterInOSMsFileStoreGetsOSMsID(t *testing.T) {
	f := NewFixture(t)
	f.ClusterID = "3f0e3c62-osm"
	f, kubeconfig := f.StartWithFileStore()
	f.WriteAsOSM(kubeconfig, string(Env.Cluster.Kubeconfig))
	s := kdumgrShell(f)
	s.with("KUBECONFIG=" + kubeconfig).run(`helm install nf ./nf -n $NS --create-namespace`)
	// A path of the same form elsewhere names no cluster.
	s.run(`mkdir -p other/.kube; cp $KUBECONFIG other/.kube/config; KUBECONFIG=other/.kube/config helm status nf -n $NS`)
	require.Equal(t, []string{f.ClusterID}, clustersOf(f))
	require.EqualValues(t, 1, f.Status().GetInstance().GetRevision())
}

func TestCallRunsWithTheCredentialsThatItBrought(t *testing.T) {
	f := NewFixture(t)
	f, stored := f.StartWithFileStore()
	f.InitCluster(&kdumgrv1.InitClusterRequest{ClusterId: f.ClusterID, Kubeconfig: string(Env.Cluster.Kubeconfig)})
	elsewhere := f.InNamespace(f.Namespace + "-other")
	elsewhere.Install(f.ChartOf(ConfigMap))
	s := kdumgrShell(f).with("KUBECONFIG=" + f.WriteFile("config", []byte(f.NamespacedKubeconfig())))
	s.run(`helm install nf ./nf`)
	for _, line := range []string{`helm get manifest nf`, `helm list`, `helm uninstall nf`, `helm upgrade nf ./nf`} {
		s.fails(line+` -n $NS-other`, "forbidden")
	}
	s.fails(`helm list --kube-token wrong`, "Kubernetes cluster unreachable", "rejects the kubeconfig's credentials")
	require.Equal(t, []string{f.ClusterID}, clustersOf(f))
	require.Equal(t, string(Env.Cluster.Kubeconfig), f.ReadAll(stored))
	elsewhere.Uninstall()
}

func TestLocksHoldBetweenBothWaysOfReachingARelease(t *testing.T) {
	f := NewFixture(t)
	f = f.OnServer(f.StartServer())
	s := kdumgrShell(f)
	// The cluster is registered only after a call has recorded it, so it has two records.
	cmd, _, stderr := startWaitingInstall(s, "--wait")
	f.InitCluster(&kdumgrv1.InitClusterRequest{ClusterId: f.ClusterID, Kubeconfig: string(Env.Cluster.Kubeconfig)})
	_, err := f.Server.Uninstall(f.Ctx, &kdumgrv1.UninstallRequest{ClusterId: f.ClusterID, Namespace: f.Namespace, Name: "nf"})
	f.RequireError(err, codes.Aborted, kdu.Busy, "auto-127.0.0.1")
	f.ReadyLoadBalancer()
	require.NoError(t, cmd.Wait(), stderr)

	f.Uninstall()
	f.Install(f.ChartOf(LoadBalancer), Async)
	s.fails(`helm upgrade nf ./nf -n $NS`, "another operation (install/upgrade/rollback) is in progress", `on cluster "`+f.ClusterID+`"`)
}

// impostor starts a server that answers as the cluster does, whatever the credentials, but has a CA of its own. It returns a
// kubeconfig for that server, and a function that returns the Authorization headers so far.
func impostor(f *Fixture, token string) (kubeconfig string, seen func() string) {
	f.Helper()
	upstream, err := url.Parse(Env.Cluster.Config.Host)
	require.NoError(f, err)
	transport, err := rest.TransportFor(Env.Cluster.Config)
	require.NoError(f, err)
	var headers sync.Map
	identity := f.NewIdentity()
	address := f.StartHTTPServer(f.TLSConfig(identity), &httputil.ReverseProxy{Transport: transport, Rewrite: func(r *httputil.ProxyRequest) {
		headers.Store(r.In.Header.Get("Authorization"), true)
		r.Out.Header.Del("Authorization")
		r.SetURL(upstream)
	}})
	kubeconfig = f.Kubeconfig(func(c *api.Config) {
		WithServer(address)(c)
		WithUser(api.AuthInfo{Token: strings.TrimSpace(token)})(c)
		c.Clusters[sandbox.Entry].CertificateAuthorityData = []byte(identity.Cert)
	})
	return kubeconfig, func() (all string) {
		for header := range headers.Range {
			all += fmt.Sprint(header)
		}
		return all
	}
}

func TestServerThatClaimsAClustersUIDGainsNothing(t *testing.T) {
	f := NewFixture(t)
	f = f.OnServer(f.StartServer())
	token := strings.TrimSpace(adminToken(f))
	first, seen := impostor(f, "made-up")
	claimed := connect(f, first).GetCluster().GetId()
	require.NotEqual(t, claimed, connect(f, withToken(f, token)).GetCluster().GetId())
	require.NotContains(t, seen(), token, "a later caller's token is not tried at an earlier caller's address")

	f.InitCluster(&kdumgrv1.InitClusterRequest{ClusterId: f.ClusterID, Kubeconfig: string(Env.Cluster.Kubeconfig)})
	later, _ := impostor(f, "made-up")
	require.NotEqual(t, f.ClusterID, connect(f, later).GetCluster().GetId())

	// Credentials that the cluster accepts do join its record, and are then used at the record's own address.
	valid, _ := impostor(f, token)
	joined := connect(f, valid)
	require.Equal(t, f.ClusterID, joined.GetCluster().GetId())
	kdumgrShell(f).run(`kubectl delete clusterrolebinding $NS`)
	f.Eventually("the cluster itself refuses the call", func() bool { return releasesOf(f, joined) != nil })
}

func TestProgramsAndFilesOfAKubeconfigStayWithTheCaller(t *testing.T) {
	f := NewFixture(t)
	token := strings.TrimSpace(adminToken(f))
	tokenFile := f.WriteFile("token", []byte(token+"\n"))
	program := f.Kubeconfig(WithUser(api.AuthInfo{Exec: &api.ExecConfig{
		APIVersion: "client.authentication.k8s.io/v1", InteractiveMode: api.NeverExecInteractiveMode, Command: "/bin/sh",
		Env:  []api.ExecEnvVar{{Name: "TOKEN", Value: token}},
		Args: []string{"-c", `echo chatter >&2; touch ran; echo "$KUBERNETES_EXEC_INFO" | sed "s/}\$/,\"status\":{\"token\":\"$TOKEN\"}}/"`},
	}}))
	s := kdumgrShell(f)
	for _, kubeconfig := range []string{program, f.Kubeconfig(WithUser(api.AuthInfo{TokenFile: tokenFile}))} {
		require.Equal(t, "[]\n", s.with("KUBECONFIG="+f.WriteFile("config", []byte(kubeconfig))).run(`helm list -n $NS -o json`))
		_, err := f.Server.ConnectCluster(f.Ctx, &kdumgrv1.ConnectClusterRequest{Kubeconfig: kubeconfig})
		f.RequireError(err, codes.InvalidArgument, kdu.InvalidKubeconfig)
	}
	require.FileExists(t, filepath.Join(s.home, "ran"))
	s.fails(`KUBECONFIG= helm list`, "Kubernetes cluster unreachable: no cluster is configured")
}

func TestCredentialsAreSealedAndForgotten(t *testing.T) {
	f := NewFixture(t)
	keys := f.KeyFileFlag(strings.TrimSpace(f.CLI("key")))
	f = f.StartReplica(keys)
	token := strings.TrimSpace(adminToken(f))
	used, unused := connect(f, withToken(f, token)), connect(f, string(Env.Cluster.Kubeconfig))
	waiting, err := f.Server.Install(f.Ctx, &kdumgrv1.InstallRequest{
		ClusterId: used.GetCluster().GetId(), CredentialsId: used.GetCredentialsId(), Namespace: f.Namespace, Name: f.Release,
		Chart: Archive(f.ChartOf(LoadBalancer)), Async: true,
	})
	require.NoError(t, err)
	f.AwaitLoadBalancer()
	for _, secret := range []string{token, used.GetCredentialsId()} {
		require.NotContains(t, f.DumpDatabase(f.Namespace), secret)
	}

	// Asking with the credentials would count as their use. Only a record of credentials has a text field "key", as BSON spells it.
	kept := func() int { return strings.Count(f.DumpDatabase(f.Namespace), "\x02key\x00") }
	require.Equal(t, 2, kept())
	f.StartReplica(keys, "--credentials-retention=1s")
	f.Eventually("only the waiting install's credentials are left", func() bool { return kept() == 1 })
	f.RequireError(releasesOf(f, unused), codes.NotFound, kdu.CredentialsNotFound)
	f.ReadyLoadBalancer()
	f.AwaitSuccess(waiting.GetOperation().GetId())
	f.Eventually("no credentials are left", func() bool { return kept() == 0 })
}

func TestPolicyAllowsOwnCredentialsAndNothingElse(t *testing.T) {
	f := NewFixture(t)
	policy := []byte("callers:\n")
	for name, grant := range map[string]string{
		"root": `admin, clusters: ["*"]`, "operator": `operator, clusters: ["*"]`, "elsewhere": "own-credentials, clusters: [other]",
		"osm": `own-credentials, clusters: ["*"]`, "tacker": `own-credentials, clusters: ["*"]`,
	} {
		policy = fmt.Appendf(policy, "- {name: %s, token_sha256: %q, grants: [{role: %s}]}\n", name, auth.HashToken(name), grant)
	}
	files := f.TempDir()
	f = f.OnServer(f.StartServer("--auth-file="+f.WriteFile("policy.yaml", policy), "--files="+files))
	kubeconfig := filepath.Join(files, f.ClusterID, ".kube", "config")
	f.WriteAsOSM(kubeconfig, string(Env.Cluster.Kubeconfig))
	private := f.NewWebServer(nil)
	private.Publish("amf", "1.0.0")
	private.RequireAuth(BasicAuth)
	f.WithToken("root").WithoutCluster().AddRepository("private", private.URL, Login())

	s := kdumgrShell(f).with("KUBECONFIG="+kubeconfig, "PRIVATE="+private.URL)
	s.fails(`helm list`, "set KDUMGR_TOKEN")
	s.fails(`KDUMGR_TOKEN=operator helm list`, "needs the role own-credentials")
	s.fails(`KDUMGR_TOKEN=elsewhere helm list`, `needs the role own-credentials on cluster "edge1"`)
	require.Empty(t, clustersOf(f.WithToken("root")))
	s = s.with("KDUMGR_TOKEN=osm")
	s.fails(`helm install nf ./nf -n $NS --create-namespace --atomic --set port=70000`, "has been uninstalled due to atomic being set")
	require.Contains(t, s.run(`helm install nf ./nf -n $NS >/dev/null && helm get manifest nf -n $NS`), "namespace: "+f.Namespace)
	for _, line := range []string{`helm install other amf -n $NS`, `helm template amf`, `helm show chart amf`} {
		s.fails(line+` --repo $PRIVATE`, "SOURCE_DENIED")
	}

	osm := f.WithToken("osm")
	status := &kdumgrv1.StatusRequest{ClusterId: f.ClusterID, Namespace: f.Namespace, Name: "nf"}
	f.RequireError(ErrOf(f.Server.Status(osm.Ctx, status)), codes.PermissionDenied, kdu.Forbidden)
	// OSM's kubeconfig becomes the cluster's own only when an admin says so.
	f.RequireError(ErrOf(f.Server.Status(f.WithToken("operator").Ctx, status)), codes.NotFound, kdu.KubeconfigNotFound)
	connected := connect(osm, string(Env.Cluster.Kubeconfig))
	require.NoError(t, releasesOf(osm, connected))
	for _, other := range []string{"tacker", "root"} {
		f.RequireError(releasesOf(f.WithToken(other), connected), codes.NotFound, kdu.CredentialsNotFound)
	}
	_, err := f.Server.Install(osm.Ctx, &kdumgrv1.InstallRequest{
		ClusterId: f.ClusterID, CredentialsId: connected.GetCredentialsId(), Chart: StorePath("packages/amf"),
	})
	f.RequireError(err, codes.PermissionDenied, kdu.Forbidden, "file store")

	_, err = f.Server.ResetCluster(f.WithToken("root").Ctx, &kdumgrv1.ResetClusterRequest{ClusterId: f.ClusterID})
	require.NoError(t, err)
	f.RequireError(releasesOf(osm, connected), codes.NotFound, kdu.CredentialsNotFound)
}

func TestCallerKeepsOnlyItsNewestCredentials(t *testing.T) {
	f := NewFixture(t)
	f = f.OnServer(f.StartServerOf(Env.PlainBinary))
	const limit = 128
	var all []*kdumgrv1.ConnectClusterResponse
	for i := range limit + 1 {
		all = append(all, connect(f, fmt.Sprintf("# %d\n%s", i, Env.Cluster.Kubeconfig)))
	}
	f.RequireError(releasesOf(f, all[0]), codes.NotFound, kdu.CredentialsNotFound)
	require.NoError(t, releasesOf(f, all[1]))
}
