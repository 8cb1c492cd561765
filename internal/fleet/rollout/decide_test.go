package rollout_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/kdumgr/kdumgr/internal/fleet/rollout"
	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// succeed returns the world after a decision whose changes have all succeeded.
func succeed(w rollout.World) rollout.World {
	d := rollout.Decide(w)
	w.Fleet, w.Outcomes = d.Fleet, map[int64]rollout.Outcome{}
	for _, site := range d.Sites {
		i := slices.IndexFunc(w.Clusters, func(c rollout.Cluster) bool { return c.ID == kdu.ClusterID(site.GetClusterId()) })
		w.Clusters[i].Site = site
	}
	for _, change := range d.Fleet.GetChanges() {
		w.Outcomes[change.GetSerial()] = rollout.Outcome{Result: rollout.Succeeded, Wrote: true, Changed: true}
	}
	return w
}

func TestDecideChangesNothingInItsWorld(t *testing.T) {
	recordsOf := func(w rollout.World) []byte {
		records, err := proto.MarshalOptions{Deterministic: true}.Marshal(w.Fleet)
		require.NoError(t, err)
		for _, c := range w.Clusters {
			records, err = proto.MarshalOptions{}.MarshalAppend(records, c.Site)
			require.NoError(t, err)
		}
		return records
	}
	for seed := range uint64(10) {
		simulate(seed, func(w rollout.World) rollout.Decision {
			before, d := recordsOf(w), rollout.Decide(w)
			require.Equal(t, before, recordsOf(w))
			return d
		})
	}
}

func TestSiteFailsAloneIfTheCallerHasLostTheRoleOnIt(t *testing.T) {
	w := applyTo(t, 2, "").World
	w.MayOperate = func(_ *recordv1.Identity, id kdu.ClusterID) bool { return id != "s0000" }
	w = succeed(succeed(w))
	sites := rollout.Sites(w)
	require.Equal(t, kdumgrv1.FleetState_FLEET_STATE_COMPLETE, w.Fleet.GetFleet().GetState())
	require.Equal(t, kdumgrv1.SiteState_SITE_STATE_FAILED, sites[0].GetState())
	require.Contains(t, sites[0].GetMessage(), `the caller "ann" no longer has the role operator`)
	require.Equal(t, kdumgrv1.SiteState_SITE_STATE_CURRENT, sites[1].GetState())
}

func TestSitesSayWhatTheyWaitFor(t *testing.T) {
	for fields, messages := range map[string][]string{
		``: {"deploying revision 1", "waiting for its turn"},
		`rollout {waves {name: "canary" selector: "region=east"}}`: {"deploying revision 1", "the wave rest has not started"},
		`rollout {window {start: "01:00" duration {seconds: 60}}}`: slices.Repeat([]string{"its window opens at 2027-01-06T01:00:00Z"}, 2),
	} {
		sites := rollout.Sites(succeed(applyTo(t, 2, fields).World))
		for i, message := range messages {
			require.Equal(t, message, sites[i].GetMessage(), fields)
		}
	}
}

func TestPruneRemovesASiteWhoseFirstInstallWasRunning(t *testing.T) {
	w := succeed(applyTo(t, 1, "").World)
	outcomes := w.Outcomes
	edit, err := rollout.Run(w, rollout.Apply(appliedWith(t, `selector: "tier=core"`, true)))
	require.NoError(t, err)
	edit.World.Outcomes = nil
	w = succeed(edit.World)
	w.Outcomes = outcomes
	changes := rollout.Decide(w).Fleet.GetChanges()
	require.Len(t, changes, 1)
	require.Equal(t, uninstall, changes[0].GetKind())
}

// fail returns the world after the changes that are under way have failed.
func fail(w rollout.World) rollout.World {
	for serial := range w.Outcomes {
		w.Outcomes[serial] = rollout.Outcome{Result: rollout.Failed, Wrote: true}
	}
	return succeed(w)
}

func settle(w rollout.World) rollout.World {
	for w = succeed(w); len(w.Outcomes) > 0; {
		w = succeed(w)
	}
	return w
}

func TestClusterThatIsRegisteredAgainIsANewSite(t *testing.T) {
	w := applyTo(t, 1, "").World
	w.Clusters[0].CreateTime = w.Now
	w = settle(w)
	require.Empty(t, rollout.Decide(w).Forgotten)
	w.Clusters[0].CreateTime = w.Now.Add(time.Second)
	d := rollout.Decide(w)
	require.Equal(t, []kdu.ClusterID{"s0000"}, d.Forgotten)
	require.Len(t, d.Fleet.GetChanges(), 1)
}

func TestRollbackThatFailsOnEverySiteHaltsUntilItIsResumed(t *testing.T) {
	w := settle(applyTo(t, 2, "").World)
	w = settle(mustRun(t, w, rollout.Apply(appliedWith(t, `rollout {max_failures: 5}`, false))))
	w = fail(succeed(mustRun(t, w, rollout.Rollback(&kdumgrv1.RollbackFleetRequest{}, operator))))
	require.Equal(t, kdumgrv1.FleetState_FLEET_STATE_HALTED, w.Fleet.GetFleet().GetState())
	w = succeed(mustRun(t, w, rollout.Resume("ann")))
	require.Equal(t, "0 of 2 sites current; 2 failed", w.Fleet.GetFleet().GetMessage())
}

func TestRollbackNeedsNoTimeZone(t *testing.T) {
	const window = `rollout {window {start: "00:00" duration {seconds: 86400} time_zone_label: "tz"}}`
	w := settle(applyTo(t, 1, window).World)
	w = settle(mustRun(t, w, rollout.Apply(appliedWith(t, window+` values {set: "a=1"}`, false))))
	w.Clusters[0].Labels["tz"] = "Mars"
	w = succeed(mustRun(t, w, rollout.Rollback(&kdumgrv1.RollbackFleetRequest{}, operator)))
	require.Len(t, w.Fleet.GetChanges(), 1)
	w = succeed(w)
	require.Empty(t, w.Fleet.GetChanges())
	require.Equal(t, kdumgrv1.FleetState_FLEET_STATE_COMPLETE, w.Fleet.GetFleet().GetState())
}

func TestResumeLetsNewSitesPassOneThatHasStoppedACompleteRevision(t *testing.T) {
	w := settle(applyTo(t, 0, "").World)
	w.Clusters = applyTo(t, 2, "").World.Clusters
	w = fail(succeed(w))
	require.Empty(t, w.Fleet.GetChanges())
	require.Equal(t, kdumgrv1.WaitReason_WAIT_REASON_OPERATOR, w.Fleet.GetFleet().GetWaitingFor())
	w = settle(mustRun(t, w, rollout.Resume("ann")))
	require.Equal(t, "1 of 2 sites current; 1 failed", w.Fleet.GetFleet().GetMessage())
}

func TestCompleteFleetSaysWhenANewSitesWindowOpens(t *testing.T) {
	w := settle(applyTo(t, 0, `rollout {window {start: "01:00" duration {seconds: 60}}}`).World)
	w.Clusters = applyTo(t, 1, "").World.Clusters
	require.Contains(t, succeed(w).Fleet.GetFleet().GetMessage(), "1 to catch up in a window, of which the first opens at 2027-01-06T01:00:00Z")
}

func TestOfflineSiteWithNothingToDoIsStillListedForProbes(t *testing.T) {
	w := settle(applyTo(t, 1, "").World)
	w.Clusters[0].Connection = &kdumgrv1.Connection{State: offline}
	d := rollout.Decide(w)
	require.Empty(t, d.Awaited)
	require.Equal(t, []kdu.ClusterID{"s0000"}, d.Offline)
}

func BenchmarkDecideWith1000Sites(b *testing.B) {
	const fields = `label_values {key: "region" value: "region"} rollout {
		waves {name: "regions" group_by: "region" max_parallel: 50}
		window {start: "01:00" duration {seconds: 14400} time_zone_label: "tz"}}`
	for _, bc := range []struct {
		name            string
		hour, decisions int
		waitingFor      kdumgrv1.WaitReason
	}{
		{"window closed", 12, 1, kdumgrv1.WaitReason_WAIT_REASON_WINDOW},
		{"halfway", 1, 12, kdumgrv1.WaitReason_WAIT_REASON_SITES},
		{"complete", 1, 30, kdumgrv1.WaitReason_WAIT_REASON_UNSPECIFIED},
	} {
		b.Run(bc.name, func(b *testing.B) {
			w := applyTo(b, 1000, fields).World
			w.Now = time.Date(2027, time.January, 5, bc.hour, 0, 0, 0, time.UTC)
			for range bc.decisions {
				w = succeed(w)
			}
			require.Equal(b, bc.waitingFor, w.Fleet.GetFleet().GetWaitingFor())
			for b.Loop() {
				rollout.Decide(w)
			}
		})
	}
}
