package telemetry

import (
	"context"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Totals describe the store, and so all the servers that share it.
type Totals struct {
	MonitorTotals
	// WebhookBacklog is the sum of all subscriptions' undelivered events.
	WebhookBacklog       int
	FailingSubscriptions int
}

// MonitorTotals are what monitoring knows of all instances and clusters.
type MonitorTotals struct {
	Instances        map[kdumgrv1.Condition]int
	DriftedInstances int
	Clusters         map[kdumgrv1.ConnectionState]int
	OldestCheckAge   time.Duration
}

var (
	instancesDesc = prometheus.NewDesc("kdumgr_instances", "Recorded instances.", []string{"condition"}, nil)
	driftedDesc   = prometheus.NewDesc("kdumgr_instances_drifted", "Instances whose objects differ from their manifest.", nil, nil)
	clustersDesc  = prometheus.NewDesc("kdumgr_clusters", "Registered clusters.", []string{"state"}, nil)
	checkAgeDesc  = prometheus.NewDesc("kdumgr_oldest_check_age_seconds",
		"The longest time that a monitored cluster has gone without a check.", nil, nil)
	backlogDesc = prometheus.NewDesc("kdumgr_webhook_backlog_events", "Undelivered events, summed over all subscriptions.", nil, nil)
	failingDesc = prometheus.NewDesc("kdumgr_webhook_failing_subscriptions", "Subscriptions whose last delivery has failed.", nil, nil)
)

// Each of these label values always has a series, so that a query finds a 0 and not a gap.
var (
	conditionLabels = map[kdumgrv1.Condition]string{
		kdumgrv1.Condition_CONDITION_HEALTHY:     "healthy",
		kdumgrv1.Condition_CONDITION_PROGRESSING: "progressing",
		kdumgrv1.Condition_CONDITION_DEGRADED:    "degraded",
		kdumgrv1.Condition_CONDITION_MISSING:     "missing",
		kdumgrv1.Condition_CONDITION_UNKNOWN:     "unknown",
	}
	stateLabels = map[kdumgrv1.ConnectionState]string{
		kdumgrv1.ConnectionState_CONNECTION_STATE_ONLINE:       "online",
		kdumgrv1.ConnectionState_CONNECTION_STATE_OFFLINE:      "offline",
		kdumgrv1.ConnectionState_CONNECTION_STATE_UNAUTHORIZED: "unauthorized",
		kdumgrv1.ConnectionState_CONNECTION_STATE_UNSPECIFIED:  "unknown",
	}
)

const (
	// countTimeout is half of Prometheus' default timeout for a scrape.
	countTimeout = 5 * time.Second
	// A count is reused for reuseFactor times as long as it took, up to maxReuse. So a small store is always shown as it is, and
	// frequent scrapes cannot keep a large store busy.
	reuseFactor = 50
	maxReuse    = 30 * time.Second
)

// ReportTotals adds the totals to the metrics. isReporter must be true on only one of the servers that share a store, so that
// nothing is counted twice.
func (m *Metrics) ReportTotals(isReporter func() bool, count func(context.Context) (Totals, error)) {
	m.Registry.MustRegister(&totalsCollector{isReporter: isReporter, count: count})
}

type totalsCollector struct {
	isReporter func() bool
	count      func(context.Context) (Totals, error)

	mu         sync.Mutex
	last       Totals
	reuseUntil time.Time
}

// Describe implements prometheus.Collector.
func (*totalsCollector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{instancesDesc, driftedDesc, clustersDesc, checkAgeDesc, backlogDesc, failingDesc} {
		out <- desc
	}
}

// Collect implements prometheus.Collector. While the store is unavailable it reports no totals and no error, so that the other
// metrics are still served.
func (c *totalsCollector) Collect(out chan<- prometheus.Metric) {
	if !c.isReporter() {
		return
	}
	totals, err := c.recentTotals()
	if err != nil {
		return
	}
	gauge := func(desc *prometheus.Desc, value float64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
	}
	for condition, label := range conditionLabels {
		gauge(instancesDesc, float64(totals.Instances[condition]), label)
	}
	for state, label := range stateLabels {
		gauge(clustersDesc, float64(totals.Clusters[state]), label)
	}
	gauge(driftedDesc, float64(totals.DriftedInstances))
	gauge(checkAgeDesc, totals.OldestCheckAge.Seconds())
	gauge(backlogDesc, float64(totals.WebhookBacklog))
	gauge(failingDesc, float64(totals.FailingSubscriptions))
}

func (c *totalsCollector) recentTotals() (Totals, error) {
	// The timeout includes the wait for another scrape's count.
	ctx, cancel := context.WithTimeout(context.Background(), countTimeout)
	defer cancel()
	c.mu.Lock()
	defer c.mu.Unlock()
	start := time.Now()
	if start.Before(c.reuseUntil) {
		return c.last, nil
	}
	totals, err := c.count(ctx)
	if err != nil {
		return Totals{}, err
	}
	c.last, c.reuseUntil = totals, start.Add(min(reuseFactor*time.Since(start), maxReuse))
	return totals, nil
}
