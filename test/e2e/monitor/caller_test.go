package monitor

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/kdumgr/kdumgr/internal/auth"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
)

func TestHistoryAndOperationsSayWhoDidWhat(t *testing.T) {
	f := NewFixture(t)
	admin := func(name string) string {
		return fmt.Sprintf("- {name: %s, token_sha256: %s, grants: [{role: admin, clusters: ['*']}]}\n", name, auth.HashToken(name))
	}
	policy := "callers:\n" + admin("day") + admin("night")
	day := f.StartReplica("--auth-file=" + f.WriteFile("policy.yaml", []byte(policy))).WithToken("day").WithOwnClusterID()
	night, chart := day.WithToken("night"), f.ChartOf(Breakable)
	day.Install(chart)
	shiftChange := timestamppb.Now()
	night.Upgrade(Set("value=2"))
	f.Helm3().Upgrade(chart)
	_, err := night.TryUpgrade(Chart(chart), Set("broken=true,value=3"))
	require.Error(t, err)
	require.NoError(t, ErrOf(day.TryAdopt()))
	night.WithOwnClusterID()

	history, err := day.Server.History(day.Ctx, &kdumgrv1.HistoryRequest{ClusterId: day.ClusterID, Name: f.Release})
	require.NoError(t, err)
	var callers []string
	for _, revision := range history.GetRevisions() {
		callers = append(callers, revision.GetCaller())
	}
	require.Equal(t, []string{"day", "night", "", "night", "night"}, callers)

	const failed, initCluster = kdumgrv1.OperationState_OPERATION_STATE_FAILED, kdumgrv1.OperationKind_OPERATION_KIND_INIT_CLUSTER
	for want, req := range map[string]*kdumgrv1.ListOperationsRequest{
		"night INIT_CLUSTER|night UPGRADE|night UPGRADE": {Caller: "night"},
		"night UPGRADE":                       {Caller: "night", State: failed},
		"night INIT_CLUSTER|day INIT_CLUSTER": {Kind: initCluster},
		"day ADOPT":                           {Caller: "day", SinceTime: shiftChange},
		"day INSTALL|day INIT_CLUSTER":        {UntilTime: shiftChange},
		"":                                    {Caller: "nobody"},
	} {
		require.Equal(t, want, AllPages(f, func(token string) (lines []string, next string, _ error) {
			req.PageSize, req.PageToken = 1, token
			resp, err := day.Server.ListOperations(day.Ctx, req)
			for _, op := range resp.GetOperations() {
				lines = append(lines, op.GetCaller()+" "+strings.TrimPrefix(op.GetKind().String(), "OPERATION_KIND_"))
			}
			return lines, resp.GetNextPageToken(), err
		}))
	}
}
