package durability

import (
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/store/mongodb"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
)

func TestBusyInstanceRefusesASecondChange(t *testing.T) {
	f := NewFixture(t).RegisterCluster(string(Env.Cluster.Kubeconfig))
	replica := f.OnServer(f.StartServer("--mongo-uri=" + Env.MongoURI + Env.Database))
	archive := f.ChartOf(LoadBalancer)
	outcome := InBackground(func() error { return ErrOf(f.TryInstall(archive)) })
	f.AwaitLoadBalancer()

	status := replica.Status()
	running := status.GetOperation()
	require.Equal(t, kdumgrv1.OperationState_OPERATION_STATE_RUNNING, running.GetState())
	require.Equal(t, kdumgrv1.InstanceState_INSTANCE_STATE_PENDING_INSTALL, status.GetInstance().GetState())
	require.Equal(t, kdumgrv1.InstanceState_INSTANCE_STATE_PENDING_INSTALL, f.Instances()[0].GetState())
	for _, err := range []error{ErrOf(f.TryInstall(archive)), ErrOf(replica.TryUpgrade()), ErrOf(replica.InNamespace("").TryUninstall())} {
		require.Equal(t, running.GetId(), f.RequireError(err, codes.Aborted, kdu.Busy, running.GetId()).OperationID)
	}
	f.Named("neighbour").Install(f.ChartOf(ConfigMap))

	f.ReadyLoadBalancer()
	require.NoError(t, outcome())
	ended := replica.Operation(running.GetId())
	RequireProtosEqual(t, &kdumgrv1.Operation{
		Id: running.GetId(), Kind: kdumgrv1.OperationKind_OPERATION_KIND_INSTALL, State: kdumgrv1.OperationState_OPERATION_STATE_SUCCEEDED,
		ClusterId: f.ClusterID, Namespace: f.Namespace, Name: f.Release, Caller: "anonymous",
		Undo:       kdumgrv1.UndoState_UNDO_STATE_NOT_ATTEMPTED,
		CreateTime: running.GetCreateTime(), StartTime: running.GetStartTime(), EndTime: ended.GetEndTime(),
	}, ended)
	require.True(t, ended.GetEndTime().AsTime().After(ended.GetStartTime().AsTime()))
	replica.Upgrade()
}

func TestOperationOutlivesItsCaller(t *testing.T) {
	f := NewFixture(t)
	impatient := *f
	var cancel context.CancelFunc
	impatient.Ctx, cancel = context.WithCancel(f.Ctx)
	archive := f.ChartOf(LoadBalancer)
	outcome := InBackground(func() error { return ErrOf(impatient.TryInstall(archive)) })
	f.AwaitLoadBalancer()
	id := f.Status().GetOperation().GetId()
	cancel()
	require.Equal(t, codes.Canceled, status.Code(outcome()))

	f.ReadyLoadBalancer()
	f.Eventually("the install succeeds", func() bool {
		return f.Operation(id).GetState() == kdumgrv1.OperationState_OPERATION_STATE_SUCCEEDED
	})
	require.Equal(t, "1 deployed", f.History())
}

func TestRequestIsKeptOnlyUntilItsOperationEnds(t *testing.T) {
	f := NewFixture(t)
	db, err := mongodb.Connect(f.Ctx, Env.MongoURI, Env.Database)
	require.NoError(t, err)
	defer func() { require.NoError(t, db.Client().Disconnect(f.Ctx)) }()
	stored := func() string {
		// This field has no index, and the shared MongoDB refuses a scan unless a hint names an index.
		raw, err := db.Collection("operations").FindOne(f.Ctx, bson.M{"record.operation.namespace": f.Namespace},
			options.FindOne().SetHint("_id_")).Raw()
		require.NoError(t, err)
		return raw.String()
	}
	archive := f.ChartOf(LoadBalancer)
	outcome := InBackground(func() error { return ErrOf(f.TryInstall(archive, Set("key=a-subscriber-key"))) })
	f.AwaitLoadBalancer()
	require.Contains(t, stored(), "a-subscriber-key")
	require.NotContains(t, stored(), "archive")
	f.ReadyLoadBalancer()
	require.NoError(t, outcome())
	require.NotContains(t, stored(), "a-subscriber-key")
}

func TestListsPageAndFilter(t *testing.T) {
	f := NewFixture(t)
	f = f.OnServer(f.StartServer())
	archive := f.ChartOf()
	for i, id := range []string{"a", "b", "c"} {
		parity := map[string]string{"parity": fmt.Sprint(i % 2)}
		f.ClusterID = f.InitCluster(&kdumgrv1.InitClusterRequest{ClusterId: id, Kubeconfig: string(Env.Cluster.Kubeconfig),
			Labels: parity}).GetId()
		f.Named("on-"+id).Install(archive, func(r *kdumgrv1.UpgradeRequest) { r.Labels = parity })
	}
	require.Error(t, ErrOf(f.Named("on-c").TryInstall(archive)))

	clusters := func(req *kdumgrv1.ListClustersRequest) string {
		return AllPages(f, func(token string) (items []string, next string, err error) {
			req.PageToken = token
			resp, err := f.Server.ListClusters(f.Ctx, req)
			for _, cluster := range resp.GetClusters() {
				items = append(items, cluster.GetId())
			}
			return items, resp.GetNextPageToken(), err
		})
	}
	require.Equal(t, "a b|c", clusters(&kdumgrv1.ListClustersRequest{PageSize: 2}))
	require.Equal(t, "a|c", clusters(&kdumgrv1.ListClustersRequest{PageSize: 1, Labels: map[string]string{"parity": "0"}}))
	require.Equal(t, "a|c", clusters(&kdumgrv1.ListClustersRequest{PageSize: 1, Selector: "parity notin (1),!absent"}))
	require.Empty(t, clusters(&kdumgrv1.ListClustersRequest{Selector: "parity!=0", Labels: map[string]string{"parity": "0"}}))
	f.RequireError(ErrOf(f.Server.ListClusters(f.Ctx, &kdumgrv1.ListClustersRequest{Selector: "parity in 1"})),
		codes.InvalidArgument, kdu.InvalidArgument, "is not a label selector")

	instances := func(req *kdumgrv1.ListInstancesRequest) string {
		return AllPages(f, func(token string) (items []string, next string, err error) {
			req.PageToken = token
			resp, err := f.Server.ListInstances(f.Ctx, req)
			for _, instance := range resp.GetInstances() {
				items = append(items, instance.GetName())
			}
			return items, resp.GetNextPageToken(), err
		})
	}
	require.Equal(t, "on-a on-b|on-c", instances(&kdumgrv1.ListInstancesRequest{PageSize: 2, ChartName: "test"}))
	require.Equal(t, "on-b", instances(&kdumgrv1.ListInstancesRequest{ClusterId: "kube-system:b"}))
	require.Equal(t, "on-b", instances(&kdumgrv1.ListInstancesRequest{Labels: map[string]string{"parity": "1"}}))
	require.Empty(t, instances(&kdumgrv1.ListInstancesRequest{State: kdumgrv1.InstanceState_INSTANCE_STATE_FAILED}))

	operations := func(req *kdumgrv1.ListOperationsRequest) string {
		return AllPages(f, func(token string) (items []string, next string, err error) {
			req.PageToken = token
			resp, err := f.Server.ListOperations(f.Ctx, req)
			for _, op := range resp.GetOperations() {
				items = append(items, op.GetClusterId()+"/"+op.GetName()+op.GetError().GetReason())
			}
			return items, resp.GetNextPageToken(), err
		})
	}
	require.Equal(t, "c/on-cNAME_IN_USE c/on-c c/ b/on-b|b/ a/on-a a/", operations(&kdumgrv1.ListOperationsRequest{PageSize: 4}))
	require.Equal(t, "c/on-c", operations(&kdumgrv1.ListOperationsRequest{
		ClusterId: "c", Kind: kdumgrv1.OperationKind_OPERATION_KIND_INSTALL, State: kdumgrv1.OperationState_OPERATION_STATE_SUCCEEDED,
	}))

	first, err := f.Server.ListInstances(f.Ctx, &kdumgrv1.ListInstancesRequest{PageSize: 1})
	require.NoError(t, err)
	for field, req := range map[string]*kdumgrv1.ListInstancesRequest{
		"page_token": {PageToken: first.GetNextPageToken(), Name: "on-b"},
		"page_size":  {PageSize: -1},
	} {
		require.Equal(t, field, f.RequireError(ErrOf(f.Server.ListInstances(f.Ctx, req)), codes.InvalidArgument, kdu.InvalidArgument).Field)
	}
	f.RequireError(ErrOf(f.Server.GetOperation(f.Ctx, &kdumgrv1.GetOperationRequest{OperationId: `{"$ne":""}`})),
		codes.NotFound, kdu.OperationNotFound)
}
