package exact

import (
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
)

// recorded returns a fixture whose requests to the cluster are recorded.
func recorded(t *testing.T) (*Fixture, *Recorder) {
	t.Helper()
	f := NewFixture(t)
	recorder := f.NewRecorder()
	return f.RegisterCluster(recorder.Kubeconfig), recorder
}

// editAsOther applies a merge patch, written in YAML, as the manager "editor".
func editAsOther(f *Fixture, kind, name, patch string) {
	f.Helper()
	body, err := yaml.YAMLToJSON([]byte(patch))
	require.NoError(f, err)
	_, err = f.Resource(kind).Patch(f.Ctx, name, types.MergePatchType, body, metav1.PatchOptions{FieldManager: "editor"})
	require.NoError(f, err)
}

func TestServerSideWritesEachChangedObjectOnce(t *testing.T) {
	f, recorder := recorded(t)
	f.Create()
	archive := f.ChartOf(ConfigMap, ScaledDeployment("main", "0"),
		`{apiVersion: v1, kind: Secret, metadata: {name: db}, stringData: {{ toJson .Values.secret }} }`)
	installed := f.Install(archive, ServerSide, Set("secret.a=1a,secret.b=2b"), SkipWait)
	require.Equal(t, kdumgrv1.ApplyMethod_APPLY_METHOD_SERVER_SIDE, installed.GetInstance().GetApplyMethod())
	require.ElementsMatch(t, []string{"PATCH secrets/db", "PATCH configmaps/config", "PATCH deployments/main"}, recorder.TakeObjectWrites())

	require.Empty(t, f.Upgrade(ValidateOnly).GetChanges())
	f.Upgrade(SkipWait)
	require.Empty(t, recorder.TakeObjectWrites())

	change := Set("tag=2,secret.b=null")
	require.Equal(t, []string{"UPDATE Secret/db", "UPDATE Deployment/main"}, SummarizeChanges(f.Upgrade(change, ValidateOnly).GetChanges()))
	require.Empty(t, warningsOf(f.Upgrade(change, SkipWait)))
	require.Equal(t, []string{"PATCH secrets/db", "PATCH deployments/main"}, recorder.TakeObjectWrites())
	require.Equal(t, "map[a:MWE=]", f.Field("Secret", "db", "data"))
	requireApplied(f, deployments, "main")
}

func TestOnlyARequestForServerSideApplyFailsOnAConflict(t *testing.T) {
	f, recorder := recorded(t)
	f.Install(f.ChartOf(ConfigMap), ServerSide, Set("value=ours"))
	edit := func() { editAsOther(f, "ConfigMap", "config", "data: {value: theirs, added: stays}") }
	requireRestored := func(warnings []string) {
		t.Helper()
		requireWarning(f, warnings, "config", ".data.value", `"editor"`)
		require.Equal(t, map[string]string{"value": "ours", "added": "stays"}, f.ConfigMap("config"))
		requireApplied(f, "ConfigMap", "config")
	}

	edit()
	recorder.TakeWrites()
	parts := []string{"config", ".data.value", `"editor"`, "force_conflicts"}
	requireFailure(f, ErrOf(f.TryUpgrade(ServerSide, ValidateOnly)), kdu.FieldConflict, parts...)
	requireFailure(f, ErrOf(f.TryUpgrade(ServerSide)), kdu.FieldConflict, parts...)
	requireFailure(f, ErrOf(f.TryRollback(1, ServerSide)), kdu.FieldConflict, parts...)
	requireWarning(f, f.Upgrade(ValidateOnly).GetWarnings(), ".data.value", `"editor"`)
	require.Empty(t, recorder.TakeWrites())
	requireRestored(warningsOf(f.Upgrade()))

	edit()
	requireRestored(warningsOf(f.Upgrade(ServerSide, ForceConflicts)))

	edit()
	require.NotEmpty(t, f.Drift())
	require.NoError(t, ErrOf(f.TryHeal(nil, ServerSide)))
	require.Empty(t, f.Drift())

	edit()
	requireRestored(warningsOf(f.Upgrade(ClientSide)))
}

func TestUndoRestoresAFieldThatWasEditedDuringTheChange(t *testing.T) {
	f := NewFixture(t)
	f.Install(f.ChartOf(ConfigMap), ServerSide, Set("value=old"))
	started := f.Upgrade(Chart(f.ChartOf(ConfigMap, LoadBalancer)), Set("value=new"), ServerSide, Async)
	f.AwaitLoadBalancer()
	editAsOther(f, "ConfigMap", "config", "data: {value: theirs}")
	_, err := f.Server.CancelOperation(f.Ctx, &kdumgrv1.CancelOperationRequest{OperationId: started.GetOperation().GetId()})
	require.NoError(t, err)
	f.Eventually("the upgrade is undone", func() bool { return f.History() == "1 superseded, 2 failed, 3 deployed" })
	require.Equal(t, "old", f.ConfigMap("config")["value"])
}

func TestRepeatedKeyIsRefusedBeforeAnyWrite(t *testing.T) {
	f, recorder := recorded(t)
	const repeated = "[{name: main, env: [{name: A, value: hunter2}, {name: A}],"
	crd := strings.Replace(CRD(f.APIGroup()), "x-kubernetes-preserve-unknown-fields: true", `properties: {slices: {type: array,
      x-kubernetes-list-type: map, x-kubernetes-list-map-keys: [name], items: {type: object, required: [name], properties: {name: {type: string}}}}}`, 1)
	widget := "{apiVersion: " + f.APIGroup() + "/v1, kind: Widget, metadata: {name: w}, slices: [{name: embb}, {name: embb}]}"
	requireRefused := func(list string, documents ...string) {
		t.Helper()
		refusal := f.RequireError(ErrOf(f.TryInstall(f.ChartOf(documents...), ServerSide)), kdu.InvalidObject.Code(), kdu.InvalidObject,
			list, "apply_method")
		require.NotContains(t, refusal.Message, "hunter2")
		require.Empty(t, recorder.TakeWrites())
	}
	requireRefused(`containers[0].env repeats "A"`, ConfigMap, strings.Replace(Deployment, "[{name: main,", repeated, 1))
	requireRefused(`containers[0].env repeats "A"`, strings.Replace(Job("helm.sh/hook: post-install"), "[{name: main,", repeated, 1))
	requireRefused(`slices repeats "embb"`, crd, widget)
	f.Create(crd)
	f.Resource("Widget." + f.APIGroup())
	requireRefused(`slices repeats "embb"`, widget)
}

func TestServerSideWarnsOfUnknownFieldsUnlessStrict(t *testing.T) {
	f := NewFixture(t)
	archive := f.ChartOf(strings.Replace(ScaledDeployment("main", "0"), "[{name: main,", "[{name: main, imagePolicy: a, arg.s: b,", 1))
	requireFailure(f, ErrOf(f.TryInstall(archive, ServerSide, Strict)), kdu.InvalidObject, "unknown field", "imagePolicy")
	for _, warnings := range [][]string{warningsOf(f.Install(archive, ServerSide)), warningsOf(f.Upgrade(Set("tag=2")))} {
		require.Len(t, warnings, 2)
		requireWarning(f, warnings, "unknown field", "containers[0].imagePolicy")
	}
	require.Equal(t, "2", imageTag(f, "main"))
	requireApplied(f, deployments, "main")
}

func TestServerSideKeepsWhatOthersAdded(t *testing.T) {
	f, recorder := recorded(t)
	kind := "Widget." + f.APIGroup()
	f.Create(strings.Replace(CRD(f.APIGroup()), "x-kubernetes-preserve-unknown-fields: true", `properties: {slices: {type: array,
      x-kubernetes-list-type: map, x-kubernetes-list-map-keys: [name],
      items: {type: object, required: [name], properties: {name: {type: string}, sd: {type: string, default: none}}}}}`, 1))
	f.Resource(kind)
	f.Install(f.ChartOf(
		"{apiVersion: "+f.APIGroup()+"/v1, kind: Widget, metadata: {name: w}, slices: [{name: embb}, {name: s{{ .Values.tag }} }]}",
		strings.Replace(ScaledDeployment("main", "0"), "containers:", "nodeSelector: {zone: a}\n      containers:", 1),
	), ServerSide, Set("tag=1"), SkipWait)
	editAsOther(f, kind, "w", "slices: [{name: theirs}, {name: embb}, {name: s1}]")
	editAsOther(f, deployments, "main", "spec: {template: {spec: {nodeSelector: {disk: ssd}}}}")
	recorder.TakeWrites()

	f.Upgrade(ServerSide, SkipWait)
	require.Empty(t, recorder.TakeObjectWrites())
	require.Empty(t, warningsOf(f.Upgrade(Set("tag=2"), ServerSide, SkipWait)))
	require.Len(t, recorder.TakeObjectWrites(), 2)
	require.Equal(t, "theirs embb s2", query(f, kind, "w", "{.slices[*].name}"))
	require.Equal(t, "map[disk:ssd zone:a]", f.Field(deployments, "main", "spec", "template", "spec", "nodeSelector"))
}

func TestServerSideFindsAnItemWhoseKeyHasADefault(t *testing.T) {
	f, recorder := recorded(t)
	kind := "Widget." + f.APIGroup()
	f.Create(strings.Replace(CRD(f.APIGroup()), "x-kubernetes-preserve-unknown-fields: true", `properties: {slices: {type: array,
      x-kubernetes-list-type: map, x-kubernetes-list-map-keys: [name, sst],
      items: {type: object, required: [name], properties: {name: {type: string}, sst: {type: integer, default: 1}, sd: {type: string}}}}}`, 1))
	f.Resource(kind)
	f.Install(f.ChartOf("{apiVersion: "+f.APIGroup()+"/v1, kind: Widget, metadata: {name: w}, slices: [{name: embb, sd: ours}]}"), ServerSide)
	editAsOther(f, kind, "w", "slices: [{name: embb, sd: edited}, {name: embb, sst: 2, sd: theirs}]")
	requireFailure(f, ErrOf(f.TryUpgrade(ServerSide)), kdu.FieldConflict, `.slices[name="embb",sst=1].sd`)

	requireWarning(f, warningsOf(f.Upgrade()), `.slices[name="embb",sst=1].sd`, `"editor"`)
	require.Equal(t, "ours theirs", query(f, kind, "w", "{.slices[*].sd}"))
	recorder.TakeWrites()
	f.Upgrade()
	require.Empty(t, recorder.TakeObjectWrites())
}

func TestServerSideChangeAfterARestartKeepsThePodTemplate(t *testing.T) {
	f := NewFixture(t)
	f.Install(f.ChartOf(ScaledDeployment("amf", "{{ .Values.amf.replicaCount }}")), ServerSide, Set("amf.replicaCount=0"))
	f.Heal("Deployment/amf")
	restarted := query(f, deployments, "amf", "{.spec.template}")
	require.Contains(t, restarted, "restartedAt")
	require.NoError(t, ErrOf(f.TryScale("amf", 1, SkipWait)))
	require.Equal(t, restarted, query(f, deployments, "amf", "{.spec.template}"))
}

func TestServerSideLeavesAnAutoscalersCount(t *testing.T) {
	f := NewFixture(t)
	f.Install(f.CaseChart("hpa-takes-over"), ServerSide, SkipWait)
	f.Upgrade(Set("hpa=true,tag=2"), ServerSide, SkipWait)
	require.Equal(t, []string{"5", "2"}, []string{replicas(f, "amf"), imageTag(f, "amf")})

	editAsOther(f, deployments, "amf", "spec: {replicas: 3}")
	f.Upgrade(Set("tag=3"), ServerSide, SkipWait)
	require.Equal(t, "3", replicas(f, "amf"))
	f.Upgrade(Set("hpa=false"), ServerSide, SkipWait)
	require.Equal(t, "5", replicas(f, "amf"))
}

func TestServerSideCreateDoesNotOverwriteAnObjectThatHasAppeared(t *testing.T) {
	f := NewFixture(t)
	reached, created := make(chan struct{}), make(chan struct{})
	var once sync.Once
	proxied := f.RegisterCluster(f.Proxy(func(forward http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodPatch {
				once.Do(func() { close(reached) })
				<-created
			}
			forward.ServeHTTP(w, r)
		})
	}))
	archive := f.ChartOf(ConfigMap)
	installed := InBackground(func() error { return ErrOf(proxied.TryInstall(archive, ServerSide, Set("value=ours"))) })
	<-reached
	f.Create(`{apiVersion: v1, kind: ConfigMap, metadata: {name: config}, data: {value: theirs}}`)
	close(created)
	requireFailure(f, installed(), kdu.ObjectNotOwned, "config")
	require.Equal(t, "theirs", f.ConfigMap("config")["value"])
}
