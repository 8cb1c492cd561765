package telemetry

import (
	"context"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
)

var (
	reachable = prometheus.NewDesc("kdumgr_cluster_reachable", "Whether the cluster answered this server's last request.", []string{"cluster"}, nil)
	expires   = prometheus.NewDesc("kdumgr_cluster_credentials_expiry_timestamp_seconds", "When the cluster's credentials expire.", []string{"cluster"}, nil)
)

// Registered returns all clusters' records.
type Registered func(context.Context) ([]*recordv1.Cluster, error)

// Clusters reports on the registered clusters from the requests that are made anyway. It probes none.
type Clusters struct {
	registered Registered

	mu       sync.Mutex
	contacts map[kdu.ClusterID]contact
}

type contact struct {
	at, expiry time.Time
	answered   bool
}

// Contacted notes how a request went, and when its credentials expire if they say.
func (c *Clusters) Contacted(id kdu.ClusterID, answered bool, expiry time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.contacts[id] = contact{at: time.Now(), expiry: expiry, answered: answered}
}

// Describe implements prometheus.Collector.
func (*Clusters) Describe(out chan<- *prometheus.Desc) {
	out <- reachable
	out <- expires
}

// Collect implements prometheus.Collector. While the store is down it has nothing, and the other metrics go on.
func (c *Clusters) Collect(out chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Second)
	defer cancel()
	records, _ := c.registered(ctx)
	for _, record := range records {
		cluster := record.GetCluster()
		c.mu.Lock()
		last := c.contacts[kdu.ClusterID(cluster.GetId())]
		c.mu.Unlock()
		// InitCluster is a contact too. A later one may have used a kubeconfig that OSM has replaced.
		if last.at.Before(cluster.GetUpdateTime().AsTime()) {
			last = contact{answered: true, expiry: cluster.GetCredentialsExpireTime().AsTime()}
		}
		var answered float64
		if last.answered {
			answered = 1
		}
		out <- prometheus.MustNewConstMetric(reachable, prometheus.GaugeValue, answered, cluster.GetId())
		if seconds := last.expiry.Unix(); seconds > 0 {
			out <- prometheus.MustNewConstMetric(expires, prometheus.GaugeValue, float64(seconds), cluster.GetId())
		}
	}
}
