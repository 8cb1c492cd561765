package e2e

import (
	"net/http"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func (s *site) tryReset(req *kdumgrv1.ResetClusterRequest) (*kdumgrv1.ResetClusterResponse, error) {
	req.ClusterId = s.cluster
	return s.server.ResetCluster(s.ctx, req)
}

func TestResetRemovesOnlyWhatIsKdumgrs(t *testing.T) {
	s, dir := newSite(t), t.TempDir()
	s = s.on(s.startServer("--files=" + dir)).ownCluster()
	require.DirExists(t, filepath.Join(dir, s.cluster))
	repo := s.newWeb(nil)
	repo.publish("amf", "1.0.0")
	s.add("vendor", repo.url, nil)
	digest := s.install(nil, from(ref("vendor/amf"))).GetInstance().GetChartDigest()
	s.named("foreign").helm3().install(s.chartOf(configMap))

	planned, err := s.tryReset(&kdumgrv1.ResetClusterRequest{UninstallInstances: true, ValidateOnly: true})
	require.NoError(t, err)
	require.Equal(t, []string{"DELETE ConfigMap/amf"}, summary(planned.GetChanges()))
	require.Len(t, planned.GetInstances(), 1)
	require.NotNil(t, s.get("ConfigMap", "amf"))

	held := s.named("held").install(s.chartOf(loadBalancer), async).GetOperation().GetId()
	s.awaitGate()
	s.refused(errOf(s.tryReset(&kdumgrv1.ResetClusterRequest{Force: true})), codes.Aborted, kdu.Busy, held)
	s.openGate()
	s.succeeds(held)

	// A finalizer holds the reset for a while.
	s.patch("ConfigMap", "amf", `metadata: {finalizers: [example.com/hold]}`)
	reset, err := s.tryReset(&kdumgrv1.ResetClusterRequest{UninstallInstances: true, Async: true})
	require.NoError(t, err)
	s.refused(errOf(s.named("late").tryInstall(s.pack(nil))), codes.Aborted, kdu.Busy, "being reset")
	s.patch("ConfigMap", "amf", `metadata: {finalizers: null}`)
	s.succeeds(reset.GetOperation().GetId())
	require.Empty(t, s.history()+s.named("held").history())
	require.Equal(t, "1 deployed", s.named("foreign").history())
	require.NoDirExists(t, filepath.Join(dir, s.cluster))
	s.refused(errOf(s.tryStatus()), codes.NotFound, kdu.ClusterNotFound)
	s.refused(errOf(s.tryReset(&kdumgrv1.ResetClusterRequest{})), codes.NotFound, kdu.ClusterNotFound)

	// The id goes to OSM, whose file stays.
	path := filepath.Join(dir, s.cluster, ".kube", "config")
	s.writeAsOSM(path, string(lab.cluster.Kubeconfig))
	s.initCluster(&kdumgrv1.InitClusterRequest{ClusterId: s.cluster})
	require.Equal(t, []string{"/stable BUILT_IN"}, s.repositories())
	s.refused(errOf(s.tryInspect(byDigest(digest))), codes.NotFound, kdu.ChartNotFound)
	s.install(s.pack(nil))
	reset, err = s.tryReset(&kdumgrv1.ResetClusterRequest{})
	require.NoError(t, err)
	require.Contains(t, reset.GetOperation().GetWarnings()[0], s.namespace+"/nf")
	require.Equal(t, "1 deployed", s.history())
	require.Empty(t, s.instances())
	require.FileExists(t, path)
}

func TestOnlyForceForgetsAClusterThatIsGone(t *testing.T) {
	s := newSite(t)
	var gone atomic.Bool
	s = s.register(s.behind(func(forward http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if gone.Load() {
				panic(http.ErrAbortHandler)
			}
			forward.ServeHTTP(w, r)
		})
	}))
	s.install(s.pack(nil))
	gone.Store(true)
	s.refused(errOf(s.tryReset(&kdumgrv1.ResetClusterRequest{UninstallInstances: true})), codes.Unavailable, kdu.ClusterUnreachable, "force")
	require.Len(t, s.instances(), 1)
	reset, err := s.tryReset(&kdumgrv1.ResetClusterRequest{UninstallInstances: true, Force: true})
	require.NoError(t, err)
	require.Equal(t, s.cluster, reset.GetCluster().GetId())
	require.Empty(t, s.instances())
	s.refused(errOf(s.server.GetCluster(s.ctx, &kdumgrv1.GetClusterRequest{ClusterId: s.cluster})), codes.NotFound, kdu.ClusterNotFound)
}
