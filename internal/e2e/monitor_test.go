package e2e

import (
	"encoding/hex"
	"io"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	collectorv1 "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	tracev1 "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

const withMetrics = "--metrics-listen=127.0.0.1:0"

func (s *site) monitor(path string) (int, string) {
	s.Helper()
	code, body, err := s.server.Monitor(s.ctx, path)
	require.NoError(s, err)
	return code, body
}

func (s *site) metric(series string) int {
	s.Helper()
	value, err := s.server.Metric(s.ctx, series)
	require.NoError(s, err)
	return int(value)
}

// collector receives spans over OTLP.
type collector struct {
	env []string

	mu    sync.Mutex
	spans []*tracev1.Span
}

func (s *site) newCollector() *collector {
	c := &collector{}
	c.env = []string{"OTEL_BSP_SCHEDULE_DELAY=50", "OTEL_EXPORTER_OTLP_ENDPOINT=" + s.serve(nil, http.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) {
		body, _ := io.ReadAll(req.Body)
		batch := &collectorv1.ExportTraceServiceRequest{}
		assert.NoError(s, proto.Unmarshal(body, batch))
		c.mu.Lock()
		defer c.mu.Unlock()
		for _, resource := range batch.GetResourceSpans() {
			for _, scope := range resource.GetScopeSpans() {
				c.spans = append(c.spans, scope.GetSpans()...)
			}
		}
	}))}
	return c
}

func (c *collector) all() []*tracev1.Span {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.spans)
}

// lineages returns each span of a trace as the names from its root down to it.
func (c *collector) lineages(trace string) (lines []string) {
	byID := map[string]*tracev1.Span{}
	for _, span := range c.all() {
		if hex.EncodeToString(span.GetTraceId()) == trace {
			byID[string(span.GetSpanId())] = span
		}
	}
	for _, span := range byID {
		line := span.GetName()
		for up := byID[string(span.GetParentSpanId())]; up != nil; up = byID[string(up.GetParentSpanId())] {
			line = up.GetName() + " > " + line
		}
		lines = append(lines, line)
	}
	return lines
}

func TestTraceLeadsFromTheCallerToTheClusterAcrossATakeover(t *testing.T) {
	s := newSite(t)
	const trace = "4bf92f3577b34da6a3ce929d0e0e4736"
	spans, database := s.newCollector(), "--mongo-uri="+lab.mongo+s.namespace
	var told atomic.Bool
	s = s.on(s.startServerWith(spans.env, database)).register(s.behind(func(forward http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			told.CompareAndSwap(false, strings.Contains(req.Header.Get("traceparent"), trace))
			forward.ServeHTTP(w, req)
		})
	}))
	s.ctx = metadata.AppendToOutgoingContext(s.ctx, "traceparent", "00-"+trace+"-00f067aa0ba902b7-01")
	id := s.install(s.chartOf(loadBalancer), async).GetOperation().GetId()
	s.awaitEvent(id, 0, "waiting for")
	require.NoError(t, stop(s.server))
	require.Regexp(t, `finished call.*grpc.method=Install.* operation=`+id+`.* trace=`+trace, s.server.Log())

	s = s.on(s.startServerWith(spans.env, database, withMetrics))
	s.openGate()
	s.succeeds(id)
	for _, line := range []string{"plan > HTTP GET", "objects > HTTP POST", "end > HTTP PUT"} {
		s.eventually("the trace has "+line, func() bool {
			return slices.Contains(spans.lineages(trace), "kdumgr.v1.KDUService/Install > operation install > "+line)
		})
	}
	require.True(t, told.Load())
	require.Equal(t, 1, s.metric(`kdumgr_takeovers_total{cause="handed_over"}`))
}

func TestMetricsAndProbesTellWhatHappens(t *testing.T) {
	s := newSite(t)
	mongod, address, err := lab.box.StartMongod(s.ctx)
	require.NoError(t, err)
	defer func() { require.NoError(t, mongod.Signal(syscall.SIGKILL)) }()
	var down atomic.Bool
	var hold sync.RWMutex
	s = s.on(s.startServer(withMetrics, "--workers=1", "--mongo-uri=mongodb://"+address)).register(s.behind(func(forward http.Handler) http.Handler {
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
	first, second := s.install(s.pack(nil), async), s.named("bad").install(s.chartOf("{{ fail `no` }}"), async)
	s.eventually("one operation is queued", func() bool {
		return s.metric("kdumgr_operations_queued") == 1 && s.metric("kdumgr_operations_unfinished") == 2
	})
	hold.Unlock()
	s.succeeds(first.GetOperation().GetId())
	s.ended(second.GetOperation().GetId())
	s.eventually("none is left", func() bool { return s.metric("kdumgr_operations_unfinished") == 0 })
	require.Error(t, errOf(s.named("none").tryStatus()))

	cluster, err := s.server.GetCluster(s.ctx, &kdumgrv1.GetClusterRequest{ClusterId: s.cluster})
	require.NoError(t, err)
	reachable := `kdumgr_cluster_reachable{cluster="` + s.cluster + `"}`
	for series, want := range map[string]int{
		`kdumgr_calls_total{code="OK",method="kdumgr.v1.KDUService/Install",reason=""}`:                        2,
		`kdumgr_calls_total{code="NotFound",method="kdumgr.v1.KDUService/Status",reason="INSTANCE_NOT_FOUND"}`: 1,
		`kdumgr_operations_total{kind="install",outcome="succeeded",reason=""}`:                                1,
		`kdumgr_operations_total{kind="install",outcome="failed",reason="TEMPLATE_ERROR"}`:                     1,
		`kdumgr_operation_phase_duration_seconds_count{kind="install",phase="plan"}`:                           2,
		`kdumgr_operation_phase_duration_seconds_count{kind="install",phase="objects"}`:                        1,
		`kdumgr_cluster_credentials_expiry_timestamp_seconds{cluster="` + s.cluster + `"}`:                     int(cluster.GetCluster().GetCredentialsExpireTime().GetSeconds()),
		"kdumgr_operations_queued": 0, reachable: 1,
	} {
		require.Equal(t, want, s.metric(series), series)
	}
	manual, err := os.ReadFile("../../docs/monitoring.md")
	require.NoError(t, err)
	_, page := s.monitor("/metrics")
	for _, match := range regexp.MustCompile(`# TYPE (kdumgr\w+)`).FindAllStringSubmatch(page, -1) {
		require.Contains(t, string(manual), "`"+match[1]+"`")
	}
	down.Store(true)
	require.Error(t, errOf(s.tryStatus()))
	require.Zero(t, s.metric(reachable))

	code := func(path string) int {
		code, _ := s.monitor(path)
		return code
	}
	require.Equal(t, []int{200, 200, 404}, []int{code("/healthz"), code("/readyz"), code("/debug/pprof/")})
	require.NoError(t, mongod.Signal(syscall.SIGSTOP))
	s.eventually("the server is not ready", func() bool { return code("/readyz") == http.StatusServiceUnavailable })
	require.Equal(t, []int{200, 200}, []int{code("/healthz"), code("/metrics")})
	require.NoError(t, mongod.Signal(syscall.SIGCONT))
	s.eventually("the server is ready again", func() bool { return code("/readyz") == http.StatusOK })
}
