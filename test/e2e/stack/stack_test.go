package stack

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
	"github.com/kdumgr/kdumgr/test/sandbox"
)

func getStack(f *Fixture) *kdumgrv1.Stack {
	f.Helper()
	resp, err := f.Server.GetStack(f.Ctx, &kdumgrv1.GetStackRequest{ClusterId: f.ClusterID, Name: f.Release})
	require.NoError(f, err)
	return resp.GetStack()
}

func TestAppStartsAsSoonAsItsOwnDependenciesAreReady(t *testing.T) {
	f := NewStackFixture(t)
	gate := Chart(f.ChartOf(LoadBalancer))
	req := f.StackRequest(f.App("slow", nil, gate), f.App("a", nil), f.App("b", After("a")), f.App("held", After("b"), gate),
		f.App("queued", After("b")),
		f.App("last", After("slow"), FromApp(&kdumgrv1.FromApp{Key: "value", App: "slow", External: true})))
	req.MaxParallel, req.Async = 2, true
	id := f.ApplyStack(req).GetOperation().GetId()
	f.OfApp("held").AwaitLoadBalancer()
	require.Equal(t, "slow running, a installed, b installed, held running, queued pending, last pending", Outcomes(getStack(f)))
	f.RequireError(f.TryApplyStack(req), codes.Aborted, kdu.Busy, `stack "`+f.Release+`"`)
	f.OfApp("slow").AwaitLoadBalancer()
	f.OfApp("slow").ReadyLoadBalancer()
	f.OfApp("held").ReadyLoadBalancer()
	f.AwaitSuccess(id)
	require.Equal(t, "gate.invalid", f.OfApp("last").ConfigMap("config")["value"])
	require.Equal(t, f.ClusterID+"/"+f.Release, f.OfApp("last").Status().GetInstance().GetStack())
	require.Equal(t, id, f.Operation(getStack(f).GetApps()[1].GetOperationId()).GetParentId())
}

func TestApplyAgainChangesOnlyWhatDiffers(t *testing.T) {
	f := NewStackFixture(t)
	recorder := f.NewRecorder()
	f = f.RegisterCluster(recorder.Kubeconfig)
	db := Chart(f.ChartOf(`{apiVersion: v1, kind: Secret, metadata: {name: random}, stringData: {a: "{{ randAlphaNum 9 }}"}}`,
		`{apiVersion: v1, kind: Service, metadata: {name: db}, spec: {ports: [{name: sql, port: {{ .Values.port }}}]}}`))
	client := f.App("client", After("db"), FromApp(&kdumgrv1.FromApp{Key: "value", App: "db", Port: "sql"}))
	req := f.StackRequest(f.App("db", nil, db, Set("port=5432,x=1")), client, f.App("other", nil, Set("value=kept")))
	req.RegistryCredentials = f.Request([]Option{PullSecret("pull", "first")}).GetRegistryCredentials()
	f.ApplyStack(req)
	require.Equal(t, "5432", f.OfApp("client").ConfigMap("config")["value"])
	recorder.TakeWrites()

	req.Apps[0] = f.App("db", nil, db, Values("{x: 1, port: 1}"), Values("port: 5432"))
	require.Equal(t, "db unchanged, client unchanged, other unchanged", Outcomes(f.ApplyStack(req).GetStack()))
	require.Empty(t, recorder.TakeWrites())
	req.RegistryCredentials[0].Password = "second"
	for _, req.ValidateOnly = range []bool{true, false} {
		require.Equal(t, "db upgraded, client upgraded, other upgraded", Outcomes(f.ApplyStack(req).GetStack()))
	}
	require.Equal(t, []string{"PUT secrets/pull", "PUT secrets/pull", "PUT secrets/pull"}, recorder.TakeWrites())

	req.Apps[0] = f.App("db", nil, db, Set("port=6432"))
	require.Equal(t, "db upgraded, client upgraded, other unchanged", Outcomes(f.ApplyStack(req).GetStack()))
	require.Equal(t, "6432", f.OfApp("client").ConfigMap("config")["value"])
	req.Apps[2] = f.App("other", nil, PostRender(&kdumgrv1.PostRender{Labels: map[string]string{"a": "b"}}))
	require.Equal(t, "db unchanged, client unchanged, other upgraded", Outcomes(f.ApplyStack(req).GetStack()))
	require.Empty(t, f.OfApp("other").ConfigMap("config")["value"])
	f.OfApp("other").Delete("ConfigMap", "config")
	f.RequireError(f.TryApplyStack(req), codes.FailedPrecondition, kdu.AppFailed, "other failed", "call Heal")
	f.OfApp("other").Heal()

	req.Apps = req.GetApps()[2:]
	require.Equal(t, "other unchanged, db kept, client kept", Outcomes(f.ApplyStack(req).GetStack()))
	recorder.TakeWrites()
	req.Prune = true
	require.Equal(t, "other unchanged, db removed, client removed", Outcomes(f.ApplyStack(req).GetStack()))
	require.Regexp(t, "DELETE configmaps/config.*DELETE services/db", fmt.Sprint(recorder.TakeWrites()))
	require.Equal(t, "other unchanged", Outcomes(getStack(f)))
	require.Nil(t, f.Get("Namespace", f.OfApp("db").Namespace))
	require.NotNil(t, f.Get("Namespace", f.Namespace))
}

func TestInitRunsAgainOnlyWhenItHasChanged(t *testing.T) {
	f := NewStackFixture(t)
	const pod = `{apiVersion: v1, kind: Pod, metadata: {name: init, labels: {region: "{{ .Values.env.OS_REGION }}"}}, ` +
		`spec: {restartPolicy: Never, ` + Containers + `}}`
	req := f.StackRequest(f.App("a", nil))
	req.Init = &kdumgrv1.Init{
		Chart: &kdumgrv1.Chart{Files: Files{"pod.yaml": pod, "job.yaml": Job(""),
			"hook.yaml": strings.Replace(Job("helm.sh/hook: pre-install"), "task", "hook", 1)}},
		Env: map[string]string{"OS_REGION": "north", "OS_PASSWORD": "a,b=\"hunter2\"\n"}, Values: Layers(Set("tag=1")),
	}
	require.Equal(t, "init installed, a installed", Outcomes(f.ApplyStack(req).GetStack()))
	require.Equal(t, "Succeeded north", f.Field("Pod", "init", "status", "phase")+" "+f.Get("Pod", "init").GetLabels()["region"])
	require.Contains(t, f.Field("Pod", "init", "spec", "containers"), "envFrom:[map[secretRef:map[name:"+f.Release+"-init-env]]]")
	require.Contains(t, f.Field("Job.batch", "hook", "spec", "template"), f.Release+"-init-env-for-hooks")
	require.Equal(t, req.GetInit().GetEnv()["OS_PASSWORD"], f.Secret(f.Release+"-init-env", "OS_PASSWORD"))
	require.NotContains(t, f.Named(f.Release+"-init").GetValues(&kdumgrv1.GetValuesRequest{}), "hunter2")
	stack := getStack(f)
	require.Less(t, f.Operation(stack.GetInit().GetOperationId()).GetEndTime().AsTime(),
		f.Operation(stack.GetApps()[0].GetOperationId()).GetCreateTime().AsTime())

	uids := func() []string {
		return []string{string(f.Get("Pod", "init").GetUID()), string(f.Get("Job.batch", "task").GetUID())}
	}
	first := uids()
	req.Apps = append(req.Apps, f.App("b", nil))
	require.Equal(t, "init unchanged, a unchanged, b installed", Outcomes(f.ApplyStack(req).GetStack()))
	require.Equal(t, first, uids())
	req.Init.Env["OS_PASSWORD"] = "another"
	require.Equal(t, "init upgraded, a unchanged, b unchanged", Outcomes(f.ApplyStack(req).GetStack()))
	require.NotContains(t, uids(), first[0])
	require.NotContains(t, uids(), first[1])
	f.Delete("Pod", "init")
	f.Eventually("the pod is gone", func() bool { return f.Get("Pod", "init") == nil })
	require.Equal(t, "init unchanged, a unchanged, b unchanged", Outcomes(f.ApplyStack(req).GetStack()))

	req.Init.Values, req.Options.SkipWait = Layers(Set("tag=fails")), true
	f.RequireError(f.TryApplyStack(req),
		codes.FailedPrecondition, kdu.AppFailed, "-init failed", "the database refused the schema", "Skipped: a, b")
	req.Init.Chart.Files["pod.yaml"] = strings.Replace(pod, "restartPolicy: Never, ", "", 1)
	f.RequireError(f.TryApplyStack(req), codes.FailedPrecondition, kdu.AppFailed, "would never complete")
}

func TestFailedAppStopsOnlyItsDependants(t *testing.T) {
	f := NewStackFixture(t)
	broken := Set("broken=true")
	req := f.StackRequest(f.App("a", nil, broken), f.App("b", After("a")), f.App("c", After("b")), f.App("d", nil),
		f.App("e", nil, broken), f.App("f", nil))
	req.MaxParallel, req.MaxFailures = 1, 2
	failure := f.RequireError(f.TryApplyStack(req),
		codes.FailedPrecondition, kdu.AppFailed, "a failed", "The install was undone", "Skipped: b, c, f")
	stack := getStack(f)
	require.Equal(t, "a failed, b skipped, c skipped, d installed, e failed, f skipped", Outcomes(stack))
	require.Equal(t, string(kdu.InvalidObject), stack.GetApps()[0].GetError().GetReason())
	require.Contains(t, stack.GetApps()[2].GetError().GetMessage(), `follow "b"`)
	require.Contains(t, stack.GetApps()[5].GetError().GetMessage(), "max_failures")
	RequireProtosEqual(t, stack.GetApps(), f.Operation(failure.OperationID).GetApps())
	require.Empty(t, f.OfApp("a").History())
	listed, err := f.Server.ListStacks(f.Ctx,
		&kdumgrv1.ListStacksRequest{ClusterId: f.ClusterID, State: kdumgrv1.StackState_STACK_STATE_FAILED})
	require.NoError(t, err)
	require.True(t, slices.ContainsFunc(listed.GetStacks(), func(other *kdumgrv1.Stack) bool { return proto.Equal(stack, other) }))

	req.Apps[0], req.Apps[4] = f.App("a", nil), f.App("e", nil)
	require.Equal(t, "a installed, b installed, c installed, d unchanged, e installed, f installed", Outcomes(f.ApplyStack(req).GetStack()))
}

func TestCancelStopsAStacksChildren(t *testing.T) {
	f := NewStackFixture(t)
	req := f.StackRequest(f.App("a", nil), f.App("held", After("a"), Chart(f.ChartOf(LoadBalancer))), f.App("later", After("held")))
	req.Async = true
	id := f.ApplyStack(req).GetOperation().GetId()
	f.OfApp("held").AwaitLoadBalancer()
	f.Cancel(id, false)
	require.Equal(t, kdumgrv1.OperationState_OPERATION_STATE_CANCELLED, f.AwaitEnd(id).GetState())
	require.Equal(t, "a installed, held cancelled, later skipped", Outcomes(getStack(f)))
	require.Empty(t, f.OfApp("held").History())
}

func TestDeleteStackSparesWhatIsNotItsOwn(t *testing.T) {
	f := NewStackFixture(t)
	recorder := f.NewRecorder()
	f = f.RegisterCluster(recorder.Kubeconfig)
	f.OfApp("found").Create()
	named := func(name string, dependencies ...string) *kdumgrv1.App {
		return f.App(name, dependencies, Chart(f.ChartOf(`{apiVersion: v1, kind: ConfigMap, metadata: {name: `+name+`}}`)))
	}
	req := f.StackRequest(named("found"), named("shared", "found"), named("used", "shared"), named("own", "used"), named("taken"))
	req.Init = &kdumgrv1.Init{Chart: named("init").GetChart()}
	f.ApplyStack(req)
	f.OfApp("shared").Named("guest").Helm3().Install(f.Pack(nil))
	f.OfApp("used").Create(`{apiVersion: v1, kind: ConfigMap, metadata: {name: by-hand}}`)
	f.OfApp("taken").Uninstall()
	f.OfApp("taken").Install(f.Pack(nil))

	f.OfApp("shared").Patch("ConfigMap", "shared", `metadata: {finalizers: [example.com/hold]}`)
	recorder.TakeWrites()
	f.RequireError(ErrOf(f.Server.DeleteStack(f.Ctx, &kdumgrv1.DeleteStackRequest{ClusterId: f.ClusterID, Name: f.Release,
		Options: &kdumgrv1.Options{Timeout: durationpb.New(10 * time.Second)}})),
		codes.FailedPrecondition, kdu.AppFailed, "example.com/hold", "Skipped: found, "+f.Release+"-init")
	f.OfApp("shared").Patch("ConfigMap", "shared", `metadata: {finalizers: null}`)
	deleted := f.DeleteStack()
	require.Equal(t, []string{
		"DELETE configmaps/own", "DELETE configmaps/used", "DELETE configmaps/shared", "DELETE configmaps/found", "DELETE configmaps/init",
	}, slices.DeleteFunc(recorder.TakeObjectWrites(), func(write string) bool { return strings.Contains(write, "namespaces/") }))
	for _, why := range []string{"kdumgr did not create it", `the release "guest"`, "ConfigMap by-hand", "no longer belongs to the stack"} {
		require.Contains(t, fmt.Sprint(deleted.GetOperation().GetWarnings()), why)
	}
	for namespace, stays := range map[string]bool{"": false, "-own": false, "-found": true, "-shared": true,
		"-used": true, "-taken": true} {
		require.Equal(t, stays, f.Get("Namespace", f.Namespace+namespace) != nil, namespace)
	}
	require.Equal(t, "1 deployed", f.OfApp("taken").History())
	require.Contains(t, f.DeleteStack().GetOperation().GetWarnings()[0], "there was no stack")
}

func TestBadStackIsRefusedBeforeAnythingChanges(t *testing.T) {
	f := NewStackFixture(t)
	recorder := f.NewRecorder()
	f = f.RegisterCluster(recorder.Kubeconfig)
	f.OfApp("foreign").Helm3().Install(f.Pack(nil))
	other, theirs := f.ForStack(), f.App("theirs", nil)
	theirs.Namespace = f.OfApp("theirs").Namespace
	other.ApplyStack(other.StackRequest(theirs))
	recorder.TakeWrites()
	elsewhere := f.App("a", nil)
	elsewhere.ClusterId = "edge9"
	const invalid = codes.InvalidArgument
	for _, fault := range []struct {
		apps   []*kdumgrv1.App
		code   codes.Code
		reason kdu.Reason
		text   string
	}{
		{[]*kdumgrv1.App{f.App("a", After("b")), f.App("b", After("c")), f.App("c", After("good", "b"))}, invalid, kdu.InvalidArgument,
			"cycle: b -> c -> b"},
		{[]*kdumgrv1.App{f.App("a", After("a"))}, invalid, kdu.InvalidArgument, "cycle: a -> a"},
		{[]*kdumgrv1.App{f.App("a", After("none"))}, invalid, kdu.InvalidArgument, `apps[1].depends_on: "none"`},
		{[]*kdumgrv1.App{f.App("good", nil)}, invalid, kdu.InvalidArgument, `apps[1].name: "good" is repeated`},
		{[]*kdumgrv1.App{f.App(strings.Repeat("a", 54), nil)}, invalid, kdu.InvalidArgument, "apps[1].name"},
		{[]*kdumgrv1.App{f.App("a", nil, FromApp(&kdumgrv1.FromApp{Key: "a", App: "good"}))}, invalid, kdu.InvalidArgument,
			"apps[1].values[0].from_app.app"},
		{[]*kdumgrv1.App{f.App("a", nil, Values("a: [")), f.App("b", nil)}, invalid, kdu.InvalidValues, "apps[1].values[0].yaml: line 1"},
		{[]*kdumgrv1.App{{Name: "a"}}, invalid, kdu.InvalidArgument, "apps[1].chart"},
		{[]*kdumgrv1.App{elsewhere}, codes.NotFound, kdu.ClusterNotFound, `"edge9"`},
		{[]*kdumgrv1.App{f.App("a", nil, ChartFrom(Ref(f.NewWebServer(nil).URL+"/none.tgz")))},
			codes.NotFound, kdu.ChartNotFound, "apps[1].chart.ref"},
		{[]*kdumgrv1.App{f.App("foreign", nil)}, codes.AlreadyExists, kdu.NameInUse, "belongs to no stack"},
		{[]*kdumgrv1.App{f.App("theirs", nil)},
			codes.AlreadyExists, kdu.NameInUse, "belongs to the stack " + f.ClusterID + "/" + other.Release},
	} {
		req := f.StackRequest(append([]*kdumgrv1.App{f.App("good", nil)}, fault.apps...)...)
		for _, req.ValidateOnly = range []bool{false, true} {
			require.Empty(t, f.RequireError(f.TryApplyStack(req), fault.code, fault.reason, fault.text).OperationID)
		}
	}
	long := f.StackRequest(f.App(strings.Repeat("a", 30), nil))
	long.Namespace = strings.Repeat("n", 33)
	f.RequireError(f.TryApplyStack(long), invalid, kdu.InvalidArgument, "apps[0].name", "too long")
	f.RequireError(ErrOf(f.TryInstall(f.Pack(nil), FromApp(&kdumgrv1.FromApp{Key: "a"}))), invalid, kdu.InvalidValues,
		"only for an app in a stack")
	require.Empty(t, recorder.TakeWrites())
}

func TestStackIsPlannedWithStandIns(t *testing.T) {
	f := NewStackFixture(t)
	recorder := f.NewRecorder()
	f = f.RegisterCluster(recorder.Kubeconfig)
	db := f.App("db", nil, Chart(f.Pack(Files{"crds/widget.yaml": CRD(f.APIGroup()),
		"templates/db.yaml": `{apiVersion: v1, kind: Service, metadata: {name: db}, spec: {ports: [{port: 80}]}}`})))
	client := func(service string, opts ...Option) *kdumgrv1.App {
		return f.App("client", After("db"), append(opts, FromApp(&kdumgrv1.FromApp{Key: "value", App: "db", Service: service}))...)
	}
	req := f.StackRequest(db, client("db"),
		f.App("widget", After("db"), Chart(f.ChartOf("{apiVersion: "+f.APIGroup()+"/v1, kind: Widget, metadata: {name: w}}"))))
	req.ValidateOnly = true
	planned := f.ApplyStack(req).GetStack()
	require.Equal(t, "db installed, client installed, widget pending", Outcomes(planned))
	require.Equal(t, []string{"value"}, planned.GetApps()[1].GetStandIns())
	require.Contains(t, planned.GetApps()[1].GetChanges()[1].GetDiff(), "+  value: 192.0.2.1")
	req.Apps[1] = client("bd")
	f.RequireError(f.TryApplyStack(req), codes.NotFound, kdu.AddressNotFound, "apps[1].values[0].from_app", `"bd"`)
	require.Empty(t, recorder.TakeWrites())

	req.Apps[1], req.ValidateOnly = client("db"), false
	f.ApplyStack(req)
	recorder.TakeWrites()
	req.Apps, req.ValidateOnly, req.Prune = []*kdumgrv1.App{db, client("db", Set("x=1"))}, true, true
	planned = f.ApplyStack(req).GetStack()
	require.Equal(t, "db unchanged, client upgraded, widget removed", Outcomes(planned))
	require.Empty(t, planned.GetApps()[1].GetStandIns())
	require.Equal(t, []string{"DELETE Widget/w"}, SummarizeChanges(planned.GetApps()[2].GetChanges()))
	require.Empty(t, recorder.TakeWrites())
}

func TestAnotherServerFinishesAStack(t *testing.T) {
	f := NewStackFixture(t).StartReplica().WithOwnClusterID()
	second := f.StartReplica()
	archive := Chart(f.ChartOf(Deployment, Job("helm.sh/hook: pre-install")))
	req := f.StackRequest()
	for i := range 20 {
		var dependencies []string
		if i >= 4 {
			dependencies = After(fmt.Sprint("app", i-4))
		}
		req.Apps = append(req.Apps, f.App(fmt.Sprint("app", i), dependencies, archive))
	}
	req.RequestId, req.Async = "once", true
	id := f.ApplyStack(req).GetOperation().GetId()
	f.AwaitEvent(id, 0, "app8: operation")
	f.KillServer()
	require.Regexp(t, "installed.*running.*pending", Outcomes(getStack(second)))

	req.Async = false
	resp := second.ApplyStack(req)
	require.Equal(t, id, resp.GetOperation().GetId())
	require.Equal(t, 20, strings.Count(Outcomes(resp.GetStack()), " installed"))
	for _, app := range req.GetApps() {
		require.Equal(t, "1 deployed", second.OfApp(app.GetName()).History())
	}
	operations, err := second.Server.ListOperations(f.Ctx,
		&kdumgrv1.ListOperationsRequest{Kind: kdumgrv1.OperationKind_OPERATION_KIND_UPGRADE})
	require.NoError(t, err)
	require.Len(t, operations.GetOperations(), 20)
}

func TestStackSpansTwoControlPlanes(t *testing.T) {
	f := NewStackFixture(t)
	far, err := sandbox.ForTest(t).StartAPIServer(f.Ctx)
	require.NoError(t, err)
	edge := f.App("edge", After("core"), FromApp(&kdumgrv1.FromApp{Key: "value", App: "core", External: true}))
	edge.ClusterId = f.RegisterCluster(string(far.Kubeconfig)).ClusterID
	req := f.StackRequest(f.App("core", nil,
		Chart(f.ChartOf(`{apiVersion: v1, kind: Service, metadata: {name: n2}, spec: {type: ExternalName, externalName: amf.invalid}}`))),
		edge)
	require.Equal(t, "core installed, edge installed", Outcomes(f.ApplyStack(req).GetStack()))
	configs := far.Client.CoreV1().ConfigMaps(f.OfApp("edge").Namespace)
	config, err := configs.Get(f.Ctx, "config", metav1.GetOptions{})
	require.NoError(t, err)
	require.Equal(t, "amf.invalid", config.Data["value"])
	require.Nil(t, f.Get("Namespace", f.OfApp("edge").Namespace))

	// That cluster has no controller to finish deleting a namespace.
	_, err = f.Server.DeleteStack(f.Ctx,
		&kdumgrv1.DeleteStackRequest{ClusterId: f.ClusterID, Name: f.Release, Options: &kdumgrv1.Options{SkipWait: true}})
	require.NoError(t, err)
	require.ErrorContains(t, ErrOf(configs.Get(f.Ctx, "config", metav1.GetOptions{})), "not found")
	require.Nil(t, f.OfApp("core").Get("Service", "n2"))

	far.KillAPIServer()
	f = f.ForStack()
	req = f.StackRequest(f.App("near", nil), edge)
	edge.DependsOn, edge.Values = nil, nil
	f.RequireError(f.TryApplyStack(req), codes.FailedPrecondition, kdu.AppFailed, "unreachable")
	require.Equal(t, "near installed, edge failed", Outcomes(getStack(f)))
}

func TestDeleteStackSparesWhatPeopleMadeButNotItsOwnClaims(t *testing.T) {
	f := NewStackFixture(t)
	const claim = `spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}`
	stateful := f.ChartOf(Workload("StatefulSet") + "\n  volumeClaimTemplates: [{metadata: {name: data}, " + claim + "}]")
	f.ApplyStack(f.StackRequest(f.App("own", nil, Chart(stateful)), f.App("claim", nil), f.App("job", nil)))
	require.NotNil(t, f.OfApp("own").Get("PersistentVolumeClaim", "data-main-0"))
	f.OfApp("claim").Create(`{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: theirs}, ` + claim + `}`)
	f.OfApp("job").Create(`{apiVersion: batch/v1, kind: CronJob, metadata: {name: theirs},
	  spec: {schedule: "@yearly", jobTemplate: {spec: {template: {spec: {restartPolicy: Never, containers: [{name: a, image: a}]}}}}}}`)
	f.DeleteStack()
	require.Nil(t, f.Get("Namespace", f.OfApp("own").Namespace))
	require.NotNil(t, f.OfApp("claim").Get("PersistentVolumeClaim", "theirs"))
	require.NotNil(t, f.OfApp("job").Get("CronJob.batch", "theirs"))
}

func TestPlanWarnsOfAnAddressThatIsAboutToChange(t *testing.T) {
	f := NewStackFixture(t)
	service := Chart(f.ChartOf(`{apiVersion: v1, kind: Service, metadata: {name: db}, spec: {ports: [{name: sql, ` +
		`port: {{ .Values.port }} }]}}`))
	stack := func(port string) *kdumgrv1.ApplyStackRequest {
		return f.StackRequest(f.App("db", nil, service, Set("port="+port)),
			f.App("core", After("db"), FromApp(&kdumgrv1.FromApp{Key: "value", App: "db", Port: "sql"})))
	}
	f.ApplyStack(stack("1"))
	for port, warns := range map[string]bool{"1": false, "2": true} {
		plan := stack(port)
		plan.ValidateOnly = true
		require.Equal(t, warns, strings.Contains(fmt.Sprint(f.ApplyStack(plan).GetStack().GetApps()[1].GetWarnings()), "would follow"))
	}
}
