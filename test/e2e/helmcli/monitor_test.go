package helmcli

import (
	"testing"

	"github.com/stretchr/testify/require"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
)

func TestMonitorSettingHasTheServerCheckTheCluster(t *testing.T) {
	f := NewFixture(t)
	f = f.OnServer(f.StartServer("--monitor-interval=1s"))
	s := kdumgrShell(f).with("CHART=" + f.WriteFile("nf.tgz", f.ChartOf(ConfigMap)))
	s.run(`helm install nf $CHART -n $NS --create-namespace`)
	f.ClusterID = clustersOf(f)[0]
	cluster, err := f.Server.GetCluster(f.Ctx, &kdumgrv1.GetClusterRequest{ClusterId: f.ClusterID})
	require.NoError(t, err)
	require.Nil(t, cluster.GetCluster().GetConnection())

	s.run(`echo 'monitor: true' > settings.yaml; KDUMGR_CONFIG=settings.yaml helm list -n $NS`)
	f.Delete("ConfigMap", "config")
	f.Eventually("the server has noticed the deletion", func() bool { return f.Instances()[0].GetObserved().GetDrifted() })
}
