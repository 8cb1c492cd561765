package fleet

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
)

// The tests in this file are the operator's jobs, in the order of docs/fleets.md.

const canaryFirst = "rollout: {waves: [{name: canary, selector: canary}]}"

func TestHelmsReleasesAreTakenOverWithNoPodRestarted(t *testing.T) {
	e := newEdge(t, ConfigMap, Deployment)
	count := 3
	if Full() {
		count = 40
	}
	var sites []*site
	for i := range count {
		s := e.addSite(fmt.Sprintf("s%02d", i))
		values := "value=1"
		if i == 1 {
			values = "value=old,debug.level=3"
		}
		s.Helm3().Install(e.chart, "--set-string", values)
		sites = append(sites, s)
	}
	const fleetValues = "values: [{set_string: value=1}]"

	refused := e.plan(fleetValues).GetFailing()
	require.Len(t, refused, count)
	require.EqualValues(t, kdu.NameInUse, refused[0].GetError().GetReason())
	require.Contains(t, refused[0].GetError().GetMessage(), "set adopt")

	plan := e.plan(fleetValues, "adopt: true")
	require.Len(t, plan.GetGroups(), 2)
	same, different := plan.GetGroups()[0], plan.GetGroups()[1]
	require.Len(t, same.GetClusterIds(), count-1)
	require.Empty(t, same.GetChanges())
	require.Empty(t, same.GetLostValues())
	require.Equal(t, "ADOPT s01", groups(plan)[1])
	require.Equal(t, []string{"debug.level"}, different.GetLostValues())
	require.Equal(t, []string{"UPDATE ConfigMap/config"}, SummarizeChanges(different.GetChanges()))

	fleet := e.rollOut(fleetValues, "adopt: true")
	require.Equal(t, map[string]int32{"SITE_STATE_CURRENT": int32(count)}, fleet.GetSitesByState())
	for _, s := range sites {
		require.Equal(t, "1", s.Field("Deployment.apps", "main", "metadata", "generation"))
		require.Equal(t, e.Release, s.Instances()[0].GetFleet())
		require.Equal(t, "1", s.value())
	}
	require.Empty(t, sites[0].TakeObjectWrites())
}

func TestPlanGroupsTheSitesByTheirDiff(t *testing.T) {
	e := newEdge(t, ConfigMap, `{apiVersion: v1, kind: ConfigMap, metadata: {name: n3}, data: {address: {{ toJson .Values.n3.address }} }}`)
	const own = "label_values: {n3.address: n3}\n"
	a, b := e.addSite("a", "n3=10.0.0.1"), e.addSite("b", "n3=0123")
	c, d := e.addSite("c", "n3=true", "region=north"), e.addSite("d", "n3=10.0.0.4")
	same := e.addSite("e", "n3=10.0.0.5")
	e.rollOut(own, set("value=1"))
	require.Equal(t, "0123", b.ConfigMap("n3")["address"])
	require.Equal(t, "true", c.ConfigMap("n3")["address"])
	e.addSite("f")
	d.offline.Store(true)
	e.awaitSites("a CURRENT 1, b CURRENT 1, c CURRENT 1, d OFFLINE 1, e CURRENT 1, f FAILED 0")
	same.Patch("ConfigMap", "n3", "data: {address: edited}")
	a.TakeWrites()
	same.TakeWrites()

	next := own + set("value=2") + `
overrides:
- {selector: region=north, values: [{set: value=north}]}
- {cluster_ids: [e], values: [{set: value=1}]}
- {selector: region=west, values: [{set: value=west}]}`
	resp := e.apply(next, "validate_only: true")
	plan := resp.GetPlan()
	require.Equal(t, []string{"UPGRADE a b", "UPGRADE c"}, groups(plan))
	require.Contains(t, plan.GetGroups()[1].GetChanges()[0].GetDiff(), "north")
	require.Equal(t, [][]string{{"d"}, {"e"}, {"e"}}, [][]string{plan.GetOffline(), plan.GetUnchanged(), plan.GetDrifted()})
	require.Len(t, plan.GetFailing(), 1)
	require.Contains(t, plan.GetFailing()[0].GetError().GetMessage(), `no label "n3"`)
	require.Contains(t, resp.GetWarnings(), "overrides[2] matches no site")
	require.Empty(t, a.TakeWrites())
	require.EqualValues(t, 1, e.fleet().GetRevision())

	e.rollOut(next)
	require.Equal(t, "a CURRENT 2, b CURRENT 2, c CURRENT 2, d OFFLINE 1, e CURRENT 2, f FAILED 0", e.sites())
	require.Equal(t, "north", c.value())
	require.Empty(t, same.TakeWrites())
}

func TestRolloutGoesThroughCanaryApprovalsAndWindows(t *testing.T) {
	e := newEdge(t, ConfigMap, Deployment, Job("helm.sh/hook: test"))
	canary := e.addSite("c", "canary=true", "region=south")
	north, south := e.addSite("n", "region=north"), e.addSite("s", "region=south", "tz=Asia/Tokyo")
	e.apply(set("value=1"), fmt.Sprintf(`
rollout:
  waves:
  - {name: canary, selector: canary, soak: 2s, test: true}
  - {name: regions, group_by: region, order: [north], approval: true}
  window: {start: %q, duration: 7200s, time_zone_label: tz}`, time.Now().UTC().Add(-time.Hour).Format("15:04")))

	e.awaitState(awaitingApproval)
	require.Equal(t, "c CURRENT 1, n WAITING 0, s WAITING 0", e.sites())
	test := e.Operation(e.listSites()[0].GetOperationId())
	require.Equal(t, kdumgrv1.OperationKind_OPERATION_KIND_TEST, test.GetKind())
	require.Equal(t, e.Release, test.GetFleet())
	require.Greater(t, time.Since(test.GetEndTime().AsTime()), 2*time.Second)
	require.Equal(t, "1", canary.value())
	require.Empty(t, north.TakeWrites())

	e.approveNext("regions/north")
	e.approveNext("regions/south")
	require.Contains(t, e.awaitReason(kdumgrv1.WaitReason_WAIT_REASON_WINDOW).GetMessage(), "1 waiting for a window")
	require.Equal(t, "c CURRENT 1, n CURRENT 1, s WAITING 0", e.sites())
	require.Empty(t, south.TakeWrites())
	south.label("tz=UTC")
	e.awaitState(complete)
	require.Equal(t, "1", south.value())
	require.Equal(t, "started wave_succeeded awaiting_approval approved wave_succeeded awaiting_approval approved wave_succeeded completed", e.events())
}

func TestBadVersionStopsAtTheCanary(t *testing.T) {
	e := newEdge(t, Deployment)
	first, second, other := e.addSite("c1", "canary=true"), e.addSite("c2", "canary=true"), e.addSite("s")
	e.rollOut(canaryFirst)
	second.TakeWrites()
	other.TakeWrites()

	e.apply(canaryFirst, set("tag=missing"), "options: {stuck_after: 1s}")
	fleet := e.awaitState(halted)
	require.Contains(t, fleet.GetMessage(), "site c1 has failed")
	require.Contains(t, fleet.GetMessage(), "ImagePullBackOff")
	require.Equal(t, "c1 FAILED 1, c2 WAITING 1, s WAITING 1", e.sites())
	require.True(t, first.Status().GetReady())
	require.Empty(t, second.TakeWrites())
	require.Empty(t, other.TakeWrites())

	resumed, err := e.Server.ResumeFleet(e.Ctx, &kdumgrv1.ResumeFleetRequest{Name: e.Release, ValidateOnly: true})
	require.NoError(t, err)
	require.Equal(t, []string{"c1"}, resumed.GetPlan().GetFailed())
	require.Empty(t, resumed.GetPlan().GetFailing())
	require.Equal(t, []string{"c2", "s"}, resumed.GetPlan().GetGroups()[0].GetClusterIds())

	paused, err := e.Server.PauseFleet(e.Ctx, &kdumgrv1.PauseFleetRequest{Name: e.Release})
	require.NoError(t, err)
	require.Regexp(t, "^the fleet is also paused; .*site c1 has failed", paused.GetFleet().GetMessage())
}

func TestRollbackNeedsNoRepository(t *testing.T) {
	e := newEdge(t)
	canary, other := e.addSite("c", "canary=true"), e.addSite("s")
	repository := e.NewWebServer(nil)
	repository.Publish("upf", "1.0.0", "2.0.0")
	version := func(text string) string {
		return fmt.Sprintf("chart: {ref: upf, repository_url: %q, version: %s}", repository.URL, text)
	}
	e.rollOut(version("1.0.0"))
	require.Len(t, repository.TakeRequests(), 2, "the index and the archive are fetched once")
	e.apply(version("2.0.0"), "rollout: {waves: [{name: canary, selector: canary}, {name: rest, approval: true}]}")
	e.awaitState(awaitingApproval)
	require.Equal(t, "2.0.0", canary.ConfigMap("upf")["version"])
	repository.GoDown()
	other.TakeWrites()

	planned, err := e.Server.RollbackFleet(e.Ctx, &kdumgrv1.RollbackFleetRequest{Name: e.Release, ValidateOnly: true})
	require.NoError(t, err)
	require.Equal(t, []string{"UPGRADE c"}, groups(planned.GetPlan()))
	require.NoError(t, ErrOf(e.Server.RollbackFleet(e.Ctx, &kdumgrv1.RollbackFleetRequest{Name: e.Release})))
	require.Equal(t, map[string]int32{"1.0.0": 2}, e.awaitState(complete).GetSitesByChartVersion())
	require.Equal(t, "c CURRENT 3, s CURRENT 3", e.sites())
	require.Equal(t, "1.0.0", canary.ConfigMap("upf")["version"])
	require.Empty(t, other.TakeWrites())

	history, err := e.Server.ListFleetRevisions(e.Ctx, &kdumgrv1.ListFleetRevisionsRequest{Name: e.Release})
	require.NoError(t, err)
	var lines []string
	for _, revision := range history.GetRevisions() {
		lines = append(lines, fmt.Sprint(revision.GetChartVersion(), " ", revision.GetOutcome(), " ", revision.GetRollbackTo()))
	}
	require.Equal(t, []string{"1.0.0 ROLLOUT_OUTCOME_COMPLETE 0", "2.0.0 ROLLOUT_OUTCOME_SUPERSEDED 0", "1.0.0 ROLLOUT_OUTCOME_COMPLETE 1"}, lines)
}

func TestOfflineSiteGoesStraightToTheNewestRevision(t *testing.T) {
	// Without monitoring, only the change itself finds that the site gives no answer.
	for _, interval := range []time.Duration{0, time.Second} {
		t.Run(interval.String(), func(t *testing.T) {
			f := NewFixture(t)
			e := &edge{Fixture: f.OnServer(f.StartServer(MonitorEvery(interval))), chart: f.ChartOf(ConfigMap)}
			away := e.addSite("a")
			e.addSite("b")
			const tolerant = "rollout: {max_offline_percent: 50}"
			e.rollOut(tolerant, set("value=1"))
			away.offline.Store(true)

			e.apply(set("value=2"))
			e.awaitReason(kdumgrv1.WaitReason_WAIT_REASON_OFFLINE_SITES)
			e.rollOut(tolerant, set("value=3"))
			require.Equal(t, "a OFFLINE 1, b CURRENT 3", e.sites())

			away.offline.Store(false)
			e.awaitSites("a CURRENT 3, b CURRENT 3")
			require.Equal(t, "3", away.value())
			require.Equal(t, "1 superseded, 2 deployed", away.History())
			require.NotContains(t, e.events(), "halted")
		})
	}
}

func TestNewClusterGetsTheFunction(t *testing.T) {
	e := newEdge(t, ConfigMap)
	require.Contains(t, e.apply(set("value=1")).GetWarnings()[0], "no registered cluster")
	e.awaitState(complete)
	added := e.addSite("new")
	e.awaitSites("new CURRENT 1")
	require.Equal(t, "1", added.value())
	require.Contains(t, added.Helm3().Run("status"), "STATUS: deployed")
}
