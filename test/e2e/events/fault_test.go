package events

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/kdumgr/kdumgr/internal/retry"
	"github.com/kdumgr/kdumgr/internal/store"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
	"github.com/kdumgr/kdumgr/test/sandbox"
)

const leaseTTL = 2 * time.Second

func startReplica(f *Fixture, mongoURI string) *Fixture {
	f.Helper()
	return f.StartReplica("--mongo-uri="+mongoURI+f.Namespace, "--lease-ttl="+leaseTTL.String(), MonitorEvery(500*time.Millisecond))
}

// step is one of the writes between a change of state and the end of its delivery.
type step string

const (
	saveChange   step = "the change"
	insertEvent  step = "the event's insertion"
	clearOutbox  step = "the outbox's clearing"
	post         step = "the POST"
	saveProgress step = "the saving of progress"
)

// stepOf returns "" for a write that has no part in an event, such as a heartbeat.
func stepOf(w MongoWrite, eventType string) step {
	switch hasOutbox := strings.Contains(w.Text, "outbox"); {
	case w.Collection == "events":
		return insertEvent
	case w.Collection == "subscriptions" && strings.Contains(w.Text, "last_delivery_time"):
		return saveProgress
	case hasOutbox && strings.Contains(w.Text, "$pull"):
		return clearOutbox
	case hasOutbox && strings.Contains(w.Text, eventType):
		return saveChange
	default:
		return ""
	}
}

// faultPoint is the moment before or after a step of one kind of change.
type faultPoint struct {
	change string
	step   step
	after  bool
}

func (p faultPoint) String() string {
	return fmt.Sprintf("%s %s %s", p.change, map[bool]string{false: "before", true: "after"}[p.after], p.step)
}

func faultPoints() (points []faultPoint) {
	for _, change := range slices.Sorted(maps.Keys(preparations)) {
		for _, step := range []step{saveChange, insertEvent, clearOutbox, post, saveProgress} {
			points = append(points, faultPoint{change, step, false}, faultPoint{change, step, true})
		}
	}
	return points
}

// causeWithFault causes a change, and returns once the fault has happened at the point.
func causeWithFault(f *Fixture, prepared change, point faultPoint, mongo *MongoProxy, receiver *Receiver, fault func()) {
	f.Helper()
	var happened atomic.Bool
	once := sync.OnceFunc(func() {
		fault()
		happened.Store(true)
	})
	hasChanged := false
	mongo.Arm(&MongoTrap{After: point.after, Fault: once, Matches: func(w MongoWrite) bool {
		current := stepOf(w, prepared.caused)
		hasChanged = hasChanged || current == saveChange
		return hasChanged && current == point.step
	}})
	receiver.AnswerWith(func(*event) int {
		if point.step != post || happened.Load() {
			return http.StatusOK
		}
		once()
		if point.after {
			return http.StatusOK
		}
		return http.StatusServiceUnavailable
	})
	prepared.cause()
	f.Eventually("the fault has happened", happened.Load)
}

// revertAndFinish reverts a change, and adds a last event behind which no other can hide. It returns the events after the first
// few, having required that they are the change's two and that last one.
func revertAndFinish(f *Fixture, prepared change, earlier int) []*event {
	f.Helper()
	awaitLog(f, earlier+1)
	prepared.revert(f)
	awaitLog(f, earlier+2)
	register(f, "last")
	var all []*event
	f.Eventually("the last event is listed", func() bool {
		all = awaitLog(f, earlier)
		return all[len(all)-1].GetClusterId() == "last"
	})
	var types []string
	for _, e := range all[earlier:] {
		types = append(types, e.GetType())
	}
	require.Equal(f, []string{prepared.caused, prepared.reverted, "operation.succeeded"}, types)
	requireNoGap(f, all)
	return all[earlier:]
}

func requireNoGap(f *Fixture, all []*event) {
	f.Helper()
	for i, e := range all {
		require.Equal(f, store.Cursor(i+1).String(), e.GetCursor())
	}
	require.Len(f, withoutRepetitions(all), len(all))
}

// requireDelivered waits until the only subscription has no backlog, and requires that its receiver has got the events in order.
func requireDelivered(f *Fixture, receiver *Receiver, want []*event) {
	f.Helper()
	awaitState(f, 0, "")
	RequireProtosEqual(f.T, want, withoutRepetitions(receiver.Accepted()))
}

func TestNoEventIsLostOrRepeatedWhenAServerIsKilled(t *testing.T) {
	t.Parallel()
	for _, point := range Sample(t, 2, faultPoints()) {
		t.Run(point.String(), func(t *testing.T) {
			f := NewFixture(t)
			mongo := f.NewMongoProxy()
			victim := startReplica(f, mongo.URI)
			prepared := preparations[point.change](victim)
			earlier := awaitLog(victim, 1)
			watching := watch(victim, &kdumgrv1.WatchEventsRequest{})
			receiver := subscribe(victim, &kdumgrv1.CreateSubscriptionRequest{Name: "noc"})
			causeWithFault(f, prepared, point, mongo, receiver, func() {
				_ = victim.Server.Signal(syscall.SIGKILL)
				_ = victim.Server.Wait()
			})
			seen, err := watching.drain()
			require.Equal(t, codes.Unavailable, status.Code(err), err)

			// The survivor starts only now, so that every step before the fault has been the victim's.
			survivor := startReplica(f, Env.MongoURI)
			lastSeen := slices.Concat(earlier, seen)[len(earlier)+len(seen)-1]
			resumed := watch(survivor, &kdumgrv1.WatchEventsRequest{AfterCursor: lastSeen.GetCursor()})
			want := revertAndFinish(survivor, prepared, len(earlier))
			RequireProtosEqual(t, want, append(seen, resumed.take(len(want)-len(seen))...))
			requireDelivered(survivor, receiver, want)
		})
	}
}

func TestNoEventIsLostOrRepeatedInAnOutageOfMongoDB(t *testing.T) {
	t.Parallel()
	for _, point := range Sample(t, 1, faultPoints()) {
		t.Run(point.String(), func(t *testing.T) {
			f := NewFixture(t)
			mongo := f.NewMongoProxy()
			first, second := startReplica(f, mongo.URI), startReplica(f, mongo.URI)
			prepared := preparations[point.change](first)
			earlier := awaitLog(first, 1)
			watchers := []watcher{watch(first, &kdumgrv1.WatchEventsRequest{}), watch(second, &kdumgrv1.WatchEventsRequest{})}
			receiver := subscribe(second, &kdumgrv1.CreateSubscriptionRequest{Name: "noc"})
			causeWithFault(f, prepared, point, mongo, receiver, func() { mongo.Down.Store(true) })
			// The outage outlasts every lease and heartbeat.
			time.Sleep(leaseTTL + leaseTTL/4)
			mongo.Down.Store(false)
			awaitStore(first, second)

			want := revertAndFinish(first, prepared, len(earlier))
			for _, watching := range watchers {
				RequireProtosEqual(t, want, watching.take(len(want)))
			}
			requireDelivered(first, receiver, want)
		})
	}
}

func awaitStore(replicas ...*Fixture) {
	for _, f := range replicas {
		f.Eventually("the store answers", func() bool { return ErrOf(f.Server.ListEvents(f.Ctx, &kdumgrv1.ListEventsRequest{})) == nil })
	}
}

func TestSlowNoEventIsLostOrRepeatedInAnElection(t *testing.T) {
	f := NewSerialFixture(t)
	set, err := sandbox.ForTest(t).StartReplicaSet(f.Ctx)
	sandbox.Require(t, err)
	replicas := []*Fixture{startReplica(f, set.URI), startReplica(f, set.URI)}
	first := replicas[0]
	watchers := []watcher{watch(first, &kdumgrv1.WatchEventsRequest{}), watch(replicas[1], &kdumgrv1.WatchEventsRequest{})}
	receiver := subscribe(first, &kdumgrv1.CreateSubscriptionRequest{Name: "noc"})
	changes := []change{prepareInstance(first), prepareCluster(first)}

	// Operations keep ending on both replicas, so that each election falls among the writes of events.
	loadCtx, stopLoad := context.WithCancel(f.Ctx)
	awaitLoad := sync.OnceValue(InBackground(func() error {
		_, errs := Concurrently(4, func(i int) (any, error) { return nil, keepRegistering(loadCtx, replicas[i%2], fmt.Sprint("load", i)) })
		return errors.Join(errs...)
	}))
	t.Cleanup(func() { _ = awaitLoad() })
	elect := func() {
		before := len(receiver.Accepted())
		awaitAccepted(f, receiver, before+10)
		require.NoError(t, set.StepDown(f.Ctx))
		awaitStore(replicas...)
	}
	monitored := func() []*event {
		return listEvents(first, &kdumgrv1.ListEventsRequest{Types: []string{"instance.*", "cluster.*"}})
	}
	for _, prepared := range changes {
		prepared.cause()
	}
	elect()
	f.Eventually("both changes are reported", func() bool { return len(monitored()) >= 2 })
	for _, prepared := range changes {
		prepared.revert(first)
	}
	elect()
	f.Eventually("both ends are reported", func() bool { return len(monitored()) >= 4 })
	stopLoad()
	require.NoError(t, awaitLoad())

	// The log must have one event for each operation, and those of the two changes.
	want := []string{"instance.degraded", "instance.healthy", "cluster.offline", "cluster.online"}
	want = append(want, strings.Fields(strings.ReplaceAll(AllPages(f, func(token string) (ids []string, _ string, _ error) {
		resp, err := first.Server.ListOperations(f.Ctx, &kdumgrv1.ListOperationsRequest{PageToken: token})
		for _, op := range resp.GetOperations() {
			ids = append(ids, op.GetId())
		}
		return ids, resp.GetNextPageToken(), err
	}), "|", " "))...)
	all := awaitLog(first, len(want))
	var got []string
	for _, e := range all {
		got = append(got, cmp.Or(e.GetOperationId(), e.GetType()))
	}
	require.ElementsMatch(t, want, got)
	requireNoGap(f, all)
	for _, watching := range watchers {
		RequireProtosEqual(t, all, watching.take(len(all)))
	}
	requireDelivered(first, receiver, all)
}

// keepRegistering registers a cluster again and again until ctx ends. It leaves no operation unfinished.
func keepRegistering(ctx context.Context, f *Fixture, id string) error {
	isPassing := func(err error) bool { return status.Code(err) == codes.Unavailable }
	for i := 0; retry.Sleep(ctx, 100*time.Millisecond); i++ {
		req := &kdumgrv1.InitClusterRequest{ClusterId: id, Kubeconfig: string(Env.Cluster.Kubeconfig), RequestId: fmt.Sprint(i)}
		if err := retry.While(f.Ctx, isPassing, func(ctx context.Context) error { return ErrOf(f.Server.InitCluster(ctx, req)) }); err != nil {
			return err
		}
	}
	return nil
}
