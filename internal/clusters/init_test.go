package clusters

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func TestInitRequestIsCheckedFieldByField(t *testing.T) {
	long := new(strings.Repeat("x", 2049))
	for name, test := range map[string]struct {
		req   *kdumgrv1.InitClusterRequest
		id    kdu.ClusterID
		field string
	}{
		"only a kubeconfig":        {req: &kdumgrv1.InitClusterRequest{Kubeconfig: "text"}},
		"only an id in OSM's form": {req: &kdumgrv1.InitClusterRequest{ClusterId: "kube-system:edge"}, id: "edge"},
		"neither":                  {req: &kdumgrv1.InitClusterRequest{}, field: "kubeconfig"},
		"invalid id":               {req: &kdumgrv1.InitClusterRequest{ClusterId: "../edge", Namespace: "Upper"}, field: "cluster_id"},
		"invalid namespace":        {req: &kdumgrv1.InitClusterRequest{ClusterId: "edge", Namespace: "Upper"}, field: "namespace"},
		"invalid label":            {req: &kdumgrv1.InitClusterRequest{ClusterId: "edge", Labels: map[string]string{"a b": ""}}, field: "labels"},
		"long context":             {req: &kdumgrv1.InitClusterRequest{ClusterId: "edge", Context: long}, field: "context"},
		"long server":              {req: &kdumgrv1.InitClusterRequest{ClusterId: "edge", Server: long}, field: "server"},
		"long TLS server name":     {req: &kdumgrv1.InitClusterRequest{ClusterId: "edge", TlsServerName: long}, field: "tls_server_name"},
	} {
		t.Run(name, func(t *testing.T) {
			id, err := checkInitRequest(test.req)
			if test.field == "" {
				require.NoError(t, err)
				require.Equal(t, test.id, id)
				return
			}
			require.True(t, kdu.Is(err, kdu.InvalidArgument), err)
			require.Equal(t, test.field, kdu.AsError(err).Field)
		})
	}
}

func TestSecondInitChangesOnlyTheFieldsThatItGives(t *testing.T) {
	record := applyRequest(nil, "edge", &kdumgrv1.InitClusterRequest{
		Context: new("admin"), Server: new("https://old.example"), TlsServerName: new("api"),
		Namespace: "core", Labels: map[string]string{"tier": "edge"},
	})
	require.NotNil(t, record.GetCluster().GetCreateTime())
	record.Cluster.CreateTime = timestamppb.New(time.Unix(1000, 0))

	second := &kdumgrv1.InitClusterRequest{Server: new("https://new.example"), TlsServerName: new("")}
	cluster := applyRequest(record, "edge", second).GetCluster()
	require.Equal(t, connector.Access{Kubeconfig: "text", Context: "admin", Server: "https://new.example"}, accessOf(cluster, "text"))
	require.Equal(t, "edge", cluster.GetId())
	require.Equal(t, "core", cluster.GetNamespace())
	require.Equal(t, map[string]string{"tier": "edge"}, cluster.GetLabels())
	require.EqualValues(t, 1000, cluster.GetCreateTime().GetSeconds())

	cluster = applyRequest(record, "edge", &kdumgrv1.InitClusterRequest{Labels: map[string]string{"region": "north"}}).GetCluster()
	require.Equal(t, map[string]string{"region": "north"}, cluster.GetLabels())
}

func TestRegisteredIDCannotMoveToADifferentCluster(t *testing.T) {
	record := &recordv1.Cluster{Cluster: &kdumgrv1.Cluster{Id: "edge"}}
	require.NoError(t, applyClusterInfo(record, connector.ClusterInfo{KubeSystemUID: "first", Expiry: time.Unix(1000, 0)}))
	require.EqualValues(t, 1000, record.GetCluster().GetCredentialsExpireTime().GetSeconds())

	// These credentials may not read kube-system, and do not expire.
	require.NoError(t, applyClusterInfo(record, connector.ClusterInfo{Version: "v1.34.1"}))
	require.Equal(t, "v1.34.1", record.GetCluster().GetKubernetesVersion())
	require.Nil(t, record.GetCluster().GetCredentialsExpireTime())

	require.True(t, kdu.Is(applyClusterInfo(record, connector.ClusterInfo{KubeSystemUID: "second"}), kdu.DifferentCluster))
	require.NoError(t, applyClusterInfo(record, connector.ClusterInfo{KubeSystemUID: "first"}))
}
