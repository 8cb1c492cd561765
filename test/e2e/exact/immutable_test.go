package exact

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/kdu"
	. "github.com/kdumgr/kdumgr/test/harness"
)

func TestHeadlessServiceGetsAnAddressOnlyByRecreation(t *testing.T) {
	f := NewFixture(t)
	f.Install(f.CaseChart("service-type"), Set("type=ClusterIP,headless=true"))
	address := func() string { return f.Field("Service", "amf", "spec", "clusterIP") }

	requireFailure(f, ErrOf(f.TryUpgrade(Set("headless=false"), ValidateOnly)), kdu.ImmutableField, "spec.clusterIP")
	requireFailure(f, ErrOf(f.TryUpgrade(Set("headless=false"))), kdu.ImmutableField, "spec.clusterIP", "recreate_immutable")
	require.Equal(t, "None", address())

	require.True(t, f.Upgrade(Set("headless=false"), recreateImmutable, ValidateOnly).GetChanges()[0].GetRecreate())
	f.Upgrade(Set("headless=false"), recreateImmutable)
	require.Regexp(t, `^\d+\.`, address())
	f.Rollback(1, recreateImmutable)
	require.Equal(t, "None", address())
}

func TestClaimTemplatesAreNamedAndExistingClaimsKeepTheirSize(t *testing.T) {
	f := NewFixture(t)
	f.Install(f.CaseChart("statefulset-modes"))
	refusal := requireFailure(f, ErrOf(f.TryUpgrade(Set("size=2Gi,tag=2"))), kdu.ImmutableField, "spec.volumeClaimTemplates cannot be changed")
	require.NotContains(t, refusal.GetError().GetMessage(), "spec.template")

	requireWarning(f, f.Upgrade(Set("size=2Gi"), recreateImmutable, ValidateOnly).GetWarnings(), "existing claims keep their size")
	requireWarning(f, warningsOf(f.Upgrade(Set("size=2Gi"), recreateImmutable, SkipWait)), "StatefulSet", "existing claims keep their size")
	require.Equal(t, "2Gi", query(f, statefulSets, "db", "{.spec.volumeClaimTemplates[0].spec.resources.requests.storage}"))
	require.Equal(t, "1Gi", f.Field(claims, "data-db-0", "spec", "resources", "requests", "storage"))
}

// Kubernetes words the refusal differently for almost every one of these fields.
func TestEachImmutableFieldIsNamedAndCanBeRecreated(t *testing.T) {
	t.Parallel()
	const podTemplate = `template: {metadata: {labels: {app: "VALUE"}},
	  spec: {restartPolicy: RESTART, containers: [{name: main, image: "registry.invalid/nf:1"}]}}`
	for _, c := range []struct{ kind, apiVersion, body, field, before, after string }{
		{"ConfigMap", "v1", `immutable: true, data: {key: VALUE}`, "data.key", "a", "b"},
		{"Secret", "v1", `type: example.com/VALUE`, "type", "a", "b"},
		{"Service", "v1", `spec: {type: LoadBalancer, loadBalancerClass: example.com/VALUE, ports: [{port: 80}]}`,
			"spec.loadBalancerClass", "a", "b"},
		{"Pod", "v1", `spec: {hostname: VALUE, containers: [{name: main, image: "registry.invalid/nf:1"}]}`, "spec.hostname", "a", "b"},
		{"Deployment", "apps/v1", `spec: {replicas: 0, selector: {matchLabels: {app: VALUE}}, ` +
			strings.Replace(podTemplate, "RESTART", "Always", 1) + `}`, "spec.selector.matchLabels.app", "a", "b"},
		{"Job", "batch/v1", `spec: {` + strings.Replace(podTemplate, "RESTART", "Never", 1) + `}`,
			"spec.template.metadata.labels.app", "a", "b"},
		{"RoleBinding", "rbac.authorization.k8s.io/v1", `roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: VALUE}`,
			"roleRef.name", "a", "b"},
		{"PriorityClass", "scheduling.k8s.io/v1", `value: VALUE`, "value", "1", "2"},
		{"StorageClass", "storage.k8s.io/v1", `provisioner: example.com/disk, parameters: {tier: VALUE}`, "parameters.tier", "a", "b"},
		{"RuntimeClass", "node.k8s.io/v1", `handler: VALUE`, "handler", "a", "b"},
		{"CSIDriver", "storage.k8s.io/v1", `spec: {attachRequired: VALUE}`, "spec.attachRequired", "true", "false"},
	} {
		t.Run(c.kind, func(t *testing.T) {
			f := NewFixture(t)
			chartWith := func(value string) []byte {
				return f.ChartOf("{apiVersion: " + c.apiVersion + ", kind: " + c.kind + ", metadata: {name: " + f.Namespace + "}, " +
					strings.NewReplacer("VALUE", value, "\n\t", "").Replace(c.body) + "}")
			}
			f.CreateNamespaceForPods()
			f.Install(chartWith(c.before), SkipWait)
			changed := Chart(chartWith(c.after))
			requireFailure(f, ErrOf(f.TryUpgrade(changed, SkipWait)), kdu.ImmutableField, c.field+" cannot be changed")
			requireWarning(f, warningsOf(f.Upgrade(changed, recreateImmutable, SkipWait)), "created again")
			require.Empty(t, f.Drift())
			f.Uninstall(SkipWait)
		})
	}
}

func TestPodKeepsItsDefaultPullPolicyWhenItsImageChanges(t *testing.T) {
	f := NewFixture(t)
	f.CreateNamespaceForPods()
	f.Install(f.ChartOf("apiVersion: v1\nkind: Pod\nmetadata: {name: main}\nspec:\n  "+Containers), SkipWait)
	f.Upgrade(Set("tag=latest"), SkipWait)
	require.Equal(t, "registry.invalid/nf:latest IfNotPresent", query(f, "Pod", "main", "{.spec.containers[0]['image', 'imagePullPolicy']}"))
}

func TestFieldsThatMayChangeOnlyInSomeWaysCanBeRecreated(t *testing.T) {
	t.Parallel()
	for field, template := range map[string]string{
		"activeDeadlineSeconds": "apiVersion: v1\nkind: Pod\nmetadata: {name: main}\nspec:\n  activeDeadlineSeconds: {{ .Values.n }}00\n  " + Containers,
		"completions":           strings.Replace(Job(""), "\nspec:", "\nspec:\n  completionMode: Indexed\n  completions: {{ .Values.n }}", 1),
	} {
		t.Run(field, func(t *testing.T) {
			f := NewFixture(t)
			f.CreateNamespaceForPods()
			f.Install(f.ChartOf(template), Set("n=2"), SkipWait)
			requireFailure(f, ErrOf(f.TryUpgrade(Set("n=3"), SkipWait)), kdu.ImmutableField, "spec."+field+" cannot be changed")
			f.Upgrade(Set("n=3"), SkipWait, recreateImmutable)
		})
	}
}
