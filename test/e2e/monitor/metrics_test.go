package monitor

import (
	"maps"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
)

const oldestCheckAge = "kdumgr_oldest_check_age_seconds"

// counts returns the sum of the servers' series of instances and clusters, without those that are 0.
func counts(servers ...*Fixture) map[string]int {
	sums := map[string]int{}
	for _, f := range servers {
		_, page := f.Monitor("/metrics")
		for line := range strings.Lines(page) {
			series, text, _ := strings.Cut(strings.TrimSpace(line), " ")
			if text != "0" && (strings.HasPrefix(series, "kdumgr_instances") || strings.HasPrefix(series, "kdumgr_clusters")) {
				value, err := strconv.Atoi(text)
				require.NoError(f, err)
				sums[series] += value
			}
		}
	}
	return sums
}

func awaitCounts(wanted map[string]int, servers ...*Fixture) {
	servers[0].Helper()
	for deadline := time.Now().Add(WaitTimeout); !maps.Equal(wanted, counts(servers...)); time.Sleep(200 * time.Millisecond) {
		if time.Now().After(deadline) {
			require.Equal(servers[0], wanted, counts(servers...))
		}
	}
}

func TestMetricsCountWhatTheListsShow(t *testing.T) {
	f := NewFixture(t)
	f = f.OnServer(f.StartServer(MonitorEvery(interval), MetricsFlag))
	receiver := f.NewReceiver()
	receiver.Answer(http.StatusBadGateway)
	_, err := f.Server.CreateSubscription(f.Ctx,
		&kdumgrv1.CreateSubscriptionRequest{Name: "noc", Url: receiver.URL, Types: []string{"operation.succeeded"}})
	require.NoError(t, err)
	var status atomic.Int32
	f = f.RegisterCluster(f.Proxy(func(forward http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			switch status.Load() {
			case http.StatusUnauthorized:
				WriteStatus(w, http.StatusUnauthorized, "Unauthorized")
			case http.StatusServiceUnavailable:
				panic(http.ErrAbortHandler)
			default:
				forward.ServeHTTP(w, req)
			}
		})
	}))
	f.Install(f.ChartOf(ConfigMap), Set("value=1"))
	gone, kept := f.Named("gone"), f.Named("kept")
	gone.Install(f.Pack(nil))
	kept.Install(f.Pack(nil))
	_, err = f.Server.Uninstall(f.Ctx,
		&kdumgrv1.UninstallRequest{ClusterId: f.ClusterID, Namespace: f.Namespace, Name: kept.Release, KeepHistory: true})
	require.NoError(t, err)
	f.Delete("Secret", "sh.helm.release.v1.gone.v1")
	f.Patch("ConfigMap", "config", `data: {value: edited}`)
	awaitCounts(map[string]int{
		`kdumgr_instances{condition="healthy"}`: 1, `kdumgr_instances{condition="missing"}`: 1, "kdumgr_instances_drifted": 1,
		`kdumgr_clusters{state="online"}`: 1,
	}, f)
	require.Len(t, f.Instances(), 3)
	f.Eventually("the events of the registration and of the four changes wait", func() bool {
		return f.Metric("kdumgr_webhook_backlog_events") == 5 && f.Metric("kdumgr_webhook_failing_subscriptions") == 1
	})

	for code, state := range map[int32]string{http.StatusUnauthorized: "unauthorized", http.StatusServiceUnavailable: "offline"} {
		status.Store(code)
		awaitCounts(map[string]int{
			`kdumgr_instances{condition="unknown"}`: 2, "kdumgr_instances_drifted": 1, `kdumgr_clusters{state="` + state + `"}`: 1,
		}, f)
	}
	require.Positive(t, f.Metric(`kdumgr_monitor_rounds_total{outcome="completed"}`))
	require.Zero(t, f.Metric(`kdumgr_monitor_rounds_total{outcome="failed"}`))
}

func TestOneReplicaReportsTheTotalsAndAnotherTakesOver(t *testing.T) {
	f := NewFixture(t)
	// The only replica that monitors has no metrics, so it must leave the totals to the others.
	monitoring := f.StartReplica(MonitorEvery(interval)).RegisterCluster(adminKubeconfig())
	reporter, other := f.StartReplica(MetricsFlag), f.StartReplica(MetricsFlag)
	monitoring.Install(f.Pack(nil))
	wanted := map[string]int{`kdumgr_instances{condition="healthy"}`: 1, `kdumgr_clusters{state="online"}`: 1}
	// A replica that has just started leaves the task to the others at first. The loop lasts until after it may have taken over.
	for start := time.Now(); time.Since(start) < ShortLease; time.Sleep(200 * time.Millisecond) {
		awaitCounts(wanted, reporter, other)
	}
	if len(counts(reporter)) == 0 {
		reporter, other = other, reporter
	}
	require.Equal(t, wanted, counts(reporter))
	_, page := other.Monitor("/metrics")
	require.NotContains(t, page, oldestCheckAge)

	reporter.KillServer()
	monitoring.KillServer()
	awaitCounts(wanted, other)
	f.Eventually("the age shows that monitoring has stopped", func() bool { return other.Metric(oldestCheckAge) > 3 })
}
