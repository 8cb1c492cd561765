package server

import (
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
)

// This file has the records that the saved stores have from compat/2 on.

// writeCredentials leaves a caller's own credentials for the cluster edge1.
func (s savedStore) writeCredentials(config *api.Config) {
	own := config.DeepCopy()
	WithUser(api.AuthInfo{Token: "made-up"})(own)
	kubeconfig, err := clientcmd.Write(*own)
	require.NoError(s, err)
	resp, err := s.Server.ConnectCluster(s.Ctx, &kdumgrv1.ConnectClusterRequest{Kubeconfig: string(kubeconfig)})
	require.NoError(s, err)
	require.Equal(s, "edge1", resp.GetCluster().GetId())
	s.save("credentials-id", []byte(resp.GetCredentialsId()))
}

// useCredentials requires that a call gets as far as connecting, and so has found and read the credentials.
func (s savedStore) useCredentials() {
	req := &kdumgrv1.ListReleasesRequest{ClusterId: "edge1", CredentialsId: s.ReadAll(s.dir + "/credentials-id")}
	s.RequireError(ErrOf(s.Server.ListReleases(s.Ctx, req)), kdu.AddressDenied.Code(), kdu.AddressDenied)
}

func (s savedStore) awaitFleet(what string, holds func(*kdumgrv1.Fleet) bool) {
	s.Eventually(what, func() bool {
		resp, err := s.Server.GetFleet(s.Ctx, &kdumgrv1.GetFleetRequest{Name: "upf"})
		require.NoError(s, err)
		return holds(resp.GetFleet())
	})
}

// writeFleet leaves a fleet with a current site and a held one. Its revisions have completed, halted and rolled back, and the last
// waits for an approval.
func (s savedStore) writeFleet(kubeconfig string) {
	for _, id := range []string{"site1", "site2"} {
		s.InitCluster(&kdumgrv1.InitClusterRequest{ClusterId: id, Kubeconfig: kubeconfig, Labels: map[string]string{"tier": "edge", "n3": id}})
	}
	req := &kdumgrv1.ApplyFleetRequest{
		Name: "upf", Namespace: s.Namespace + "-site", Selector: "tier=edge", Chart: Archive(s.ChartOf(Breakable)), Description: "why",
		LabelValues: map[string]string{"address": "n3"}, Values: Layers(Sensitive(Set("value=1"))),
		Rollout: &kdumgrv1.Rollout{
			Waves:  []*kdumgrv1.Wave{{Name: "all", Approval: true, Soak: durationpb.New(time.Second)}},
			Window: &kdumgrv1.Window{Start: "00:00", Duration: durationpb.New(24 * time.Hour)},
		},
	}
	apply := func(requestID string, overrides ...*kdumgrv1.Override) {
		req.RequestId, req.Overrides = requestID, overrides
		require.NoError(s, ErrOf(s.Server.ApplyFleet(s.Ctx, req)))
	}
	await := func(state kdumgrv1.FleetState) {
		s.awaitFleet(state.String(), func(fleet *kdumgrv1.Fleet) bool { return fleet.GetState() == state })
	}
	apply("1")
	require.NoError(s, ErrOf(s.Server.HoldSite(s.Ctx, &kdumgrv1.HoldSiteRequest{Name: "upf", ClusterId: "site2", Held: true})))
	s.approve(1)
	await(kdumgrv1.FleetState_FLEET_STATE_COMPLETE)
	apply("2", &kdumgrv1.Override{ClusterIds: []string{"site1"}, Values: Layers(Set("broken=true"))})
	s.approve(2)
	await(kdumgrv1.FleetState_FLEET_STATE_HALTED)
	require.NoError(s, ErrOf(s.Server.RollbackFleet(s.Ctx, &kdumgrv1.RollbackFleetRequest{Name: "upf"})))
	await(kdumgrv1.FleetState_FLEET_STATE_COMPLETE)
	apply("4", &kdumgrv1.Override{Selector: "n3", Values: Layers(Set("value=4"))})
	s.awaitFleet("the wave has asked for its approval", func(fleet *kdumgrv1.Fleet) bool {
		return fleet.GetWaves()[0].GetState() == kdumgrv1.WaveState_WAVE_STATE_AWAITING_APPROVAL
	})
}

func (s savedStore) approve(revision int32) {
	require.NoError(s, ErrOf(s.Server.ApproveWave(s.Ctx, &kdumgrv1.ApproveWaveRequest{Name: "upf", Wave: "all", Revision: revision})))
}

// useFleet requires that a rollback finds its values and its chart, and that the waiting rollout goes on as far as connecting.
func (s savedStore) useFleet() {
	planned, err := s.Server.RollbackFleet(s.Ctx, &kdumgrv1.RollbackFleetRequest{Name: "upf", Revision: 1, ValidateOnly: true})
	require.NoError(s, err)
	require.Equal(s, []string{"site2"}, planned.GetPlan().GetHeld())
	s.approve(4)
	s.awaitFleet("the site is found offline", func(fleet *kdumgrv1.Fleet) bool {
		return fleet.GetWaitingFor() == kdumgrv1.WaitReason_WAIT_REASON_OFFLINE_SITES
	})
}
