package console

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/auth"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
)

// The tests in this file open every page, and save screenshots of it if KDUMGR_TEST_SCREENSHOTS names a directory.

// look requires that the open page fits a desktop and a phone, and that each of its controls has a name.
func look(f *Fixture, b *Browser, name string) {
	f.Helper()
	for _, screen := range []struct {
		name, scheme  string
		width, height int64
	}{{"phone", "light", 390, 800}, {"dark", "dark", 1360, 760}, {"light", "light", 1360, 760}} {
		b.Resize(screen.width, screen.height)
		b.PreferColorScheme(screen.scheme)
		b.Screenshot(name + "-" + screen.name)
		assert.Empty(f, Evaluate[[]string](b, `[document.documentElement, ...document.querySelectorAll(".card, nav")]
			.filter(element => element.scrollWidth > element.clientWidth).map(element => element.id || element.tagName)`),
			"%s scrolls sideways on the screen %s", name, screen.name)
	}
	assert.Empty(f, Evaluate[[]string](b, `[...document.querySelectorAll("a, button, select, input:not([type=hidden])")]
		.filter(control => !control.textContent.trim() && !control.labels?.length).map(control => control.outerHTML)`), name)
}

func lookAt(f *Fixture, b *Browser, status int, pages map[string]string) {
	f.Helper()
	b.ExpectError("504")
	for name, path := range pages {
		var got int
		f.Eventually(path+" is made in time, even on a busy machine", func() bool {
			got = b.Open(path)
			return got != http.StatusGatewayTimeout && !strings.Contains(b.Text("main"), "has not answered within")
		})
		require.Equal(f, status, got, "%s: %s", path, b.Text("main"))
		look(f, b, name)
	}
}

func networkFunction(f *Fixture, name, version string) []byte {
	workload := LoggingDeployment(`starting {{ .Chart.Name }} {{ .Chart.Version }}\nregistered at the NRF\nPFCP association with 10.4.0.2 is up`) +
		"\n  replicas: {{ .Values.replicaCount }}"
	objects := strings.Join([]string{ConfigMap, service, workload, Job("helm.sh/hook: test")}, "\n---\n")
	return f.Pack(Files{
		"Chart.yaml":             fmt.Sprintf("{apiVersion: v2, name: %s, version: %s, appVersion: %[2]s}", name, version),
		"values.yaml":            `{replicaCount: 1, value: "1500", plmn: {mcc: "999", mnc: "01"}}`,
		"templates/NOTES.txt":    "The function serves its interface on port 8000.",
		"templates/objects.yaml": strings.NewReplacer("name: main", "name: "+name, "/main:", "/"+name+":", "app: main", "app: "+name).Replace(objects),
	})
}

func TestSlowEveryPageFitsEveryScreen(t *testing.T) {
	const token = "OPERATORTOKEN0123456789ABC"
	f, _ := startBehindSignIn(NewFixture(t),
		fmt.Sprintf(`callers: [{name: noc, token_sha256: %q, grants: [{role: admin, clusters: ["*"]}]}]`, auth.HashToken(token)), MonitorEvery(3*time.Second))
	f = f.WithToken(token)
	b := f.NewBrowser()
	b.SignIn(token)
	lookAt(f, b, http.StatusOK, map[string]string{
		"empty-overview": "/", "empty-clusters": "/clusters", "empty-instances": "/instances", "empty-fleets": "/fleets",
		"empty-operations": "/operations", "empty-events": "/events", "empty-search": "/instances?q=amf",
	})

	// The namespaces are short, so that the screenshots look like a real network's.
	unique := f.Namespace[len(f.Namespace)-3:]
	f = f.InNamespace("up" + unique)
	var edge []*site
	for i := range 22 {
		region := []string{"north", "south"}[i/11]
		labels := []string{"tier=edge", "region=" + region}
		if i%11 == 0 {
			labels = append(labels, "canary=true")
		}
		edge = append(edge, addSite(f, fmt.Sprintf("edge-%02d", i+1), labels...))
	}
	core := func(s *site, name string) *site {
		return &site{Fixture: s.InNamespace(name + unique).Named(name)}
	}
	east, west := addSite(f, "core-east", "tier=core"), addSite(f, "core-west", "tier=core")
	amf, smf, nrf := core(east, "amf"), core(west, "smf"), core(east, "nrf")
	for _, s := range []*site{amf, smf, nrf} {
		defer s.Uninstall(SkipWait)
		s.Install(networkFunction(f, s.Release, "2.3.0"))
	}
	amf.Upgrade(Chart(networkFunction(f, "amf", "2.3.1")), Set("value=9000"), Sensitive(Set("password=hunter2-hunter2")))
	applyFleet(f, networkFunction(f, "upf", "1.7.3"), upfFleet+"description: first rollout")
	awaitFleet(f, complete)
	lookAt(f, b, http.StatusOK, map[string]string{"overview-calm": "/", "fleet-complete": "/fleets/upf", "plan-scale-ask": smf.page() + "/scale"})
	b.Open(smf.page() + "/test")
	b.Follow(Control("Run the tests"))
	awaitUpdate(b, ".heading", "succeeded")
	look(f, b, "operation-test")
	applyFleet(f, networkFunction(f, "upf", "1.7.4"), upfFleet+`
description: fix for dropped GTP-U echoes
values: [{set: value=1400}]
rollout: {waves: [{name: canary, selector: canary}, {name: regions, group_by: region, approval: true}]}`)
	awaitFleet(f, awaitingApproval)
	require.NoError(t, ErrOf(f.Server.ApproveWave(f.Ctx, &kdumgrv1.ApproveWaveRequest{Name: "upf", Wave: "regions/north", Revision: 2})))
	f.Eventually("the next wave waits", func() bool { return getFleet(f).GetWave() == "regions/south" })
	require.NoError(t, ErrOf(f.Server.HoldSite(f.Ctx, &kdumgrv1.HoldSiteRequest{Name: "upf", ClusterId: "edge-20", Held: true})))
	failed := nrf.Upgrade(Set("tag=missing"), StuckAfter(time.Second), Async).GetOperation().GetId()
	nrf.AwaitEnd(failed)
	running := nrf.Upgrade(Set("tag=creating"), Async, Timeout(time.Hour)).GetOperation().GetId()
	amf.CrashPod("cannot bind the N2 address 10.4.0.7")
	amf.Patch("ConfigMap", "config", "data: {value: '1280'}")
	edge[5].Patch("ConfigMap", "config", "data: {value: '1280'}")
	edge[15].silent.Store(true)
	edge[5].Release, edge[15].Release = "upf", "upf"
	amf.AwaitObserved(Degraded, true)
	edge[5].AwaitObserved(Healthy, true)
	edge[15].AwaitObserved(Unknown, false)

	lookAt(f, b, http.StatusOK, map[string]string{
		"overview": "/", "clusters": "/clusters", "cluster": "/clusters/core-east", "cluster-offline": "/clusters/edge-16",
		"instances": "/instances", "instance": smf.page(), "instance-failing": amf.page(), "instance-offline": edge[15].page(),
		"history": amf.page() + "/history", "values": amf.page() + "/values?defaults=yes", "logs": smf.page() + "/logs",
		"plan-rollback": amf.page() + "/rollback", "plan-scale": smf.page() + "/scale?replicas=3", "plan-heal": amf.page() + "/heal",
		"plan-test": smf.page() + "/test", "plan-cancel": "/operations/" + running + "/cancel",
		"fleets": "/fleets", "fleet": "/fleets/upf", "site": "/fleets/upf/sites/edge-06",
		"plan-approve": "/fleets/upf/approve?wave=regions/south", "plan-pause": "/fleets/upf/pause", "plan-hold": "/fleets/upf/sites/edge-16/hold",
		"plan-fleet-rollback": "/fleets/upf/rollback",
		"operations":          "/operations", "operation-failed": "/operations/" + failed, "operation-running": "/operations/" + running, "events": "/events",
	})
	lookAt(f, b, http.StatusBadRequest, map[string]string{"error-filter": "/clusters?selector=a+in+b", "error-plan": smf.page() + "/scale?replicas=-1"})
	lookAt(f, b, http.StatusNotFound, map[string]string{"error-not-found": "/fleets/none"})
	nrf.Cancel(running, true)
	nrf.AwaitEnd(running)
	lookAt(f, b, http.StatusOK, map[string]string{"operation-stack": "/operations/" + applyFailingStack(west)})

	applyFleet(f, networkFunction(f, "upf", "1.8.0"), upfFleet+"values: [{set: tag=missing}]\noptions: {stuck_after: 1s}\n"+withApproval)
	awaitFleet(f, kdumgrv1.FleetState_FLEET_STATE_HALTED)
	lookAt(f, b, http.StatusOK, map[string]string{"fleet-halted": "/fleets/upf", "plan-resume": "/fleets/upf/resume"})

	// This stands for a plan that was made before the site failed.
	b.Open("/fleets/upf/resume")
	require.Equal(t, "1", Evaluate[string](b, `document.querySelector("[name=failed]").value`))
	Evaluate[string](b, `document.querySelector("[name=failed]").value = "0"`)
	require.Equal(t, http.StatusConflict, b.Follow(Control("Resume the fleet")))
	look(f, b, "error-stale-plan")
	require.Equal(t, kdumgrv1.FleetState_FLEET_STATE_HALTED, getFleet(f).GetState())
}

func TestSlowFleetOfAThousandSitesIsUsableAndGoesStale(t *testing.T) {
	f := withConsole(NewFixture(t))
	const sites = 1000
	for i := range sites {
		// The approval's plan asks each site of its wave, so that wave is small.
		region := []string{"south", "west"}[i%2]
		if i%25 == 0 {
			region = "north"
		}
		f.InitCluster(&kdumgrv1.InitClusterRequest{
			ClusterId: fmt.Sprintf("edge-%04d", i), Kubeconfig: string(Env.Cluster.Kubeconfig),
			Labels: map[string]string{"tier": "edge", "region": region},
		})
	}
	applyFleet(f, f.UniqueChart("upf", "1.0.0"), upfFleet+"rollout: {waves: [{name: regions, group_by: region, approval: true}]}")
	awaitFleet(f, awaitingApproval)
	require.NoError(t, ErrOf(f.Server.HoldSite(f.Ctx, &kdumgrv1.HoldSiteRequest{Name: "upf", ClusterId: "edge-0500", Held: true})))

	b := f.NewBrowser()
	lookAt(f, b, http.StatusOK, map[string]string{"large-overview": "/", "large-plan": "/fleets/upf/approve?wave=regions/north"})
	b.Open("/fleets/upf")
	require.Len(t, textsOf(b, ".squares a"), sites)
	requireText(f, b, "#troubled", "edge-0500")
	look(f, b, "large-fleet")
	b.Type("[name=q]", "edge-099")
	b.Follow(Control("Apply"))
	require.Len(t, textsOf(b, ".tile"), 10)

	b.ExpectError("net::ERR_")
	f.KillServer()
	b.AwaitText("#stale:not([hidden])", "This page is stale")
	look(f, b, "stale")
}
