package timing

import (
	"io"
	"net"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
)

// A cluster counts as unreachable after 8 s of silence, so each call must fail within 10 s.
func TestClusterThatDoesNotAnswerIsUnavailable(t *testing.T) {
	f := newTimedFixture(t)
	var silent atomic.Bool
	f = f.RegisterCluster(f.Proxy(func(forward http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if silent.Load() {
				<-r.Context().Done()
				return
			}
			forward.ServeHTTP(w, r)
		})
	}))
	archive := f.ChartOf(`{apiVersion: v1, kind: ConfigMap, metadata: {name: "{{ .Release.Name }}"}}`)
	f.Install(archive)
	f.Named("second").Install(archive)
	silent.Store(true)

	closed, err := Env.Cluster.NewProxy(func(forward http.Handler) http.Handler { return forward })
	require.NoError(t, err)
	closed.Close()
	initAt := func(edit func(*api.Config)) func() error {
		req := &kdumgrv1.InitClusterRequest{Kubeconfig: f.Kubeconfig(edit)}
		return func() error { return ErrOf(f.Server.InitCluster(f.Ctx, req)) }
	}
	start := time.Now()
	var outcomes []func() error
	for _, call := range []func() error{
		func() error { return ErrOf(f.Named("new").TryInstall(archive)) },
		func() error { return ErrOf(f.TryUpgrade()) },
		func() error { return ErrOf(f.Named("second").TryUninstall()) },
		func() error { return ErrOf(f.InNamespace("").Named("unrecorded").TryUninstall()) },
		func() error { return ErrOf(f.TryStatus()) },
		initAt(WithServer(closed.URL())),
		initAt(WithServer("https://" + f.ListenTCP(func(conn net.Conn) { _, _ = io.Copy(io.Discard, conn) }))),
		initAt(WithServer("https://" + f.ListenTCP(func(net.Conn) {}))),
		initAt(func(c *api.Config) { c.Clusters["sandbox"].CertificateAuthorityData = nil }),
	} {
		outcomes = append(outcomes, InBackground(call))
	}
	for _, outcome := range outcomes {
		f.RequireError(outcome(), codes.Unavailable, kdu.ClusterUnreachable, "https://127.0.0.1:")
	}
	require.Less(t, time.Since(start), 10*time.Second)

	silent.Store(false)
	require.Len(t, f.Instances(), 2)
	require.Equal(t, "1 deployed", f.Named("second").History())
	f.Upgrade()
}

func TestKubeconfigThatOSMReplacedIsUsedWithin5s(t *testing.T) {
	f, path := newTimedFixture(t).StartWithFileStore()
	f.InitCluster(&kdumgrv1.InitClusterRequest{ClusterId: f.ClusterID, Kubeconfig: string(Env.Cluster.Kubeconfig)})
	f.Install(f.ChartOf(ConfigMap))
	recorder := f.NewRecorder()
	f.WriteAsOSM(path, recorder.Kubeconfig)
	start := time.Now()
	f.Eventually("the new kubeconfig is used", func() bool { return f.Status().GetReady() && recorder.Count() > 0 })
	require.Less(t, time.Since(start), 5*time.Second)
}

func TestKubeconfigThatAnotherReplicaReplacedIsUsedWithin5s(t *testing.T) {
	f := newTimedFixture(t).RegisterCluster(string(Env.Cluster.Kubeconfig))
	f.Install(f.ChartOf(ConfigMap))
	replica := f.OnServer(f.StartServer("--mongo-uri=" + Env.MongoURI + Env.Database))
	require.True(t, replica.Status().GetReady())
	recorder := f.NewRecorder()
	f.InitCluster(&kdumgrv1.InitClusterRequest{ClusterId: f.ClusterID, Kubeconfig: recorder.Kubeconfig})
	start, probed := time.Now(), recorder.Count()
	f.Eventually("the new kubeconfig is used", func() bool { return replica.Status().GetReady() && recorder.Count() > probed })
	require.Less(t, time.Since(start), 5*time.Second)
	replica.Upgrade(Set("value=from the kept chart"))
}
