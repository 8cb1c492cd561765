package e2e

import (
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

const definitions = "CustomResourceDefinition.apiextensions.k8s.io"

func TestLayersApplyInOrder(t *testing.T) {
	s := newSite(t)
	archive := s.pack(files{
		"values.yaml":      "{dropped: 1, kept: 1}",
		"templates/a.yaml": `{apiVersion: v1, kind: ConfigMap, metadata: {name: config}, data: {all: {{ toJson .Values | quote }}}}`,
	})
	s.install(archive,
		set("a=1,b=1,list[1]=x"),
		values("{b: 2, dropped: null}"),
		layer(&kdumgrv1.ValuesLayer{Source: &kdumgrv1.ValuesLayer_SetString{SetString: "text=1"}}),
		layer(&kdumgrv1.ValuesLayer{Source: &kdumgrv1.ValuesLayer_SetJson{SetJson: `json={"x":[1,"y"]}`}}),
		layer(&kdumgrv1.ValuesLayer{Source: &kdumgrv1.ValuesLayer_SetLiteral{SetLiteral: `literal={a,b=\c}`}}),
		layer(&kdumgrv1.ValuesLayer{Source: &kdumgrv1.ValuesLayer_SetList{SetList: &kdumgrv1.SetList{Key: "json.items", Items: []string{"a,b", "1"}}}}),
	)
	require.JSONEq(t, `{"a":1,"b":2,"kept":1,"list":[null,"x"],"text":"1","json":{"x":[1,"y"],"items":["a,b","1"]},"literal":"{a,b=\\c}"}`, s.config("config")["all"])

	s.upgrade(set("kept=2,extra=3"), policy(kdumgrv1.ValuesPolicy_VALUES_POLICY_REPLACE))
	require.JSONEq(t, `{"dropped":1,"kept":2,"extra":3}`, s.config("config")["all"])
	s.upgrade(set("kept=null,extra=null"))
	require.JSONEq(t, `{"dropped":1}`, s.config("config")["all"])
	s.upgrade()
	require.JSONEq(t, `{"dropped":1}`, s.config("config")["all"])
}

func TestUpgradePatchesThreeWay(t *testing.T) {
	s := newSite(t)
	archive := s.chartOf(deployment+`
      {{- if .Values.extra }}
      volumes: [{name: extra, emptyDir: {}}]
      {{- end }}`, `
apiVersion: v1
kind: Secret
metadata: {name: keys}
stringData: {ki: one, {{ if .Values.extra }}opc: two{{ end }}}`)
	s.install(archive, set("extra=true"))
	_, err := s.kind("Deployment.apps").Patch(s.ctx, "main", types.StrategicMergePatchType,
		[]byte(`{"spec":{"replicas":2,"template":{"spec":{"containers":[{"name":"main","image":"edited"},{"name":"sidecar","image":"injected"}]}}}}`), metav1.PatchOptions{})
	require.NoError(t, err)

	s.upgrade(set("extra=false"))
	live, err := lab.cluster.Client.AppsV1().Deployments(s.namespace).Get(s.ctx, "main", metav1.GetOptions{})
	require.NoError(t, err)
	require.EqualValues(t, 2, *live.Spec.Replicas, "what the chart does not set stays")
	require.Equal(t, "injected", live.Spec.Template.Spec.Containers[1].Image)
	require.Equal(t, "registry.invalid/nf:1", live.Spec.Template.Spec.Containers[0].Image, "what it sets is restored")
	require.Empty(t, live.Spec.Template.Spec.Volumes, "what it no longer sets goes")
	require.Equal(t, "map[ki:b25l]", s.field("Secret", "keys", "data"))

	s.delete("Secret", "keys")
	s.upgrade()
	require.Equal(t, "one", s.secret("keys", "ki"))
}

func TestObjectThatAnotherReleaseTookIsNotDeleted(t *testing.T) {
	s := newSite(t)
	secret := `{apiVersion: v1, kind: Secret, metadata: {name: taken}}`
	s.install(s.chartOf(configMap, secret))
	for kind, name := range map[string]string{"ConfigMap": "config", "Secret": "taken"} {
		s.patch(kind, name, "metadata: {annotations: {meta.helm.sh/release-name: other}}")
	}
	s.refused(errOf(s.tryUpgrade()), codes.FailedPrecondition, kdu.ObjectNotOwned, "config", "taken")

	s.patch("ConfigMap", "config", "metadata: {annotations: null}")
	require.Contains(t, s.upgrade(chart(s.chartOf(configMap))).GetOperation().GetWarnings()[0], "Secret "+s.namespace+"/taken stays")
	require.Equal(t, "nf", s.field("ConfigMap", "config", "metadata", "annotations", "meta.helm.sh/release-name"), "a stripped owner is put back")
	s.patch("ConfigMap", "config", "metadata: {annotations: {meta.helm.sh/release-name: other}}")
	s.uninstall()
	require.NotNil(t, s.get("ConfigMap", "config"))
	require.NotNil(t, s.get("Secret", "taken"))
}

func TestNetworkAttachmentsGoAheadOfWorkloads(t *testing.T) {
	s := newSite(t)
	recorder := s.newRecorder()
	s.create()
	s.register(recorder.kubeconfig).install(s.chartOf(deployment, `{apiVersion: k8s.cni.cncf.io/v1, kind: NetworkAttachmentDefinition, metadata: {name: n2}}`, configMap))
	require.Equal(t, []string{"POST configmaps/config", "POST network-attachment-definitions/n2", "POST deployments/main"}, recorder.takeObjectWrites())
}

func TestObjectsOfOneKindAreWrittenConcurrently(t *testing.T) {
	s := newSite(t)
	// No create is forwarded until all five have arrived.
	var arrived sync.WaitGroup
	arrived.Add(5)
	s = s.register(s.behind(func(forward http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodPost && strings.HasSuffix(r.URL.Path, "/configmaps") {
				arrived.Done()
				arrived.Wait()
			}
			forward.ServeHTTP(w, r)
		})
	}))
	s.install(s.chartOf("{{ range until 5 }}\n---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: c{{ . }}}}\n{{ end }}"))
	require.Len(t, s.status().GetResources(), 5)
}

func TestCRDsAreCreatedOnceAndNeverDeleted(t *testing.T) {
	s := newSite(t)
	name := "widgets." + s.group()
	archive := s.pack(files{"crds/widget.yaml": crd(s.group()), "templates/widget.yaml": `
{{- if .Capabilities.APIVersions.Has "` + s.group() + `/v1/Widget" }}
{apiVersion: ` + s.group() + `/v1, kind: Widget, metadata: {name: w}, spec: {others: {{ len (lookup "` + s.group() + `/v1" "Widget" "" "x") }}}}
{{- end }}`})
	s.install(archive, func(r *kdumgrv1.UpgradeRequest) { r.Options.Crds = kdumgrv1.CRDPolicy_CRD_POLICY_SKIP })
	require.Nil(t, s.get(definitions, name))
	require.Empty(t, s.status().GetResources())

	s.upgrade()
	require.NotNil(t, s.get("Widget."+s.group(), "w"))
	uid := s.field(definitions, name, "metadata", "uid")
	s.upgrade()
	s.uninstall()
	require.Nil(t, s.get("Widget."+s.group(), "w"))
	require.Equal(t, uid, s.field(definitions, name, "metadata", "uid"))
}

func TestReleaseWhoseKindIsGoneCanBeReadAndRemoved(t *testing.T) {
	s := newSite(t)
	s.install(s.pack(files{"crds/widget.yaml": crd(s.group()), "templates/w.yaml": `{apiVersion: ` + s.group() + `/v1, kind: Widget, metadata: {name: w}}`}))
	s.delete(definitions, "widgets."+s.group())
	s.eventually("the kind is gone", func() bool { return strings.Contains(s.status().GetResources()[0].GetMessage(), "no longer serves") })
	require.False(t, s.status().GetReady())
	s.uninstall()
	require.Empty(t, s.history())
}

func TestNamespaceIsCreatedAndLabelled(t *testing.T) {
	s := newSite(t)
	archive := s.chartOf(configMap)
	labelled := func(key string) arg {
		return func(r *kdumgrv1.UpgradeRequest) { r.NamespaceLabels = map[string]string{key: "yes"} }
	}
	err := errOf(s.tryInstall(archive, func(r *kdumgrv1.UpgradeRequest) { r.Options.SkipCreateNamespace = true }))
	s.refused(err, codes.NotFound, kdu.NamespaceNotFound, s.namespace)
	s.install(archive, labelled("first"))
	s.upgrade(labelled("second"))
	require.Equal(t, map[string]string{"first": "yes", "second": "yes", "name": s.namespace, "kubernetes.io/metadata.name": s.namespace},
		s.get("Namespace", s.namespace).GetLabels())
}

func TestChartMayHoldItsOwnNamespace(t *testing.T) {
	s := newSite(t)
	s.install(s.chartOf(configMap, `{apiVersion: v1, kind: Namespace, metadata: {name: "{{ .Release.Namespace }}"}}`))
	s.upgrade()
	s.uninstall()
	require.Nil(t, s.get("Namespace", s.namespace))
	require.Empty(t, s.instances())
}

func TestHistoryIsTrimmed(t *testing.T) {
	s := newSite(t)
	keep := func(n int32) arg { return func(r *kdumgrv1.UpgradeRequest) { r.Options.MaxHistory = &n } }
	s.install(s.chartOf(configMap, job("helm.sh/hook: '{{ .Values.event | default \"test\" }}'")))
	for range 10 {
		s.upgrade()
	}
	require.Regexp(t, `^2 superseded, .*, 11 deployed$`, s.history())
	s.upgrade(keep(0))
	require.Regexp(t, `^2 superseded, .*, 12 deployed$`, s.history())
	for range 2 {
		require.Error(t, errOf(s.tryUpgrade(keep(2), set("event=pre-upgrade,tag=fails"))))
	}
	require.Equal(t, "12 deployed, 14 failed", s.history())
}

func TestDescriptionAndNotes(t *testing.T) {
	s := newSite(t)
	archive := s.pack(files{
		"templates/NOTES.txt":   "parent",
		"charts/upf/Chart.yaml": "{apiVersion: v2, name: upf, version: 1.0.0}", "charts/upf/templates/NOTES.txt": "child",
	})
	require.Equal(t, "Install complete", s.install(archive).GetInstance().GetDescription())
	require.Equal(t, "parent", s.status().GetNotes())
	s.upgrade(func(r *kdumgrv1.UpgradeRequest) { r.Options.Description, r.Options.SubchartNotes = "change 4711", true })
	require.Equal(t, "parent\nchild", s.status().GetNotes())
	require.Contains(t, s.helm3().run("history"), "change 4711")
}

func TestUpgradeWithoutAChartNeverLosesSubcharts(t *testing.T) {
	s := newSite(t)
	archive := s.pack(files{"charts/upf/Chart.yaml": "{apiVersion: v2, name: upf, version: 1.0.0}", "charts/upf/templates/a.yaml": configMap})
	s.install(archive)
	s.upgrade(set("upf.value=2"))
	require.Equal(t, "2", s.config("config")["value"])

	// The number is that of a revision of ours, and the revision is not.
	s.helm3().run("uninstall")
	s.helm3().install(archive)
	s.helm3().upgrade(archive)
	s.refused(errOf(s.tryUpgrade()), codes.FailedPrecondition, kdu.ChartNotKept, "send test 1.0.0")
	s.upgrade(chart(archive))
	s.upgrade(set("upf.value=4"))
	require.Equal(t, "4", s.config("config")["value"])
}

func TestNameIsGeneratedAndNamespaceMayBeLeftOut(t *testing.T) {
	s := newSite(t).register(string(lab.cluster.Kubeconfig))
	archive := s.pack(files{"Chart.yaml": "{apiVersion: v2, name: 5G_Core, version: 1.0.0}"})
	s.name = s.named("").install(archive).GetInstance().GetName()
	require.Regexp(t, `^a5g-core-\d{10}$`, s.name)
	anywhere := s.in("")
	require.Equal(t, s.namespace, anywhere.upgrade().GetInstance().GetNamespace())

	require.Equal(t, "default", anywhere.install(archive).GetInstance().GetNamespace())
	for _, err := range []error{errOf(anywhere.tryStatus()), errOf(anywhere.tryUpgrade()), errOf(anywhere.tryUninstall())} {
		s.refused(err, codes.InvalidArgument, kdu.InvalidArgument, "default", s.namespace)
	}
	s.in("default").uninstall()
	anywhere.uninstall()
	require.Empty(t, s.history())
}

func TestUninstallOfWhatIsAbsentSucceeds(t *testing.T) {
	s := newSite(t)
	s.name = s.namespace
	require.Equal(t, kdumgrv1.InstanceState_INSTANCE_STATE_UNINSTALLED, s.uninstall().GetInstance().GetState())
	s.in("").uninstall()
	s.refused(errOf(s.tryStatus()), codes.NotFound, kdu.InstanceNotFound)
	s.refused(errOf(s.tryUpgrade()), codes.NotFound, kdu.InstanceNotFound)

	s.helm3().install(s.chartOf(configMap))
	s.refused(errOf(s.in("").tryUninstall()), codes.InvalidArgument, kdu.InvalidArgument, "namespace", s.namespace)
	s.upgrade()
	s.helm3().run("uninstall")
	s.in("").uninstall()
	require.Empty(t, s.instances(), "the record of a release that Helm removed goes too")
}

func TestInstallOverKeptHistoryContinuesItsNumbering(t *testing.T) {
	s := newSite(t)
	archive := s.chartOf(deployment)
	s.install(archive)
	s.helm3().run("uninstall", "--keep-history")
	require.False(t, s.status().GetReady())
	s.refused(errOf(s.tryUpgrade()), codes.FailedPrecondition, kdu.ReleaseUninstalled)
	require.Error(t, errOf(s.tryInstall(archive, set("tag=missing"), stuckAfter(time.Second))))
	require.Equal(t, "1 uninstalled", s.history())
	s.install(archive)
	require.Equal(t, "1 superseded, 2 deployed", s.history())
}

func TestInstallWaitsForItsOwnObjectThatIsStillBeingDeleted(t *testing.T) {
	s := newSite(t)
	archive := s.chartOf(configMap)
	s.install(archive)
	s.patch("ConfigMap", "config", "metadata: {finalizers: [example.com/hold]}")
	s.uninstall(skipWait)
	outcome := inBackground(func() error { return errOf(s.tryInstall(archive, set("value=new"))) })
	s.eventually("the install has begun", func() bool { return s.history() == "1 pending-install" })
	s.patch("ConfigMap", "config", "metadata: {finalizers: null}")
	require.NoError(t, outcome())
	require.Equal(t, "new", s.config("config")["value"])
}

func TestPendingRevisionOfHelmsIsLeftAlone(t *testing.T) {
	s := newSite(t)
	s.install(s.chartOf(configMap))
	h, gated := s.helm3(), s.file("chart.tgz", s.chartOf(loadBalancer))
	outcome := inBackground(func() error { return errOf(h.try("upgrade", gated, "--wait")) })
	s.awaitGate()
	s.refused(errOf(s.tryUpgrade()), codes.FailedPrecondition, kdu.ReleasePending, "revision 2", "pending-upgrade", "force_unlock")
	s.openGate()
	require.NoError(t, outcome())
}

func TestRollbackByHelmDuringAnUpgradeIsNotUndone(t *testing.T) {
	s := newSite(t)
	s.install(s.chartOf(configMap), set("value=old"))
	gated := chart(s.chartOf(configMap, strings.Replace(loadBalancer, "name: gate", "name: gate, annotations: {helm.sh/resource-policy: keep}", 1)))
	outcome := inBackground(func() error { return errOf(s.tryUpgrade(gated, set("value=new"))) })
	s.awaitGate()
	s.helm3().run("rollback", "1")
	s.openGate()
	s.refused(outcome(), codes.Aborted, kdu.ReleaseChanged, "revision 3")
	require.Equal(t, "1 superseded, 2 failed, 3 deployed", s.history())
	require.Equal(t, "old", s.config("config")["value"])
	require.EqualValues(t, 3, s.instances()[0].GetRevision())
}

func TestCorruptRecordIsNamed(t *testing.T) {
	s := newSite(t)
	s.install(s.chartOf(configMap))
	s.upgrade()
	s.patch("Secret", recordPrefix+"nf.v1", "stringData: {release: rubbish}")
	s.upgrade()
	s.patch("Secret", recordPrefix+"nf.v3", "stringData: {release: rubbish}")
	for _, err := range []error{errOf(s.tryStatus()), errOf(s.tryUpgrade()), errOf(s.tryUninstall())} {
		s.refused(err, codes.FailedPrecondition, kdu.ReleaseCorrupt, recordPrefix+"nf.v3")
	}
}

func TestMalformedListOfAFailedRevisionBlocksNoLaterOne(t *testing.T) {
	s := newSite(t)
	archive := s.chartOf(configMap, strings.Replace(deployment, "name: main, image", "name: main, ports: {{ toJson .Values.ports }}, env: {{ toJson .Values.env }}, image", 1))
	s.install(archive, values("{value: old, env: [{name: PASSWORD, value: hunter2}]}"))
	for _, typo := range []string{"ports: [{name: sbi, port: 80}]", "env: [A=b]", "env: [{value: hunter2}]", "env: {A: b}"} {
		told := s.refused(errOf(s.tryUpgrade(values(typo), set("value=new"))), codes.InvalidArgument, kdu.InvalidObject, "The upgrade was undone")
		require.NotContains(t, told.message, "hunter2")
		require.Error(t, errOf(s.tryUpgrade(values(typo), keepOnFailure)))
		s.upgrade(values("ports: [{containerPort: 80}]"))
		s.upgrade(values("ports: null"))
	}
}

func TestUpgradeRestoresAnEmptyText(t *testing.T) {
	s := newSite(t)
	s.install(s.chartOf(`{apiVersion: v1, kind: Service, metadata: {name: a}, spec: {ports: [{port: 80, name: ""}]}}`))
	s.patch("Service", "a", "spec: {ports: [{port: 80, name: edited}]}")
	s.upgrade()
	require.NotContains(t, s.field("Service", "a", "spec", "ports"), "edited")
}

func TestTrimmingForgetsNoLeftover(t *testing.T) {
	s := newSite(t)
	short := func(r *kdumgrv1.UpgradeRequest) { r.Options.MaxHistory = new(int32(2)) }
	s.install(s.caseChart("failed-upgrade-leftovers"))
	require.Error(t, errOf(s.tryUpgrade(set("broken=true"), keepOnFailure, short)))
	require.Error(t, errOf(s.tryUpgrade(chart(s.chartOf("{apiVersion: v1, kind: Secret, metadata: {name: Invalid}}")), keepOnFailure, short)))
	s.upgrade(short)
	require.Nil(t, s.get("ConfigMap", "pcf-trial"))
	require.Equal(t, "3 failed, 4 deployed", s.history())
}

func TestUpgradeFromHelmsRecordSaysWhatThatMayLack(t *testing.T) {
	s := newSite(t)
	s.helm3().install(s.chartOf(configMap))
	require.Contains(t, s.upgrade(set("value=1")).GetOperation().GetWarnings()[0], "subchart")
	require.Equal(t, "1", s.config("config")["value"])
}
