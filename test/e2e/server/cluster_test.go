package server

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
	"github.com/kdumgr/kdumgr/test/sandbox"
)

func TestInitClusterProbesAndSaves(t *testing.T) {
	f, path := NewFixture(t).StartWithFileStore()
	cluster := f.InitCluster(&kdumgrv1.InitClusterRequest{
		ClusterId: "kube-system:" + f.ClusterID, Kubeconfig: string(Env.Cluster.Kubeconfig), Namespace: f.Namespace,
		Labels: map[string]string{"osm.etsi.org/vim": "north"},
	})
	require.Equal(t, f.ClusterID, cluster.GetId())
	require.Equal(t, "v1.34.3", cluster.GetKubernetesVersion())
	require.WithinDuration(t, time.Now().AddDate(0, 1, 0), cluster.GetCredentialsExpireTime().AsTime(), 24*time.Hour)
	require.NotNil(t, f.Get("Namespace", f.Namespace))

	saved, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Equal(t, Env.Cluster.Kubeconfig, saved)
	got, err := f.Server.GetCluster(f.Ctx, &kdumgrv1.GetClusterRequest{ClusterId: "old:form:" + f.ClusterID})
	require.NoError(t, err)
	RequireProtosEqual(t, cluster, got.GetCluster())

	generated := f.InitCluster(&kdumgrv1.InitClusterRequest{Kubeconfig: string(Env.Cluster.Kubeconfig)})
	require.Regexp(t, `^[0-9a-f-]{36}$`, generated.GetId())
	f.RequireError(ErrOf(f.Server.InitCluster(f.Ctx, &kdumgrv1.InitClusterRequest{ClusterId: "x:kdumgr", Kubeconfig: string(saved)})),
		codes.InvalidArgument, kdu.InvalidArgument, "reserved")
}

func TestInitClusterFindsTheKubeconfigThatOSMWrote(t *testing.T) {
	f, path := NewFixture(t).StartWithFileStore()
	req := &kdumgrv1.InitClusterRequest{ClusterId: f.ClusterID}
	f.RequireError(ErrOf(f.Server.InitCluster(f.Ctx, req)), codes.NotFound, kdu.KubeconfigNotFound, f.ClusterID+"/.kube/config")
	f.WriteAsOSM(path, string(Env.Cluster.Kubeconfig))
	f.InitCluster(req)
	f.Install(f.ChartOf(ConfigMap))
}

func TestInitClusterAgainRotatesAndKeepsOmittedFields(t *testing.T) {
	f := NewFixture(t)
	f.ClusterID = f.Namespace
	recorder := f.NewRecorder()
	unusable := f.Kubeconfig(func(c *api.Config) {
		c.Clusters[sandbox.Entry].Server, c.Clusters[sandbox.Entry].TLSServerName = "https://127.0.0.1:1", "wrong"
	})
	first := f.InitCluster(&kdumgrv1.InitClusterRequest{
		ClusterId: f.ClusterID, Kubeconfig: unusable, Server: &Env.Cluster.Config.Host, TlsServerName: new("kubernetes"),
		Context: new(sandbox.Entry), Labels: map[string]string{"site": "north"},
	})
	f.Install(f.ChartOf(ConfigMap))

	second := f.InitCluster(&kdumgrv1.InitClusterRequest{ClusterId: f.ClusterID, Kubeconfig: recorder.Kubeconfig})
	require.True(t, second.GetUpdateTime().AsTime().After(first.GetUpdateTime().AsTime()))
	require.Less(t, first.GetConnection().GetLastSeenTime().AsTime(), second.GetConnection().GetLastSeenTime().AsTime())
	second.UpdateTime, second.Connection = first.GetUpdateTime(), first.GetConnection()
	RequireProtosEqual(t, first, second)
	require.Zero(t, recorder.Count(), "the override of the server is kept")

	f.InitCluster(&kdumgrv1.InitClusterRequest{ClusterId: f.ClusterID, Server: new("")})
	probed := recorder.Count()
	f.Status()
	require.Greater(t, recorder.Count(), probed, "the new access is used at once")
}

func TestInitClusterSavesNothingThatFailsItsProbe(t *testing.T) {
	f, path := NewFixture(t).StartWithFileStore()
	f.InitCluster(&kdumgrv1.InitClusterRequest{ClusterId: f.ClusterID, Kubeconfig: string(Env.Cluster.Kubeconfig)})
	other, err := sandbox.ForTest(t).StartAPIServer(f.Ctx)
	require.NoError(t, err)
	again := func(kubeconfig string) error {
		return ErrOf(f.Server.InitCluster(f.Ctx, &kdumgrv1.InitClusterRequest{ClusterId: f.ClusterID, Kubeconfig: kubeconfig}))
	}
	f.RequireError(again(string(other.Kubeconfig)), codes.FailedPrecondition, kdu.DifferentCluster, "kube-system")
	f.RequireError(again(f.Kubeconfig(WithUser(api.AuthInfo{Token: "expired"}))), codes.PermissionDenied, kdu.CredentialsRejected)
	f.RequireError(again(f.Kubeconfig(WithUser(api.AuthInfo{}))), codes.PermissionDenied, kdu.ClusterForbidden, "have credentials")
	saved, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Equal(t, Env.Cluster.Kubeconfig, saved)
}

func TestKubeconfigThatIsNotInlineIsRefused(t *testing.T) {
	f, path := NewFixture(t).StartWithFileStore()
	ran := filepath.Join(t.TempDir(), "ran")
	for field, edit := range map[string]func(*api.Config){
		"exec": WithUser(api.AuthInfo{Exec: &api.ExecConfig{Command: "touch", Args: []string{ran},
			APIVersion: "client.authentication.k8s.io/v1"}}),
		"auth-provider":         WithUser(api.AuthInfo{AuthProvider: &api.AuthProviderConfig{Name: "oidc"}}),
		"tokenFile":             WithUser(api.AuthInfo{TokenFile: ran}),
		"client-certificate":    WithUser(api.AuthInfo{ClientCertificate: ran}),
		"client-key":            WithUser(api.AuthInfo{ClientKey: ran}),
		"certificate-authority": func(c *api.Config) { c.Clusters[sandbox.Entry].CertificateAuthority = ran },
	} {
		sent := &kdumgrv1.InitClusterRequest{ClusterId: f.ClusterID, Kubeconfig: f.Kubeconfig(edit)}
		f.WriteAsOSM(path, sent.GetKubeconfig())
		for _, req := range []*kdumgrv1.InitClusterRequest{sent, {ClusterId: f.ClusterID}} {
			f.RequireError(ErrOf(f.Server.InitCluster(f.Ctx, req)),
				codes.InvalidArgument, kdu.InvalidKubeconfig, "`"+field+"`", "kubectl config view --flatten")
		}
	}
	require.NoFileExists(t, ran)
}

func TestKubeconfigWorksAsPeopleSaveIt(t *testing.T) {
	f, path := NewFixture(t).StartWithFileStore()
	several := func(current string) string {
		return f.Kubeconfig(func(c *api.Config) {
			c.AuthInfos["cloud"] = &api.AuthInfo{Exec: &api.ExecConfig{Command: "false"}}
			c.Contexts["cloud"] = &api.Context{Cluster: sandbox.Entry, AuthInfo: "cloud"}
			c.CurrentContext = current
		})
	}
	windows := "\uFEFF" + strings.ReplaceAll(several(sandbox.Entry), "\n", "\r\n")
	f.InitCluster(&kdumgrv1.InitClusterRequest{ClusterId: f.ClusterID, Kubeconfig: windows})
	f.Install(f.ChartOf(ConfigMap))

	req := &kdumgrv1.InitClusterRequest{ClusterId: f.ClusterID, Kubeconfig: several("")}
	f.RequireError(ErrOf(f.Server.InitCluster(f.Ctx, req)), codes.InvalidArgument, kdu.InvalidKubeconfig, `["cloud" "sandbox"]`)
	req.Kubeconfig, req.Context = several("cloud"), new(sandbox.Entry)
	f.InitCluster(req)
	f.Upgrade()
	shared, err := clientcmd.LoadFromFile(path)
	require.NoError(t, err)
	require.Equal(t, sandbox.Entry, shared.CurrentContext, "OSM reaches the same cluster")
}

func TestKubeconfigOfOneNamespaceCanInstallThere(t *testing.T) {
	f := NewFixture(t)
	f = f.RegisterCluster(f.NamespacedKubeconfig())
	got, err := f.Server.GetCluster(f.Ctx, &kdumgrv1.GetClusterRequest{ClusterId: f.ClusterID})
	require.NoError(t, err)
	require.WithinDuration(t, time.Now().Add(time.Hour), got.GetCluster().GetCredentialsExpireTime().AsTime(), 10*time.Minute)

	anywhere := f.InNamespace("")
	require.Equal(t, f.Namespace, anywhere.Install(f.ExampleChart()).GetInstance().GetNamespace())
	require.True(t, anywhere.Status().GetReady())
	anywhere.Upgrade(Set("replicaCount=2"))
	anywhere.Uninstall()
	anywhere.Uninstall()
	require.Empty(t, f.History())

	outside := f.InNamespace("default")
	for _, err := range []error{ErrOf(outside.TryInstall(f.ExampleChart())), ErrOf(outside.TryStatus()), ErrOf(outside.TryUninstall())} {
		f.RequireError(err, codes.PermissionDenied, kdu.ClusterForbidden, `cannot list resource "secrets"`)
	}
	peeking := f.ChartOf(`{{ lookup "v1" "Secret" "default" "x" }}`)
	f.RequireError(ErrOf(f.TryInstall(peeking)), codes.PermissionDenied, kdu.ClusterForbidden, "lookup")
}

func TestReplacedKubeconfigIsUsedAtOnceAfterA401(t *testing.T) {
	f, path := NewFixture(t).StartWithFileStore()
	// The credentials are revoked and replaced in the middle of an install, between two requests.
	var rejected atomic.Int32
	old := f.Proxy(func(forward http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodGet && rejected.Load() == 0 {
				forward.ServeHTTP(w, r)
				return
			}
			rejected.Add(1)
			_ = os.WriteFile(path, Env.Cluster.Kubeconfig, 0o600)
			w.WriteHeader(http.StatusUnauthorized)
		})
	})
	f.InitCluster(&kdumgrv1.InitClusterRequest{ClusterId: f.ClusterID, Kubeconfig: old})
	f.Install(f.ChartOf(ConfigMap))
	require.EqualValues(t, 1, rejected.Load())
}
