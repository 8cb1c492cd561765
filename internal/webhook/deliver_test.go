package webhook

import (
	"os"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/auth"
	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	"github.com/kdumgr/kdumgr/internal/store"
)

func numbers(count int) (all []string) {
	for i := range count {
		all = append(all, strconv.Itoa(i))
	}
	return all
}

func TestLongBacklogComesInOrderAndDelaysNoOtherReceiver(t *testing.T) {
	f := newFixture(t, time.Hour)
	server := f.newReplica("a")
	refusing, hanging, healthy := f.newReceiver(), f.newReceiver(), f.newReceiver()
	refusing.refusing.Store(true)
	hanging.hanging.Store(true)
	for name, r := range map[string]*receiver{"refusing": refusing, "hanging": hanging, "healthy": healthy} {
		f.subscribe(server, name, r.url)
	}
	f.start(server)
	messages := numbers(600)
	f.publish(kdu.ClusterOffline, messages...)
	require.Equal(t, messages, f.await(healthy, "599"))
	require.Equal(t, []string{"0"}, slices.Compact(f.await(hanging, "0")))

	f.eventually("the event is tried again", func() bool { return len(refusing.got()) > 1 })
	refusing.refusing.Store(false)
	require.Equal(t, messages, slices.Compact(f.await(refusing, "599")))
}

func TestPausesGrowFromHalfASecondToAMinute(t *testing.T) {
	pauses := newBackoff()
	require.InDelta(t, 0.5, pauses.NextBackOff().Seconds(), 0.11)
	for range 20 {
		require.LessOrEqual(t, pauses.NextBackOff(), time.Minute)
	}
	require.GreaterOrEqual(t, pauses.NextBackOff(), 40*time.Second)
}

func TestEventThatExpiresIsNotTriedAgain(t *testing.T) {
	f := newFixture(t, 2*time.Second)
	server, r := f.newReplica("a"), f.newReceiver()
	r.refusing.Store(true)
	f.subscribe(server, "noc", r.url)
	f.start(server)
	f.publish(kdu.ClusterOffline, "tried", "waiting")
	f.await(r, "tried")
	time.Sleep(f.retention)
	r.refusing.Store(false)
	// The present pause may outlast the first of these events.
	f.eventually("a later event is sent", func() bool {
		f.publish(kdu.ClusterOnline, "later")
		time.Sleep(100 * time.Millisecond)
		return slices.Contains(r.got(), "later")
	})
	require.Equal(t, []string{"tried", "later"}, slices.Compact(r.got()))
}

func TestOnlyAnAttemptIsSavedSoon(t *testing.T) {
	f := newFixture(t, time.Hour)
	server, r := f.newReplica("a"), f.newReceiver()
	f.subscribe(server, "noc", r.url, "cluster.*")
	stop := f.start(server)
	f.publish(kdu.ClusterOffline, "sent")
	f.eventually("the delivery is saved", func() bool { return f.records()[0].GetCursor() == 1 })

	f.publish(kdu.OperationFailed, "skipped")
	before, err := os.ReadFile(f.file)
	require.NoError(t, err)
	time.Sleep(2 * saveInterval)
	after, err := os.ReadFile(f.file)
	require.NoError(t, err)
	require.True(t, slices.Equal(before, after), "the store has been written")

	stop()
	require.EqualValues(t, 2, f.records()[0].GetCursor())
	require.Equal(t, []string{"sent"}, r.got())
}

func TestSubscriptionMovesOnlyWhenItsReplicaIsGone(t *testing.T) {
	f := newFixture(t, time.Hour)
	first, second, third, r := f.newReplica("first"), f.newReplica("second"), f.newReplica("third"), f.newReceiver()
	f.subscribe(first, "noc", r.url)
	for _, server := range []*fakeReplica{first, second, third} {
		f.start(server)
	}
	f.publish(kdu.ClusterOffline, "1")
	f.eventually("the delivery is saved", func() bool { return f.records()[0].GetCursor() == 1 })

	// A server that is cut off neither delivers nor claims.
	for _, server := range []*fakeReplica{first, second, third} {
		server.cutOff.Store(true)
	}
	f.running.Delete("first")
	f.publish(kdu.ClusterOnline, "2")
	time.Sleep(2 * assignInterval)
	require.Equal(t, []string{"1"}, r.got())
	require.Equal(t, "first", f.records()[0].GetReplicaId())

	second.cutOff.Store(false)
	third.cutOff.Store(false)
	f.await(r, "2")
	heir := f.records()[0].GetReplicaId()
	require.Contains(t, []string{"second", "third"}, heir)

	f.running.Store("first", true)
	first.cutOff.Store(false)
	f.publish(kdu.ClusterOffline, "3")
	f.eventually("the delivery is saved", func() bool { return f.records()[0].GetCursor() == 3 })
	require.Equal(t, []string{"1", "2", "3"}, r.got())
	require.Equal(t, heir, f.records()[0].GetReplicaId())
}

func TestDeliveryStopsWhenTheSubscriptionIsNoLongerItsOwn(t *testing.T) {
	for name, takeAway := range map[string]func(f *fixture, own, other *fakeReplica){
		"deleted": func(f *fixture, _, other *fakeReplica) {
			require.NoError(f, other.Delete(f.Context(), auth.Anonymous, "noc"))
		},
		"deleted and created again": func(f *fixture, _, other *fakeReplica) {
			require.NoError(f, other.Delete(f.Context(), auth.Anonymous, "noc"))
			f.subscribe(other, "noc", f.newReceiver().url)
		},
		"claimed": func(f *fixture, _, other *fakeReplica) {
			_, err := f.store.UpdateSubscription(f.Context(), store.SubscriptionIDOf(f.records()[0]), func(record *recordv1.Subscription) bool {
				record.ReplicaId = other.id
				return true
			})
			require.NoError(f, err)
		},
		"cut off": func(_ *fixture, own, _ *fakeReplica) { own.cutOff.Store(true) },
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, time.Hour)
			own, other, r := f.newReplica("own"), f.newReplica("other"), f.newReceiver()
			r.hanging.Store(true)
			f.subscribe(own, "noc", r.url)
			f.start(own)
			f.publish(kdu.ClusterOffline, "1")
			f.eventually("the POST hangs", func() bool { return r.open.Load() == 1 })
			takeAway(f, own, other)
			began := time.Now()
			f.eventually("the POST is given up", func() bool { return r.open.Load() == 0 })
			require.Less(t, time.Since(began), postTimeout/3)
			require.Equal(t, []string{"1"}, r.got())
		})
	}
}

func TestLateSaveChangesNoRecordThatIsAnothersNow(t *testing.T) {
	f := newFixture(t, time.Hour)
	server, url := f.newReplica("a"), f.newReceiver().url
	f.subscribe(server, "noc", url)
	ofDeleted := newProgress(f.store, f.records()[0])
	require.NoError(t, server.Delete(t.Context(), auth.Anonymous, "noc"))
	f.subscribe(server, "noc", url)
	ofEarlierReplica := newProgress(f.store, f.records()[0])
	ofEarlierReplica.replicaID = "earlier"
	for _, late := range []*progress{ofDeleted, ofEarlierReplica} {
		late.noteDelivered(7)
		late.save(t.Context())
		require.Zero(t, f.records()[0].GetCursor())
	}
}
