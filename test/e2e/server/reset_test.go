package server

import (
	"net/http"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
)

func TestResetRemovesOnlyWhatIsKdumgrs(t *testing.T) {
	f, dir := NewFixture(t), t.TempDir()
	f = f.OnServer(f.StartServer("--files=" + dir)).WithOwnClusterID()
	require.DirExists(t, filepath.Join(dir, f.ClusterID))
	repo := f.NewWebServer(nil)
	repo.Publish("amf", "1.0.0")
	f.AddRepository("vendor", repo.URL, nil)
	digest := f.Install(nil, ChartFrom(Ref("vendor/amf"))).GetInstance().GetChartDigest()
	f.Named("foreign").Helm3().Install(f.ChartOf(ConfigMap))

	planned, err := f.TryReset(&kdumgrv1.ResetClusterRequest{UninstallInstances: true, ValidateOnly: true})
	require.NoError(t, err)
	require.Equal(t, []string{"DELETE ConfigMap/amf"}, SummarizeChanges(planned.GetChanges()))
	require.Len(t, planned.GetInstances(), 1)
	require.NotNil(t, f.Get("ConfigMap", "amf"))

	held := f.Named("held").Install(f.ChartOf(LoadBalancer), Async).GetOperation().GetId()
	f.AwaitLoadBalancer()
	f.RequireError(ErrOf(f.TryReset(&kdumgrv1.ResetClusterRequest{Force: true})), codes.Aborted, kdu.Busy, held)
	f.ReadyLoadBalancer()
	f.AwaitSuccess(held)

	// A finalizer keeps the reset running, so that a call can arrive during the reset.
	f.Patch("ConfigMap", "amf", `metadata: {finalizers: [example.com/hold]}`)
	reset, err := f.TryReset(&kdumgrv1.ResetClusterRequest{UninstallInstances: true, Async: true})
	require.NoError(t, err)
	f.RequireError(ErrOf(f.Named("late").TryInstall(f.Pack(nil))), codes.Aborted, kdu.Busy, "being reset")
	f.Patch("ConfigMap", "amf", `metadata: {finalizers: null}`)
	f.AwaitSuccess(reset.GetOperation().GetId())
	require.Empty(t, f.History()+f.Named("held").History())
	require.Equal(t, "1 deployed", f.Named("foreign").History())
	require.NoDirExists(t, filepath.Join(dir, f.ClusterID))
	f.RequireError(ErrOf(f.TryStatus()), codes.NotFound, kdu.ClusterNotFound)
	f.RequireError(ErrOf(f.TryReset(&kdumgrv1.ResetClusterRequest{})), codes.NotFound, kdu.ClusterNotFound)

	// OSM now registers the same id with a kubeconfig that OSM wrote itself. A reset must leave that file.
	path := filepath.Join(dir, f.ClusterID, ".kube", "config")
	f.WriteAsOSM(path, string(Env.Cluster.Kubeconfig))
	f.InitCluster(&kdumgrv1.InitClusterRequest{ClusterId: f.ClusterID})
	require.Equal(t, []string{"/stable BUILT_IN"}, f.Repositories())
	f.RequireError(ErrOf(f.TryInspect(ByDigest(digest))), codes.NotFound, kdu.ChartNotFound)
	f.Install(f.Pack(nil))
	reset, err = f.TryReset(&kdumgrv1.ResetClusterRequest{})
	require.NoError(t, err)
	require.Contains(t, reset.GetOperation().GetWarnings()[0], f.Namespace+"/nf")
	require.Equal(t, "1 deployed", f.History())
	require.Empty(t, f.Instances())
	require.FileExists(t, path)
}

func TestOnlyForceForgetsAClusterThatIsGone(t *testing.T) {
	f := NewFixture(t)
	var gone atomic.Bool
	f = f.RegisterCluster(f.Proxy(func(forward http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if gone.Load() {
				panic(http.ErrAbortHandler)
			}
			forward.ServeHTTP(w, r)
		})
	}))
	f.Install(f.Pack(nil))
	gone.Store(true)
	f.RequireError(ErrOf(f.TryReset(&kdumgrv1.ResetClusterRequest{UninstallInstances: true})),
		codes.Unavailable, kdu.ClusterUnreachable, "force")
	require.Len(t, f.Instances(), 1)
	reset, err := f.TryReset(&kdumgrv1.ResetClusterRequest{UninstallInstances: true, Force: true})
	require.NoError(t, err)
	require.Equal(t, f.ClusterID, reset.GetCluster().GetId())
	require.Empty(t, f.Instances())
	f.RequireError(ErrOf(f.Server.GetCluster(f.Ctx, &kdumgrv1.GetClusterRequest{ClusterId: f.ClusterID})),
		codes.NotFound, kdu.ClusterNotFound)
}
