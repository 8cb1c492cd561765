package fleet

import (
	"io"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
)

func TestAdoptionThatFailsTakesNothingOver(t *testing.T) {
	e := newEdge(t, Breakable)
	s := e.addSite("a")
	s.Helm3().Install(e.chart, "--set", "value=own")
	e.apply(set("broken=true"), "adopt: true")
	e.awaitState(halted)
	require.Equal(t, []string{"value"}, e.plan("adopt: true").GetGroups()[0].GetLostValues())

	require.NoError(t, ErrOf(e.Server.DeleteFleet(e.Ctx, &kdumgrv1.DeleteFleetRequest{Name: e.Release, Uninstall: true})))
	require.Equal(t, "own", s.value())
}

func TestOnlyPruneAndDeleteUninstall(t *testing.T) {
	e := newEdge(t, ConfigMap)
	staying, leaving := e.addSite("a"), e.addSite("b")
	e.rollOut(set("value=1"))
	leaving.label("tier=core")
	e.rollOut(set("value=2"))
	require.Equal(t, "a CURRENT 2, b UNSELECTED 1", e.sites())
	require.Equal(t, "1", leaving.value())
	require.Equal(t, []string{"UNINSTALL b"}, groups(e.plan(set("value=2"), "prune: true")))
	e.rollOut(set("value=2"), "prune: true")
	require.Equal(t, "a CURRENT 2", e.sites())
	require.Empty(t, leaving.History())

	watch, err := e.Server.WatchFleet(e.Ctx, &kdumgrv1.WatchFleetRequest{Name: e.Release})
	require.NoError(t, err)
	require.NoError(t, ErrOf(watch.Recv()))
	require.NoError(t, ErrOf(e.Server.DeleteFleet(e.Ctx, &kdumgrv1.DeleteFleetRequest{Name: e.Release})))
	for err == nil {
		_, err = watch.Recv()
	}
	require.ErrorIs(t, err, io.EOF)
	e.RequireError(ErrOf(e.Server.GetFleet(e.Ctx, &kdumgrv1.GetFleetRequest{Name: e.Release})), codes.NotFound, kdu.FleetNotFound)
	require.Empty(t, staying.Instances()[0].GetFleet())
	require.Equal(t, "2", staying.value())

	e.rollOut(set("value=2"), "adopt: true")
	require.Equal(t, e.Release, staying.Instances()[0].GetFleet())
	resp, err := e.Server.DeleteFleet(e.Ctx, &kdumgrv1.DeleteFleetRequest{Name: e.Release, Uninstall: true})
	require.NoError(t, err)
	require.Nil(t, resp.GetFleet())
	require.Empty(t, staying.History())
}

func TestDeleteWaitsForHeldAndOfflineSites(t *testing.T) {
	e := newEdge(t, ConfigMap)
	plain, held, away := e.addSite("a"), e.addSite("b"), e.addSite("c")
	e.rollOut()
	e.hold("b", true)
	away.offline.Store(true)
	e.awaitSites("a CURRENT 1, b HELD 1, c OFFLINE 1")

	req := &kdumgrv1.DeleteFleetRequest{Name: e.Release, Uninstall: true, ValidateOnly: true}
	planned, err := e.Server.DeleteFleet(e.Ctx, req)
	require.NoError(t, err)
	require.Equal(t, []string{"UNINSTALL a"}, groups(planned.GetPlan()))
	require.Equal(t, [][]string{{"b"}, {"c"}}, [][]string{planned.GetPlan().GetHeld(), planned.GetPlan().GetOffline()})
	require.Equal(t, complete, e.fleet().GetState())

	req.ValidateOnly = false
	waiting, err := e.Server.DeleteFleet(e.Ctx, req)
	require.NoError(t, err)
	require.Equal(t, "1 site held or failed, and 1 offline", waiting.GetFleet().GetMessage())
	require.Empty(t, plain.History())

	away.offline.Store(false)
	e.awaitSites("b HELD 1")
	require.Empty(t, away.History())
	req.Uninstall = false
	require.NoError(t, ErrOf(e.Server.DeleteFleet(e.Ctx, req)))
	require.Equal(t, "1 deployed", held.History())
}

func TestSiteThatReturnsAfterItsFleetWasDeletedBelongsToNoFleet(t *testing.T) {
	e := newEdge(t, ConfigMap)
	s := e.addSite("a")
	e.rollOut()
	s.dropsAtWrite.Store(true)
	e.apply(set("value=2"), cutOffTimeout)
	e.awaitState(halted)
	require.NoError(t, ErrOf(e.Server.DeleteFleet(e.Ctx, &kdumgrv1.DeleteFleetRequest{Name: e.Release})))

	s.offline.Store(false)
	e.Eventually("the operation is recovered", func() bool { return s.Instances()[0].GetState() == kdumgrv1.InstanceState_INSTANCE_STATE_FAILED })
	require.Empty(t, s.Instances()[0].GetFleet())
}
