package webhook

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

func (f *fixture) backlogs(r *fakeReplica) (all []int32) {
	f.Helper()
	described, err := r.Describe(f.Context(), f.records()...)
	require.NoError(f, err)
	for _, subscription := range described {
		all = append(all, subscription.GetBacklog())
	}
	return all
}

func TestBacklogHasTheMatchingEventsAfterTheStoredCursor(t *testing.T) {
	f := newFixture(t, time.Hour)
	server, url := f.newReplica("a"), f.newReceiver().url
	f.publish(kdu.ClusterOffline, "earlier")
	f.subscribe(server, "all", url)
	f.subscribe(server, "offline", url, "cluster.offline")
	require.Equal(t, []int32{0, 0}, f.backlogs(server))
	f.publish(kdu.ClusterOffline, numbers(blockSize)...)
	require.Equal(t, []int32{blockSize, blockSize}, f.backlogs(server))
	f.publish(kdu.ClusterOnline, "1", "2")
	require.Equal(t, []int32{blockSize + 2, blockSize}, f.backlogs(server))

	advanced := newProgress(f.store, f.records()[0])
	advanced.noteDelivered(blockSize)
	advanced.noteFailed(errors.New("refused"))
	advanced.save(t.Context())
	for _, r := range []*fakeReplica{server, f.newReplica("b")} {
		require.Equal(t, []int32{3, blockSize}, f.backlogs(r))
		waiting, failing, err := r.Backlog(t.Context())
		require.NoError(t, err)
		require.Equal(t, []int{blockSize + 3, 1}, []int{waiting, failing})
	}
}

func TestVeryLongBacklogIsCountedOverSeveralCalls(t *testing.T) {
	f := newFixture(t, time.Hour)
	server, url := f.newReplica("a"), f.newReceiver().url
	server.limits.blocks = 3
	f.subscribe(server, "long", url)
	f.subscribe(server, "long-too", url)
	f.publish(kdu.ClusterOffline, numbers(4*blockSize)...)
	f.subscribe(server, "short", url)
	f.publish(kdu.ClusterOnline, "1")
	require.Equal(t, []int32{2 * blockSize, 2 * blockSize, 1}, f.backlogs(server))
	require.Equal(t, []int32{4*blockSize + 1, 4*blockSize + 1, 1}, f.backlogs(server))
}

func TestExpiredEventsLeaveTheBacklog(t *testing.T) {
	f := newFixture(t, 2*time.Second)
	server := f.newReplica("a")
	f.subscribe(server, "noc", f.newReceiver().url)
	f.publish(kdu.ClusterOffline, numbers(blockSize+1)...)
	require.Equal(t, []int32{blockSize + 1}, f.backlogs(server))
	f.eventually("the events have expired", func() bool { return f.backlogs(server)[0] == 0 })

	f.publish(kdu.ClusterOnline, "1")
	require.NoError(t, f.store.Expire(t.Context()))
	require.Equal(t, []int32{1}, f.backlogs(f.newReplica("b")))
}
