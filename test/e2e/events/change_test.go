package events

import (
	"net/http"
	"sync/atomic"
	"time"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
)

// change is a change of state that has been prepared, on a cluster of its own.
type change struct {
	// cause gives one event of the type caused. It needs no server.
	cause  func()
	caused string
	// revert gives one event of the type reverted. It first lets the given server see the changed state, so that a server which
	// would report the change again has done so.
	revert   func(server *Fixture)
	reverted string
}

// preparations have a change for each collection with an outbox. Each leaves no event unpublished.
var preparations = map[string]func(*Fixture) change{
	"operation": prepareOperation, "instance": prepareInstance, "cluster": prepareCluster,
}

func prepareOperation(f *Fixture) change {
	f = register(f, "operation")
	id := f.Install(f.ChartOf(LoadBalancer), Async).GetOperation().GetId()
	f.AwaitLoadBalancer()
	awaitEventsOf(f, 1)
	return change{cause: f.ReadyLoadBalancer, caused: "operation.succeeded", reverted: "operation.succeeded", revert: func(server *Fixture) {
		f.OnServer(server.Server).AwaitSuccess(id)
		f.OnServer(server.Server).Uninstall()
	}}
}

func prepareInstance(f *Fixture) change {
	f = register(f.Named("pod"), "instance")
	f.Install(f.ChartOf(Deployment))
	awaitEventsOf(f, 2)
	return change{
		cause: func() { f.CrashPod("crashed") }, caused: "instance.degraded", reverted: "instance.healthy",
		revert: func(server *Fixture) {
			f.OnServer(server.Server).AwaitChecks(3)
			f.RevivePod()
		},
	}
}

func prepareCluster(f *Fixture) change {
	var refusing atomic.Bool
	f = f.RegisterCluster(f.Proxy(func(forward http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			if refusing.Load() {
				WriteStatus(w, http.StatusUnauthorized, "Unauthorized")
				return
			}
			forward.ServeHTTP(w, req)
		})
	}))
	awaitEventsOf(f, 1)
	return change{
		cause: func() { refusing.Store(true) }, caused: "cluster.offline", reverted: "cluster.online",
		revert: func(server *Fixture) {
			since := time.Now()
			f.Eventually("the cluster is probed again", func() bool {
				return f.OnServer(server.Server).Connection().GetCheckTime().AsTime().After(since)
			})
			refusing.Store(false)
		},
	}
}

func awaitEventsOf(f *Fixture, count int) {
	f.Helper()
	f.Eventually("the cluster's events are listed", func() bool {
		return len(listEvents(f, &kdumgrv1.ListEventsRequest{ClusterId: f.ClusterID})) >= count
	})
}
