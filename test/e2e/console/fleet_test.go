package console

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/kdumgr/kdumgr/internal/auth"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
)

const (
	awaitingApproval = kdumgrv1.FleetState_FLEET_STATE_AWAITING_APPROVAL
	complete         = kdumgrv1.FleetState_FLEET_STATE_COMPLETE

	upfFleet     = "name: upf\nselector: tier=edge\nclusters: [edge-*]\n"
	withApproval = "rollout: {waves: [{name: canary, selector: canary}, {name: others, approval: true}]}"
)

func TestFleetIsSteeredFromItsPage(t *testing.T) {
	f := withConsole(NewFixture(t))
	canary := addSite(f, "edge-a", "tier=edge", "canary=true")
	other, held := addSite(f, "edge-b", "tier=edge"), addSite(f, "edge-c", "tier=edge")
	versions := func() string {
		return fmt.Sprint(canary.ConfigMap("upf")["version"], " ", other.ConfigMap("upf")["version"], " ", held.ConfigMap("upf")["version"])
	}
	applyFleet(f, f.UniqueChart("upf", "1.0.0"), upfFleet)
	awaitFleet(f, complete)
	applyFleet(f, f.UniqueChart("upf", "2.0.0"), upfFleet+withApproval)
	awaitFleet(f, awaitingApproval)
	b := f.NewBrowser()

	b.Open("/")
	b.Follow("#attention a")
	requireText(f, b, "#rollout", "Waiting for an approval")
	awaitUpdate(b, "#versions", "2.0.0")
	requireText(f, b, "#versions", "1.0.0\n2 sites", "2.0.0 target\n1 site")
	require.Equal(t, []string{"edge-b", "edge-c"}, textsOf(b, `[data-key="wave others"] .tile b`))

	b.Follow(`[data-key="edge-c"] a`)
	b.Follow(Control("Hold"))
	b.Follow(Control("Hold the site"))
	requireText(f, b, ".heading", "held", "Release")

	b.Open("/fleets/upf")
	b.Follow(Control("Pause"))
	requireText(f, b, ".sites", "Will not start: 1 site", "edge-b")
	b.Follow(Control("Pause the fleet"))
	requireText(f, b, ".heading", "paused")
	b.Follow(Control("Resume"))
	requireText(f, b, ".sites", "To upgrade: 1 site", "edge-b", "+  version: 2.0.0")
	b.Follow(Control("Resume the fleet"))
	awaitUpdate(b, ".heading", "Approve others")

	b.Follow(Control("Approve others"))
	require.Equal(t, []string{"To upgrade: 1 site", "Held, and passed over: 1 site"}, textsOf(b, ".sites h2"))
	requireText(f, b, ".sites", "edge-b", "ConfigMap", "-  version: 1.0.0", "+  version: 2.0.0")
	require.Equal(t, "2.0.0 1.0.0 1.0.0", versions())
	b.DoubleClick(Control("Approve the wave"))
	awaitUpdate(b, ".heading", "complete")
	require.Equal(t, "2.0.0 2.0.0 1.0.0", versions())
	awaitUpdate(b, "#rollout", "The rollout is complete")
	requireText(f, b, "#revisions", "anonymous approved others")

	b.Follow(Control("Roll back"))
	requireText(f, b, "main", "revision 1 (upf 1.0.0)", "To upgrade: 2 sites", "+  version: 1.0.0")
	require.Equal(t, "2.0.0 2.0.0 1.0.0", versions())
	sendTwice(b)
	b.DoubleClick(Control("Roll back to revision 1"))
	awaitUpdate(b, ".facts", "3, a rollback to 1")
	awaitFleet(f, complete)
	require.Equal(t, "1.0.0 1.0.0 1.0.0", versions())

	b.Open("/fleets/upf?state=held")
	b.Follow(".tile")
	b.Follow(Control("Release"))
	applyFleet(f, f.UniqueChart("upf", "3.0.0"), upfFleet+withApproval)
	require.Equal(t, http.StatusConflict, b.Follow(Control("Release the site")))
	requireText(f, b, "main", "The plan is out of date", "now at revision 4")
	b.Follow(Control("Make a new plan"))
	b.Follow(Control("Release the site"))
	requireText(f, b, ".heading", "Hold")
}

func TestApprovalShowsTheMaskedPlanOfItsOwnWave(t *testing.T) {
	f := withConsole(NewFixture(t))
	addSite(f, "edge-north", "tier=edge", "region=north")
	addSite(f, "edge-south", "tier=edge", "region=south")
	applyFleet(f, f.ChartOf(ConfigMap), upfFleet+`values: [{set: value=hunter2-hunter2, sensitive: true}]
rollout: {waves: [{name: regions, group_by: region, approval: true}]}`)
	awaitFleet(f, awaitingApproval)
	plan := newVisitor(f).get("/fleets/upf/approve?wave=regions/south").body
	for _, text := range []string{"To install: 1 site", "edge-south", "ConfigMap", "Approve the wave"} {
		require.Contains(t, plan, text)
	}
	require.NotContains(t, plan, "edge-north")
	require.NotContains(t, plan, "hunter2")
	require.Equal(t, awaitingApproval, getFleet(f).GetState())
}

func TestActionsThatTheRoleForbidsAreNotOffered(t *testing.T) {
	const adminToken, mixedToken = "ADMINTOKEN0123456789ABCDEF", "MIXEDTOKEN0123456789ABCDEF"
	f, _ := startBehindSignIn(NewFixture(t), fmt.Sprintf(`callers:
- {name: admin, token_sha256: %q, grants: [{role: admin, clusters: ["*"]}]}
- {name: mixed, token_sha256: %q, grants: [{role: planner, clusters: ["*"]}, {role: operator, clusters: [edge-own]}]}`,
		auth.HashToken(adminToken), auth.HashToken(mixedToken)))
	admin := f.WithToken(adminToken)
	own, foreign := addSite(admin, "edge-own", "tier=edge"), addSite(admin, "edge-foreign")
	own.Install(f.ChartOf(ConfigMap))
	foreign.Install(f.ChartOf(ConfigMap))
	waiting := foreign.Upgrade(Chart(f.ChartOf(LoadBalancer)), Async, Timeout(time.Hour)).GetOperation()
	foreign.AwaitLoadBalancer()
	// The stack's home, and the fleet's newest revision, have only the cluster on which both callers are operators.
	home := own.ForStack()
	stack := home.StackRequest(home.App("gate", nil, Chart(f.ChartOf(LoadBalancer))))
	stack.Async, stack.Apps[0].ClusterId, stack.Options.Timeout = true, foreign.ClusterID, durationpb.New(time.Hour)
	stackID := home.ApplyStack(stack).GetOperation().GetId()
	applyFleet(admin, f.UniqueChart("upf", "1.0.0"), upfFleet+withApproval)
	applyFleet(admin, f.UniqueChart("upf", "1.0.0"), strings.Replace(upfFleet, "edge-*", "edge-own", 1)+withApproval)
	awaitFleet(admin, awaitingApproval)
	asAdmin, asMixed := newVisitor(f), newVisitor(f)
	asAdmin.signInWith(adminToken, "/")
	asMixed.signInWith(mixedToken, "/")

	// An instance's page has no actions while its cluster is slow to answer.
	offers := func(v *visitor, page, action string) {
		f.Eventually(page+" offers "+action, func() bool { return strings.Contains(v.get(page).body, page+action) })
	}
	offers(asMixed, own.page(), "/scale")
	for page, action := range map[string]string{
		foreign.page():                   "/scale",
		"/operations/" + waiting.GetId(): "/cancel",
		"/operations/" + stackID:         "/cancel",
		"/fleets/upf":                    "/approve",
		"/fleets/upf/sites/edge-own":     "/hold",
	} {
		offers(asAdmin, page, action)
		shown := asMixed.get(page)
		require.Equal(t, http.StatusOK, shown.StatusCode, page)
		require.NotContains(t, shown.body, page+action)
		require.Equal(t, http.StatusForbidden, asMixed.get(page+action).StatusCode, page)
		form := url.Values{"csrf": {shown.csrf()}, "request_id": {"1"}, "expected_revision": {"2"}, "replicas": {"2"}, "wave": {"others"}}
		require.Equal(t, http.StatusForbidden, asMixed.post(page+action, form).StatusCode, page)
	}
	require.NotContains(t, asMixed.get(foreign.page()+"/history").body, "/rollback")
	home.Cancel(stackID, true)
	foreign.ReadyLoadBalancer()
	foreign.AwaitSuccess(waiting.GetId())
}
