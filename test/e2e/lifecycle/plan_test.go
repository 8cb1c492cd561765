package lifecycle

import (
	"encoding/base64"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
)

func recreateImmutable(r *kdumgrv1.UpgradeRequest) { r.Options.RecreateImmutable = true }
func upgradeCRDs(r *kdumgrv1.UpgradeRequest)       { r.Options.Crds = kdumgrv1.CRDPolicy_CRD_POLICY_UPGRADE }

func TestPlanShowsEachChangeAndWritesNothing(t *testing.T) {
	f, dir := NewFixture(t), t.TempDir()
	f = f.OnServer(f.StartServer("--files=" + dir))
	recorder := f.NewRecorder()
	f = f.RegisterCluster(recorder.Kubeconfig)
	archive := f.Pack(Files{"crds/widget.yaml": CRD(f.APIGroup()), "templates/all.yaml": strings.Join([]string{
		Deployment, "{apiVersion: " + f.APIGroup() + "/v1, kind: Widget, metadata: {name: w}}",
		`{apiVersion: v1, kind: ConfigMap, metadata: {name: "only-{{ .Values.value }}"}}`,
		`{apiVersion: v1, kind: Secret, metadata: {name: db}, stringData: {password: "hunter2-{{ .Values.value }}", same: same-secret}}`,
	}, "\n---\n")})

	planned := f.Install(archive, Set("value=a"), PullSecret("pull", "hunter2"), ValidateOnly)
	require.Equal(t, []string{
		"CREATE CustomResourceDefinition/widgets." + f.APIGroup(), "CREATE Namespace/" + f.Namespace, "CREATE Secret/pull",
		"CREATE Secret/db", "CREATE ConfigMap/only-a", "CREATE Deployment/main", "CREATE Widget/w",
	}, SummarizeChanges(planned.GetChanges()))
	require.Contains(t, planned.GetChanges()[5].GetDiff(), "+      - image: registry.invalid/nf:1\n")
	require.Equal(t, "its CRD is not installed yet", planned.GetChanges()[6].GetUnchecked())
	require.Contains(t, fmt.Sprint(planned.GetWarnings()), "does not exist yet")
	require.NotContains(t, planned.String(), "hunter2")
	require.Empty(t, recorder.TakeWrites())
	require.Nil(t, f.Get("Namespace", f.Namespace))
	require.NoDirExists(t, filepath.Join(dir, "kdumgr"))
	operations, err := f.Server.ListOperations(f.Ctx, &kdumgrv1.ListOperationsRequest{Name: f.Release})
	require.NoError(t, err)
	require.Empty(t, operations.GetOperations())

	f.Install(archive, Set("value=a"))
	require.DirExists(t, filepath.Join(dir, "kdumgr"))
	recorder.TakeWrites()
	require.Empty(t, f.Upgrade(ValidateOnly).GetChanges())
	changes := f.Upgrade(Set("value=b,tag=2"), ValidateOnly).GetChanges()
	require.Equal(t, []string{"UPDATE Secret/db", "CREATE ConfigMap/only-b", "UPDATE Deployment/main", "DELETE ConfigMap/only-a"},
		SummarizeChanges(changes))
	require.Contains(t, changes[0].GetDiff(), "-  password: __MASKED__ (before)\n+  password: __MASKED__ (after)\n   same: __MASKED__\n")
	require.Contains(t, changes[2].GetDiff(), "-      - image: registry.invalid/nf:1\n+      - image: registry.invalid/nf:2\n")
	require.Equal(t, 1, strings.Count(changes[2].GetDiff(), "\n+ "))
	revealed := f.Upgrade(Set("value=b"), ValidateOnly, func(r *kdumgrv1.UpgradeRequest) { r.RevealSecrets = true })
	require.Contains(t, revealed.GetChanges()[0].GetDiff(), base64.StdEncoding.EncodeToString([]byte("hunter2-b")))
	require.Empty(t, recorder.TakeWrites())
}

func TestPlanFindsWhatHelmsDryRunMisses(t *testing.T) {
	f := NewFixture(t)
	const invalid = codes.InvalidArgument
	f.RequireError(ErrOf(f.TryInstall(f.CaseChart("oversized-release"), ValidateOnly)), invalid, kdu.ReleaseTooLarge)
	require.Contains(t, fmt.Sprint(f.Install(f.CaseChart("misspelt-field"), ValidateOnly).GetWarnings()), `unknown field "spec.replcas"`)
	f.RequireError(ErrOf(f.TryInstall(f.CaseChart("misspelt-field"), ValidateOnly, Strict)), invalid, kdu.InvalidObject, "spec.replcas")
	f.RequireError(ErrOf(f.TryInstall(f.ChartOf(strings.Replace(Job("helm.sh/hook: post-install"), "Never", "Seldom", 1)), ValidateOnly)),
		invalid, kdu.InvalidObject, "Seldom")
	require.Nil(t, f.Get("Namespace", f.Namespace))

	f.Install(f.CaseChart("immutable-field"))
	f.RequireError(ErrOf(f.TryUpgrade(Set("label=auth"), ValidateOnly)), codes.FailedPrecondition, kdu.ImmutableField, "spec.selector")
	require.True(t, f.Upgrade(Set("label=auth"), ValidateOnly, recreateImmutable).GetChanges()[1].GetRecreate())
	require.Equal(t, "ausf", f.ConfigMap("ausf")["label"])
	require.Equal(t, "1 deployed", f.History())

	const nodePort = `{apiVersion: v1, kind: Service, metadata: {name: "{{ .Release.Name }}"}, spec: {type: NodePort, ` +
		`ports: [{port: 80, nodePort: {{ .Values.port }}}]}}`
	f.Named("first").Install(f.ChartOf(nodePort), Set("port=0"))
	taken := Set(fmt.Sprint("port=", f.Named("first").Status().GetServices()[0].GetPorts()[0].GetNodePort()))
	f.RequireError(ErrOf(f.Named("second").TryInstall(f.ChartOf(nodePort), taken, ValidateOnly)),
		invalid, kdu.InvalidObject, "already allocated")
	f.Create(`{apiVersion: v1, kind: ResourceQuota, metadata: {name: full}, spec: {hard: {services: "0"}}}`)
	f.Eventually("the quota counts", func() bool { return f.Field("ResourceQuota", "full", "status", "hard") != "<nil>" })
	f.RequireError(ErrOf(f.Named("other").TryInstall(f.ChartOf(LoadBalancer), ValidateOnly)),
		codes.FailedPrecondition, kdu.ObjectRefused, "exceeded quota")
}

func TestPlanMasksASecretWithinOtherText(t *testing.T) {
	f := NewFixture(t)
	f.Install(f.ChartOf(strings.Replace(ConfigMap, `"{{ .Values.value }}"`, `"db://nf:{{ .Values.value }}@db"`, 1)),
		Sensitive(Set("value=hunter2-first")))
	const hidden = "-  value: __MASKED__ (before)\n+  value: __MASKED__ (after)\n"
	require.Contains(t, f.Upgrade(Set("value=hunter2-second"), ValidateOnly).GetChanges()[0].GetDiff(), hidden)
	f.Patch("ConfigMap", "config", `data: {value: "db://nf:hunter2-by-hand@db"}`)
	require.Contains(t, f.Upgrade(ValidateOnly).GetChanges()[0].GetDiff(), hidden)
}
