package e2e

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/mongodb"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func TestBusyInstanceRefusesASecondChange(t *testing.T) {
	s := newSite(t).register(string(lab.cluster.Kubeconfig))
	replica := s.on(s.startServer("--mongo-uri=" + lab.mongo + "shared"))
	archive := s.chartOf(loadBalancer)
	outcome := inBackground(func() error { return errOf(s.tryInstall(archive)) })
	s.awaitGate()

	status := replica.status()
	running := status.GetOperation()
	require.Equal(t, kdumgrv1.OperationState_OPERATION_STATE_RUNNING, running.GetState())
	require.Equal(t, kdumgrv1.InstanceState_INSTANCE_STATE_PENDING_INSTALL, status.GetInstance().GetState())
	require.Equal(t, kdumgrv1.InstanceState_INSTANCE_STATE_PENDING_INSTALL, s.instances()[0].GetState())
	for _, err := range []error{errOf(s.tryInstall(archive)), errOf(replica.tryUpgrade()), errOf(replica.in("").tryUninstall())} {
		require.Equal(t, running.GetId(), s.refused(err, codes.Aborted, kdu.Busy, running.GetId()).operationID)
	}
	s.named("neighbour").install(s.chartOf(configMap))

	s.openGate()
	require.NoError(t, outcome())
	ended := replica.operation(running.GetId())
	requireProtosEqual(t, &kdumgrv1.Operation{
		Id: running.GetId(), Kind: kdumgrv1.OperationKind_OPERATION_KIND_INSTALL, State: kdumgrv1.OperationState_OPERATION_STATE_SUCCEEDED,
		ClusterId: s.cluster, Namespace: s.namespace, Name: s.name, Caller: "anonymous", Undo: kdumgrv1.UndoState_UNDO_STATE_NOT_ATTEMPTED,
		CreateTime: running.GetCreateTime(), StartTime: running.GetStartTime(), EndTime: ended.GetEndTime(),
	}, ended)
	require.True(t, ended.GetEndTime().AsTime().After(ended.GetStartTime().AsTime()))
	replica.upgrade()
}

func TestOperationOutlivesItsCaller(t *testing.T) {
	s := newSite(t)
	impatient := *s
	var hangUp context.CancelFunc
	impatient.ctx, hangUp = context.WithCancel(s.ctx)
	archive := s.chartOf(loadBalancer)
	outcome := inBackground(func() error { return errOf(impatient.tryInstall(archive)) })
	s.awaitGate()
	id := s.status().GetOperation().GetId()
	hangUp()
	require.Equal(t, codes.Canceled, status.Code(outcome()))

	s.openGate()
	s.eventually("the install succeeds", func() bool { return s.operation(id).GetState() == kdumgrv1.OperationState_OPERATION_STATE_SUCCEEDED })
	require.Equal(t, "1 deployed", s.history())
}

func TestRequestIsKeptOnlyUntilItsOperationEnds(t *testing.T) {
	s := newSite(t)
	db, err := mongodb.Connect(s.ctx, lab.mongo, "shared")
	require.NoError(t, err)
	defer func() { require.NoError(t, db.Client().Disconnect(s.ctx)) }()
	stored := func() string {
		// This field has no index, and the shared MongoDB scans only along one.
		raw, err := db.Collection("operations").FindOne(s.ctx, bson.M{"record.operation.namespace": s.namespace}, options.FindOne().SetHint("_id_")).Raw()
		require.NoError(t, err)
		return raw.String()
	}
	archive := s.chartOf(loadBalancer)
	outcome := inBackground(func() error { return errOf(s.tryInstall(archive, set("key=a-subscriber-key"))) })
	s.awaitGate()
	require.Contains(t, stored(), "a-subscriber-key")
	require.NotContains(t, stored(), "archive")
	s.openGate()
	require.NoError(t, outcome())
	require.NotContains(t, stored(), "a-subscriber-key")
}

// pages returns the items of all of a list's pages, joined with "|" between pages.
func pages(s *site, page func(token string) (items []string, next string, err error)) string {
	s.Helper()
	var all []string
	for token := ""; ; {
		items, next, err := page(token)
		require.NoError(s, err)
		all = append(all, strings.Join(items, " "))
		if token = next; token == "" {
			return strings.Join(all, "|")
		}
	}
}

func TestListsPageAndFilter(t *testing.T) {
	s := newSite(t)
	s = s.on(s.startServer())
	archive := s.chartOf()
	for i, id := range []string{"a", "b", "c"} {
		parity := map[string]string{"parity": fmt.Sprint(i % 2)}
		s.cluster = s.initCluster(&kdumgrv1.InitClusterRequest{ClusterId: id, Kubeconfig: string(lab.cluster.Kubeconfig), Labels: parity}).GetId()
		s.named("on-"+id).install(archive, func(r *kdumgrv1.UpgradeRequest) { r.Labels = parity })
	}
	require.Error(t, errOf(s.named("on-c").tryInstall(archive)))

	clusters := func(req *kdumgrv1.ListClustersRequest) string {
		return pages(s, func(token string) (items []string, next string, err error) {
			req.PageToken = token
			resp, err := s.server.ListClusters(s.ctx, req)
			for _, cluster := range resp.GetClusters() {
				items = append(items, cluster.GetId())
			}
			return items, resp.GetNextPageToken(), err
		})
	}
	require.Equal(t, "a b|c", clusters(&kdumgrv1.ListClustersRequest{PageSize: 2}))
	require.Equal(t, "a|c", clusters(&kdumgrv1.ListClustersRequest{PageSize: 1, Labels: map[string]string{"parity": "0"}}))

	instances := func(req *kdumgrv1.ListInstancesRequest) string {
		return pages(s, func(token string) (items []string, next string, err error) {
			req.PageToken = token
			resp, err := s.server.ListInstances(s.ctx, req)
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
		return pages(s, func(token string) (items []string, next string, err error) {
			req.PageToken = token
			resp, err := s.server.ListOperations(s.ctx, req)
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

	first, err := s.server.ListInstances(s.ctx, &kdumgrv1.ListInstancesRequest{PageSize: 1})
	require.NoError(t, err)
	for field, req := range map[string]*kdumgrv1.ListInstancesRequest{
		"page_token": {PageToken: first.GetNextPageToken(), Name: "on-b"},
		"page_size":  {PageSize: -1},
	} {
		require.Equal(t, field, s.refused(errOf(s.server.ListInstances(s.ctx, req)), codes.InvalidArgument, kdu.InvalidArgument).field)
	}
	s.refused(errOf(s.server.GetOperation(s.ctx, &kdumgrv1.GetOperationRequest{OperationId: `{"$ne":""}`})), codes.NotFound, kdu.OperationNotFound)
}
