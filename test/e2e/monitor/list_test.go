package monitor

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
)

// The shared server has no interval, so only operations and Status say what is observed.
func TestStatusAndOperationsRefreshTheList(t *testing.T) {
	f := NewFixture(t).WithOwnClusterID()
	chart := f.ChartOf(ConfigMap, Deployment)
	f.Install(chart, Set("value=1"))
	refresh := func(condition kdumgrv1.Condition, drifted bool) *kdumgrv1.Observed {
		t.Helper()
		f.Eventually(fmt.Sprint("Status sees ", condition), func() bool {
			return f.Status().GetInstance().GetObserved().GetCondition() == condition
		})
		observed := f.Observed()
		require.Equal(t, fmt.Sprint(condition, drifted), fmt.Sprint(observed.GetCondition(), observed.GetDrifted()))
		return observed
	}

	f.Patch("ConfigMap", "config", "data: {value: edited}")
	require.False(t, f.Observed().GetDrifted())
	refresh(Healthy, true)
	healed := f.Heal()
	require.False(t, healed.GetInstance().GetObserved().GetDrifted())
	require.Equal(t, healed.GetOperation().GetId(), f.AwaitMonitorEvents("instance.drifted", "instance.healthy")[1].GetOperationId())

	f.CrashPod("")
	refresh(Degraded, false)
	f.RevivePod()
	refresh(Healthy, false)

	f.Helm3().Upgrade(f.UniqueChart("other", "2.5.0"))
	observed := refresh(Healthy, false)
	require.Equal(t, "3 2.5.0", fmt.Sprint(observed.GetRevision(), " ", observed.GetChartVersion()))
	f.Helm3().Run("uninstall")
	f.RequireError(ErrOf(f.TryStatus()), codes.NotFound, kdu.InstanceNotFound)
	require.Equal(t, Missing, f.Observed().GetCondition())
	f.Install(chart, Set("value=1"))
	f.AwaitMonitorEvents("instance.drifted", "instance.healthy", "instance.degraded", "instance.healthy",
		"instance.changed", "instance.missing", "instance.healthy")
}

func TestMissingInstanceStaysListedWhenItsRepairFails(t *testing.T) {
	f := NewFixture(t).WithOwnClusterID()
	chart := f.ChartOf(ConfigMap)
	f.Install(chart, Set("value=1"))
	f.Helm3().Run("uninstall")

	f.RequireError(ErrOf(f.TryHeal(nil)), codes.NotFound, kdu.InstanceNotFound)
	require.Equal(t, Missing, f.Observed().GetCondition())
	f.RequireError(ErrOf(f.TryUpgrade()), codes.NotFound, kdu.InstanceNotFound)
	require.Equal(t, Missing, f.Observed().GetCondition())
	require.Error(t, ErrOf(f.TryInstall(f.ChartOf(Breakable), Set("broken=true"))))
	require.Equal(t, Missing, f.Observed().GetCondition())

	f.Install(chart, Set("value=1"))
	f.AwaitMonitorEvents("instance.missing", "instance.healthy")
}

func TestInstancesAreFilteredByConditionDriftAndCluster(t *testing.T) {
	for _, store := range []string{"embedded", "mongodb"} {
		t.Run(store, func(t *testing.T) {
			f := NewFixture(t)
			if store == "mongodb" {
				f = f.StartReplica(MonitorEvery(interval))
			} else {
				f = f.OnServer(f.StartServer(MonitorEvery(interval)))
			}
			requireFiltersWork(f)
		})
	}
}

func requireFiltersWork(f *Fixture) {
	proxy, err := Env.Cluster.NewProxy(func(forward http.Handler) http.Handler { return forward })
	require.NoError(f, err)
	f.Cleanup(proxy.Close)
	chart := f.ChartOf(`{apiVersion: v1, kind: ConfigMap, metadata: {name: "{{ .Release.Name }}"}, data: {value: a}}`)
	site := func(id, kubeconfig string, releases ...string) *Fixture {
		site := *f
		site.ClusterID = id
		site.InitCluster(&kdumgrv1.InitClusterRequest{ClusterId: id, Kubeconfig: kubeconfig, Labels: map[string]string{"region": id}})
		for _, name := range releases {
			site.Named(name).Install(chart)
		}
		return &site
	}
	north, south := site("north", adminKubeconfig(), "deleted", "edited", "fine"), site("south", f.Kubeconfig(WithServer(proxy.URL())), "far")
	f.Delete("ConfigMap", "deleted")
	f.Patch("ConfigMap", "edited", "data: {value: b}")
	proxy.Close()
	north.Named("deleted").AwaitObserved(Degraded, true)
	north.Named("edited").AwaitObserved(Healthy, true)
	south.AwaitMonitorEvents("cluster.offline")

	in := func(conditions ...kdumgrv1.Condition) []kdumgrv1.Condition { return conditions }
	for _, c := range []struct {
		req  *kdumgrv1.ListInstancesRequest
		want string
	}{
		{&kdumgrv1.ListInstancesRequest{Conditions: in(Healthy)}, "edited|fine"},
		{&kdumgrv1.ListInstancesRequest{Conditions: in(Unknown)}, "far"},
		{&kdumgrv1.ListInstancesRequest{Conditions: in(Unknown, Degraded)}, "deleted|far"},
		{&kdumgrv1.ListInstancesRequest{Conditions: in(Missing)}, ""},
		{&kdumgrv1.ListInstancesRequest{Drifted: new(true)}, "deleted|edited"},
		{&kdumgrv1.ListInstancesRequest{Drifted: new(false)}, "fine|far"},
		{&kdumgrv1.ListInstancesRequest{Drifted: new(true), Conditions: in(Healthy), ChartName: "test"}, "edited"},
		{&kdumgrv1.ListInstancesRequest{ClusterSelector: "region!=north"}, "far"},
		{&kdumgrv1.ListInstancesRequest{ClusterSelector: "region in (north)", Conditions: in(Degraded, Unknown)}, "deleted"},
		{&kdumgrv1.ListInstancesRequest{ClusterSelector: "region=west"}, ""},
	} {
		require.Equal(f, c.want, AllPages(f, func(token string) (names []string, next string, _ error) {
			c.req.PageSize, c.req.PageToken = 1, token
			resp, err := f.Server.ListInstances(f.Ctx, c.req)
			for _, instance := range resp.GetInstances() {
				names = append(names, instance.GetName())
			}
			return names, resp.GetNextPageToken(), err
		}), c.req)
	}
	for field, req := range map[string]*kdumgrv1.ListInstancesRequest{"cluster_selector": {ClusterSelector: "a in b"}, "conditions": {Conditions: in(99)}} {
		require.Equal(f, field, f.RequireError(ErrOf(f.Server.ListInstances(f.Ctx, req)), codes.InvalidArgument, kdu.InvalidArgument).Field)
	}
	clusters, err := f.Server.ListClusters(f.Ctx, &kdumgrv1.ListClustersRequest{})
	require.NoError(f, err)
	require.Equal(f, kdumgrv1.ConnectionState_CONNECTION_STATE_ONLINE, clusters.GetClusters()[0].GetConnection().GetState())
	require.Equal(f, kdumgrv1.ConnectionState_CONNECTION_STATE_OFFLINE, clusters.GetClusters()[1].GetConnection().GetState())
}
