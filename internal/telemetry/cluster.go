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
	reachableDesc = prometheus.NewDesc("kdumgr_cluster_reachable",
		"Whether the cluster answered this server's last request.", []string{"cluster"}, nil)
	expiryDesc = prometheus.NewDesc("kdumgr_cluster_credentials_expiry_timestamp_seconds",
		"When the cluster's credentials expire.", []string{"cluster"}, nil)
)

// Registered returns the records of all registered clusters.
type Registered func(context.Context) ([]*recordv1.Cluster, error)

// Clusters collects the metrics of each registered cluster. It learns from this server's own requests, which include
// the probes of the clusters that this server monitors.
type Clusters struct {
	registered Registered

	mu       sync.Mutex
	contacts map[kdu.ClusterID]contact
}

// contact is the result of the latest request to a cluster.
type contact struct {
	at, expiry time.Time
	answered   bool
}

// Contacted notes whether a cluster answered a request. expiry is when the request's credentials expire, or zero if
// that is unknown.
func (c *Clusters) Contacted(id kdu.ClusterID, answered bool, expiry time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.contacts[id] = contact{at: time.Now(), expiry: expiry, answered: answered}
}

// Describe implements prometheus.Collector.
func (*Clusters) Describe(out chan<- *prometheus.Desc) {
	out <- reachableDesc
	out <- expiryDesc
}

// Collect implements prometheus.Collector. While the store is unavailable it reports no clusters and no error, so that
// the other metrics are still served.
func (c *Clusters) Collect(out chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Second)
	defer cancel()
	records, _ := c.registered(ctx)
	for _, record := range records {
		cluster := record.GetCluster()
		c.mu.Lock()
		last := c.contacts[kdu.ClusterID(cluster.GetId())]
		c.mu.Unlock()
		// InitCluster also reached the cluster, so the record counts if it is newer than the latest request.
		// Otherwise the request counts, because OSM may have replaced the kubeconfig since InitCluster.
		if last.at.Before(cluster.GetUpdateTime().AsTime()) {
			last = contact{answered: true, expiry: cluster.GetCredentialsExpireTime().AsTime()}
		}
		var answered float64
		if last.answered {
			answered = 1
		}
		out <- prometheus.MustNewConstMetric(reachableDesc, prometheus.GaugeValue, answered, cluster.GetId())
		if seconds := last.expiry.Unix(); seconds > 0 {
			out <- prometheus.MustNewConstMetric(expiryDesc, prometheus.GaugeValue, float64(seconds), cluster.GetId())
		}
	}
}
