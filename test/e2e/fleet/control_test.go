package fleet

import (
	"testing"

	"github.com/stretchr/testify/require"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
)

func (e *edge) hold(id string, held bool) {
	e.Helper()
	require.NoError(e, ErrOf(e.Server.HoldSite(e.Ctx, &kdumgrv1.HoldSiteRequest{Name: e.Release, ClusterId: id, Held: held})))
}

func (e *edge) resume() {
	e.Helper()
	require.NoError(e, ErrOf(e.Server.ResumeFleet(e.Ctx, &kdumgrv1.ResumeFleetRequest{Name: e.Release})))
}

func TestPauseHoldAndResume(t *testing.T) {
	e := newEdge(t, Breakable)
	e.addSite("a")
	held := e.addSite("b")
	e.addSite("c")
	e.rollOut(set("value=1"))
	require.True(t, e.apply(set("value=1")).GetUnchanged())

	e.hold("b", true)
	require.NoError(t, ErrOf(e.Server.PauseFleet(e.Ctx, &kdumgrv1.PauseFleetRequest{Name: e.Release})))
	resp := e.apply(set("value=2"), "overrides: [{cluster_ids: [a], values: [{set: broken=true}]}]")
	require.Equal(t, kdumgrv1.FleetState_FLEET_STATE_PAUSED, resp.GetFleet().GetState())
	require.Contains(t, resp.GetWarnings()[0], "paused")
	e.resume()
	e.awaitState(halted)
	require.Equal(t, "a FAILED 1, b HELD 1, c WAITING 1", e.sites())

	e.resume()
	e.awaitState(complete)
	require.Equal(t, "a FAILED 1, b HELD 1, c CURRENT 2", e.sites())
	require.Equal(t, "1", held.value())
	e.hold("b", false)
	e.awaitSites("a FAILED 1, b CURRENT 2, c CURRENT 2")

	retried := e.apply(set("value=2"), "overrides: [{cluster_ids: [a], values: [{set: broken=true}]}]").GetFleet()
	require.Equal(t, complete, retried.GetState())
	require.Equal(t, kdumgrv1.WaitReason_WAIT_REASON_SITES, retried.GetWaitingFor())
	require.Equal(t, "2 of 3 sites current; 1 failed", e.awaitReason(kdumgrv1.WaitReason_WAIT_REASON_UNSPECIFIED).GetMessage())
}

func TestRestartInTheSoakRollsTheFleetBack(t *testing.T) {
	e := newEdge(t, ConfigMap, Deployment)
	canary := e.addSite("c", "canary=true")
	e.addSite("s")
	e.rollOut(set("value=1"))
	e.apply(set("value=2"), "rollout: {on_failure: FAILURE_POLICY_ROLLBACK, waves: [{name: canary, selector: canary, soak: 12s}]}")
	e.awaitReason(kdumgrv1.WaitReason_WAIT_REASON_SOAK)
	canary.AwaitChecks(1)
	canary.SetPodState(true, "restartCount: 1, state: {running: {}}")

	fleet := e.awaitState(halted)
	require.Contains(t, fleet.GetMessage(), "rolled back to revision 1")
	require.Contains(t, fleet.GetMessage(), "a container restarted")
	require.Equal(t, "c CURRENT 3, s CURRENT 3", e.sites())
	require.Equal(t, "1", canary.value())
}

func TestSiteThatDropsDuringItsChangeHaltsUntilItIsBack(t *testing.T) {
	e := newEdge(t, ConfigMap)
	dropping, other := e.addSite("a"), e.addSite("b")
	e.rollOut()
	other.TakeWrites()
	dropping.dropsAtWrite.Store(true)
	e.apply(set("value=2"), cutOffTimeout)
	require.Contains(t, e.awaitState(halted).GetMessage(), "stopped answering")
	require.Empty(t, other.TakeWrites())

	dropping.offline.Store(false)
	e.awaitState(complete)
	require.Equal(t, "a CURRENT 2, b CURRENT 2", e.sites())
	require.Equal(t, "2", dropping.value())
}

func TestDirectChangeLastsUntilTheNextRevisionAndDriftIsHealed(t *testing.T) {
	e := newEdge(t, ConfigMap)
	s := e.addSite("a")
	e.rollOut(set("value=1"), "heal_drift: true")
	s.Patch("ConfigMap", "config", "data: {value: edited}")
	e.Eventually("the drift is healed", func() bool { return s.value() == "1" })

	e.Eventually("the fleet has noted its own heal", func() bool { return e.listSites()[0].GetMessage() == "" })
	var direct *kdumgrv1.UpgradeResponse
	e.Eventually("the heal has ended", func() bool {
		var err error
		direct, err = s.TryUpgrade(Set("value=direct"))
		return err == nil
	})
	require.Contains(t, direct.GetOperation().GetWarnings()[0], "belongs to the fleet")
	require.Equal(t, e.Release, direct.GetInstance().GetFleet())
	s.AwaitChecks(2)
	require.Equal(t, "direct", s.value())
	require.True(t, e.listSites()[0].GetChangedDirectly())

	rival := e.plan("name: rival", "release_name: "+e.Release, "adopt: true").GetFailing()
	require.Contains(t, rival[0].GetError().GetMessage(), "belongs to the fleet "+e.Release)
	e.rollOut(set("value=1"))
	require.Equal(t, "1", s.value())
}

func TestHealsAndUndoneUpgradesAreNoDirectChange(t *testing.T) {
	e := newEdge(t, ConfigMap)
	s := e.addSite("a")
	e.rollOut(set("value=1"))
	requireRevision := func(revision int32, changedDirectly bool) {
		t.Helper()
		s.AwaitChecks(1)
		site := e.listSites()[0]
		require.Equal(t, revision, site.GetObserved().GetRevision())
		require.Equal(t, changedDirectly, site.GetChangedDirectly())
	}
	heal := func() {
		s.Delete("ConfigMap", "config")
		s.Heal()
	}
	heal()
	requireRevision(2, false)
	require.ErrorContains(t, ErrOf(s.TryUpgrade(Set("value=2"), Chart(s.ChartOf(ConfigMap, `{apiVersion: v1, kind: Service, metadata: {name: portless}}`)))),
		"was undone")
	requireRevision(4, false)
	s.Upgrade(Set("value=direct"))
	heal()
	requireRevision(6, true)
}

func TestRollbackAlsoRestoresTheSitesThatWereChangedDirectly(t *testing.T) {
	e := newEdge(t, ConfigMap)
	e.addSite("canary", "canary=true")
	changed, removed, untouched := e.addSite("changed"), e.addSite("removed"), e.addSite("untouched")
	e.rollOut(set("value=1"))
	e.apply(set("value=2"), "rollout: {waves: [{name: canary, selector: canary}, {name: rest, approval: true}]}")
	e.awaitState(awaitingApproval)
	changed.Upgrade(Set("value=direct"))
	removed.Uninstall()

	require.NoError(t, ErrOf(e.Server.RollbackFleet(e.Ctx, &kdumgrv1.RollbackFleetRequest{Name: e.Release})))
	require.EqualValues(t, 1, e.awaitState(complete).GetRollbackTo())
	require.Equal(t, "1", changed.value())
	require.Equal(t, "1", removed.value())
	operations, err := e.Server.ListOperations(e.Ctx, &kdumgrv1.ListOperationsRequest{ClusterId: untouched.ClusterID, Name: e.Release})
	require.NoError(t, err)
	require.Len(t, operations.GetOperations(), 1)
}

func TestFirstInstallThatIsCutOffIsMadeAgain(t *testing.T) {
	e := newEdge(t, ConfigMap)
	s := e.addSite("a")
	s.dropsAtWrite.Store(true)
	e.apply(set("value=1"), cutOffTimeout)
	e.awaitState(halted)
	s.offline.Store(false)
	e.awaitSites("a CURRENT 1")
	require.True(t, s.Status().GetReady())
	require.Equal(t, "1", s.value())
}
