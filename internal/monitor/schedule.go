package monitor

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/retry"
	"github.com/kdumgr/kdumgr/internal/telemetry"
)

// listsPerInterval is how often the clusters are listed in one interval, so that a new cluster soon has its first round.
const listsPerInterval = 4

// Run starts the rounds of this server's share of the clusters, until ctx ends. It returns once they have ended.
func (m *Monitor) Run(ctx context.Context) error {
	var rounds sync.WaitGroup
	defer rounds.Wait()
	interval := m.settings.Interval
	for from := time.Now(); ctx.Err() == nil; {
		// After the process was frozen, or the store was down, the rounds that it has missed are not made up for.
		if time.Since(from) > interval/listsPerInterval {
			from = time.Now()
		}
		until := from.Add(interval / listsPerInterval)
		ids, err := m.store.ClusterIDs(ctx)
		if err != nil {
			m.logFailure(ctx, "", err)
		}
		for _, next := range dueBetween(ids, from, until, interval) {
			if retry.Sleep(ctx, time.Until(next.at)) && m.replicas.Owns(Task, string(next.cluster)) {
				m.startRound(ctx, &rounds, next.cluster)
			}
		}
		retry.Sleep(ctx, time.Until(until))
		from = until
	}
	return nil
}

// turn is the time of a cluster's next round.
type turn struct {
	cluster kdu.ClusterID
	at      time.Time
}

// dueBetween returns the turns from one time until before another, earliest first. A cluster's place in the interval depends only
// on its id and the clock. So the rounds are spread evenly, and keep their times when another server takes them over.
func dueBetween(ids []kdu.ClusterID, from, until time.Time, interval time.Duration) (turns []turn) {
	elapsed := time.Duration(from.UnixNano()) % interval
	for _, id := range ids {
		hash := sha256.Sum256([]byte(id))
		offset := time.Duration(binary.BigEndian.Uint64(hash[:]) % uint64(interval))
		if at := from.Add((offset - elapsed + interval) % interval); at.Before(until) {
			turns = append(turns, turn{id, at})
		}
	}
	slices.SortFunc(turns, func(a, b turn) int { return a.at.Compare(b.at) })
	return turns
}

// startRound does nothing while the cluster's last round is still going on.
func (m *Monitor) startRound(ctx context.Context, rounds *sync.WaitGroup, id kdu.ClusterID) {
	metrics := m.settings.Metrics
	if _, inRound := m.inRound.LoadOrStore(id, true); inRound {
		metrics.Rounds.WithLabelValues(telemetry.RoundSkipped).Inc()
		return
	}
	rounds.Go(func() {
		defer m.inRound.Delete(id)
		start := time.Now()
		err := m.round(ctx, id)
		switch {
		case err == nil:
			m.failing.Store(false)
			metrics.Rounds.WithLabelValues(telemetry.RoundCompleted).Inc()
			metrics.RoundSeconds.WithLabelValues().Observe(time.Since(start).Seconds())
		case errors.Is(err, errNotMonitored) || kdu.Is(err, kdu.ClusterNotFound):
		default:
			m.logFailure(ctx, id, err)
			metrics.Rounds.WithLabelValues(telemetry.RoundFailed).Inc()
		}
	})
}

func (m *Monitor) logFailure(ctx context.Context, id kdu.ClusterID, err error) {
	if ctx.Err() == nil && !m.failing.Swap(true) {
		m.log.WarnContext(ctx, "monitoring is failing", "cluster", id, "error", err)
	}
}
