package lifecycle

import (
	"context"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
)

const crdKind = "CustomResourceDefinition.apiextensions.k8s.io"

func TestLayersApplyInOrder(t *testing.T) {
	f := NewFixture(t)
	archive := f.Pack(Files{
		"values.yaml":      "{dropped: 1, kept: 1}",
		"templates/a.yaml": `{apiVersion: v1, kind: ConfigMap, metadata: {name: config}, data: {all: {{ toJson .Values | quote }}}}`,
	})
	f.Install(archive,
		Set("a=1,b=1,list[1]=x"),
		Values("{b: 2, dropped: null}"),
		Layer(&kdumgrv1.ValuesLayer{Source: &kdumgrv1.ValuesLayer_SetString{SetString: "text=1"}}),
		Layer(&kdumgrv1.ValuesLayer{Source: &kdumgrv1.ValuesLayer_SetJson{SetJson: `json={"x":[1,"y"]}`}}),
		Layer(&kdumgrv1.ValuesLayer{Source: &kdumgrv1.ValuesLayer_SetLiteral{SetLiteral: `literal={a,b=\c}`}}),
		Layer(&kdumgrv1.ValuesLayer{Source: &kdumgrv1.ValuesLayer_SetList{SetList: &kdumgrv1.SetList{Key: "json.items",
			Items: []string{"a,b", "1"}}}}),
	)
	require.JSONEq(t, `{"a":1,"b":2,"kept":1,"list":[null,"x"],"text":"1","json":{"x":[1,"y"],"items":["a,b","1"]},"literal":"{a,b=\\c}"}`,
		f.ConfigMap("config")["all"])

	f.Upgrade(Set("kept=2,extra=3"), ValuesPolicy(kdumgrv1.ValuesPolicy_VALUES_POLICY_REPLACE))
	require.JSONEq(t, `{"dropped":1,"kept":2,"extra":3}`, f.ConfigMap("config")["all"])
	f.Upgrade(Set("kept=null,extra=null"))
	require.JSONEq(t, `{"dropped":1}`, f.ConfigMap("config")["all"])
	f.Upgrade()
	require.JSONEq(t, `{"dropped":1}`, f.ConfigMap("config")["all"])
}

func TestUpgradePatchesThreeWay(t *testing.T) {
	f := NewFixture(t)
	archive := f.ChartOf(Deployment+`
      {{- if .Values.extra }}
      volumes: [{name: extra, emptyDir: {}}]
      {{- end }}`, `
apiVersion: v1
kind: Secret
metadata: {name: keys}
stringData: {ki: one, {{ if .Values.extra }}opc: two{{ end }}}`)
	f.Install(archive, Set("extra=true"))
	_, err := f.Resource("Deployment.apps").Patch(f.Ctx, "main", types.StrategicMergePatchType,
		[]byte(`{"spec":{"replicas":2,"template":{"spec":{"containers":[
			{"name":"main","image":"edited"},{"name":"sidecar","image":"injected"}]}}}}`), metav1.PatchOptions{})
	require.NoError(t, err)

	f.Upgrade(Set("extra=false"))
	live, err := Env.Cluster.Client.AppsV1().Deployments(f.Namespace).Get(f.Ctx, "main", metav1.GetOptions{})
	require.NoError(t, err)
	require.EqualValues(t, 2, *live.Spec.Replicas, "what the chart does not set stays")
	require.Equal(t, "injected", live.Spec.Template.Spec.Containers[1].Image)
	require.Equal(t, "registry.invalid/nf:1", live.Spec.Template.Spec.Containers[0].Image, "what it sets is restored")
	require.Empty(t, live.Spec.Template.Spec.Volumes, "what it no longer sets goes")
	require.Equal(t, "map[ki:b25l]", f.Field("Secret", "keys", "data"))

	f.Delete("Secret", "keys")
	f.Upgrade()
	require.Equal(t, "one", f.Secret("keys", "ki"))
}

func TestObjectThatAnotherReleaseTookIsNotDeleted(t *testing.T) {
	f := NewFixture(t)
	secret := `{apiVersion: v1, kind: Secret, metadata: {name: taken}}`
	f.Install(f.ChartOf(ConfigMap, secret))
	for kind, name := range map[string]string{"ConfigMap": "config", "Secret": "taken"} {
		f.Patch(kind, name, "metadata: {annotations: {meta.helm.sh/release-name: other}}")
	}
	f.RequireError(ErrOf(f.TryUpgrade()), codes.FailedPrecondition, kdu.ObjectNotOwned, "config", "taken")

	f.Patch("ConfigMap", "config", "metadata: {annotations: null}")
	require.Contains(t, f.Upgrade(Chart(f.ChartOf(ConfigMap))).GetOperation().GetWarnings()[0], "Secret "+f.Namespace+"/taken stays")
	require.Equal(t, "nf", f.Field("ConfigMap", "config", "metadata", "annotations", "meta.helm.sh/release-name"),
		"a stripped owner is put back")
	f.Patch("ConfigMap", "config", "metadata: {annotations: {meta.helm.sh/release-name: other}}")
	f.Uninstall()
	require.NotNil(t, f.Get("ConfigMap", "config"))
	require.NotNil(t, f.Get("Secret", "taken"))
}

func TestNetworkAttachmentsGoAheadOfWorkloads(t *testing.T) {
	f := NewFixture(t)
	recorder := f.NewRecorder()
	f.Create()
	f.RegisterCluster(recorder.Kubeconfig).Install(f.ChartOf(Deployment,
		`{apiVersion: k8s.cni.cncf.io/v1, kind: NetworkAttachmentDefinition, metadata: {name: n2}}`, ConfigMap))
	require.Equal(t, []string{"POST configmaps/config", "POST network-attachment-definitions/n2", "POST deployments/main"},
		recorder.TakeObjectWrites())
}

func TestObjectsOfOneKindAreWrittenConcurrently(t *testing.T) {
	f := NewFixture(t)
	// No create is forwarded until all five have arrived.
	var arrived sync.WaitGroup
	arrived.Add(5)
	f = f.RegisterCluster(f.Proxy(func(forward http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodPost && strings.HasSuffix(r.URL.Path, "/configmaps") {
				arrived.Done()
				arrived.Wait()
			}
			forward.ServeHTTP(w, r)
		})
	}))
	f.Install(f.ChartOf("{{ range until 5 }}\n---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: c{{ . }}}}\n{{ end }}"))
	require.Len(t, f.Status().GetResources(), 5)
}

func TestCRDsAreCreatedOnceAndNeverDeleted(t *testing.T) {
	f := NewFixture(t)
	name := "widgets." + f.APIGroup()
	archive := f.Pack(Files{"crds/widget.yaml": CRD(f.APIGroup()), "templates/widget.yaml": `
{{- if .Capabilities.APIVersions.Has "` + f.APIGroup() + `/v1/Widget" }}
{apiVersion: ` + f.APIGroup() + `/v1, kind: Widget, metadata: {name: w}, spec: {others: {{ len (lookup "` +
		f.APIGroup() + `/v1" "Widget" "" "x") }}}}
{{- end }}`})
	f.Install(archive, func(r *kdumgrv1.UpgradeRequest) { r.Options.Crds = kdumgrv1.CRDPolicy_CRD_POLICY_SKIP })
	require.Nil(t, f.Get(crdKind, name))
	require.Empty(t, f.Status().GetResources())

	f.Upgrade()
	require.NotNil(t, f.Get("Widget."+f.APIGroup(), "w"))
	uid := f.Field(crdKind, name, "metadata", "uid")
	f.Upgrade()
	f.Uninstall()
	require.Nil(t, f.Get("Widget."+f.APIGroup(), "w"))
	require.Equal(t, uid, f.Field(crdKind, name, "metadata", "uid"))
}

func TestReleaseWhoseKindIsGoneCanBeReadAndRemoved(t *testing.T) {
	f := NewFixture(t)
	f.Install(f.Pack(Files{"crds/widget.yaml": CRD(f.APIGroup()),
		"templates/w.yaml": `{apiVersion: ` + f.APIGroup() + `/v1, kind: Widget, metadata: {name: w}}`}))
	f.Delete(crdKind, "widgets."+f.APIGroup())
	f.Eventually("the kind is gone", func() bool { return strings.Contains(f.Status().GetResources()[0].GetMessage(), "no longer serves") })
	require.False(t, f.Status().GetReady())
	f.Uninstall()
	require.Empty(t, f.History())
}

func TestNamespaceIsCreatedAndLabelled(t *testing.T) {
	f := NewFixture(t)
	archive := f.ChartOf(ConfigMap)
	labelled := func(key string) Option {
		return func(r *kdumgrv1.UpgradeRequest) { r.NamespaceLabels = map[string]string{key: "yes"} }
	}
	err := ErrOf(f.TryInstall(archive, func(r *kdumgrv1.UpgradeRequest) { r.Options.SkipCreateNamespace = true }))
	f.RequireError(err, codes.NotFound, kdu.NamespaceNotFound, f.Namespace)
	f.Install(archive, labelled("first"))
	f.Upgrade(labelled("second"))
	require.Equal(t, map[string]string{"first": "yes", "second": "yes", "name": f.Namespace, "kubernetes.io/metadata.name": f.Namespace},
		f.Get("Namespace", f.Namespace).GetLabels())
}

func TestChartMayHoldItsOwnNamespace(t *testing.T) {
	f := NewFixture(t)
	f.Install(f.ChartOf(ConfigMap, `{apiVersion: v1, kind: Namespace, metadata: {name: "{{ .Release.Namespace }}"}}`))
	f.Upgrade()
	f.Uninstall()
	require.Nil(t, f.Get("Namespace", f.Namespace))
	require.Empty(t, f.Instances())
}

func TestHistoryIsTrimmed(t *testing.T) {
	f := NewFixture(t)
	keep := func(n int32) Option { return func(r *kdumgrv1.UpgradeRequest) { r.Options.MaxHistory = &n } }
	f.Install(f.ChartOf(ConfigMap, Job("helm.sh/hook: '{{ .Values.event | default \"test\" }}'")))
	for range 10 {
		f.Upgrade()
	}
	require.Regexp(t, `^2 superseded, .*, 11 deployed$`, f.History())
	f.Upgrade(keep(0))
	require.Regexp(t, `^2 superseded, .*, 12 deployed$`, f.History())
	for range 2 {
		require.Error(t, ErrOf(f.TryUpgrade(keep(2), Set("event=pre-upgrade,tag=fails"))))
	}
	require.Equal(t, "12 deployed, 14 failed", f.History())
}

func TestDescriptionAndNotes(t *testing.T) {
	f := NewFixture(t)
	archive := f.Pack(Files{
		"templates/NOTES.txt":   "parent",
		"charts/upf/Chart.yaml": "{apiVersion: v2, name: upf, version: 1.0.0}", "charts/upf/templates/NOTES.txt": "child",
	})
	require.Equal(t, "Install complete", f.Install(archive).GetInstance().GetDescription())
	require.Equal(t, "parent", f.Status().GetNotes())
	f.Upgrade(func(r *kdumgrv1.UpgradeRequest) { r.Options.Description, r.Options.SubchartNotes = "change 4711", true })
	require.Equal(t, "parent\nchild", f.Status().GetNotes())
	require.Contains(t, f.Helm3().Run("history"), "change 4711")
}

func TestUpgradeWithoutAChartNeverLosesSubcharts(t *testing.T) {
	f := NewFixture(t)
	archive := f.Pack(Files{"charts/upf/Chart.yaml": "{apiVersion: v2, name: upf, version: 1.0.0}",
		"charts/upf/templates/a.yaml": ConfigMap})
	f.Install(archive)
	f.Upgrade(Set("upf.value=2"))
	require.Equal(t, "2", f.ConfigMap("config")["value"])

	// Helm's new release reaches revision 2, a number that kdumgr has recorded for the earlier release.
	f.Helm3().Run("uninstall")
	f.Helm3().Install(archive)
	f.Helm3().Upgrade(archive)
	f.RequireError(ErrOf(f.TryUpgrade()), codes.FailedPrecondition, kdu.ChartNotKept, "send test 1.0.0")
	f.Upgrade(Chart(archive))
	f.Upgrade(Set("upf.value=4"))
	require.Equal(t, "4", f.ConfigMap("config")["value"])
}

func TestNameIsGeneratedAndNamespaceMayBeLeftOut(t *testing.T) {
	f := NewFixture(t).RegisterCluster(string(Env.Cluster.Kubeconfig))
	archive := f.Pack(Files{"Chart.yaml": "{apiVersion: v2, name: 5G_Core, version: 1.0.0}"})
	f.Release = f.Named("").Install(archive).GetInstance().GetName()
	require.Regexp(t, `^a5g-core-\d{10}$`, f.Release)
	anywhere := f.InNamespace("")
	require.Equal(t, f.Namespace, anywhere.Upgrade().GetInstance().GetNamespace())

	require.Equal(t, "default", anywhere.Install(archive).GetInstance().GetNamespace())
	for _, err := range []error{ErrOf(anywhere.TryStatus()), ErrOf(anywhere.TryUpgrade()), ErrOf(anywhere.TryUninstall())} {
		f.RequireError(err, codes.InvalidArgument, kdu.InvalidArgument, "default", f.Namespace)
	}
	f.InNamespace("default").Uninstall()
	anywhere.Uninstall()
	require.Empty(t, f.History())
}

func TestUninstallOfWhatIsAbsentSucceeds(t *testing.T) {
	f := NewFixture(t)
	f.Release = f.Namespace
	require.Equal(t, kdumgrv1.InstanceState_INSTANCE_STATE_UNINSTALLED, f.Uninstall().GetInstance().GetState())
	f.InNamespace("").Uninstall()
	f.RequireError(ErrOf(f.TryStatus()), codes.NotFound, kdu.InstanceNotFound)
	f.RequireError(ErrOf(f.TryUpgrade()), codes.NotFound, kdu.InstanceNotFound)

	f.Helm3().Install(f.ChartOf(ConfigMap))
	f.RequireError(ErrOf(f.InNamespace("").TryUninstall()), codes.InvalidArgument, kdu.InvalidArgument, "namespace", f.Namespace)
	f.Upgrade()
	f.Helm3().Run("uninstall")
	f.InNamespace("").Uninstall()
	require.Empty(t, f.Instances(), "the record of a release that Helm removed goes too")
}

func TestInstallOverKeptHistoryContinuesItsNumbering(t *testing.T) {
	f := NewFixture(t)
	archive := f.ChartOf(Deployment)
	f.Install(archive)
	f.Helm3().Run("uninstall", "--keep-history")
	require.False(t, f.Status().GetReady())
	f.RequireError(ErrOf(f.TryUpgrade()), codes.FailedPrecondition, kdu.ReleaseUninstalled)
	require.Error(t, ErrOf(f.TryInstall(archive, Set("tag=missing"), StuckAfter(time.Second))))
	require.Equal(t, "1 uninstalled", f.History())
	f.Install(archive)
	require.Equal(t, "1 superseded, 2 deployed", f.History())
}

func TestInstallWaitsForItsOwnObjectThatIsStillBeingDeleted(t *testing.T) {
	f := NewFixture(t)
	archive := f.ChartOf(ConfigMap)
	f.Install(archive)
	f.Patch("ConfigMap", "config", "metadata: {finalizers: [example.com/hold]}")
	f.Uninstall(SkipWait)
	outcome := InBackground(func() error { return ErrOf(f.TryInstall(archive, Set("value=new"))) })
	f.Eventually("the install has begun", func() bool { return f.History() == "1 pending-install" })
	f.Patch("ConfigMap", "config", "metadata: {finalizers: null}")
	require.NoError(t, outcome())
	require.Equal(t, "new", f.ConfigMap("config")["value"])
}

func TestPendingRevisionOfHelmsIsLeftAlone(t *testing.T) {
	f := NewFixture(t)
	f.Install(f.ChartOf(ConfigMap))
	h, gated := f.Helm3(), f.WriteFile("chart.tgz", f.ChartOf(LoadBalancer))
	outcome := InBackground(func() error { return ErrOf(h.Try("upgrade", gated, "--wait")) })
	f.AwaitLoadBalancer()
	f.RequireError(ErrOf(f.TryUpgrade()), codes.FailedPrecondition, kdu.ReleasePending, "revision 2", "pending-upgrade", "force_unlock")
	f.ReadyLoadBalancer()
	require.NoError(t, outcome())
}

func TestRollbackByHelmDuringAnUpgradeIsNotUndone(t *testing.T) {
	f := NewFixture(t)
	f.Install(f.ChartOf(ConfigMap), Set("value=old"))
	gated := Chart(f.ChartOf(ConfigMap,
		strings.Replace(LoadBalancer, "name: gate", "name: gate, annotations: {helm.sh/resource-policy: keep}", 1)))
	outcome := InBackground(func() error { return ErrOf(f.TryUpgrade(gated, Set("value=new"))) })
	f.AwaitLoadBalancer()
	f.Helm3().Run("rollback", "1")
	f.ReadyLoadBalancer()
	f.RequireError(outcome(), codes.Aborted, kdu.ReleaseChanged, "revision 3")
	require.Equal(t, "1 superseded, 2 failed, 3 deployed", f.History())
	require.Equal(t, "old", f.ConfigMap("config")["value"])
	require.EqualValues(t, 3, f.Instances()[0].GetRevision())
}

// An uninstall that reads the history just before an upgrade writes its revision sees only the earlier revision, and changes only that.
func TestUpgradeFailsIfAnUninstallHasTakenTheEarlierRevision(t *testing.T) {
	for name, uninstall := range map[string]func(secrets typedcorev1.SecretInterface, ctx context.Context, name string) error{
		"begun": func(secrets typedcorev1.SecretInterface, ctx context.Context, name string) error {
			patch := []byte(`{"metadata": {"labels": {"status": "uninstalling"}}}`)
			return ErrOf(secrets.Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{}))
		},
		"ended": func(secrets typedcorev1.SecretInterface, ctx context.Context, name string) error {
			return secrets.Delete(ctx, name, metav1.DeleteOptions{})
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := NewFixture(t)
			f.Install(f.ChartOf(ConfigMap))
			gated := Chart(f.ChartOf(ConfigMap, LoadBalancer))
			outcome := InBackground(func() error { return ErrOf(f.TryUpgrade(gated)) })
			f.AwaitLoadBalancer()
			require.NoError(t, uninstall(Env.Cluster.Client.CoreV1().Secrets(f.Namespace), f.Ctx, "sh.helm.release.v1."+f.Release+".v1"))
			f.ReadyLoadBalancer()
			f.RequireError(outcome(), codes.Aborted, kdu.ReleaseChanged, "revision 1")
			require.Contains(t, f.History(), "2 failed")
			require.Equal(t, kdumgrv1.InstanceState_INSTANCE_STATE_FAILED, f.Instances()[0].GetState())
		})
	}
}

func TestCorruptRecordIsNamed(t *testing.T) {
	f := NewFixture(t)
	f.Install(f.ChartOf(ConfigMap))
	f.Upgrade()
	f.Patch("Secret", RecordPrefix+"nf.v1", "stringData: {release: rubbish}")
	f.Upgrade()
	f.Patch("Secret", RecordPrefix+"nf.v3", "stringData: {release: rubbish}")
	for _, err := range []error{ErrOf(f.TryStatus()), ErrOf(f.TryUpgrade()), ErrOf(f.TryUninstall())} {
		f.RequireError(err, codes.FailedPrecondition, kdu.ReleaseCorrupt, RecordPrefix+"nf.v3")
	}
}

func TestMalformedListOfAFailedRevisionBlocksNoLaterOne(t *testing.T) {
	f := NewFixture(t)
	archive := f.ChartOf(ConfigMap, strings.Replace(Deployment, "name: main, image",
		"name: main, ports: {{ toJson .Values.ports }}, env: {{ toJson .Values.env }}, image", 1))
	f.Install(archive, Values("{value: old, env: [{name: PASSWORD, value: hunter2}]}"))
	for _, typo := range []string{"ports: [{name: sbi, port: 80}]", "env: [A=b]", "env: [{value: hunter2}]", "env: {A: b}"} {
		failure := f.RequireError(ErrOf(f.TryUpgrade(Values(typo), Set("value=new"))),
			codes.InvalidArgument, kdu.InvalidObject, "The upgrade was undone")
		require.NotContains(t, failure.Message, "hunter2")
		require.Error(t, ErrOf(f.TryUpgrade(Values(typo), KeepOnFailure)))
		f.Upgrade(Values("ports: [{containerPort: 80}]"))
		f.Upgrade(Values("ports: null"))
	}
}

func TestUpgradeRestoresAnEmptyText(t *testing.T) {
	f := NewFixture(t)
	f.Install(f.ChartOf(`{apiVersion: v1, kind: Service, metadata: {name: a}, spec: {ports: [{port: 80, name: ""}]}}`))
	f.Patch("Service", "a", "spec: {ports: [{port: 80, name: edited}]}")
	f.Upgrade()
	require.NotContains(t, f.Field("Service", "a", "spec", "ports"), "edited")
}

func TestTrimmingForgetsNoLeftover(t *testing.T) {
	f := NewFixture(t)
	short := func(r *kdumgrv1.UpgradeRequest) { r.Options.MaxHistory = new(int32(2)) }
	f.Install(f.CaseChart("failed-upgrade-leftovers"))
	require.Error(t, ErrOf(f.TryUpgrade(Set("broken=true"), KeepOnFailure, short)))
	require.Error(t, ErrOf(f.TryUpgrade(Chart(f.ChartOf("{apiVersion: v1, kind: Secret, metadata: {name: Invalid}}")), KeepOnFailure,
		short)))
	f.Upgrade(short)
	require.Nil(t, f.Get("ConfigMap", "pcf-trial"))
	require.Equal(t, "3 failed, 4 deployed", f.History())
}

func TestUpgradeFromHelmsRecordSaysWhatThatMayLack(t *testing.T) {
	f := NewFixture(t)
	f.Helm3().Install(f.ChartOf(ConfigMap))
	require.Contains(t, f.Upgrade(Set("value=1")).GetOperation().GetWarnings()[0], "subchart")
	require.Equal(t, "1", f.ConfigMap("config")["value"])
}
