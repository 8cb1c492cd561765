package cli

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Parts of a fleet, for upfAt.
const (
	changingSites    = `state: FLEET_STATE_ROLLING_OUT waiting_for: WAIT_REASON_SITES message: "changing"`
	soaking          = `state: FLEET_STATE_ROLLING_OUT waiting_for: WAIT_REASON_SOAK message: "soaking"`
	awaitingWindow   = `state: FLEET_STATE_ROLLING_OUT waiting_for: WAIT_REASON_WINDOW`
	awaitingSites    = `state: FLEET_STATE_ROLLING_OUT waiting_for: WAIT_REASON_OFFLINE_SITES`
	awaitingApproval = `state: FLEET_STATE_AWAITING_APPROVAL waiting_for: WAIT_REASON_APPROVAL wave: "regions/north"`
	paused           = `state: FLEET_STATE_PAUSED`
	halted           = `state: FLEET_STATE_HALTED wave: "canary"`
	completed        = `state: FLEET_STATE_COMPLETE`
	uninstalling     = `state: FLEET_STATE_DELETING waiting_for: WAIT_REASON_SITES`
	deletionBlocked  = `state: FLEET_STATE_DELETING waiting_for: WAIT_REASON_OFFLINE_SITES`
)

// upfAt returns a response with the fleet upf at a revision.
func upfAt(revision int, fields string) string {
	return fmt.Sprintf(`fleet {name: "upf" release_name: "upf" chart_name: "upf" chart_version: "1.1.0" revision: %d %s}`, revision, fields)
}

func TestExitStatusTellsCompleteWaitingAndHaltedApart(t *testing.T) {
	for _, line := range []string{"apply -f -", "approve upf canary --revision 2", "resume upf", "rollback upf"} {
		for state, want := range map[string]int{completed: 0, awaitingApproval: 2, awaitingWindow: 2, awaitingSites: 2, paused: 2, halted: 3} {
			t.Run(line+" "+state, func(t *testing.T) {
				f := newFixture(t)
				f.stdin = "name: upf"
				for _, method := range []string{"ApplyFleet", "ApproveWave", "ResumeFleet", "RollbackFleet"} {
					f.on(method, respond(upfAt(2, changingSites)))
				}
				f.on("WatchFleet", respond(upfAt(2, changingSites), upfAt(2, soaking), upfAt(2, state), upfAt(2, completed)))
				stdout, _, err := f.run("fleet " + line + " -o json")
				require.Equal(t, want, ExitStatus(err), err)
				require.Contains(t, stdout, strings.Fields(state)[1])
			})
		}
	}
}

func TestWatchFollowsAFleetThroughItsWaitsAndARestart(t *testing.T) {
	f := newFixture(t)
	f.on("GetFleet", respond(upfAt(2, changingSites)))
	f.on("WatchFleet",
		reply{responses: []string{upfAt(2, changingSites), heartbeat}, err: errConnectionRefused},
		respond(upfAt(2, changingSites), upfAt(2, awaitingApproval), upfAt(2, paused), upfAt(2, soaking), upfAt(2, completed)))
	stdout, stderr, err := f.run("fleet status upf --watch")
	require.NoError(t, err)
	require.Contains(t, stdout, "fleet upf: complete, revision 2, upf-1.1.0\n")
	require.Equal(t, 1, strings.Count(stderr, " revision 2: changing\n"))
	require.Contains(t, stderr, " revision 2: soaking\n")
}

func TestMaxWaitEndsTheCommandAsWaiting(t *testing.T) {
	f := newFixture(t)
	f.on("ResumeFleet", respond(upfAt(2, changingSites)))
	f.on("WatchFleet", reply{err: errConnectionRefused})
	stdout, _, err := f.run("fleet resume upf --max-wait 10ms")
	require.Equal(t, 2, ExitStatus(err), err)
	require.Contains(t, stdout, "fleet upf: rolling-out")
}

func TestExitStatusIsThatOfTheCommandsOwnRevision(t *testing.T) {
	for outcome, want := range map[string]int{"COMPLETE": 0, "SUPERSEDED": 1, "HALTED": 3} {
		t.Run(outcome, func(t *testing.T) {
			f := newFixture(t)
			f.on("ResumeFleet", respond(upfAt(2, changingSites)))
			f.on("WatchFleet", respond(upfAt(3, completed)))
			f.on("ListFleetRevisions",
				respond(`revisions {revision: 2 outcome: ROLLOUT_OUTCOME_`+outcome+`} revisions {revision: 3 outcome: ROLLOUT_OUTCOME_COMPLETE}`))
			_, _, err := f.run("fleet resume upf")
			require.Equal(t, want, ExitStatus(err), err)
		})
	}
}

func TestDeleteFollowsTheFleetUntilItIsGone(t *testing.T) {
	f := newFixture(t)
	f.on("DeleteFleet", respond(upfAt(2, uninstalling)))
	for _, gone := range []reply{respond(upfAt(2, uninstalling)), refuse(codes.NotFound, "FLEET_NOT_FOUND", "", "no fleet")} {
		f.on("WatchFleet", gone)
		require.Equal(t, "deleted the fleet upf\n", f.succeeds("fleet delete upf --uninstall"))
	}
	requireMessage(t, `name: "upf" uninstall: true async: true`, f.firstSent("DeleteFleet", "request_id"))

	f.on("WatchFleet", respond(upfAt(2, deletionBlocked)))
	_, _, err := f.run("fleet delete upf --uninstall")
	require.Equal(t, 2, ExitStatus(err), err)

	f.on("ResumeFleet", respond(upfAt(2, changingSites)))
	f.on("WatchFleet", respond())
	require.Contains(t, f.fails("fleet resume upf"), "was deleted during its rollout")
}

func TestApproveNeverChoosesTheRevision(t *testing.T) {
	f := newFixture(t)
	f.on("GetFleet", respond(upfAt(4, awaitingApproval)))
	require.Contains(t, f.fails("fleet approve upf regions/south"), "with upf-1.1.0: kdumgr fleet approve upf regions/south --revision 4")
	require.Empty(t, f.sent("ApproveWave"))
}

func TestFleetCommandsBecomeTheirRequests(t *testing.T) {
	for line, want := range map[string]struct{ method, request string }{
		"approve upf regions/north --revision 3 --async": {"ApproveWave", `name: "upf" wave: "regions/north" revision: 3`},
		"pause upf":              {"PauseFleet", `name: "upf"`},
		"hold upf s07":           {"HoldSite", `name: "upf" cluster_id: "s07" held: true`},
		"hold upf s07 --release": {"HoldSite", `name: "upf" cluster_id: "s07"`},
		"rollback upf 2 --description why --expected-revision 4 --async": {
			"RollbackFleet", `name: "upf" revision: 2 description: "why" expected_revision: 4`,
		},
	} {
		t.Run(line, func(t *testing.T) {
			f := newFixture(t)
			f.succeeds("fleet " + line)
			requireMessage(t, want.request, f.firstSent(want.method, "request_id"))
			require.NotEmpty(t, f.firstSent(want.method).(interface{ GetRequestId() string }).GetRequestId())
			require.Empty(t, f.sent("WatchFleet"))
		})
	}
}

func TestFleetStatusAlwaysSaysWhatToTypeNext(t *testing.T) {
	for state, want := range map[string]string{
		soaking:          "kdumgr fleet status upf --watch\n",
		awaitingWindow:   "kdumgr fleet status upf --watch\n",
		awaitingSites:    "kdumgr fleet hold upf ID\n",
		awaitingApproval: "kdumgr fleet approve upf regions/north --revision 2\n",
		paused:           "kdumgr fleet resume upf\n",
		halted:           "kdumgr fleet rollback upf\n",
		completed:        "kdumgr fleet status upf --sites\n",
		deletionBlocked:  "kdumgr fleet delete upf\n",
		completed + ` sites_by_state {key: "SITE_STATE_FAILED" value: 1}`: "kdumgr fleet apply -f FILE\n",
		completed + ` waiting_for: WAIT_REASON_OPERATOR`:                  "kdumgr fleet resume upf\n",

		completed + ` rollback_to: 1 sites_by_state {key: "SITE_STATE_FAILED" value: 1}`: "again: kdumgr fleet rollback upf 1\n",
		halted + ` rollback_to: 1 sites_by_state {key: "SITE_STATE_FAILED" value: 1}`:    "kdumgr fleet rollback upf 1\n",
	} {
		t.Run(state, func(t *testing.T) {
			f := newFixture(t)
			f.on("GetFleet", respond(upfAt(2, state)))
			require.Contains(t, f.succeeds("fleet status upf"), want)
		})
	}
}

func TestFleetStatusFillsItsCommandsInForTheSiteThatTheyConcern(t *testing.T) {
	f := newFixture(t)
	f.on("GetFleet", respond(upfAt(2, awaitingSites+` message: "site s1 has failed: call Heal"`)))
	f.on("ListSites", respond(`sites {cluster_id: "s1" state: SITE_STATE_FAILED namespace: "core" message: "call Heal"}
		sites {cluster_id: "s2" state: SITE_STATE_UPDATING namespace: "core"} sites {cluster_id: "s3" state: SITE_STATE_OFFLINE}`))
	status := f.succeeds("fleet status upf")
	require.Contains(t, status, "site s1 has failed: run `kdumgr heal upf -c s1 -n core`\n")
	require.Regexp(t, `To see what s2 is waiting for: +kdumgr status upf -c s2 -n core\n`, status)
	require.Contains(t, status, "kdumgr fleet hold upf s3\n")
}

func TestFleetStatusShowsTheWavesAndOnlyTheSitesThatNeedAttention(t *testing.T) {
	f := newFixture(t)
	f.on("GetFleet", respond(upfAt(2, halted+` message: "s4 has failed"
		sites_by_state: [{key: "SITE_STATE_FAILED" value: 1}, {key: "SITE_STATE_WAITING" value: 2}, {key: "SITE_STATE_OFFLINE" value: 1}]
		sites_by_chart_version {key: "1.0.0" value: 4}
		waves {name: "canary" state: WAVE_STATE_RUNNING approval: true approved_by: "ann" sites_by_state {key: "SITE_STATE_FAILED" value: 1}}
		waves {name: "rest" state: WAVE_STATE_WAITING approval: true}`)))
	f.on("ListSites", respond(`sites {cluster_id: "s1" state: SITE_STATE_WAITING}
		sites {cluster_id: "s2" state: SITE_STATE_OFFLINE message: "refused"}
		sites {cluster_id: "s3" state: SITE_STATE_WAITING message: "halted" observed {condition: CONDITION_DEGRADED drifted: true message: "gone"}}
		sites {cluster_id: "s4" wave: "canary" state: SITE_STATE_FAILED fleet_revision: 1 namespace: "n" operation_id: "op1" message: "call Heal"}`))
	require.Equal(t, `fleet upf: halted, revision 2, upf-1.1.0
s4 has failed
sites: 2 waiting, 1 offline, 1 failed
versions: 4 on 1.0.0

WAVE    STATE    APPROVAL  SITES
canary  halted   by ann    1 failed
rest    waiting  needed    -

SITE  WAVE    STATE    REVISION  VERSION  CONDITION         MESSAGE
s4    canary  failed   1         -        -                 run `+"`kdumgr heal upf -c s4 -n n`"+`
s3    -       waiting  -         -        degraded,drifted  gone
s2    -       offline  -         -        -                 refused

To see the last operation on s4:  kdumgr operation get op1
To apply a fix, or try again:     kdumgr fleet apply -f FILE
To go back:                       kdumgr fleet rollback upf
To accept the failures and go on: kdumgr fleet resume upf
`, f.succeeds("fleet status upf"))

	require.Contains(t, f.succeeds("fleet status upf --state waiting,failed --wave rest -l a=b"), "\ns1 ")
	requireMessage(t, `name: "upf" page_size: 1000 states: [SITE_STATE_WAITING, SITE_STATE_FAILED] wave: "rest" selector: "a=b"`,
		f.sent("ListSites")[1])
}

func TestFleetPlanShowsEachDiffOnce(t *testing.T) {
	f := newFixture(t)
	f.stdin = "name: upf"
	f.on("ApplyFleet", respond(`plan {
		groups {
			cluster_ids: ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j"] action: SITE_ACTION_UPGRADE
			changes {action: CHANGE_ACTION_UPDATE kind: "ConfigMap" name: "upf" diff: "---\n+++\n-mtu: 1\n+mtu: 2\n"}
		}
		groups {cluster_ids: "k" action: SITE_ACTION_ADOPT lost_values: ["debug", "n3.mtu"]}
		groups {cluster_ids: "l" action: SITE_ACTION_UPGRADE diffs_omitted: true}
		failing {cluster_id: "m" error {reason: "INVALID_ARGUMENT" message: "no label n3"}}
		failing {cluster_id: "n" error {reason: "INVALID_ARGUMENT" message: "no label n3"}}
		offline: "o" drifted: "a"
		waves {name: "canary" cluster_ids: "a" test: true soak {seconds: 90} max_parallel: 10}
		window {days: ["TUE", "WED"] start: "01:00" duration {seconds: 14400} time_zone_label: "tz"}
	}`))
	require.Equal(t, `== 10 sites: upgrade (a, b, c, d, e, f, g, h and 2 more)
as on a:
update ConfigMap upf
-mtu: 1
+mtu: 2

0 to create, 1 to update, 0 to delete

== 1 site: adopt (k)
values that would be lost: debug, n3.mtu
no object would change

== 1 site: upgrade (l)
the diff is left out, because the plan is too large

== 2 sites: would fail (m, n)
no label n3 (INVALID_ARGUMENT)

== 1 site: offline, and not planned (o)
== 1 site: drifted (a)

WAVE    APPROVAL  TEST  SOAK   PARALLEL  SITES
canary  no        yes   1m30s  10        1 (a)
window: TUE, WED from 01:00 for 4h0m0s, in the time zone of each site's label tz, or else UTC

sites: 11 to upgrade, 1 to adopt, 2 failing, 1 offline
`, f.succeeds("fleet plan -f -"))
}

func TestFleetPlanGroupsTheErrorsThatDifferOnlyInTheSitesID(t *testing.T) {
	f := newFixture(t)
	f.on("RollbackFleet", respond(`plan {
		revision {rollback_to: 2 chart_name: "upf" chart_version: "1.0.0"}
		failing {cluster_id: "s1" namespace: "core" error {reason: "NAME_IN_USE" message: "s1/core/upf exists on s1."}}
		failing {cluster_id: "s2" namespace: "ran" error {reason: "NAME_IN_USE" message: "s2/ran/upf exists on s2."}}
		failing {cluster_id: "s3" error {reason: "NAME_IN_USE" message: "s3/core-s3/upf exists on s3."}}
	}`))
	require.Equal(t, `rollback to revision 2, upf-1.0.0

== 2 sites: would fail (s1, s2)
as on s1:
s1/core/upf exists on s1. (NAME_IN_USE)

== 1 site: would fail (s3)
s3/core-s3/upf exists on s3. (NAME_IN_USE)


sites: 3 failing
`, f.succeeds("fleet rollback upf --dry-run"))
}

func TestFleetPlanAndStatusCountTheFailuresThatTheyLeaveOut(t *testing.T) {
	f := newFixture(t)
	var failing, sites strings.Builder
	for i := range 22 {
		fmt.Fprintf(&failing, `failing {cluster_id: "s%d" error {message: "error %[1]d"}} `, i)
		fmt.Fprintf(&sites, `sites {cluster_id: "s%d" state: SITE_STATE_FAILED} `, i)
	}
	f.on("RollbackFleet", respond("plan {"+failing.String()+"}"))
	f.on("GetFleet", respond(upfAt(2, halted)))
	f.on("ListSites", respond(sites.String()))
	require.Contains(t, f.succeeds("fleet rollback upf --dry-run"), "== 2 sites: would fail with other errors, which -o json shows (s20, s21)\n")
	require.Regexp(t, `\ns19 .*\nand 2 more: kdumgr fleet status upf --sites\n`, f.succeeds("fleet status upf"))
}

func TestFleetHistoryShowsApprovalsAndRollbacks(t *testing.T) {
	f := newFixture(t)
	f.on("ListFleetRevisions", respond(`revisions {revision: 3 caller: "bob" rollback_to: 1 description: "leak"
		outcome: ROLLOUT_OUTCOME_COMPLETE approvals {wave: "rest" caller: "ann"}}`))
	require.Regexp(t, `\n3 +- +complete +- +bob +rest by ann +Rollback to 1; leak\n$`, f.succeeds("fleet history upf"))
}

func TestEventsOfAFleetAreNotNarrowedByTheClusterVariable(t *testing.T) {
	f := newFixture(t)
	t.Setenv("KDUMGR_CLUSTER", "edge1")
	f.on("ListEvents", respond(`events {type: "fleet.halted" fleet: "upf"}`))
	require.Regexp(t, `fleet.halted +- +fleet upf `, f.succeeds("events --fleet upf --follow"))
	requireMessage(t, `fleet: "upf"`, f.firstSent("ListEvents", "page_size", "newest_first"))
	require.Equal(t, "upf", f.firstSent("WatchEvents").(*kdumgrv1.WatchEventsRequest).GetFleet())
}

func TestInstancesAndOperationsShowTheirFleet(t *testing.T) {
	f := newFixture(t)
	f.on("ListInstances", respond(`instances {fleet: "upf"}`))
	f.on("Status", respond(`instance {fleet: "upf"}`))
	f.on("ListOperations", respond(`operations {caller: "ann" fleet: "upf"}`))
	require.Contains(t, f.succeeds("list"), " fleet upf ")
	require.Contains(t, f.succeeds("status upf"), "\nfleet: upf\n")
	require.Contains(t, f.succeeds("operation list"), " ann (fleet upf)\n")
}
