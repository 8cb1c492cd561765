// Package monitor checks every registered cluster and its instances once in each interval, keeps what it has seen in the store,
// and records an event when that changes. It only reads from clusters.
//
//   - schedule.go starts each cluster's round, and round.go carries it out.
//   - connection.go probes a cluster, and stores its connection.
//   - state.go decides what an observation changes, and which events that gives. Status and operations use it too, by refresh.go.
//   - view.go combines an instance's record with its cluster's last round, for those who read. count.go adds them up.
package monitor

import (
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kdumgr/kdumgr/internal/connector"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	"github.com/kdumgr/kdumgr/internal/replica"
	"github.com/kdumgr/kdumgr/internal/store"
	"github.com/kdumgr/kdumgr/internal/telemetry"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Task is the work that the servers with an interval divide among themselves, cluster by cluster.
const Task replica.Task = "monitor"

// maxMessageBytes limits the error that a stored connection or condition quotes.
const maxMessageBytes = 1000

// Short names for the conditions.
const (
	unset       = kdumgrv1.Condition_CONDITION_UNSPECIFIED
	healthy     = kdumgrv1.Condition_CONDITION_HEALTHY
	progressing = kdumgrv1.Condition_CONDITION_PROGRESSING
	degraded    = kdumgrv1.Condition_CONDITION_DEGRADED
	missing     = kdumgrv1.Condition_CONDITION_MISSING
	unknown     = kdumgrv1.Condition_CONDITION_UNKNOWN
)

// Settings configure a Monitor.
type Settings struct {
	// Interval is the time from one check of a cluster to the next. With 0 there are no checks, and results do not expire.
	Interval time.Duration
	// IsBusy reports whether the server is doing callers' work, for which checks wait a little.
	IsBusy func() bool
	// Metrics counts the rounds. Only Run needs it.
	Metrics *telemetry.Metrics
}

// Monitor checks clusters and instances. It is safe for concurrent use.
type Monitor struct {
	settings  Settings
	store     *store.Store
	connector *connector.Connector
	replicas  *replica.Set
	log       *slog.Logger
	damper    *damper
	// checks has a place for each instance that is being checked.
	checks chan struct{}
	// inRound has the id of each cluster whose round has not ended.
	inRound sync.Map
	// failing is whether the last round has failed, so that only the first of many failures is logged.
	failing atomic.Bool
}

// New returns a monitor. Its rounds begin when Run is called.
func New(settings Settings, records *store.Store, clusters *connector.Connector, replicas *replica.Set, log *slog.Logger) *Monitor {
	return &Monitor{
		settings: settings, store: records, connector: clusters, replicas: replicas, log: log,
		damper: newDamper(settings.Interval), checks: make(chan struct{}, maxChecks),
	}
}

// IsMonitored reports whether the server has credentials with which it may check a cluster.
func IsMonitored(cluster *recordv1.Cluster) bool {
	return !cluster.GetCluster().GetNeedsCredentials() || cluster.GetMonitorCredentials() != nil
}
