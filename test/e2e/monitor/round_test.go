package monitor

import (
	"fmt"
	"maps"
	"net/http"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/store/mongodb"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
	"github.com/kdumgr/kdumgr/test/sandbox"
)

// requestLog has the requests that pass a proxy, as "GET secrets". A request for only metadata ends in " metadata".
type requestLog struct {
	mu       sync.Mutex
	requests []string
}

func (l *requestLog) wrap(forward http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		request := req.Method + " " + path.Base(req.URL.Path)
		if strings.Contains(req.Header.Get("Accept"), "PartialObjectMetadata") {
			request += " metadata"
		}
		l.mu.Lock()
		l.requests = append(l.requests, request)
		l.mu.Unlock()
		forward.ServeHTTP(w, req)
	})
}

// take returns how often each request was sent since the last call.
func (l *requestLog) take() map[string]int {
	l.mu.Lock()
	defer l.mu.Unlock()
	counts := map[string]int{}
	for _, request := range l.requests {
		counts[request]++
	}
	l.requests = nil
	return counts
}

// instanceWriter returns the version of the only instance record of the fixture's replicas.
func instanceWriter(f *Fixture) string {
	db, err := mongodb.Connect(f.Ctx, Env.MongoURI, f.Namespace)
	require.NoError(f, err)
	defer func() { require.NoError(f, db.Client().Disconnect(f.Ctx)) }()
	var doc struct{ Writer string }
	require.NoError(f, db.Collection("instances").FindOne(f.Ctx, bson.M{"tags": "name=" + f.Release}).Decode(&doc))
	return doc.Writer
}

func TestOneReplicaChecksAClusterCheaplyAndAnotherTakesOver(t *testing.T) {
	f := NewFixture(t)
	var log requestLog
	installer := f.StartReplica().RegisterCluster(f.Proxy(log.wrap))
	installer.Install(f.ChartOf(ConfigMap, Deployment), Set("value=1"))
	first := installer.StartReplica(MonitorEvery(interval))
	first.AwaitChecks(1)
	writer := instanceWriter(f)

	log.take()
	first.AwaitChecks(2)
	quiet := []string{"GET kube-system", "GET secrets metadata", "GET config", "GET main"}
	require.ElementsMatch(t, quiet, slices.Collect(maps.Keys(log.take())), "a quiet round downloads no release Secret")

	second := installer.StartReplica(MonitorEvery(interval))
	log.take()
	start := time.Now()
	second.AwaitChecks(4)
	rounds := int(time.Since(start)/interval) + 1
	require.LessOrEqual(t, log.take()["GET kube-system"], rounds, "two replicas do not both probe the cluster")
	require.Equal(t, writer, instanceWriter(f), "a quiet round writes no instance record")

	// Whichever of the two had the cluster, a third has it after both have died.
	third := installer.StartReplica(MonitorEvery(interval))
	for _, replica := range []*Fixture{first, second} {
		replica.KillServer()
	}
	f.Delete("ConfigMap", "config")
	third.AwaitMonitorEvents("instance.degraded", "instance.drifted")
}

func TestOldResultsAreUnknownAndNothingIsReportedMissing(t *testing.T) {
	f := NewFixture(t)
	var cutOff atomic.Bool
	kubeconfig := f.Proxy(func(forward http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			if cutOff.Load() {
				// Something other than the cluster answers, as on a network that is being rebuilt.
				http.NotFound(w, req)
				return
			}
			forward.ServeHTTP(w, req)
		})
	})
	idle := f.StartReplica().RegisterCluster(kubeconfig)
	idle.Install(f.ChartOf(ConfigMap), Set("value=1"))
	f = idle.StartReplica(MonitorEvery(interval))
	f.AwaitChecks(1)

	require.NoError(t, f.Server.Signal(syscall.SIGSTOP))
	time.Sleep(ShortLease + interval)
	require.Equal(t, Healthy, idle.Observed().GetCondition(), "without an interval, results do not expire")
	cutOff.Store(true)
	require.NoError(t, f.Server.Signal(syscall.SIGCONT))
	require.Equal(t, Unknown, f.Observed().GetCondition())

	f.AwaitMonitorEvents("cluster.offline")
	require.Contains(t, f.Observed().GetMessage(), "is not a Kubernetes API server")
	cutOff.Store(false)
	f.AwaitObserved(Healthy, false)
	f.AwaitMonitorEvents("cluster.offline", "cluster.online")
}

func TestProbeThatOutlastsTheResetOfItsClusterReportsNothing(t *testing.T) {
	f := NewFixture(t)
	var outage sandbox.Outage
	f = monitored(f, f.Proxy(outage.Wrap))
	outage.Reads.Store(true)
	f.AwaitMonitorEvents("cluster.offline")
	awaitHeld := func(count int64) {
		f.Eventually(fmt.Sprint(count, " probes are held"), func() bool { return outage.Held.Load() == count })
	}
	awaitHeld(0)
	awaitHeld(1)
	require.NoError(t, ErrOf(f.TryReset(&kdumgrv1.ResetClusterRequest{})))
	awaitHeld(0)

	// A cluster has one round at a time, so the held probe's round has ended once there is a later one.
	f.InitCluster(&kdumgrv1.InitClusterRequest{ClusterId: f.ClusterID, Kubeconfig: adminKubeconfig()})
	since := time.Now()
	f.Eventually("a round has passed", func() bool { return f.Connection().GetCheckTime().AsTime().After(since) })
	f.AwaitMonitorEvents("cluster.offline")
}

func TestClusterWithACallersCredentialsIsMonitoredOnlyOnRequest(t *testing.T) {
	f := NewFixture(t)
	var log requestLog
	f = f.OnServer(f.StartServer(MonitorEvery(interval), "--credentials-retention=2s"))
	req := &kdumgrv1.ConnectClusterRequest{Kubeconfig: f.Proxy(log.wrap)}
	connect := func(monitor bool) string {
		req.Monitor = monitor
		resp, err := f.Server.ConnectCluster(f.Ctx, req)
		require.NoError(t, err)
		f.ClusterID = resp.GetCluster().GetId()
		return resp.GetCredentialsId()
	}
	requireNoRequests := func() {
		log.take()
		time.Sleep(2 * interval)
		require.Empty(t, log.take())
	}
	install := f.Request([]Option{Chart(f.ChartOf(ConfigMap)), Set("value=1")})
	var err error
	f.Eventually("the install is accepted before the credentials' short retention has passed", func() bool {
		install.CredentialsId, install.InstallIfAbsent = connect(false), true
		install.ClusterId = f.ClusterID
		_, err = f.Server.Upgrade(f.Ctx, install)
		return status.Code(err) != codes.NotFound
	})
	require.NoError(t, err)
	requireNoRequests()
	require.Contains(t, f.AwaitObserved(Unknown, false).GetMessage(), "not monitored")

	connect(true)
	f.AwaitChecks(4)
	require.Equal(t, Healthy, f.Observed().GetCondition(), "the credentials outlast their retention")
	stolen := &kdumgrv1.StatusRequest{ClusterId: f.ClusterID, Name: f.Release, CredentialsId: string(kdu.MonitorCredentials)}
	f.RequireError(ErrOf(f.Server.Status(f.Ctx, stolen)), codes.NotFound, kdu.CredentialsNotFound)

	connect(false)
	time.Sleep(interval)
	requireNoRequests()
	_, types := f.MonitorEvents()
	require.Empty(t, types)
}
