// Package monitor tests what the server notices of clusters and instances between operations. How soon it does is in package timing.
package monitor

import (
	"testing"
	"time"

	. "github.com/kdumgr/kdumgr/test/harness"
)

func TestMain(m *testing.M) { Main(m, 16) }

const interval = time.Second

// monitored returns a fixture on a new server that monitors, and that has only the cluster with the kubeconfig.
func monitored(f *Fixture, kubeconfig string) *Fixture {
	f.Helper()
	return f.OnServer(f.StartServer(MonitorEvery(interval))).RegisterCluster(kubeconfig)
}

func adminKubeconfig() string { return string(Env.Cluster.Kubeconfig) }
