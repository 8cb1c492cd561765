package events

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
)

func TestOperationsAreListedAndWatched(t *testing.T) {
	onBothStores(t, func(f *Fixture, store []string) {
		f = start(f, store)
		everything := watch(f, &kdumgrv1.WatchEventsRequest{})
		failures := watch(f, &kdumgrv1.WatchEventsRequest{ClusterId: "b", Types: []string{"operation.failed", "operation.cancelled"}})
		f = register(f, "a", "b")
		installed := f.Install(f.ChartOf(ConfigMap)).GetOperation()
		// None of these calls changes anything.
		f.Heal()
		f.Named("absent").Uninstall()
		require.NoError(f, ErrOf(f.TryTest()))
		f.Upgrade(Set("value=planned"), ValidateOnly)
		require.Error(f, ErrOf(f.TryUpgrade(Chart(f.ChartOf(`{{ fail "broken" }}`)))))
		held := f.Named("held").Install(f.ChartOf(LoadBalancer), Async).GetOperation().GetId()
		f.AwaitLoadBalancer()
		f.Cancel(held, false)
		f.AwaitEnd(held)
		f.Uninstall()

		// The list has the event of the call that has just returned.
		all := listEvents(f, &kdumgrv1.ListEventsRequest{})
		require.Equal(f, "a operation.succeeded, b operation.succeeded, b/nf operation.succeeded, b/nf operation.failed, "+
			"b/held operation.cancelled, b/nf operation.succeeded", summarize(all))
		RequireProtosEqual(f.T, &event{
			Id: all[2].GetId(), Cursor: all[2].GetCursor(), Time: all[2].GetTime(), Type: "operation.succeeded",
			ClusterId: "b", Namespace: f.Namespace, Name: "nf", OperationId: installed.GetId(), Caller: kdu.Anonymous,
			Message: "install succeeded: revision 1 has the chart test 1.0.0",
		}, all[2])
		RequireProtosEqual(f.T, all, everything.take(6))
		RequireProtosEqual(f.T, all[3:5], failures.take(2))
		RequireProtosEqual(f.T, all[2:], watch(f, &kdumgrv1.WatchEventsRequest{AfterCursor: all[1].GetCursor()}).take(4))

		requireFiltersAndPages(f, all)

		// A watch from a list's latest_cursor and a watch without a cursor both begin with the next event.
		listed, err := f.Server.ListEvents(f.Ctx, &kdumgrv1.ListEventsRequest{ClusterId: "a"})
		require.NoError(f, err)
		fromList, fromNow := watch(f, &kdumgrv1.WatchEventsRequest{AfterCursor: listed.GetLatestCursor()}), watch(f, &kdumgrv1.WatchEventsRequest{})
		register(f, "c")
		require.Equal(f, "c", targets(fromList.take(1)))
		require.Equal(f, "c", targets(fromNow.take(1)))
	})
}

// requireFiltersAndPages takes the six events of TestOperationsAreListedAndWatched.
func requireFiltersAndPages(f *Fixture, all []*event) {
	type request = kdumgrv1.ListEventsRequest
	for _, test := range []struct {
		req  *request
		want string
	}{
		{&request{PageSize: 4}, "a b b/nf b/nf|b/held b/nf"},
		{&request{PageSize: 3}, "a b b/nf|b/nf b/held b/nf"},
		{&request{PageSize: 4, NewestFirst: true}, "b/nf b/held b/nf b/nf|b a"},
		{&request{ClusterId: "a"}, "a"},
		{&request{ClusterId: "absent"}, ""},
		{&request{Namespace: f.Namespace, PageSize: 2}, "b/nf b/nf|b/held b/nf"},
		{&request{ClusterId: "b", Name: "held"}, "b/held"},
		{&request{Types: []string{"operation.cancelled", "operation.failed"}, PageSize: 1}, "b/nf|b/held"},
		{&request{Types: []string{"operation.cancelled", "operation.failed"}, PageSize: 1, NewestFirst: true}, "b/held|b/nf"},
		{&request{Types: []string{"operation.*"}, Name: "nf"}, "b/nf b/nf b/nf"},
		{&request{Types: []string{"cluster.*"}}, ""},
		{&request{AfterCursor: all[2].GetCursor(), PageSize: 2}, "b/nf b/held|b/nf"},
		{&request{AfterCursor: all[2].GetCursor(), PageSize: 2, NewestFirst: true}, "b/nf b/held|b/nf"},
		{&request{AfterCursor: all[5].GetCursor()}, ""},
		{&request{SinceTime: all[1].GetTime(), PageSize: 3}, "b b/nf b/nf|b/held b/nf"},
		{&request{SinceTime: all[4].GetTime(), NewestFirst: true}, "b/nf b/held"},
		{&request{SinceTime: timestamppb.Now()}, ""},
	} {
		require.Equal(f, test.want, AllPages(f, func(token string) ([]string, string, error) {
			test.req.PageToken = token
			resp, err := f.Server.ListEvents(f.Ctx, test.req)
			return strings.Fields(targets(resp.GetEvents())), resp.GetNextPageToken(), err
		}), test.req)
	}
	first, err := f.Server.ListEvents(f.Ctx, &request{PageSize: 1})
	require.NoError(f, err)
	otherFilter := &request{PageToken: first.GetNextPageToken(), NewestFirst: true}
	f.RequireError(ErrOf(f.Server.ListEvents(f.Ctx, otherFilter)), codes.InvalidArgument, kdu.InvalidArgument, "page_token")
}

func TestExpiredEventsAreNeitherListedNorDelivered(t *testing.T) {
	onBothStores(t, func(f *Fixture, store []string) {
		f = start(f, store, "--operation-retention=3s")
		receiver := subscribe(f, &kdumgrv1.CreateSubscriptionRequest{Name: "noc"})
		receiver.Answer(http.StatusServiceUnavailable)
		live := watch(f, &kdumgrv1.WatchEventsRequest{})
		register(f, "a", "b", "c")
		old := live.take(3)
		f.Eventually("the events have expired", func() bool { return len(listEvents(f, &kdumgrv1.ListEventsRequest{})) == 0 })
		awaitState(f, 0, "the receiver answered 503 Service Unavailable")

		_, err := watch(f, &kdumgrv1.WatchEventsRequest{AfterCursor: old[0].GetCursor()}).drain()
		require.Equal(f, "after_cursor", f.RequireError(err, codes.OutOfRange, kdu.CursorExpired, "--operation-retention").Field)

		// Cursors go on from the expired events, and a watcher that has seen all of those has missed nothing.
		receiver.Answer(http.StatusOK)
		resumed := watch(f, &kdumgrv1.WatchEventsRequest{AfterCursor: old[2].GetCursor()})
		// The receiver's present pause may outlast the first of these events.
		f.Eventually("the receiver gets an event", func() bool {
			register(f, "later")
			time.Sleep(200 * time.Millisecond)
			return len(receiver.Accepted()) > 0
		})
		require.Equal(f, "later", targets(resumed.take(1)))
		require.Equal(f, "later", targets(receiver.Accepted()[:1]))
	})
}
