package telemetry

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func TestOnlyTheReporterHasTotalsAndThenForEachLabel(t *testing.T) {
	metrics, isReporter := metricsFor(nil), false
	metrics.ReportTotals(func() bool { return isReporter }, func(context.Context) (totals Totals, _ error) {
		totals.Instances = map[kdumgrv1.Condition]int{kdumgrv1.Condition_CONDITION_DEGRADED: 2}
		return totals, nil
	})
	require.Empty(t, scrape(t, metrics, "kdumgr_instances"))
	isReporter = true
	require.Equal(t, map[string]float64{"healthy": 0, "progressing": 0, "degraded": 2, "missing": 0, "unknown": 0},
		scrape(t, metrics, "kdumgr_instances"))
	require.Equal(t, map[string]float64{"online": 0, "offline": 0, "unauthorized": 0, "unknown": 0}, scrape(t, metrics, "kdumgr_clusters"))
}

func TestSlowCountIsReusedButNotForAnOutageOfTheStore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		metrics, counts, hangs := metricsFor(nil), 0, false
		metrics.ReportTotals(func() bool { return true }, func(ctx context.Context) (Totals, error) {
			if hangs {
				<-ctx.Done()
			}
			counts++
			time.Sleep(time.Second)
			return Totals{}, ctx.Err()
		})
		for range 3 {
			require.NotEmpty(t, scrape(t, metrics, "kdumgr_instances"))
			time.Sleep(maxReuse / 3)
		}
		require.Equal(t, 1, counts)

		hangs = true
		require.Empty(t, scrape(t, metrics, "kdumgr_instances"))
		require.NotEmpty(t, scrape(t, metrics, "kdumgr_takeovers_total"))
	})
}
