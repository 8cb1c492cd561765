package durability

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	"github.com/kdumgr/kdumgr/internal/store"
	"github.com/kdumgr/kdumgr/internal/store/mongodb"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
)

const firstRelease = "8325e8e"

var buildFirstRelease = sync.OnceValues(func() (string, error) {
	return Env.Sandbox.BuildRelease(context.Background(), RepoRoot, firstRelease)
})

// firstReleaseBinary returns the path of the first release's kdumgr. Building that takes minutes, so outside `make test-full` the
// path is that of this checkout's.
func firstReleaseBinary(f *Fixture) string {
	f.Helper()
	if !Full() {
		return Env.Binary
	}
	binary, err := buildFirstRelease()
	require.NoError(f, err)
	return binary
}

// The first release does not update the embedded store's indexes, so the lists show whether this one builds them again.
func TestEmbeddedStoreGoesBackToTheFirstReleaseAndForwardAgain(t *testing.T) {
	f := NewFixture(t)
	data, chart := "--data-dir="+f.TempDir(), f.ChartOf(ConfigMap)
	f = f.OnServer(f.StartServer(data)).WithOwnClusterID()
	f.Install(chart, Set("value=kept"))
	f.Named("removed").Install(f.Pack(nil))
	require.NoError(t, StopServer(f.Server))

	f = f.OnServer(f.StartServerOf(firstReleaseBinary(f), data))
	f.Upgrade(Set("tag=2"))
	f.Named("removed").Uninstall()
	f.Named("added").Install(f.Pack(nil))
	require.NoError(t, StopServer(f.Server))

	f = f.OnServer(f.StartServer(data))
	f.Upgrade(Set("tag=3"))
	require.Equal(t, "kept", f.ConfigMap("config")["value"])
	var instances []string
	for _, instance := range f.Instances() {
		instances = append(instances, fmt.Sprint(instance.GetName(), " ", instance.GetRevision()))
	}
	require.Equal(t, []string{"added 1", "nf 3"}, instances)
	listed, err := f.Server.ListOperations(f.Ctx, &kdumgrv1.ListOperationsRequest{ClusterId: f.ClusterID, Name: f.Release})
	require.NoError(t, err)
	require.Len(t, listed.GetOperations(), 3)
}

func TestDataOfTheFirstReleaseIsMonitored(t *testing.T) {
	f := NewFixture(t)
	data, chart := "--data-dir="+f.TempDir(), f.ChartOf(`{apiVersion: v1, kind: ConfigMap, metadata: {name: "{{ .Release.Name }}"}}`)
	f = f.OnServer(f.StartServerOf(firstReleaseBinary(f), data)).WithOwnClusterID()
	f.Install(chart)
	f.Named("changed").Install(chart)
	require.NoError(t, StopServer(f.Server))
	f.Named("changed").Helm3().Upgrade(chart)

	f = f.OnServer(f.StartServer(data, MonitorEvery(time.Second)))
	require.Equal(t, "changed", f.AwaitMonitorEvents("instance.changed")[0].GetName())
	require.EqualValues(t, 1, f.AwaitObserved(Healthy, false).GetRevision())
	require.EqualValues(t, 2, f.Named("changed").AwaitObserved(Healthy, false).GetRevision())
	history, err := f.Server.History(f.Ctx, &kdumgrv1.HistoryRequest{ClusterId: f.ClusterID, Name: f.Release})
	require.NoError(t, err)
	require.Equal(t, kdu.Anonymous, history.GetRevisions()[0].GetCaller())
}

func TestReplicasOfTheFirstReleaseAndThisOneTakeOverFromEachOther(t *testing.T) {
	f := NewFixture(t)
	binaries := []string{firstReleaseBinary(f), Env.Binary}
	recorder, database := f.NewRecorder(), f.Namespace
	servers := []*Fixture{f.StartReplicaOf(binaries[0]), f.StartReplicaOf(binaries[1])}
	cluster := servers[0].RegisterCluster(recorder.Kubeconfig)
	storeFutureOperation(cluster, database)

	for victim, survivor := range []int{1, 0} {
		release, stack := cluster.ForStack().OnServer(servers[victim].Server), cluster.ForStack().OnServer(servers[victim].Server)
		chart := f.ChartOf(ConfigMap, LoadBalancer, Job("helm.sh/hook: pre-install"), fmt.Sprint("# ", victim))
		options := []Option{Set("value=kept"), RequestID("once"), Async}
		install := release.Install(chart, options...).GetOperation().GetId()
		req := stack.StackRequest(stack.App("a", nil, Chart(f.ChartOf(LoadBalancer))), stack.App("b", After("a"), Set("value=b")))
		req.Async = true
		apply := stack.ApplyStack(req).GetOperation().GetId()
		release.AwaitLoadBalancer()
		stack.OfApp("a").AwaitLoadBalancer()
		release.KillServer()

		release, stack = release.OnServer(servers[survivor].Server), stack.OnServer(servers[survivor].Server)
		require.Equal(t, install, release.Install(chart, options...).GetOperation().GetId())
		release.ReadyLoadBalancer()
		stack.OfApp("a").ReadyLoadBalancer()
		release.AwaitSuccess(install)
		stack.AwaitSuccess(apply)
		creates := slices.DeleteFunc(recorder.TakeObjectWrites(), func(write string) bool {
			return !strings.HasPrefix(write, "POST") || strings.Contains(write, "namespaces/")
		})
		require.ElementsMatch(t, []string{
			"POST jobs/task", "POST configmaps/config", "POST configmaps/config", "POST services/gate", "POST services/gate",
		}, creates)
		for _, instance := range []*Fixture{release, stack.OfApp("a"), stack.OfApp("b")} {
			require.Equal(t, "1 deployed", instance.History())
		}

		// Each version goes on with the chart and the values that the other has stored.
		servers[victim] = f.StartReplicaOf(binaries[victim])
		for i, server := range servers {
			release.OnServer(server.Server).Upgrade(Set(fmt.Sprint("tag=", i)))
			require.Equal(t, "kept", release.ConfigMap("config")["value"])
		}
		recorder.TakeWrites()
	}

	for _, server := range servers {
		listed, err := server.Server.ListOperations(f.Ctx, &kdumgrv1.ListOperationsRequest{Name: "future"})
		require.NoError(t, err)
		require.Len(t, listed.GetOperations(), 1)
		require.Equal(t, kdumgrv1.OperationState_OPERATION_STATE_PENDING, listed.GetOperations()[0].GetState())
	}
	claimed, err := openStore(f, database).LeaseHolder("future", time.Hour).Held(f.Ctx)
	require.NoError(t, err)
	require.Equal(t, map[kdu.OperationID]store.Held{"future": {Epoch: store.FirstEpoch}}, claimed, "neither version has claimed it")
}

func openStore(f *Fixture, database string) *store.Store {
	db, err := mongodb.Connect(f.Ctx, Env.MongoURI, database)
	require.NoError(f, err)
	f.Cleanup(func() { require.NoError(f, db.Client().Disconnect(context.WithoutCancel(f.Ctx))) })
	records, err := store.OpenMongo(f.Ctx, db)
	require.NoError(f, err)
	return records
}

// storeFutureOperation leaves what a later version's server would: an operation of a new kind, whose lease has expired.
func storeFutureOperation(f *Fixture, database string) {
	request, err := anypb.New(&recordv1.ChartHold{})
	require.NoError(f, err)
	op := &recordv1.Operation{Request: request, Operation: &kdumgrv1.Operation{
		Id: "future", Kind: 99, ClusterId: f.ClusterID, Name: "future", State: kdumgrv1.OperationState_OPERATION_STATE_PENDING,
	}}
	require.NoError(f, openStore(f, database).LeaseHolder("future", -time.Second).Accept(f.Ctx, op, ""))
}
