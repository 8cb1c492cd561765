package events

import (
	"context"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
)

type event = kdumgrv1.ActivityEvent

const secret = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw"

// onBothStores runs a test twice. store has the flags of a store that only that run uses.
func onBothStores(t *testing.T, test func(f *Fixture, store []string)) {
	t.Helper()
	t.Parallel()
	t.Run("bbolt", func(t *testing.T) { test(NewFixture(t), []string{"--data-dir=" + t.TempDir()}) })
	t.Run("MongoDB", func(t *testing.T) {
		f := NewFixture(t)
		test(f, []string{"--mongo-uri=" + Env.MongoURI + f.Namespace})
	})
}

// start returns a fixture on a new server.
func start(f *Fixture, store []string, args ...string) *Fixture {
	f.Helper()
	return f.OnServer(f.StartServer(slices.Concat(store, args)...))
}

// register registers the sandbox's cluster under each id. That is the quickest way to an event, and gives one for each id.
// It returns a fixture on the last of the clusters.
func register(f *Fixture, ids ...string) *Fixture {
	f.Helper()
	other := *f
	for _, other.ClusterID = range ids {
		f.InitCluster(&kdumgrv1.InitClusterRequest{ClusterId: other.ClusterID, Kubeconfig: string(Env.Cluster.Kubeconfig)})
	}
	return &other
}

// summarize returns events as "edge1 operation.succeeded, edge1/nf operation.failed".
func summarize(events []*event) string {
	var lines []string
	for _, e := range events {
		lines = append(lines, strings.TrimSuffix(e.GetClusterId()+"/"+e.GetName(), "/")+" "+e.GetType())
	}
	return strings.Join(lines, ", ")
}

// targets returns events as "edge1 edge1/nf".
func targets(events []*event) string {
	var names []string
	for _, e := range events {
		names = append(names, strings.TrimSuffix(e.GetClusterId()+"/"+e.GetName(), "/"))
	}
	return strings.Join(names, " ")
}

func listEvents(f *Fixture, req *kdumgrv1.ListEventsRequest) []*event {
	f.Helper()
	resp, err := f.Server.ListEvents(f.Ctx, req)
	require.NoError(f, err)
	return resp.GetEvents()
}

// awaitLog waits until the log has at least so many events, and returns them all. An event is listed a moment after its change.
func awaitLog(f *Fixture, count int) (all []*event) {
	f.Helper()
	f.Eventually("the events are listed", func() bool {
		all = nil
		AllPages(f, func(token string) ([]string, string, error) {
			resp, err := f.Server.ListEvents(f.Ctx, &kdumgrv1.ListEventsRequest{PageToken: token})
			all = append(all, resp.GetEvents()...)
			return nil, resp.GetNextPageToken(), err
		})
		return len(all) >= count
	})
	return all
}

// watcher is an open WatchEvents.
type watcher struct {
	f      *Fixture
	stream kdumgrv1.EventService_WatchEventsClient
}

// watch returns once the watch has begun, or has been refused.
func watch(f *Fixture, req *kdumgrv1.WatchEventsRequest) watcher {
	f.Helper()
	ctx, cancel := context.WithTimeout(f.Ctx, 3*WaitTimeout)
	f.Cleanup(cancel)
	stream, err := f.Server.WatchEvents(ctx, req)
	require.NoError(f, err)
	require.NoError(f, ErrOf(stream.Header()))
	return watcher{f, stream}
}

// take returns the next count events.
func (w watcher) take(count int) (events []*event) {
	w.f.Helper()
	for range count {
		resp, err := w.stream.Recv()
		require.NoError(w.f, err, "after %s", summarize(events))
		events = append(events, resp.GetEvent())
	}
	return events
}

// drain returns the events up to the stream's end, and the error that has ended the stream.
func (w watcher) drain() (events []*event, _ error) {
	for {
		resp, err := w.stream.Recv()
		if err != nil {
			return events, err
		}
		events = append(events, resp.GetEvent())
	}
}

// subscribe subscribes a new receiver with a request that lacks only the URL.
func subscribe(f *Fixture, req *kdumgrv1.CreateSubscriptionRequest) *Receiver {
	f.Helper()
	receiver := f.NewReceiver()
	req.Url = receiver.URL
	require.NoError(f, ErrOf(f.Server.CreateSubscription(f.Ctx, req)))
	return receiver
}

func unsubscribe(f *Fixture, name string) error {
	return ErrOf(f.Server.DeleteSubscription(f.Ctx, &kdumgrv1.DeleteSubscriptionRequest{Name: name}))
}

func listSubscriptions(f *Fixture) []*kdumgrv1.Subscription {
	f.Helper()
	resp, err := f.Server.ListSubscriptions(f.Ctx, &kdumgrv1.ListSubscriptionsRequest{})
	require.NoError(f, err)
	return resp.GetSubscriptions()
}

// awaitState waits until the first subscription has a backlog and a last error, and returns that subscription.
func awaitState(f *Fixture, backlog int32, lastError string) (first *kdumgrv1.Subscription) {
	f.Helper()
	f.Eventually("the subscription has the backlog and the last error", func() bool {
		first = listSubscriptions(f)[0]
		return first.GetBacklog() == backlog && first.GetLastError() == lastError
	})
	return first
}

// awaitAccepted waits until a receiver has accepted at least so many events, and returns them all.
func awaitAccepted(f *Fixture, receiver *Receiver, count int) []*event {
	f.Helper()
	f.Eventually("the receiver has the events", func() bool { return len(receiver.Accepted()) >= count })
	return receiver.Accepted()
}

// withoutRepetitions keeps the first delivery of each event, as a receiver should.
func withoutRepetitions(events []*event) (first []*event) {
	for _, e := range events {
		if !slices.ContainsFunc(first, func(earlier *event) bool { return earlier.GetId() == e.GetId() }) {
			first = append(first, e)
		}
	}
	return first
}
