package monitor

import (
	"cmp"
	"context"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	"github.com/kdumgr/kdumgr/internal/retry"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Short names for the states of a connection.
const (
	online       = kdumgrv1.ConnectionState_CONNECTION_STATE_ONLINE
	offline      = kdumgrv1.ConnectionState_CONNECTION_STATE_OFFLINE
	unauthorized = kdumgrv1.ConnectionState_CONNECTION_STATE_UNAUTHORIZED
)

const (
	// A ping may take three quarters of an interval, within these bounds. So two pings fit into two intervals.
	minPingTimeout = 1500 * time.Millisecond
	maxPingTimeout = 8 * time.Second
	// maxSecondPingDelay is longer than most restarts of an API server.
	maxSecondPingDelay = 30 * time.Second
	// expiryNotice is how long before their expiry credentials are reported.
	expiryNotice = 14 * 24 * time.Hour
)

// IsDown reports whether a cluster cannot be reached, or cannot be logged in to.
func IsDown(connection *kdumgrv1.Connection) bool {
	return connection.GetState() == offline || connection.GetState() == unauthorized
}

// probeResult is what one probe has found.
type probeResult struct {
	// at is when the probe began.
	at      time.Time
	state   kdumgrv1.ConnectionState
	message string
	// cluster and expiry are set if the cluster is online. expiry is zero if the credentials do not say when they expire.
	cluster *connector.Cluster
	expiry  time.Time
	// hadCheck is whether the cluster had the record of a check before the probe.
	hadCheck bool
}

// probe finds out whether a cluster is online. A cluster that was online must fail twice, half an interval apart. An error is the
// server's own, and says nothing about the cluster.
func (m *Monitor) probe(ctx context.Context, record *recordv1.Cluster, wasDown bool) (probeResult, error) {
	result, err := m.probeOnce(ctx, record)
	if err != nil || result.state == online || wasDown {
		return result, err
	}
	retry.Sleep(ctx, time.Until(result.at.Add(min(m.settings.Interval/2, maxSecondPingDelay))))
	return m.probeOnce(ctx, record)
}

func (m *Monitor) probeOnce(ctx context.Context, record *recordv1.Cluster) (probeResult, error) {
	result, credentials := probeResult{at: time.Now()}, kdu.ClusterCredentials
	if record.GetCluster().GetNeedsCredentials() {
		credentials = kdu.MonitorCredentials
	}
	cluster, err := m.connector.Cluster(ctx, kdu.ClusterID(record.GetCluster().GetId()), credentials)
	if err == nil {
		err = m.ping(ctx, cluster)
	}
	if ctx.Err() != nil {
		return result, ctx.Err()
	}
	if err == nil {
		result.state, result.cluster, result.expiry = online, cluster, cluster.CredentialsExpiry()
		return result, nil
	}
	result.message = kdu.Shorten(err.Error(), maxMessageBytes)
	switch kdu.AsError(err).Reason {
	case kdu.ClusterNotFound, kdu.StoreUnavailable, kdu.WrongKey, kdu.Internal:
		return result, err
	case kdu.CredentialsRejected, kdu.CredentialsUnavailable, kdu.CredentialsNotFound, kdu.KubeconfigNotFound, kdu.InvalidKubeconfig:
		result.state = unauthorized
	default:
		result.state = offline
	}
	return result, nil
}

func (m *Monitor) ping(ctx context.Context, cluster *connector.Cluster) error {
	ctx, cancel := context.WithTimeout(ctx, min(max(cmp.Or(m.settings.Interval, time.Minute)*3/4, minPingTimeout), maxPingTimeout))
	defer cancel()
	return cluster.Ping(ctx)
}

// NoteRegistered records that InitCluster has just reached a cluster, and returns the cluster's connection.
func (m *Monitor) NoteRegistered(ctx context.Context, record *recordv1.Cluster, expiry time.Time) (*kdumgrv1.Connection, error) {
	now := timestamppb.Now()
	err := m.saveProbe(ctx, record, probeResult{at: now.AsTime(), state: online, expiry: expiry}, nil)
	return &kdumgrv1.Connection{State: online, LastSeenTime: now, CheckTime: now}, err
}

// saveProbe stores a probe's result with its events. roundTime is nil unless all the cluster's instances have been checked.
func (m *Monitor) saveProbe(ctx context.Context, record *recordv1.Cluster, result probeResult, roundTime *timestamppb.Timestamp) error {
	update := m.store.UpdateCheck
	if result.hadCheck {
		// If the record is gone now, the cluster was reset during the round, or is no longer monitored.
		update = m.store.UpdateExistingCheck
	}
	return update(ctx, kdu.ClusterID(record.GetCluster().GetId()), func(check *recordv1.ClusterCheck) []*recordv1.Event {
		check.RoundTime = cmp.Or(roundTime, check.GetRoundTime())
		if check.Connection == nil {
			check.Connection = &kdumgrv1.Connection{LastSeenTime: record.GetCluster().GetUpdateTime()}
		}
		return applyProbe(check, result)
	})
}

// applyProbe updates a check's connection, and returns the events of the change.
func applyProbe(check *recordv1.ClusterCheck, result probeResult) (events []*recordv1.Event) {
	connection := check.GetConnection()
	// InitCluster may have brought new credentials during the probe. A time in the future comes from a clock that was wrong.
	if last := connection.GetCheckTime().AsTime(); last.After(result.at) && !last.After(time.Now()) {
		return nil
	}
	report := func(kind kdu.EventType, message string) {
		events = append(events, &recordv1.Event{Event: kdu.NewEvent(kind, kdu.Target{Cluster: kdu.ClusterID(check.GetClusterId())}, message)})
	}
	wasDown := IsDown(connection)
	connection.State, connection.Message, connection.CheckTime = result.state, result.message, timestamppb.New(result.at)
	if result.state != online {
		if !wasDown {
			report(kdu.ClusterOffline, result.message)
		}
		return events
	}
	if wasDown {
		report(kdu.ClusterOnline, "the cluster is online again; it was last seen at "+formatTime(connection.GetLastSeenTime().AsTime()))
	}
	connection.LastSeenTime = connection.GetCheckTime()
	expiresSoon := !result.expiry.IsZero() && result.expiry.Sub(result.at) < expiryNotice
	if expiresSoon && !check.GetExpiryReported() {
		report(kdu.CredentialsExpiring, "the cluster's credentials expire at "+formatTime(result.expiry)+": call InitCluster with new ones")
	}
	check.ExpiryReported = expiresSoon
	return events
}

func formatTime(at time.Time) string { return at.UTC().Format(time.RFC3339) }
