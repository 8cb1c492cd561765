package e2e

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
)

func validateOnly(r *kdumgrv1.UpgradeRequest)      { r.ValidateOnly = true }
func recreateImmutable(r *kdumgrv1.UpgradeRequest) { r.Options.RecreateImmutable = true }
func upgradeCRDs(r *kdumgrv1.UpgradeRequest)       { r.Options.Crds = kdumgrv1.CRDPolicy_CRD_POLICY_UPGRADE }

func summary(changes []*kdumgrv1.Change) (lines []string) {
	for _, change := range changes {
		lines = append(lines, strings.TrimPrefix(change.GetAction().String(), "CHANGE_ACTION_")+" "+change.GetKind()+"/"+change.GetName())
	}
	return lines
}

func TestPlanShowsEachChangeAndWritesNothing(t *testing.T) {
	s, dir := newSite(t), t.TempDir()
	s = s.on(s.startServer("--files=" + dir))
	recorder := s.newRecorder()
	s = s.register(recorder.kubeconfig)
	archive := s.pack(files{"crds/widget.yaml": crd(s.group()), "templates/all.yaml": strings.Join([]string{
		deployment, "{apiVersion: " + s.group() + "/v1, kind: Widget, metadata: {name: w}}", `{apiVersion: v1, kind: ConfigMap, metadata: {name: "only-{{ .Values.value }}"}}`,
		`{apiVersion: v1, kind: Secret, metadata: {name: db}, stringData: {password: "hunter2-{{ .Values.value }}", same: same-secret}}`,
	}, "\n---\n")})

	planned := s.install(archive, set("value=a"), pullSecret("pull", "hunter2"), validateOnly)
	require.Equal(t, []string{
		"CREATE CustomResourceDefinition/widgets." + s.group(), "CREATE Namespace/" + s.namespace, "CREATE Secret/pull",
		"CREATE Secret/db", "CREATE ConfigMap/only-a", "CREATE Deployment/main", "CREATE Widget/w",
	}, summary(planned.GetChanges()))
	require.Contains(t, planned.GetChanges()[5].GetDiff(), "+      - image: registry.invalid/nf:1\n")
	require.Equal(t, "its CRD is not installed yet", planned.GetChanges()[6].GetUnchecked())
	require.Contains(t, fmt.Sprint(planned.GetWarnings()), "does not exist yet")
	require.NotContains(t, planned.String(), "hunter2")
	require.Empty(t, recorder.take())
	require.Nil(t, s.get("Namespace", s.namespace))
	require.NoDirExists(t, filepath.Join(dir, "kdumgr"))
	operations, err := s.server.ListOperations(s.ctx, &kdumgrv1.ListOperationsRequest{Name: s.name})
	require.NoError(t, err)
	require.Empty(t, operations.GetOperations())

	s.install(archive, set("value=a"))
	require.DirExists(t, filepath.Join(dir, "kdumgr"))
	recorder.take()
	require.Empty(t, s.upgrade(validateOnly).GetChanges())
	changes := s.upgrade(set("value=b,tag=2"), validateOnly).GetChanges()
	require.Equal(t, []string{"UPDATE Secret/db", "CREATE ConfigMap/only-b", "UPDATE Deployment/main", "DELETE ConfigMap/only-a"}, summary(changes))
	require.Contains(t, changes[0].GetDiff(), "-  password: __MASKED__ (before)\n+  password: __MASKED__ (after)\n   same: __MASKED__\n")
	require.Contains(t, changes[2].GetDiff(), "-      - image: registry.invalid/nf:1\n+      - image: registry.invalid/nf:2\n")
	require.Equal(t, 1, strings.Count(changes[2].GetDiff(), "\n+ "))
	revealed := s.upgrade(set("value=b"), validateOnly, func(r *kdumgrv1.UpgradeRequest) { r.RevealSecrets = true })
	require.Contains(t, revealed.GetChanges()[0].GetDiff(), base64.StdEncoding.EncodeToString([]byte("hunter2-b")))
	require.Empty(t, recorder.take())
}

func TestPlanFindsWhatHelmsDryRunMisses(t *testing.T) {
	s := newSite(t)
	const invalid = codes.InvalidArgument
	s.refused(errOf(s.tryInstall(s.caseChart("oversized-release"), validateOnly)), invalid, kdu.ReleaseTooLarge)
	require.Contains(t, fmt.Sprint(s.install(s.caseChart("misspelt-field"), validateOnly).GetWarnings()), `unknown field "spec.replcas"`)
	s.refused(errOf(s.tryInstall(s.caseChart("misspelt-field"), validateOnly, strict)), invalid, kdu.InvalidObject, "spec.replcas")
	s.refused(errOf(s.tryInstall(s.chartOf(strings.Replace(job("helm.sh/hook: post-install"), "Never", "Seldom", 1)), validateOnly)), invalid, kdu.InvalidObject, "Seldom")
	require.Nil(t, s.get("Namespace", s.namespace))

	s.install(s.caseChart("immutable-field"))
	s.refused(errOf(s.tryUpgrade(set("label=auth"), validateOnly)), codes.FailedPrecondition, kdu.ImmutableField, "spec.selector")
	require.True(t, s.upgrade(set("label=auth"), validateOnly, recreateImmutable).GetChanges()[1].GetRecreate())
	require.Equal(t, "ausf", s.config("ausf")["label"])
	require.Equal(t, "1 deployed", s.history())

	const nodePort = `{apiVersion: v1, kind: Service, metadata: {name: "{{ .Release.Name }}"}, spec: {type: NodePort, ports: [{port: 80, nodePort: {{ .Values.port }}}]}}`
	s.named("first").install(s.chartOf(nodePort), set("port=0"))
	taken := set(fmt.Sprint("port=", s.named("first").status().GetServices()[0].GetPorts()[0].GetNodePort()))
	s.refused(errOf(s.named("second").tryInstall(s.chartOf(nodePort), taken, validateOnly)), invalid, kdu.InvalidObject, "already allocated")
	s.create(`{apiVersion: v1, kind: ResourceQuota, metadata: {name: full}, spec: {hard: {services: "0"}}}`)
	s.eventually("the quota counts", func() bool { return s.field("ResourceQuota", "full", "status", "hard") != "<nil>" })
	s.refused(errOf(s.named("other").tryInstall(s.chartOf(loadBalancer), validateOnly)), codes.FailedPrecondition, kdu.ObjectRefused, "exceeded quota")
}

func TestPlanMasksASecretWithinOtherText(t *testing.T) {
	s := newSite(t)
	s.install(s.chartOf(strings.Replace(configMap, `"{{ .Values.value }}"`, `"db://nf:{{ .Values.value }}@db"`, 1)), sensitive(set("value=hunter2-first")))
	const hidden = "-  value: __MASKED__ (before)\n+  value: __MASKED__ (after)\n"
	require.Contains(t, s.upgrade(set("value=hunter2-second"), validateOnly).GetChanges()[0].GetDiff(), hidden)
	s.patch("ConfigMap", "config", `data: {value: "db://nf:hunter2-by-hand@db"}`)
	require.Contains(t, s.upgrade(validateOnly).GetChanges()[0].GetDiff(), hidden)
}
