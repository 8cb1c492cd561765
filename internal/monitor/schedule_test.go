package monitor

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

func TestEachClusterHasOneTurnInEachIntervalAndTheTurnsAreSpread(t *testing.T) {
	var ids []kdu.ClusterID
	for i := range 1000 {
		ids = append(ids, kdu.ClusterID(fmt.Sprint("edge-", i)))
	}
	const slice = 6 * time.Second
	start, last := time.Now(), map[kdu.ClusterID]time.Time{}
	for from := start; from.Before(start.Add(2 * time.Minute)); from = from.Add(slice) {
		turns := dueBetween(ids, from, from.Add(slice), time.Minute)
		require.InDelta(t, 100, len(turns), 45)
		for _, turn := range turns {
			if earlier, found := last[turn.cluster]; found {
				require.Equal(t, time.Minute, turn.at.Sub(earlier))
			}
			last[turn.cluster] = turn.at
		}
	}
	require.Len(t, last, len(ids))
}

func TestRoundWaitsForCallersWorkButNotForLong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for busyFor, waited := range map[time.Duration]time.Duration{0: 0, 2 * time.Second: 2 * time.Second, time.Hour: 6 * time.Second} {
			start := time.Now()
			m := &Monitor{settings: Settings{Interval: time.Minute, IsBusy: func() bool { return time.Since(start) < busyFor }}}
			m.yield(t.Context())
			require.WithinRange(t, time.Now(), start.Add(waited), start.Add(waited+500*time.Millisecond))
		}
	})
}
