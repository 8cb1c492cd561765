package security

import (
	"fmt"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/reflect/protoreflect"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
)

func TestPlannerMayMakeEveryDryRunAndNoChange(t *testing.T) {
	f, _ := startWithTenants(NewFixture(t))
	id := f.WithToken("root").Install(f.Pack(nil)).GetOperation().GetId()
	reading := regexp.MustCompile(`^(Get|List|Watch|Status|History|Render|InspectChart|DownloadChart)`)
	dryRuns := 0
	for _, method := range MethodsOf(APIFiles()...) {
		name, has := string(method.Name()), func(field protoreflect.Name) bool { return method.Input().Fields().ByName(field) != nil }
		allowed := func(token string, set ...protoreflect.Name) bool {
			fields := map[protoreflect.Name]protoreflect.Value{
				"cluster_id": protoreflect.ValueOf(SharedCluster), "operation_id": protoreflect.ValueOf(id), "name": protoreflect.ValueOf("-"),
			}
			for _, field := range set {
				fields[field] = protoreflect.ValueOf(true)
			}
			code := status.Code(f.WithToken(token).Invoke(method, fields))
			require.NotEqual(t, codes.Unauthenticated, code, name)
			return code != codes.PermissionDenied
		}
		require.Equal(t, reading.MatchString(name), allowed("planner"), name)
		for _, field := range []protoreflect.Name{"validate_only", "validate"} {
			if has(field) {
				dryRuns++
				require.Equal(t, name != "ResetCluster", allowed("planner", field), name)
				require.False(t, allowed("viewer", field), name)
			}
		}
		if has("reveal_secrets") {
			require.False(t, allowed("planner", "validate_only", "reveal_secrets"), name)
		}
	}
	require.GreaterOrEqual(t, dryRuns, 13)
}

func TestPlannerPlansLocalChartsAndLeavesNothing(t *testing.T) {
	files := t.TempDir()
	f, _ := startWithTenants(NewStackFixture(t), "--files="+files)
	root, planner := f.WithToken("root"), "--token-file "+f.WriteFile("planner", []byte("planner"))
	require.NoError(t, ErrOf(f.Server.LabelCluster(root.Ctx,
		&kdumgrv1.LabelClusterRequest{ClusterId: SharedCluster, Labels: map[string]string{"tier": "edge"}})))
	// Helm's release Secret leaves subcharts out, so the archive can be larger than a Secret.
	large := f.WriteFile("large.tgz", f.Pack(Files{
		"templates/config.yaml": ConfigMap,
		"charts/sub/Chart.yaml": "{apiVersion: v2, name: sub, version: 1.0.0}", "charts/sub/data": RandomBytes(2 << 20),
	}))
	stack := f.WriteFile("stack.yaml", fmt.Appendf(nil, "{name: %s, apps: [{name: amf, chart: %q}]}", f.Release, large))
	fleetFile := func(clusters string) string {
		return f.WriteFile("fleet.yaml", fmt.Appendf(nil, "{name: upf, namespace: %s, selector: tier=edge, clusters: [%s], chart: %q}",
			f.Namespace, clusters, large))
	}
	require.Regexp(t, `^caller: planner\nROLE +CLUSTERS\nplanner +edge1\n$`, f.CLI("whoami", planner))
	stored := f.ReadAll(files)
	diff := "diff --install amf " + large + " -n " + f.Namespace
	for _, line := range []string{diff, "stack apply --dry-run -f " + stack, "fleet plan -f " + fleetFile(SharedCluster)} {
		out, _ := f.CLIExits(2, line, "--detailed-exitcode", planner)
		require.Contains(t, out, "create ConfigMap", line)
	}
	require.Equal(t, stored, f.ReadAll(files))
	require.Empty(t, root.Instances())

	for _, line := range []string{
		"install amf " + large, "stack apply -f " + stack, "fleet apply -f " + fleetFile(SharedCluster), "fleet plan -f " + fleetFile("other"),
		diff + " -c other", diff + " --reveal-secrets",
	} {
		require.Contains(t, f.CLIFails(line, planner), "(FORBIDDEN)", line)
	}

	asRoot := "--token-file " + f.WriteFile("root", []byte("root"))
	f.CLI("fleet apply -f", fleetFile(SharedCluster), asRoot)
	f.CLI("fleet plan --detailed-exitcode -f", fleetFile(SharedCluster), planner)
	second := fmt.Appendf(nil, "{name: upf, namespace: %s, selector: tier=edge, clusters: [edge1], chart: %q, values: [{set: value=2}]}",
		f.Namespace, large)
	f.CLI("fleet apply -f", f.WriteFile("fleet.yaml", second), asRoot)
	require.Contains(t, f.CLI("fleet rollback upf --dry-run", planner), "sites: 1 to upgrade\n")
	require.Contains(t, f.CLI("fleet delete upf --uninstall --dry-run", planner), "sites: 1 to uninstall\n")
}

// The manual warns of this.
func TestPlannersChartCanReadWhatTheKubeconfigCan(t *testing.T) {
	f, _ := startWithTenants(NewFixture(t))
	f.Create(`{apiVersion: v1, kind: Secret, metadata: {name: db}, stringData: {password: hunter2-long}}`)
	chart := f.ChartOf(`{{ $password := (lookup "v1" "Secret" .Release.Namespace "db").data.password | b64dec }}
{apiVersion: v1, kind: ConfigMap, metadata: {name: copy}, data: {plain: {{ $password }}, upper: {{ upper $password }}}}`)
	plan := f.WithToken("planner").Install(chart, ValidateOnly).String()
	require.NotContains(t, plan, "hunter2-long")
	require.Contains(t, plan, "HUNTER2-LONG")
}
