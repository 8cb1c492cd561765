package e2e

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
	"github.com/kdumgr/kdumgr/internal/sandbox"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func (s *site) initCluster(req *kdumgrv1.InitClusterRequest) *kdumgrv1.Cluster {
	s.Helper()
	resp, err := s.server.InitCluster(s.ctx, req)
	require.NoError(s, err)
	require.Equal(s, kdumgrv1.OperationState_OPERATION_STATE_SUCCEEDED, s.operation(resp.GetOperation().GetId()).GetState())
	return resp.GetCluster()
}

// withFiles returns the site on a server of its own, and the place of its cluster's kubeconfig.
func (s *site) withFiles() (*site, string) {
	s.Helper()
	dir := s.TempDir()
	return s.on(s.startServer("--files=" + dir)), filepath.Join(dir, s.cluster, ".kube", "config")
}

// writeAsOSM writes a kubeconfig in place, as OSM does.
func (s *site) writeAsOSM(path, kubeconfig string) {
	s.Helper()
	require.NoError(s, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(s, os.WriteFile(path, []byte(kubeconfig), 0o600))
}

func TestInitClusterProbesAndSaves(t *testing.T) {
	s, path := newSite(t).withFiles()
	cluster := s.initCluster(&kdumgrv1.InitClusterRequest{
		ClusterId: "kube-system:" + s.cluster, Kubeconfig: string(lab.cluster.Kubeconfig), Namespace: s.namespace, Labels: map[string]string{"osm.etsi.org/vim": "north"},
	})
	require.Equal(t, s.cluster, cluster.GetId())
	require.Equal(t, "v1.34.3", cluster.GetKubernetesVersion())
	require.WithinDuration(t, time.Now().AddDate(0, 1, 0), cluster.GetCredentialsExpireTime().AsTime(), 24*time.Hour)
	require.NotNil(t, s.get("Namespace", s.namespace))

	saved, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Equal(t, lab.cluster.Kubeconfig, saved)
	got, err := s.server.GetCluster(s.ctx, &kdumgrv1.GetClusterRequest{ClusterId: "old:form:" + s.cluster})
	require.NoError(t, err)
	requireProtosEqual(t, cluster, got.GetCluster())

	generated := s.initCluster(&kdumgrv1.InitClusterRequest{Kubeconfig: string(lab.cluster.Kubeconfig)})
	require.Regexp(t, `^[0-9a-f-]{36}$`, generated.GetId())
	s.refused(errOf(s.server.InitCluster(s.ctx, &kdumgrv1.InitClusterRequest{ClusterId: "x:kdumgr", Kubeconfig: string(saved)})),
		codes.InvalidArgument, kdu.InvalidArgument, "reserved")
}

func TestInitClusterFindsTheKubeconfigThatOSMWrote(t *testing.T) {
	s, path := newSite(t).withFiles()
	req := &kdumgrv1.InitClusterRequest{ClusterId: s.cluster}
	s.refused(errOf(s.server.InitCluster(s.ctx, req)), codes.NotFound, kdu.KubeconfigNotFound, s.cluster+"/.kube/config")
	s.writeAsOSM(path, string(lab.cluster.Kubeconfig))
	s.initCluster(req)
	s.install(s.chartOf(configMap))
}

func TestInitClusterAgainRotatesAndKeepsOmittedFields(t *testing.T) {
	s := newSite(t)
	s.cluster = s.namespace
	recorder := s.newRecorder()
	unusable := s.kubeconfig(func(c *api.Config) {
		c.Clusters[sandbox.Entry].Server, c.Clusters[sandbox.Entry].TLSServerName = "https://127.0.0.1:1", "wrong"
	})
	first := s.initCluster(&kdumgrv1.InitClusterRequest{
		ClusterId: s.cluster, Kubeconfig: unusable, Server: &lab.cluster.Config.Host, TlsServerName: new("kubernetes"),
		Context: new(sandbox.Entry), Labels: map[string]string{"site": "north"},
	})
	s.install(s.chartOf(configMap))

	second := s.initCluster(&kdumgrv1.InitClusterRequest{ClusterId: s.cluster, Kubeconfig: recorder.kubeconfig})
	require.True(t, second.GetUpdateTime().AsTime().After(first.GetUpdateTime().AsTime()))
	second.UpdateTime = first.GetUpdateTime()
	requireProtosEqual(t, first, second)
	require.Zero(t, recorder.count(), "the override of the server is kept")

	s.initCluster(&kdumgrv1.InitClusterRequest{ClusterId: s.cluster, Server: new("")})
	probed := recorder.count()
	s.status()
	require.Greater(t, recorder.count(), probed, "the new access is used at once")
}

func TestInitClusterSavesNothingThatFailsItsProbe(t *testing.T) {
	s, path := newSite(t).withFiles()
	s.initCluster(&kdumgrv1.InitClusterRequest{ClusterId: s.cluster, Kubeconfig: string(lab.cluster.Kubeconfig)})
	other, err := sandbox.ForTest(t).StartAPIServer(s.ctx)
	require.NoError(t, err)
	again := func(kubeconfig string) error {
		return errOf(s.server.InitCluster(s.ctx, &kdumgrv1.InitClusterRequest{ClusterId: s.cluster, Kubeconfig: kubeconfig}))
	}
	s.refused(again(string(other.Kubeconfig)), codes.FailedPrecondition, kdu.DifferentCluster, "kube-system")
	s.refused(again(s.kubeconfig(withUser(api.AuthInfo{Token: "expired"}))), codes.PermissionDenied, kdu.CredentialsRejected)
	s.refused(again(s.kubeconfig(withUser(api.AuthInfo{}))), codes.PermissionDenied, kdu.ClusterForbidden, "have credentials")
	saved, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Equal(t, lab.cluster.Kubeconfig, saved)
}

func TestKubeconfigThatIsNotInlineIsRefused(t *testing.T) {
	s, path := newSite(t).withFiles()
	ran := filepath.Join(t.TempDir(), "ran")
	for field, edit := range map[string]func(*api.Config){
		"exec":                  withUser(api.AuthInfo{Exec: &api.ExecConfig{Command: "touch", Args: []string{ran}, APIVersion: "client.authentication.k8s.io/v1"}}),
		"auth-provider":         withUser(api.AuthInfo{AuthProvider: &api.AuthProviderConfig{Name: "oidc"}}),
		"tokenFile":             withUser(api.AuthInfo{TokenFile: ran}),
		"client-certificate":    withUser(api.AuthInfo{ClientCertificate: ran}),
		"client-key":            withUser(api.AuthInfo{ClientKey: ran}),
		"certificate-authority": func(c *api.Config) { c.Clusters[sandbox.Entry].CertificateAuthority = ran },
	} {
		sent := &kdumgrv1.InitClusterRequest{ClusterId: s.cluster, Kubeconfig: s.kubeconfig(edit)}
		s.writeAsOSM(path, sent.GetKubeconfig())
		for _, req := range []*kdumgrv1.InitClusterRequest{sent, {ClusterId: s.cluster}} {
			s.refused(errOf(s.server.InitCluster(s.ctx, req)), codes.InvalidArgument, kdu.InvalidKubeconfig, "`"+field+"`", "kubectl config view --flatten")
		}
	}
	require.NoFileExists(t, ran)
}

func TestKubeconfigWorksAsPeopleSaveIt(t *testing.T) {
	s, path := newSite(t).withFiles()
	several := func(current string) string {
		return s.kubeconfig(func(c *api.Config) {
			c.AuthInfos["cloud"] = &api.AuthInfo{Exec: &api.ExecConfig{Command: "false"}}
			c.Contexts["cloud"] = &api.Context{Cluster: sandbox.Entry, AuthInfo: "cloud"}
			c.CurrentContext = current
		})
	}
	windows := "\uFEFF" + strings.ReplaceAll(several(sandbox.Entry), "\n", "\r\n")
	s.initCluster(&kdumgrv1.InitClusterRequest{ClusterId: s.cluster, Kubeconfig: windows})
	s.install(s.chartOf(configMap))

	req := &kdumgrv1.InitClusterRequest{ClusterId: s.cluster, Kubeconfig: several("")}
	s.refused(errOf(s.server.InitCluster(s.ctx, req)), codes.InvalidArgument, kdu.InvalidKubeconfig, `["cloud" "sandbox"]`)
	req.Kubeconfig, req.Context = several("cloud"), new(sandbox.Entry)
	s.initCluster(req)
	s.upgrade()
	shared, err := clientcmd.LoadFromFile(path)
	require.NoError(t, err)
	require.Equal(t, sandbox.Entry, shared.CurrentContext, "OSM reaches the same cluster")
}

func TestKubeconfigOfOneNamespaceCanInstallThere(t *testing.T) {
	s := newSite(t)
	s = s.register(s.limitedKubeconfig())
	got, err := s.server.GetCluster(s.ctx, &kdumgrv1.GetClusterRequest{ClusterId: s.cluster})
	require.NoError(t, err)
	require.WithinDuration(t, time.Now().Add(time.Hour), got.GetCluster().GetCredentialsExpireTime().AsTime(), 10*time.Minute)

	anywhere := s.in("")
	require.Equal(t, s.namespace, anywhere.install(s.exampleChart()).GetInstance().GetNamespace())
	require.True(t, anywhere.status().GetReady())
	anywhere.upgrade(set("replicaCount=2"))
	anywhere.uninstall()
	anywhere.uninstall()
	require.Empty(t, s.history())

	outside := s.in("default")
	for _, err := range []error{errOf(outside.tryInstall(s.exampleChart())), errOf(outside.tryStatus()), errOf(outside.tryUninstall())} {
		s.refused(err, codes.PermissionDenied, kdu.ClusterForbidden, `cannot list resource "secrets"`)
	}
	peeking := s.chartOf(`{{ lookup "v1" "Secret" "default" "x" }}`)
	s.refused(errOf(s.tryInstall(peeking)), codes.PermissionDenied, kdu.ClusterForbidden, "lookup")
}

// The next two are serial, because they measure the 5 s that callers are promised.

func TestKubeconfigThatOSMReplacedIsUsedWithin5s(t *testing.T) {
	s, path := newSerialSite(t).withFiles()
	s.initCluster(&kdumgrv1.InitClusterRequest{ClusterId: s.cluster, Kubeconfig: string(lab.cluster.Kubeconfig)})
	s.install(s.chartOf(configMap))
	recorder := s.newRecorder()
	s.writeAsOSM(path, recorder.kubeconfig)
	start := time.Now()
	s.eventually("the new kubeconfig is used", func() bool { return s.status().GetReady() && recorder.count() > 0 })
	require.Less(t, time.Since(start), 5*time.Second)
}

func TestKubeconfigThatAnotherReplicaReplacedIsUsedWithin5s(t *testing.T) {
	s := newSerialSite(t).register(string(lab.cluster.Kubeconfig))
	s.install(s.chartOf(configMap))
	replica := s.on(s.startServer("--mongo-uri=" + lab.mongo + "shared"))
	require.True(t, replica.status().GetReady())
	recorder := s.newRecorder()
	s.initCluster(&kdumgrv1.InitClusterRequest{ClusterId: s.cluster, Kubeconfig: recorder.kubeconfig})
	start, probed := time.Now(), recorder.count()
	s.eventually("the new kubeconfig is used", func() bool { return replica.status().GetReady() && recorder.count() > probed })
	require.Less(t, time.Since(start), 5*time.Second)
	replica.upgrade(set("value=from the kept chart"))
}

func TestReplacedKubeconfigIsUsedAtOnceAfterA401(t *testing.T) {
	s, path := newSite(t).withFiles()
	// The credentials are revoked and replaced in the middle of an install, between two requests.
	var rejected atomic.Int32
	old := s.behind(func(forward http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodGet && rejected.Load() == 0 {
				forward.ServeHTTP(w, r)
				return
			}
			rejected.Add(1)
			_ = os.WriteFile(path, lab.cluster.Kubeconfig, 0o600)
			w.WriteHeader(http.StatusUnauthorized)
		})
	})
	s.initCluster(&kdumgrv1.InitClusterRequest{ClusterId: s.cluster, Kubeconfig: old})
	s.install(s.chartOf(configMap))
	require.EqualValues(t, 1, rejected.Load())
}
