package helmcli

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	. "github.com/kdumgr/kdumgr/test/harness"
)

func TestMonitorSettingHasTheServerCheckTheCluster(t *testing.T) {
	f := NewFixture(t)
	f = f.OnServer(f.StartServer(MonitorEvery(500 * time.Millisecond)))
	s := kdumgrShell(f).with("CHART=" + f.WriteFile("nf.tgz", f.ChartOf(ConfigMap)))
	s.run(`helm install nf $CHART -n $NS --create-namespace`)
	f.ClusterID = clustersOf(f)[0]
	require.Nil(t, f.Connection())

	s.run(`echo 'monitor: true' > settings.yaml; KDUMGR_CONFIG=settings.yaml helm list -n $NS`)
	f.Delete("ConfigMap", "config")
	f.Eventually("the server has noticed the deletion", func() bool { return f.Instances()[0].GetObserved().GetDrifted() })
}
