package store

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
)

// changeWithEvent rewrites an instance's record, together with an event that has the message.
func changeWithEvent(ctx context.Context, s *Store, name, message string) error {
	rec := instance("edge1", "core", name, nil)
	target := kdu.TargetOf(rec.GetInstance())
	return s.UpdateInstance(ctx, target, func(stored *recordv1.Instance) ([]*recordv1.Event, bool) {
		stored.Instance = rec.GetInstance()
		return []*recordv1.Event{{Event: kdu.NewEvent(kdu.InstanceDrifted, target, message)}}, true
	})
}

func publishAll(t *testing.T, s *Store, retention time.Duration) {
	t.Helper()
	for found := true; found; {
		var err error
		found, err = s.PublishEvents(t.Context(), retention)
		require.NoError(t, err)
	}
}

// listEvents returns the events that have not expired, as "cursor message".
func listEvents(t *testing.T, s *Store) (lines []string) {
	t.Helper()
	last, err := s.LatestCursor(t.Context())
	require.NoError(t, err)
	found, err := s.Events(t.Context(), EventFilter{Last: last}, Page{Limit: 1000})
	require.NoError(t, err)
	for _, event := range found {
		lines = append(lines, fmt.Sprint(int64(CursorOf(event)), " ", event.GetEvent().GetMessage()))
	}
	return lines
}

func eventOutlastsLaterWritesOfItsRecord(t *testing.T, open opener) {
	ctx, s := t.Context(), open()
	require.NoError(t, changeWithEvent(ctx, s, "amf", "first"))
	require.NoError(t, s.PutInstance(ctx, instance("edge1", "core", "amf", nil)))
	require.NoError(t, changeWithEvent(ctx, s, "amf", "second"))
	require.NoError(t, s.DeleteInstance(ctx, kdu.Target{Cluster: "edge1", Namespace: "core", Name: "amf"}))
	require.Empty(t, listEvents(t, s))
	require.NoError(t, s.Close())

	s = open()
	publishAll(t, s, time.Hour)
	require.Equal(t, []string{"1 first", "2 second"}, listEvents(t, s))
}

func eachEventGetsOneCursorWithNoGap(t *testing.T, open opener) {
	const writers, writes = 3, 15
	ctx, s := t.Context(), open()
	var writing, publishing sync.WaitGroup
	var done atomic.Bool
	for writer := range writers {
		writing.Go(func() {
			for i := range writes {
				assert.NoError(t, changeWithEvent(ctx, s, fmt.Sprint("nf-", writer), fmt.Sprintf("%d/%02d", writer, i)))
			}
		})
		publishing.Go(func() {
			for !done.Load() {
				_, err := s.PublishEvents(ctx, time.Hour)
				assert.NoError(t, err)
			}
		})
	}
	writing.Wait()
	done.Store(true)
	publishing.Wait()
	publishAll(t, s, time.Hour)

	lines := listEvents(t, s)
	require.Len(t, lines, writers*writes)
	last := map[byte]string{}
	for i, line := range lines {
		cursor, message, _ := strings.Cut(line, " ")
		require.Equal(t, fmt.Sprint(i+1), cursor)
		require.Greater(t, message, last[message[0]], "one record's events keep their order")
		last[message[0]] = message
	}
}

func cursorsGoOnAfterAllEventsHaveExpired(t *testing.T, open opener) {
	ctx, s := t.Context(), open()
	for _, retention := range []time.Duration{-2 * time.Hour, -time.Hour} {
		require.NoError(t, changeWithEvent(ctx, s, "amf", "old"))
		publishAll(t, s, retention)
	}
	require.NoError(t, s.Expire(ctx))
	require.Empty(t, listEvents(t, s))
	kept, err := s.EventsAfter(ctx, 0, 10)
	require.NoError(t, err)
	require.Len(t, kept, 1)

	require.NoError(t, changeWithEvent(ctx, s, "amf", "new"))
	publishAll(t, s, time.Hour)
	require.Equal(t, []string{"3 new"}, listEvents(t, s))
	for since, want := range map[time.Time]Cursor{time.Now().Add(-time.Hour): 1, time.Now().Add(time.Hour): 3} {
		before, err := s.CursorBefore(ctx, since, 3)
		require.NoError(t, err)
		require.Equal(t, want, before)
	}
}
