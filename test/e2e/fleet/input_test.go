package fleet

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/kdumgr/kdumgr/internal/auth"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
)

func TestBadRequestIsRefusedBeforeAnythingChanges(t *testing.T) {
	e := newEdge(t, ConfigMap)
	e.apply("request_id: first")
	for text, field := range map[string]string{
		"selector: 'tier in edge'":                                            "selector",
		"namespace: other":                                                    "namespace",
		"release_name: other":                                                 "release_name",
		"options: {skip_wait: true}":                                          "options.skip_wait",
		"overrides: [{selector: '=', values: [{set: a=1}]}]":                  "overrides[0].selector",
		"rollout: {waves: [{name: a, selector: a}, {name: a}]}":               "rollout.waves[1].name",
		"rollout: {window: {start: '01:00', duration: 60s, time_zone: Mars}}": "rollout.window.time_zone",
	} {
		require.Equal(t, field, e.RequireError(ErrOf(e.tryApply(text)), codes.InvalidArgument, kdu.InvalidArgument).Field)
	}
	badValues := ErrOf(e.tryApply("overrides: [{selector: a, values: [{yaml: 'a: ['}]}]"))
	require.Contains(t, e.RequireError(badValues, codes.InvalidArgument, kdu.InvalidValues).Field, "overrides[0].values[0]")
	e.RequireError(ErrOf(e.tryApply(set("a=1"), "request_id: first")), kdu.RequestIDReused.Code(), kdu.RequestIDReused)
	e.RequireError(ErrOf(e.tryApply(set("a=1"), "expected_revision: 2")), kdu.RevisionMismatch.Code(), kdu.RevisionMismatch)
	e.RequireError(e.tryApprove("rest", 2), kdu.RevisionMismatch.Code(), kdu.RevisionMismatch)

	e.apply(set("a=1"))
	require.EqualValues(t, 2, e.apply("request_id: first").GetFleet().GetRevision(), "a repeat must make no revision")
}

func TestFleetsValuesHaveALimitOfTheirOwn(t *testing.T) {
	f := NewFixture(t)
	server := f.StartServerOf(BinaryForLargeInput(), "--max-values-size=8MiB")
	req := &kdumgrv1.ApplyFleetRequest{Name: f.Release, Selector: "a", Chart: Archive(f.ChartOf(ConfigMap))}
	req.Values = Layers(SetLiteral("a=" + strings.Repeat("x", 8<<20-1000)))
	req.PostRender = &kdumgrv1.PostRender{Labels: map[string]string{}}
	for i := range 50 {
		req.PostRender.Labels[fmt.Sprint("label", i)] = strings.Repeat("x", 60)
	}
	f.RequireError(ErrOf(server.ApplyFleet(f.Ctx, req)), kdu.LimitExceeded.Code(), kdu.LimitExceeded, "values: together with post_render", "8MiB")
}

func TestFleetKeepsToItsCallersRoles(t *testing.T) {
	f := NewFixture(t)
	caller := func(name, role, clusters string) string {
		return fmt.Sprintf("- {name: %s, token_sha256: %s, grants: [{role: %s, clusters: [%q]}]}\n", name, auth.HashToken(name), role, clusters)
	}
	policy := "callers:\n" + caller("root", "admin", "*") + caller("day", "operator", "edge-*") + caller("night", "operator", "edge-*") +
		caller("reader", "viewer", "edge-*") + caller("stranger", "operator", "core-*")
	policyFile := f.WriteFile("policy.yaml", []byte(policy))
	server := f.StartServer("--auth-file=" + policyFile)
	as := func(name string) *edge {
		return &edge{Fixture: f.OnServer(server).WithToken(name), chart: f.ChartOf(ConfigMap)}
	}
	root, day, stranger := as("root"), as("day"), as("stranger")
	own, foreign := root.addSite("edge-1"), root.addSite("core-1")

	const fleet = "clusters: [edge-*]\nrollout: {waves: [{name: all, approval_by_other: true}]}"
	day.RequireError(ErrOf(day.tryApply()), codes.InvalidArgument, kdu.InvalidArgument, "clusters")
	day.RequireError(ErrOf(day.tryApply("clusters: ['*']")), codes.PermissionDenied, kdu.Forbidden)
	day.RequireError(ErrOf(day.tryApply(fleet, "validate_only: true", "reveal_secrets: true")), codes.PermissionDenied, kdu.Forbidden)
	day.apply(fleet)
	day.RequireError(day.tryApprove("all", 1), codes.PermissionDenied, kdu.Forbidden, "approval_by_other")
	day.RequireError(as("reader").tryApprove("all", 1), codes.PermissionDenied, kdu.Forbidden)
	day.RequireError(stranger.tryApprove("all", 1), codes.NotFound, kdu.FleetNotFound)
	as("night").approveNext("all")
	require.Equal(t, "night", as("reader").awaitState(complete).GetWaves()[0].GetApprovedBy())
	require.Equal(t, "edge-1 CURRENT 1", root.sites())
	require.Equal(t, "day", own.Instances()[0].GetCaller())
	require.Empty(t, foreign.TakeWrites())

	require.NotEmpty(t, as("reader").events())
	require.Empty(t, stranger.events())
	listed, err := server.ListFleets(stranger.Ctx, &kdumgrv1.ListFleetsRequest{})
	require.NoError(t, err)
	require.Empty(t, listed.GetFleets())

	narrowed := strings.Replace(policy, caller("day", "operator", "edge-*"), caller("day", "operator", "edge-1"), 1)
	require.NoError(t, os.WriteFile(policyFile, []byte(narrowed), 0o600))
	f.Eventually("the policy is read again", func() bool {
		return ErrOf(server.GetFleet(day.Ctx, &kdumgrv1.GetFleetRequest{Name: f.Release})) != nil
	})
	added := root.addSite("edge-2")
	root.awaitSites("edge-1 CURRENT 1, edge-2 FAILED 0")
	require.Contains(t, root.listSites()[1].GetMessage(), `"day" no longer has the role operator`)
	require.Empty(t, added.TakeWrites())
}
