package kube

import (
	"context"
	"encoding/json"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/lease"
)

// watchServer is an API server with the ConfigMap "a", whose watches send what the test tells them to.
type watchServer struct {
	*pipeServer
	// events has the events to send. nil ends the current watch.
	events chan map[string]any
	// onList and onWatch replace the usual responses.
	onList, onWatch atomic.Pointer[http.HandlerFunc]
	// open counts the requests that are being served.
	open atomic.Int32
}

func newWatchServer(t *testing.T) *watchServer {
	t.Helper()
	s := &watchServer{events: make(chan map[string]any)}
	s.pipeServer = newPipeServer(t, s.ServeHTTP)
	return s
}

func (s *watchServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.open.Add(1)
	defer s.open.Add(-1)
	override, serve := s.onList.Load(), listOf("a")
	if r.URL.Query().Has("watch") {
		override, serve = s.onWatch.Load(), s.streamEvents
	}
	if override != nil {
		serve = *override
	}
	serve(w, r)
}

func (s *watchServer) streamEvents(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	for {
		_ = http.NewResponseController(w).Flush()
		select {
		case event := <-s.events:
			if event == nil {
				return
			}
			_ = json.NewEncoder(w).Encode(event)
		case <-r.Context().Done():
			return
		}
	}
}

func (s *watchServer) send(eventType, name, resourceVersion string) {
	object := &Object{Object: configMap(name)}
	object.SetResourceVersion(resourceVersion)
	s.events <- map[string]any{"type": eventType, "object": object.Object}
	synctest.Wait()
}

func (s *watchServer) endWatch() {
	s.events <- nil
	synctest.Wait()
}

// run starts an informer, and returns once it has nothing more to do. stop waits for Run to return.
func (s *watchServer) run(ctx context.Context, t *testing.T) (informer *Informer, stop func()) {
	t.Helper()
	// An operation's retry policy must not keep errors from the informer.
	informer = s.client.WithRetry(policyAfterWrite()).NewInformer(Query{Resource: ConfigMaps, Namespace: "core", Labels: "app"}, func() {})
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { informer.Run(ctx) })
	stop = func() {
		cancel()
		running.Wait()
	}
	t.Cleanup(stop)
	synctest.Wait()
	return informer, stop
}

func listOf(names ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		var items []map[string]any
		for _, name := range names {
			items = append(items, configMap(name))
		}
		writeList(w, map[string]any{"resourceVersion": "10"}, items...)
	}
}

func failWith(code int32) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { writeStatus(w, statusError(code, "injected")) }
}

func neverAnswer(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }

func namesIn(informer *Informer) string {
	var names []string
	for _, object := range informer.Snapshot().Objects {
		names = append(names, object.GetName())
	}
	return strings.Join(names, " ")
}

func TestInformerMakesOneConsistentListAndOneWatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := newWatchServer(t)
		informer, _ := server.run(t.Context(), t)
		time.Sleep(time.Minute)

		require.True(t, informer.Snapshot().Synced)
		require.Equal(t, "a", namesIn(informer))
		requests := server.log.take()
		require.Len(t, requests, 2)
		require.Equal(t, "/api/v1/namespaces/core/configmaps?labelSelector=app", requests[0])
		require.Regexp(t, `\?allowWatchBookmarks=true&labelSelector=app&resourceVersion=10&timeoutSeconds=\d+&watch=true$`, requests[1])
	})
}

func TestInformerAppliesEventsAndKeepsADeletedObjectsLastState(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := newWatchServer(t)
		informer, _ := server.run(t.Context(), t)
		server.send("ADDED", "c", "11")
		server.send("ADDED", "b", "12")
		server.send("MODIFIED", "a", "13")
		require.Equal(t, "a b c", namesIn(informer))
		require.Equal(t, "13", informer.Snapshot().Objects[0].GetResourceVersion())

		server.send("DELETED", "a", "14")
		require.Equal(t, "b c", namesIn(informer))
		require.Equal(t, "14", informer.SnapshotOf(Ref{Name: "a"}.Query()).LastDeleted.GetResourceVersion())
		require.Nil(t, informer.SnapshotOf(Ref{Name: "b"}.Query()).LastDeleted)
	})
}

func TestEndedWatchResumesFromItsBookmarkWithoutAList(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := newWatchServer(t)
		informer, _ := server.run(t.Context(), t)
		server.log.take()
		server.send("BOOKMARK", "", "20")
		server.endWatch()

		requests := server.log.take()
		require.Len(t, requests, 1)
		require.Contains(t, requests[0], "resourceVersion=20&")
		require.Equal(t, "a", namesIn(informer))
	})
}

func TestExpiredWatchIsFollowedByAConsistentList(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := newWatchServer(t)
		informer, _ := server.run(t.Context(), t)
		server.log.take()
		server.onList.Store(new(listOf("b")))
		expired := map[string]any{"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": 410, "reason": "Expired"}
		server.events <- map[string]any{"type": "ERROR", "object": expired}
		time.Sleep(time.Second)

		require.Equal(t, "b", namesIn(informer))
		require.NotContains(t, server.log.take()[0], "resourceVersion")
	})
}

func TestInformerPollsIfWatchingIsForbidden(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := newWatchServer(t)
		server.onWatch.Store(new(failWith(403)))
		informer, _ := server.run(t.Context(), t)
		time.Sleep(time.Minute)
		require.LessOrEqual(t, len(server.log.take()), 2*60, "at most one list and one watch a second")

		server.onList.Store(new(listOf("b")))
		time.Sleep(3 * time.Second)
		require.Equal(t, "b", namesIn(informer))
		require.NoError(t, informer.Snapshot().Err)
	})
}

func TestInformerReportsAnOutageAndRecoversWithinSeconds(t *testing.T) {
	answerAll := func(handler http.HandlerFunc) func(*watchServer) {
		return func(s *watchServer) {
			s.onList.Store(&handler)
			s.onWatch.Store(&handler)
		}
	}
	// dropLate is a load balancer that gives up on its backend.
	dropLate := func(http.ResponseWriter, *http.Request) {
		time.Sleep(2 * time.Second)
		panic(http.ErrAbortHandler)
	}
	for name, c := range map[string]struct {
		begin  func(*watchServer)
		reason kdu.Reason
		// The informer has noticed the outage after noticed, and its end after recovered.
		noticed, recovered time.Duration
	}{
		"connection refused": {func(s *watchServer) { s.refuse.Store(true) }, kdu.ClusterUnreachable, time.Second, 3 * time.Second},
		"forbidden":          {answerAll(failWith(403)), kdu.ClusterForbidden, time.Second, 3 * time.Second},
		"throttled":          {answerAll(failWith(429)), kdu.ClusterError, 10 * time.Second, 3 * time.Second},
		"connection dropped": {answerAll(dropLate), kdu.ClusterUnreachable, 15 * time.Second, 5 * time.Second},
		"no response":        {answerAll(neverAnswer), kdu.ClusterUnreachable, 20 * time.Second, 11 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				server := newWatchServer(t)
				informer, _ := server.run(t.Context(), t)
				time.Sleep(time.Minute)
				c.begin(server)
				server.endWatch()
				time.Sleep(c.noticed)
				require.True(t, kdu.Is(informer.Snapshot().Err, c.reason), informer.Snapshot().Err)
				require.Equal(t, "a", namesIn(informer), "the last known objects stay")

				time.Sleep(time.Minute)
				server.refuse.Store(false)
				server.onWatch.Store(nil)
				server.onList.Store(new(listOf("b")))
				time.Sleep(c.recovered)
				require.NoError(t, informer.Snapshot().Err)
				require.Equal(t, "b", namesIn(informer))
			})
		})
	}
}

func TestStoppedInformerLeavesNoRequestOpen(t *testing.T) {
	for name, onList := range map[string]http.HandlerFunc{"while watching": listOf("a"), "while listing": neverAnswer} {
		synctest.Test(t, func(t *testing.T) {
			server := newWatchServer(t)
			server.onList.Store(&onList)
			informer, stop := server.run(t.Context(), t)
			require.EqualValues(t, 1, server.open.Load(), name)
			stop()
			synctest.Wait()
			require.Zero(t, server.open.Load(), name)
			require.NoError(t, informer.Snapshot().Err, name)
		})
	}
}

func TestInformerSendsNothingAfterItsLeaseHasEnded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := newWatchServer(t)
		// Without the lease's cancellation, only the transport's check can stop the requests.
		leased, _ := lease.New(t.Context(), "token", time.Now().Add(time.Second))
		server.run(context.WithoutCancel(leased), t)
		time.Sleep(2 * time.Second)
		require.Len(t, server.log.take(), 2)
		server.endWatch()
		time.Sleep(time.Minute)
		require.Empty(t, server.log.take())
	})
}
