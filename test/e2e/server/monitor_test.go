package server

import (
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/metadata"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
)

func TestTraceLeadsFromTheCallerToTheClusterAcrossATakeover(t *testing.T) {
	f := NewFixture(t)
	const trace = "4bf92f3577b34da6a3ce929d0e0e4736"
	spans, database := f.NewCollector(), "--mongo-uri="+Env.MongoURI+f.Namespace
	var propagated atomic.Bool
	f = f.OnServer(f.StartServerWith(spans.Env, database)).RegisterCluster(f.Proxy(func(forward http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			propagated.CompareAndSwap(false, strings.Contains(req.Header.Get("traceparent"), trace))
			forward.ServeHTTP(w, req)
		})
	}))
	f.Ctx = metadata.AppendToOutgoingContext(f.Ctx, "traceparent", "00-"+trace+"-00f067aa0ba902b7-01")
	id := f.Install(f.ChartOf(LoadBalancer), Async).GetOperation().GetId()
	f.AwaitEvent(id, 0, "waiting for")
	require.NoError(t, StopServer(f.Server))
	require.Regexp(t, `finished call.*grpc.method=Install.* operation=`+id+`.* trace=`+trace, f.Server.Log())

	f = f.OnServer(f.StartServerWith(spans.Env, database, MetricsFlag))
	f.ReadyLoadBalancer()
	f.AwaitSuccess(id)
	for _, line := range []string{"plan > HTTP GET", "objects > HTTP POST", "end > HTTP PUT"} {
		f.Eventually("the trace has "+line, func() bool {
			return slices.Contains(spans.Paths(trace), "kdumgr.v1.KDUService/Install > operation install > "+line)
		})
	}
	require.True(t, propagated.Load())
	require.Equal(t, 1, f.Metric(`kdumgr_takeovers_total{cause="handed_over"}`))
}

func TestMetricsAndProbesTellWhatHappens(t *testing.T) {
	f := NewFixture(t)
	mongod, address, err := Env.Sandbox.StartMongod(f.Ctx)
	require.NoError(t, err)
	defer func() { require.NoError(t, mongod.Signal(syscall.SIGKILL)) }()
	var down atomic.Bool
	var hold sync.RWMutex
	f = f.OnServer(f.StartServer(MetricsFlag, "--workers=1",
		"--mongo-uri=mongodb://"+address)).RegisterCluster(f.Proxy(func(forward http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			hold.RLock()
			defer hold.RUnlock()
			if down.Load() {
				panic(http.ErrAbortHandler)
			}
			forward.ServeHTTP(w, req)
		})
	}))
	hold.Lock()
	first, second := f.Install(f.Pack(nil), Async), f.Named("bad").Install(f.ChartOf("{{ fail `no` }}"), Async)
	f.Eventually("one operation is queued", func() bool {
		return f.Metric("kdumgr_operations_queued") == 1 && f.Metric("kdumgr_operations_unfinished") == 2
	})
	hold.Unlock()
	f.AwaitSuccess(first.GetOperation().GetId())
	f.AwaitEnd(second.GetOperation().GetId())
	f.Eventually("none is left", func() bool { return f.Metric("kdumgr_operations_unfinished") == 0 })
	require.Error(t, ErrOf(f.Named("none").TryStatus()))

	cluster, err := f.Server.GetCluster(f.Ctx, &kdumgrv1.GetClusterRequest{ClusterId: f.ClusterID})
	require.NoError(t, err)
	reachable := `kdumgr_cluster_reachable{cluster="` + f.ClusterID + `"}`
	for series, want := range map[string]int{
		`kdumgr_calls_total{code="OK",method="kdumgr.v1.KDUService/Install",reason=""}`:                        2,
		`kdumgr_calls_total{code="NotFound",method="kdumgr.v1.KDUService/Status",reason="INSTANCE_NOT_FOUND"}`: 1,
		`kdumgr_operations_total{kind="install",outcome="succeeded",reason=""}`:                                1,
		`kdumgr_operations_total{kind="install",outcome="failed",reason="TEMPLATE_ERROR"}`:                     1,
		`kdumgr_operation_phase_duration_seconds_count{kind="install",phase="plan"}`:                           2,
		`kdumgr_operation_phase_duration_seconds_count{kind="install",phase="objects"}`:                        1,
		`kdumgr_cluster_credentials_expiry_timestamp_seconds{cluster="` + f.ClusterID +
			`"}`: int(cluster.GetCluster().GetCredentialsExpireTime().GetSeconds()),
		"kdumgr_operations_queued": 0, reachable: 1,
	} {
		require.Equal(t, want, f.Metric(series), series)
	}
	manual, err := os.ReadFile(RepoPath("docs/monitoring.md"))
	require.NoError(t, err)
	_, page := f.Monitor("/metrics")
	for _, match := range regexp.MustCompile(`# TYPE (kdumgr\w+)`).FindAllStringSubmatch(page, -1) {
		require.Contains(t, string(manual), "`"+match[1]+"`")
	}
	down.Store(true)
	require.Error(t, ErrOf(f.TryStatus()))
	require.Zero(t, f.Metric(reachable))

	code := func(path string) int {
		code, _ := f.Monitor(path)
		return code
	}
	require.Equal(t, []int{200, 200, 404}, []int{code("/healthz"), code("/readyz"), code("/debug/pprof/")})
	require.NoError(t, mongod.Signal(syscall.SIGSTOP))
	f.Eventually("the server is not ready", func() bool { return code("/readyz") == http.StatusServiceUnavailable })
	require.Equal(t, []int{200, 200}, []int{code("/healthz"), code("/metrics")})
	require.NoError(t, mongod.Signal(syscall.SIGCONT))
	f.Eventually("the server is ready again", func() bool { return code("/readyz") == http.StatusOK })
}
