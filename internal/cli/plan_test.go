package cli

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/kdumgr/kdumgr/internal/client"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func TestDetailedExitCodeTellsNoChangeFromAChangeAndAnError(t *testing.T) {
	const change, applied = `changes {action: CHANGE_ACTION_UPDATE}`, "state: STACK_STATE_APPLIED "
	const stack, fleet = "stack apply -f FILE --dry-run", "fleet plan -f FILE"
	for _, test := range []struct {
		line, method, response string
		want                   int
	}{
		{"diff north", "Upgrade", "", 0},
		{"diff north", "Upgrade", change, 2},
		{"install north repo/nf --dry-run", "Install", change, 2},
		{"heal north --dry-run", "Heal", "", 0},
		{"uninstall north --dry-run", "Uninstall", change, 2},
		{"status north --drift", "Status", "ready: false", 0},
		{"status north --drift", "Status", "drift {missing: true}", 2},
		{stack, "ApplyStack", "stack {" + applied + "apps {outcome: APP_OUTCOME_UNCHANGED} apps {outcome: APP_OUTCOME_KEPT}}", 0},
		{stack, "ApplyStack", "stack {" + applied + "init {outcome: APP_OUTCOME_UPGRADED}}", 2},
		{stack, "ApplyStack", "stack {" + applied + "apps {outcome: APP_OUTCOME_REMOVED}}", 2},
		{stack, "ApplyStack", "stack {}", 2},
		{"stack delete lab --dry-run", "DeleteStack", "stack {state: STACK_STATE_DELETED}", 0},
		{"stack delete lab --dry-run", "DeleteStack", "stack {" + applied + "}", 2},
		{fleet, "ApplyFleet", `unchanged: true plan {unchanged: "a" offline: "b" held: "c" unselected: "d"}`, 0},
		{fleet, "ApplyFleet", `plan {unchanged: "a" offline: "b"}`, 2},
		{fleet, "ApplyFleet", `unchanged: true plan {groups {cluster_ids: "a"}}`, 2},
		{fleet, "ApplyFleet", `unchanged: true plan {unchanged: "a" drifted: "a"}`, 2},
		{fleet, "ApplyFleet", `plan {groups {cluster_ids: "a"} failing {cluster_id: "b"}}`, 1},
		{fleet, "ApplyFleet", `unchanged: true plan {offline: "a"}`, 1},
		{"fleet apply -f FILE --dry-run", "ApplyFleet", `plan {groups {cluster_ids: "a"}}`, 2},
		{"fleet rollback upf --dry-run", "RollbackFleet", `plan {failing {cluster_id: "a"}}`, 1},
		{"fleet delete upf --dry-run", "DeleteFleet", `plan {}`, 2},
	} {
		f := newFixture(t)
		f.write(map[string]string{"FILE": "name: lab"})
		f.on(test.method, respond(test.response))
		plain := f.succeeds(test.line)
		stdout, _, err := f.run(test.line + " --detailed-exitcode")
		require.Equal(t, test.want, ExitStatus(err), "%s: %s", test.line, test.response)
		require.Equal(t, plain, stdout)

		stdout, _, _ = f.run(test.line + " --detailed-exitcode -o json")
		require.Equal(t, test.want == 1, onlyDocument[printedFailure](t, "json", stdout).Error.Reason == "PLAN_FAILED", stdout)
		require.Equal(t, test.want == 1, strings.Contains(stdout, `"diagnosis"`), stdout)

		f.on(test.method, refuse(codes.NotFound, "CLUSTER_NOT_FOUND", "", "no cluster"))
		_, _, err = f.run(test.line + " --detailed-exitcode")
		require.Equal(t, 1, ExitStatus(err))
	}
}

func TestDriftCheckFailsIfItCannotCompareEveryObject(t *testing.T) {
	const line, unread = "status north --drift", `resources {kind: "ConfigMap" name: "amf" health: HEALTH_UNKNOWN}`
	f := newFixture(t)
	for response, cause := range map[string]string{
		unread: "may not read these objects: ConfigMap/amf", "instance {state: INSTANCE_STATE_UNINSTALLED}": "the release is uninstalled",
	} {
		f.on("Status", respond(response))
		f.succeeds(line)
		stdout, _, err := f.run(line + " --detailed-exitcode -o json")
		require.Equal(t, 1, ExitStatus(err))
		require.ErrorContains(t, err, cause)
		require.Equal(t, "DRIFT_UNKNOWN", onlyDocument[printedFailure](t, "json", stdout).Error.Reason)
	}
	f.on("Status", respond(unread+" drift {missing: true}"))
	_, _, err := f.run(line + " --detailed-exitcode")
	require.Equal(t, 2, ExitStatus(err))
}

var unimplemented = reply{err: status.Error(codes.Unimplemented, "unknown service")}

func TestNewDryRunIsNotSentToAnEarlierServer(t *testing.T) {
	for method, line := range map[string]string{
		"Rollback": "rollback north", "Scale": "scale north --replicas 0", "Heal": "heal north", "Uninstall": "uninstall north",
		"DeleteStack": "stack delete lab",
	} {
		f := newFixture(t)
		f.on("GetVersion", unimplemented)
		require.Contains(t, f.fails(line+" --dry-run"), "upgrade the server")
		require.Empty(t, f.sent(method))

		// The first call reaches a new replica, and the second an earlier one.
		f.on("GetVersion", respond(""))
		f.on(method, refuse(codes.InvalidArgument, "INVALID_ARGUMENT", "request_id", "request_id: has 257 bytes, and the limit is 256"))
		require.Contains(t, f.fails(line+" --dry-run"), "upgrade the server")
		sent := f.firstSent(method).(interface {
			GetRequestId() string
			GetValidateOnly() bool
		})
		require.True(t, sent.GetValidateOnly())
		require.Greater(t, len(sent.GetRequestId()), 256)
	}
	require.Contains(t, newFixture(t).fails("scale north --dry-run"), "needs --replicas")
}

func TestPlanSendsALargeChartWithoutAnUpload(t *testing.T) {
	f := newFixture(t)
	f.write(map[string]string{
		"large.tgz": strings.Repeat("x", 2<<20), "huge.tgz": strings.Repeat("x", maxInlineBytesOfPlan+1),
		"stack.yaml": "apps: [{chart: ./large.tgz}]", "fleet.yaml": "chart: ./large.tgz",
	})
	for _, line := range []string{
		"diff north large.tgz", "install north large.tgz --dry-run", "template large.tgz --validate",
		"stack apply -f stack.yaml --dry-run", "fleet plan -f fleet.yaml", "fleet apply -f fleet.yaml --dry-run",
	} {
		f.succeeds(line)
		require.Empty(t, f.sent("UploadChart"), line)
	}
	require.Len(t, f.firstSent("Upgrade").(*kdumgrv1.UpgradeRequest).GetChart().GetArchive(), 2<<20)

	f.on("UploadChart", refuse(codes.PermissionDenied, "FORBIDDEN", "", "needs the role operator"))
	_, stderr, err := f.run("diff north huge.tgz")
	require.ErrorContains(t, err, "FORBIDDEN")
	require.Contains(t, stderr, "publish the chart in a repository")
}

func TestVersionPrintsTheClientsWhateverTheServerDoes(t *testing.T) {
	f := newFixture(t)
	own := "client: " + client.Version() + "\n"
	require.Equal(t, own, f.succeeds("version --client"))
	require.Empty(t, f.sent("GetVersion"))
	f.on("GetVersion", respond(`version: "v9"`))
	require.Equal(t, own+"server: v9\n", f.succeeds("version"))
	require.JSONEq(t, `{"client_version": "`+client.Version()+`", "server_version": "v9"}`, f.succeeds("version -o json"))
	f.on("GetVersion", unimplemented)
	require.Equal(t, own+"server: unknown\n", f.succeeds("version"))
	stdout, _, err := f.run("version --token-file absent")
	require.Error(t, err)
	require.Equal(t, own, stdout)
}
