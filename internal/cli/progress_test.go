package cli

import (
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func TestChangeShowsProgressAndThenItsOutcome(t *testing.T) {
	f := newFixture(t)
	f.on("Install", respond(`operation {id: "op1"}`), respond(`instance `+north))
	f.on("WatchOperation", respond(
		`event {number: 1 time `+noon+` message: "applying"}`,
		`event {number: 2 message: "succeeded"} operation {id: "op1" end_time {} warnings: "careful"}`))
	f.on("Status", respond(`notes: "Read me.\n"`))
	stdout, stderr, err := f.run("install north vendor/nrf")
	require.NoError(t, err)
	require.Equal(t, "12:00:00 applying\nwarning: careful\n", stderr)
	require.Equal(t, "north in core on edge1: deployed, revision 2, nrf-0.1.0\n\nRead me.\n", stdout)

	first, second := f.sent("Install")[0].(*kdumgrv1.InstallRequest), f.sent("Install")[1].(*kdumgrv1.InstallRequest)
	require.True(t, first.GetAsync())
	require.False(t, second.GetAsync())
	require.NotEmpty(t, first.GetRequestId())
	require.Equal(t, first.GetRequestId(), second.GetRequestId())
}

func TestAsyncPrintsTheOperationsIDAndDoesNotFollowIt(t *testing.T) {
	f := newFixture(t)
	f.on("Heal", respond(`operation {id: "op1"}`))
	require.Equal(t, "op1\n", f.succeeds("heal north --async --request-id mine"))
	requireMessage(t, `name: "north" request_id: "mine" async: true`, f.firstSent("Heal", "options"))
	require.Empty(t, f.sent("WatchOperation"))
}

func TestFailedChangeGivesAScriptTheOperationAndTheError(t *testing.T) {
	f := newFixture(t)
	f.on("Upgrade", respond(`operation {id: "op1"} instance `+north), refuse(codes.FailedPrecondition, "STUCK", "", "no image"))
	f.on("WatchOperation", respond(`operation {id: "op1" error {reason: "STUCK" message: "no image"}}`))
	stdout, _, err := f.run("upgrade north -o json")
	require.EqualError(t, err, "no image (STUCK)")
	require.JSONEq(t, `{"operation": {"id": "op1", "error": {"reason": "STUCK", "message": "no image"}},
		"error": {"code": 9, "reason": "STUCK", "message": "no image", "operation_id": "op1", "diagnosis": []}}`, stdout)
}

func TestWatchFailsUnlessTheOperationSucceedsAndCancelAcceptsCancelled(t *testing.T) {
	f := newFixture(t)
	f.on("WatchOperation", respond(`operation {state: OPERATION_STATE_CANCELLED error {reason: "CANCELLED" message: "stopped"}}`))
	require.Equal(t, "stopped (CANCELLED)", f.fails("operation watch op1"))
	require.Contains(t, f.succeeds("operation cancel op1"), "cancelled")
}

func TestLostStreamSaysHowToReattachToTheSameServer(t *testing.T) {
	f := newFixture(t)
	f.on("Heal", respond(`operation {id: "op1"}`))
	f.on("WatchOperation", reply{responses: []string{"not a response"}})
	_, stderr, err := f.run("heal north --server " + f.address)
	require.Error(t, err)
	require.Contains(t, stderr, "kdumgr operation watch op1 --server='"+f.address+"'\n")
	require.Contains(t, stderr, "kdumgr operation cancel op1 --server='"+f.address+"'\n")
}

func TestErrorAboutValuesNamesTheirFileOrFlag(t *testing.T) {
	for _, test := range []struct{ line, method, field, want string }{
		{"template b -f site.yaml --set a", "Render", "values[0].yaml", "site.yaml"},
		{"template b -f site.yaml --set a", "Render", "values[1].set", "--set"},
		{"stack apply -f stack.yaml", "ApplyStack", "apps[0].values[1].yaml", "site.yaml"},
	} {
		t.Run(test.field, func(t *testing.T) {
			f := newFixture(t)
			f.write(map[string]string{"site.yaml": "", "stack.yaml": "apps: [{values: [{set: a=1}, {file: site.yaml}]}]"})
			f.on(test.method, refuse(codes.InvalidArgument, "INVALID_VALUES", test.field, test.field+": line 2: bad"))
			require.Equal(t, test.want+": line 2: bad (INVALID_VALUES)", f.fails(test.line))
		})
	}
}
