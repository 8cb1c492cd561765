// Package telemetry is the server's metrics and traces. They carry an error's reason but never its message, which may
// quote chart values.
package telemetry

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

// The values of the label "cause" of Metrics.Takeovers.
const (
	HandedOver  = "handed_over"
	LeaseLapsed = "lease_lapsed"
)

// The values of the label "outcome" of Metrics.Rounds. A round that finds its cluster down is completed.
const (
	RoundCompleted = "completed"
	RoundFailed    = "failed"
	RoundSkipped   = "skipped"
)

// Metrics are one server's Prometheus metrics. docs/monitoring.md lists them.
type Metrics struct {
	Registry *prometheus.Registry

	Calls, Operations, Takeovers, RecoveryFailures *prometheus.CounterVec
	CallSeconds, OperationSeconds, PhaseSeconds    *prometheus.HistogramVec
	// Queued counts the operations that wait for a worker slot, and Unfinished all that this server holds.
	Queued, Unfinished prometheus.Gauge
	Clusters           *Clusters

	Rounds          *prometheus.CounterVec
	RoundSeconds    *prometheus.HistogramVec
	MonitorInterval prometheus.Gauge
}

// NewMetrics creates the metrics in a registry of their own. registered is called at each scrape.
func NewMetrics(registered Registered) *Metrics {
	m := &Metrics{
		Registry: prometheus.NewRegistry(),
		Clusters: &Clusters{registered: registered, contacts: map[kdu.ClusterID]contact{}},
	}
	m.Registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), m.Clusters)
	factory := promauto.With(m.Registry)
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return factory.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	histogram := func(name, help string, labels ...string) *prometheus.HistogramVec {
		buckets := []float64{.005, .025, .1, .25, 1, 2.5, 10, 30, 120, 300, 900}
		return factory.NewHistogramVec(prometheus.HistogramOpts{Name: name, Help: help, Buckets: buckets}, labels)
	}
	gauge := func(name, help string) prometheus.Gauge {
		return factory.NewGauge(prometheus.GaugeOpts{Name: name, Help: help})
	}
	m.Calls = counter("kdumgr_calls_total", "Calls that have ended.", "method", "code", "reason")
	m.CallSeconds = histogram("kdumgr_call_duration_seconds", "How long calls took.", "method")
	m.Operations = counter("kdumgr_operations_total", "Operations that this server has ended.", "kind", "outcome", "reason")
	m.OperationSeconds = histogram("kdumgr_operation_duration_seconds", "How long operations took from being accepted.", "kind")
	m.PhaseSeconds = histogram("kdumgr_operation_phase_duration_seconds", "How long operations spent in a phase.", "kind", "phase")
	m.Takeovers = counter("kdumgr_takeovers_total", "Operations that this server has resumed.", "cause")
	// Create both series at 0, because Prometheus sees no increase in a series that first appears at 1.
	m.Takeovers.WithLabelValues(HandedOver)
	m.Takeovers.WithLabelValues(LeaseLapsed)
	m.RecoveryFailures = counter("kdumgr_recovery_failures_total", "Failed attempts to mark a pending revision failed.", "reason")
	m.Queued = gauge("kdumgr_operations_queued", "Operations that wait for a worker.")
	m.Unfinished = gauge("kdumgr_operations_unfinished", "Operations that this server holds.")
	m.Rounds = counter("kdumgr_monitor_rounds_total", "Rounds of monitoring that were this server's turn.", "outcome")
	for _, outcome := range []string{RoundCompleted, RoundFailed, RoundSkipped} {
		m.Rounds.WithLabelValues(outcome)
	}
	m.RoundSeconds = histogram("kdumgr_monitor_round_duration_seconds", "How long the completed rounds took.")
	m.MonitorInterval = gauge("kdumgr_monitor_interval_seconds", "This server's --monitor-interval.")
	return m
}
