package bounds

import (
	"fmt"
	"maps"
	"net/http"
	"path"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
)

// readCounter counts the reads that pass a proxy.
type readCounter struct {
	openWatches atomic.Int32

	mu sync.Mutex
	// byResource counts lists and watches by the last part of their path.
	byResource map[string]int
}

func (c *readCounter) wrap(forward http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if req.URL.Query().Has("watch") {
			c.openWatches.Add(1)
			defer c.openWatches.Add(-1)
		}
		if _, inNamespace, found := strings.Cut(req.URL.Path, "/namespaces/"); found && req.Method == http.MethodGet {
			_, object, _ := strings.Cut(inNamespace, "/")
			resource, _, _ := strings.Cut(object, "/")
			c.mu.Lock()
			c.byResource[path.Clean(resource)]++
			c.mu.Unlock()
		}
		forward.ServeHTTP(w, req)
	})
}

func (c *readCounter) take() map[string]int {
	c.mu.Lock()
	defer c.mu.Unlock()
	defer clear(c.byResource)
	return maps.Clone(c.byResource)
}

func withReadCounter(f *Fixture) (*Fixture, *readCounter) {
	counter := &readCounter{byResource: map[string]int{}}
	return f.RegisterCluster(f.Proxy(counter.wrap)), counter
}

func TestRequestsDoNotGrowWithUnreadyPodsOrWorkloads(t *testing.T) {
	f, reads := withReadCounter(NewFixture(t))
	const workloads, pods = 20, 40
	var documents []string
	for i := range workloads {
		name := fmt.Sprint("nf", i)
		documents = append(documents, strings.ReplaceAll(ScaledDeployment(name, "2"), "app: main", "app: "+name))
	}
	id := f.Install(f.ChartOf(documents...), Set("tag=missing"), StuckAfter(0), Async).GetOperation().GetId()
	f.AwaitEvent(id, 0, "ImagePullBackOff")
	f.Eventually("all the pods have failed to pull", func() bool {
		return strings.Count(fmt.Sprint(f.Pods()), "ImagePullBackOff") >= pods
	})
	f.Cancel(id, true)
	f.AwaitEnd(id)
	for resource, count := range reads.take() {
		require.LessOrEqual(t, count, map[bool]int{true: 8, false: 4}[resource == "secrets"], "waiting: %s", resource)
	}

	status := f.Status()
	require.Len(t, status.GetPods(), pods)
	for _, resource := range status.GetResources() {
		require.Equal(t, "ImagePullBackOff", resource.GetReason(), resource.GetName())
	}
	for resource, count := range reads.take() {
		require.LessOrEqual(t, count, 2, "status: %s", resource)
	}
	f.Uninstall(SkipWait)
}

func TestStreamsShareOneSetOfWatchesAndASlowReaderHoldsNobodyBack(t *testing.T) {
	f := NewFixture(t)
	f, reads := withReadCounter(f)
	f.Install(f.ChartOf(Deployment, ConfigMap), Set("value=0"))
	next := f.Watch()
	awaitEdit := func(i int) {
		// Each status quotes this edit, so that a few of them fill a stream's flow-control window.
		var keys []string
		for key := range 30 {
			keys = append(keys, fmt.Sprintf("key%d: %s", key, strings.Repeat("x", 3000)))
		}
		f.Patch("ConfigMap", "config", fmt.Sprintf("data: {value: edit%d, %s}", i, strings.Join(keys, ", ")))
		next(func(w *kdumgrv1.WatchStatusResponse) bool { return strings.Contains(w.String(), fmt.Sprint("edit", i)) })
	}
	awaitEdit(0)
	watchesOfOne := reads.openWatches.Load()

	slow, err := f.Server.Connect(grpc.WithStaticStreamWindowSize(1 << 16))
	require.NoError(t, err)
	defer func() { require.NoError(t, slow.Conn.Close()) }()
	var streams []grpc.ServerStreamingClient[kdumgrv1.WatchStatusResponse]
	for i := range 199 {
		stream, err := slow.WatchStatus(f.Ctx,
			&kdumgrv1.WatchStatusRequest{ClusterId: f.ClusterID, Namespace: f.Namespace, Name: f.Release, CheckDrift: i == 0})
		require.NoError(t, err)
		require.NoError(t, ErrOf(stream.Recv()))
		streams = append(streams, stream)
	}
	for i := range 8 {
		awaitEdit(i + 1)
	}
	require.LessOrEqual(t, reads.openWatches.Load(), watchesOfOne+1)
	require.Less(t, watchesOfOne, int32(10))

	for latest := ""; !strings.Contains(latest, "edit8"); {
		resp, err := streams[0].Recv()
		require.NoError(t, err)
		latest = resp.String()
	}
}

func TestEachCachedClusterNeedsOneConnection(t *testing.T) {
	f := NewFixture(t)
	link, err := Env.Sandbox.NewLink(strings.TrimPrefix(Env.Cluster.Config.Host, "https://"), 0)
	require.NoError(t, err)
	first := f.StartReplica()
	var clusters []*Fixture
	for range 5 {
		clusters = append(clusters, first.RegisterCluster(f.Kubeconfig(WithServer("https://"+link.Address()))))
	}
	clusters[0].Install(f.ChartOf(Deployment, ConfigMap))
	for flag, inSecondPass := range map[string]int{"--cached-clusters=5": 0, "--cached-clusters=4": 5} {
		server := f.StartReplica(flag).Server
		for _, want := range []int{5, inSecondPass} {
			before := link.Accepted.Load()
			for _, cluster := range clusters {
				cluster.OnServer(server).Status()
			}
			require.EqualValues(t, want, link.Accepted.Load()-before, flag)
		}
	}
}

func TestStackSendsTheStoreBytesInProportionToItsApps(t *testing.T) {
	f := NewStackFixture(t)
	link, err := Env.Sandbox.NewLink(strings.Trim(strings.TrimPrefix(Env.MongoURI, "mongodb:"), "/"), 0)
	require.NoError(t, err)
	f = ownServer(f, "--mongo-uri=mongodb://"+link.Address()+"/"+f.Namespace)
	bytesFor := func(count int) int64 {
		stack := f.ForStack()
		var apps []*kdumgrv1.App
		for i := range count {
			apps = append(apps, stack.App(fmt.Sprint("a", i), nil, Values("# "+strings.Repeat("x", 8000))))
		}
		before := link.Sent.Load()
		stack.ApplyStack(stack.StackRequest(apps...))
		return link.Sent.Load() - before
	}
	// Saving the whole stack after each change would take 15 times as much. A slow run adds a few saves by the clock.
	require.Less(t, bytesFor(40), 8*bytesFor(10))
}

func TestNormalEventsCountInANamespaceWithTooManyEventsForOneList(t *testing.T) {
	f := NewFixture(t)
	f = f.RegisterCluster(f.Proxy(func(forward http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			if !strings.HasSuffix(req.URL.Path, "/events") || req.URL.Query().Has("fieldSelector") {
				forward.ServeHTTP(w, req)
				return
			}
			w.Header().Set("Content-Type", "application/json")
			_, _ = fmt.Fprint(w, `{"apiVersion": "v1", "kind": "EventList", "metadata": {"continue": "more"}, "items": []}`)
		})
	}))
	id := f.Install(f.ChartOf(LoadBalancer), Async).GetOperation().GetId()
	f.AwaitLoadBalancer()
	f.Create(fmt.Sprintf(`{apiVersion: v1, kind: Event, metadata: {name: gate.1}, type: Normal, message: ordering an address,
  involvedObject: {kind: Service, namespace: %s, name: gate, uid: "%s"}}`, f.Namespace, f.Get("Service", "gate").GetUID()))

	require.Contains(t, f.Status().GetResources()[0].GetMessage(), "ordering an address")
	f.AwaitEvent(id, 0, "ordering an address")
	f.ReadyLoadBalancer()
	f.AwaitSuccess(id)
}
