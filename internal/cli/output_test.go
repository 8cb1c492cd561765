package cli

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const north = `{cluster_id: "edge1" namespace: "core" name: "north" revision: 2 state: INSTANCE_STATE_DEPLOYED
	chart_name: "nrf" chart_version: "0.1.0"}`

// noon is 12:00:00 on the local clock, in protobuf's text format.
var noon = fmt.Sprintf("{seconds: %d}", time.Date(2026, 3, 1, 12, 0, 0, 0, time.Local).Unix())

func TestListPrintsEveryPageAsOneTable(t *testing.T) {
	f := newFixture(t)
	f.on("ListInstances",
		respond(`instances `+north+` next_page_token: "2"`),
		respond(`instances {name: "two\nlines\033[2J" stack: "onap" update_time `+noon+`}`))
	require.Equal(t, ""+
		"CLUSTER  NAMESPACE  NAME           REVISION  STATE     CHART      UPDATED              MANAGED-BY  CONDITION  DRIFTED  CHECKED  CAUSE\n"+
		"edge1    core       north          2         deployed  nrf-0.1.0  -                    kdumgr      -          -        -        -\n"+
		"-        -          two lines\ufffd[2J  0         -         -          2026-03-01 12:00:00  stack onap  -          -        -        -\n",
		f.succeeds("list"))
	requireMessage(t, `page_token: "2"`, f.sent("ListInstances")[1])
}

func TestJSONAndYAMLHaveTheResponsesOwnFieldNames(t *testing.T) {
	f := newFixture(t)
	f.on("GetCluster", respond(`cluster {id: "no" kubernetes_version: "1.30"}`))
	require.JSONEq(t, `{"cluster": {"id": "no", "kubernetes_version": "1.30"}}`, f.succeeds("cluster get no -o json"))
	require.Equal(t, "---\ncluster:\n  id: \"no\"\n  kubernetes_version: \"1.30\"\n", f.succeeds("cluster get no -o yaml"))
}

func TestValuesArePrintedSoThatHelmReadsThemBack(t *testing.T) {
	f := newFixture(t)
	f.on("GetValues", respond(`values: '{"z": "on", "imsi": 999700000000000001, "mnc": "01", "list": ["text"]}'`))
	require.Equal(t, "z: \"on\"\nimsi: 999700000000000001\nmnc: \"01\"\nlist:\n  - text\n", f.succeeds("get values a"))
}

func TestDiffPrintsEachChangeAndTheirCounts(t *testing.T) {
	f := newFixture(t)
	f.on("Upgrade", respond(`warnings: "careful" changes: [
		{action: CHANGE_ACTION_UPDATE kind: "Job" namespace: "core" name: "a" recreate: true
			diff: "--- old\n+++ new\n@@ -1 +1 @@\n-x\n+y\n"},
		{action: CHANGE_ACTION_DELETE kind: "ClusterRole" name: "b"}]`))
	stdout, stderr, err := f.run("diff a")
	require.NoError(t, err)
	require.Equal(t, "recreate Job core/a\n@@ -1 +1 @@\n-x\n+y\n\ndelete ClusterRole b\n\n0 to create, 1 to update, 1 to delete\n", stdout)
	require.Equal(t, "warning: careful\n", stderr)
}

func TestStatusShowsWorkloadsServicesAndWhatIsNotReady(t *testing.T) {
	f := newFixture(t)
	f.on("Status", respond(`instance `+north+`
		resources: [
			{kind: "ConfigMap" name: "fine" health: HEALTH_READY},
			{kind: "Secret" name: "gone" health: HEALTH_MISSING message: "not found"},
			{kind: "Service" name: "nrf" health: HEALTH_READY},
			{kind: "Deployment" name: "nrf" health: HEALTH_PROGRESSING message: "0 of 1 ready"}]
		services {name: "nrf" type: "NodePort" cluster_ip: "10.0.0.1"
			ports: [{port: 80 node_port: 30080 protocol: "TCP"}, {port: 53 protocol: "UDP"}]}
		pods {name: "nrf-1" workload: "Deployment/nrf" phase: "Running" ips: "10.1.0.1" node: "n1"
			containers {reason: "CrashLoopBackOff" restart_count: 3}
			networks: [{default: true}, {name: "n2" interface: "net1" ips: "10.2.0.1"}]}
		events {kind: "Pod" name: "nrf-1" reason: "BackOff" message: "restarting"}
		drift {kind: "Secret" name: "gone" missing: true}`))
	stdout := f.succeeds("status north")
	require.Regexp(t, `^north in core on edge1: deployed, revision 2, nrf-0.1.0\nnot ready: only 2 of 4 objects are ready\n`, stdout)
	require.Contains(t, stdout, `
├─ ✗ Secret/gone  not found
├─ ✓ Service/nrf  NodePort 10.0.0.1 80:30080/TCP 53/UDP
├─ … Deployment/nrf  0 of 1 ready
│  └─ … nrf-1  CrashLoopBackOff 10.1.0.1 on n1 (3 restarts)
│     └─ net1: 10.2.0.1 in n2
└─ ✓ 1 more
event Pod/nrf-1: BackOff: restarting
drift Secret/gone is missing
`)
}

func TestOnlyFailedTestsShowTheirLogsUnlessAsked(t *testing.T) {
	f := newFixture(t)
	f.on("Test", respond(`results: [{kind: "Pod" name: "a" passed: true log: "fine\n"}, {kind: "Job" name: "b" log: "broken\n"}]`))
	require.Equal(t, "passed Pod/a\nfailed Job/b\n    broken\n", f.succeeds("test north"))
	require.Equal(t, "passed Pod/a\n    fine\nfailed Job/b\n    broken\n", f.succeeds("test north --logs"))
}

func TestStatusShowsTheConditionUnlessAllIsWell(t *testing.T) {
	f := newFixture(t)
	for observed, want := range map[string]string{
		`condition: CONDITION_HEALTHY`:                                 "",
		`condition: CONDITION_HEALTHY drifted: true message: "edited"`: "condition: healthy, drifted: edited\n",
		`condition: CONDITION_DEGRADED message: "scaled\nto 0"`:        "condition: degraded: scaled to 0\n",
	} {
		f.on("Status", respond(`ready: true instance {observed {`+observed+`}}`))
		_, afterReadiness, _ := strings.Cut(f.succeeds("status north"), "ready: 0 of 0 objects\n")
		require.Equal(t, want, afterReadiness)
	}
}

func TestHistoryAndOperationsShowTheCaller(t *testing.T) {
	f := newFixture(t)
	f.on("History", respond(`revisions {revision: 1 caller: "alice" description: "Install complete"}`))
	require.Regexp(t, `CALLER  DESCRIPTION\n1 .* alice   Install complete\n$`, f.succeeds("history north"))
	f.on("ListOperations", respond(`operations {id: "op1" caller: "alice"}`))
	require.Regexp(t, `CALLER\nop1 .* alice\n$`, f.succeeds("operation list"))
}

func TestOperationsOfAPeriodWarnIfTheyAreIncomplete(t *testing.T) {
	f := newFixture(t)
	f.on("ListOperations", respond(`next_page_token: "2"`))
	for line, warns := range map[string]bool{"operation list": false, "operation list --since 1h": true} {
		_, stderr, err := f.run(line)
		require.NoError(t, err)
		require.Equal(t, warns, strings.Contains(stderr, "raise --max"), line)
	}
}
