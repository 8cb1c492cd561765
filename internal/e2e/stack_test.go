package e2e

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
	"github.com/kdumgr/kdumgr/internal/sandbox"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// app returns one that prints the value `value` into a ConfigMap, beside the documents.
func (s *site) app(name string, after []string, args ...arg) *kdumgrv1.App {
	r := s.request(append([]arg{chart(s.chartOf(breakable))}, args...))
	return &kdumgrv1.App{Name: name, DependsOn: after, Chart: r.GetChart(), Values: r.GetValues(), PostRender: r.GetPostRender()}
}

func after(names ...string) []string { return names }

func fromApp(from *kdumgrv1.FromApp) arg {
	return layer(&kdumgrv1.ValuesLayer{Source: &kdumgrv1.ValuesLayer_FromApp{FromApp: from}})
}

// newStackSite returns a site whose namespace and name are its stack's, and leave room for those of apps.
func newStackSite(t *testing.T) *site {
	t.Helper()
	return newSite(t).forStack()
}

func (s *site) forStack() *site {
	name := fmt.Sprint("stack-", serial.Add(1))
	return s.in(name).named(name)
}

// of returns the site of one of the stack's apps.
func (s *site) of(app string) *site { return s.in(s.namespace + "-" + app).named(app) }

func (s *site) stack(apps ...*kdumgrv1.App) *kdumgrv1.ApplyStackRequest {
	return &kdumgrv1.ApplyStackRequest{ClusterId: s.cluster, Name: s.name, Apps: apps, Options: &kdumgrv1.Options{Timeout: durationpb.New(3 * patience)}}
}

func outcomes(stack *kdumgrv1.Stack) string {
	var all []string
	for _, app := range append([]*kdumgrv1.StackApp{stack.GetInit()}, stack.GetApps()...) {
		if app != nil {
			all = append(all, app.GetName()+" "+strings.ToLower(strings.TrimPrefix(app.GetOutcome().String(), "APP_OUTCOME_")))
		}
	}
	return strings.ReplaceAll(strings.Join(all, ", "), stack.GetName()+"-", "")
}

func (s *site) tryApply(req *kdumgrv1.ApplyStackRequest) error {
	return errOf(s.server.ApplyStack(s.ctx, req))
}

func (s *site) apply(req *kdumgrv1.ApplyStackRequest) *kdumgrv1.ApplyStackResponse {
	s.Helper()
	resp, err := s.server.ApplyStack(s.ctx, req)
	require.NoError(s, err)
	return resp
}

func (s *site) getStack() *kdumgrv1.Stack {
	s.Helper()
	resp, err := s.server.GetStack(s.ctx, &kdumgrv1.GetStackRequest{ClusterId: s.cluster, Name: s.name})
	require.NoError(s, err)
	return resp.GetStack()
}

func (s *site) deleteStack() *kdumgrv1.DeleteStackResponse {
	s.Helper()
	resp, err := s.server.DeleteStack(s.ctx, &kdumgrv1.DeleteStackRequest{ClusterId: s.cluster, Name: s.name})
	require.NoError(s, err)
	s.refused(errOf(s.server.GetStack(s.ctx, &kdumgrv1.GetStackRequest{ClusterId: s.cluster, Name: s.name})), codes.NotFound, kdu.StackNotFound)
	return resp
}

func carriesARadio(s *site, free5gc []byte) {
	s = s.ownCluster().forStack()
	const service = "core-free5gc-amf-amf-n2"
	req := s.stack(
		s.app("radio", after("core"), chart(publicChart(s, "ueransim")), set("gnb.amf.service.ngap.enabled=true"),
			fromApp(&kdumgrv1.FromApp{Key: "gnb.amf.n2if.ipAddress", App: "core", Service: service})),
		s.app("core", nil, chart(free5gc), set("global.amf.service.ngap.enabled=true")))
	require.Equal(s, "core installed, radio installed", outcomes(s.apply(req).GetStack()))
	address := s.of("core").field("Service", service, "spec", "clusterIP")
	require.Contains(s, s.of("radio").config("gnb-configmap")["gnb-config.yaml"], "- address: "+address+"\n")
	require.True(s, s.of("radio").status().GetReady())
	require.Equal(s, "core unchanged, radio unchanged", outcomes(s.apply(req).GetStack()))

	objects := s.of("core").manifestObjects()
	require.Empty(s, s.deleteStack().GetOperation().GetWarnings())
	s.of("core").requireGone(objects)
	for _, namespace := range []string{s.namespace, s.of("core").namespace, s.of("radio").namespace} {
		require.Nil(s, s.get("Namespace", namespace))
	}
	require.Empty(s, s.in("").instances())
}

func TestAppStartsAsSoonAsItsOwnDependenciesAreReady(t *testing.T) {
	s := newStackSite(t)
	gate := chart(s.chartOf(loadBalancer))
	req := s.stack(s.app("slow", nil, gate), s.app("a", nil), s.app("b", after("a")), s.app("held", after("b"), gate), s.app("queued", after("b")),
		s.app("last", after("slow"), fromApp(&kdumgrv1.FromApp{Key: "value", App: "slow", External: true})))
	req.MaxParallel, req.Async = 2, true
	id := s.apply(req).GetOperation().GetId()
	s.of("held").awaitGate()
	require.Equal(t, "slow running, a installed, b installed, held running, queued pending, last pending", outcomes(s.getStack()))
	s.refused(s.tryApply(req), codes.Aborted, kdu.Busy, `stack "`+s.name+`"`)
	s.of("slow").awaitGate()
	s.of("slow").openGate()
	s.of("held").openGate()
	s.succeeds(id)
	require.Equal(t, "gate.invalid", s.of("last").config("config")["value"])
	require.Equal(t, s.cluster+"/"+s.name, s.of("last").status().GetInstance().GetStack())
	require.Equal(t, id, s.operation(s.getStack().GetApps()[1].GetOperationId()).GetParentId())
}

func TestApplyAgainChangesOnlyWhatDiffers(t *testing.T) {
	s := newStackSite(t)
	recorder := s.newRecorder()
	s = s.register(recorder.kubeconfig)
	db := chart(s.chartOf(`{apiVersion: v1, kind: Secret, metadata: {name: random}, stringData: {a: "{{ randAlphaNum 9 }}"}}`,
		`{apiVersion: v1, kind: Service, metadata: {name: db}, spec: {ports: [{name: sql, port: {{ .Values.port }}}]}}`))
	client := s.app("client", after("db"), fromApp(&kdumgrv1.FromApp{Key: "value", App: "db", Port: "sql"}))
	req := s.stack(s.app("db", nil, db, set("port=5432,x=1")), client, s.app("other", nil, set("value=kept")))
	req.RegistryCredentials = s.request([]arg{pullSecret("pull", "first")}).GetRegistryCredentials()
	s.apply(req)
	require.Equal(t, "5432", s.of("client").config("config")["value"])
	recorder.take()

	req.Apps[0] = s.app("db", nil, db, values("{x: 1, port: 1}"), values("port: 5432"))
	require.Equal(t, "db unchanged, client unchanged, other unchanged", outcomes(s.apply(req).GetStack()))
	require.Empty(t, recorder.take())
	req.RegistryCredentials[0].Password = "second"
	require.Equal(t, "db unchanged, client unchanged, other unchanged", outcomes(s.apply(req).GetStack()))
	require.Equal(t, []string{"PUT secrets/pull", "PUT secrets/pull", "PUT secrets/pull"}, recorder.take())

	req.Apps[0] = s.app("db", nil, db, set("port=6432"))
	require.Equal(t, "db upgraded, client upgraded, other unchanged", outcomes(s.apply(req).GetStack()))
	require.Equal(t, "6432", s.of("client").config("config")["value"])
	req.Apps[2] = s.app("other", nil, postRender(&kdumgrv1.PostRender{Labels: map[string]string{"a": "b"}}))
	require.Equal(t, "db unchanged, client unchanged, other upgraded", outcomes(s.apply(req).GetStack()))
	require.Empty(t, s.of("other").config("config")["value"])
	s.of("other").delete("ConfigMap", "config")
	s.refused(s.tryApply(req), codes.FailedPrecondition, kdu.AppFailed, "other failed", "call Heal")
	s.of("other").heal()

	req.Apps = req.GetApps()[2:]
	require.Equal(t, "other unchanged, db kept, client kept", outcomes(s.apply(req).GetStack()))
	recorder.take()
	req.Prune = true
	require.Equal(t, "other unchanged, db removed, client removed", outcomes(s.apply(req).GetStack()))
	require.Regexp(t, "DELETE configmaps/config.*DELETE services/db", fmt.Sprint(recorder.take()))
	require.Equal(t, "other unchanged", outcomes(s.getStack()))
	require.Nil(t, s.get("Namespace", s.of("db").namespace))
	require.NotNil(t, s.get("Namespace", s.namespace))
}

func TestInitRunsAgainOnlyWhenItHasChanged(t *testing.T) {
	s := newStackSite(t)
	const pod = `{apiVersion: v1, kind: Pod, metadata: {name: init, labels: {region: "{{ .Values.env.OS_REGION }}"}}, spec: {restartPolicy: Never, ` + containers + `}}`
	req := s.stack(s.app("a", nil))
	req.Init = &kdumgrv1.Init{
		Chart: &kdumgrv1.Chart{Files: files{"pod.yaml": pod, "job.yaml": job(""), "hook.yaml": strings.Replace(job("helm.sh/hook: pre-install"), "task", "hook", 1)}},
		Env:   map[string]string{"OS_REGION": "north", "OS_PASSWORD": "a,b=\"hunter2\"\n"}, Values: layers(set("tag=1")),
	}
	require.Equal(t, "init installed, a installed", outcomes(s.apply(req).GetStack()))
	require.Equal(t, "Succeeded north", s.field("Pod", "init", "status", "phase")+" "+s.get("Pod", "init").GetLabels()["region"])
	require.Contains(t, s.field("Pod", "init", "spec", "containers"), "envFrom:[map[secretRef:map[name:"+s.name+"-init-env]]]")
	require.Contains(t, s.field("Job.batch", "hook", "spec", "template"), s.name+"-init-env-for-hooks")
	require.Equal(t, req.GetInit().GetEnv()["OS_PASSWORD"], s.secret(s.name+"-init-env", "OS_PASSWORD"))
	require.NotContains(t, s.named(s.name+"-init").valuesOf(&kdumgrv1.GetValuesRequest{}), "hunter2")
	stack := s.getStack()
	require.Less(t, s.operation(stack.GetInit().GetOperationId()).GetEndTime().AsTime(), s.operation(stack.GetApps()[0].GetOperationId()).GetCreateTime().AsTime())

	uids := func() []string {
		return []string{string(s.get("Pod", "init").GetUID()), string(s.get("Job.batch", "task").GetUID())}
	}
	first := uids()
	req.Apps = append(req.Apps, s.app("b", nil))
	require.Equal(t, "init unchanged, a unchanged, b installed", outcomes(s.apply(req).GetStack()))
	require.Equal(t, first, uids())
	req.Init.Env["OS_PASSWORD"] = "another"
	require.Equal(t, "init upgraded, a unchanged, b unchanged", outcomes(s.apply(req).GetStack()))
	require.NotContains(t, uids(), first[0])
	require.NotContains(t, uids(), first[1])
	s.delete("Pod", "init")
	s.eventually("the pod is gone", func() bool { return s.get("Pod", "init") == nil })
	require.Equal(t, "init unchanged, a unchanged, b unchanged", outcomes(s.apply(req).GetStack()))

	req.Init.Values, req.Options.SkipWait = layers(set("tag=fails")), true
	s.refused(s.tryApply(req), codes.FailedPrecondition, kdu.AppFailed, "-init failed", "the database refused the schema", "Skipped: a, b")
	req.Init.Chart.Files["pod.yaml"] = strings.Replace(pod, "restartPolicy: Never, ", "", 1)
	s.refused(s.tryApply(req), codes.FailedPrecondition, kdu.AppFailed, "would never complete")
}

func TestFailedAppStopsOnlyItsDependants(t *testing.T) {
	s := newStackSite(t)
	broken := set("broken=true")
	req := s.stack(s.app("a", nil, broken), s.app("b", after("a")), s.app("c", after("b")), s.app("d", nil), s.app("e", nil, broken), s.app("f", nil))
	req.MaxParallel, req.MaxFailures = 1, 2
	told := s.refused(s.tryApply(req), codes.FailedPrecondition, kdu.AppFailed, "a failed", "The install was undone", "Skipped: b, c, f")
	stack := s.getStack()
	require.Equal(t, "a failed, b skipped, c skipped, d installed, e failed, f skipped", outcomes(stack))
	require.Equal(t, string(kdu.InvalidObject), stack.GetApps()[0].GetError().GetReason())
	require.Contains(t, stack.GetApps()[2].GetError().GetMessage(), `follow "b"`)
	require.Contains(t, stack.GetApps()[5].GetError().GetMessage(), "max_failures")
	requireProtosEqual(t, stack.GetApps(), s.operation(told.operationID).GetApps())
	require.Empty(t, s.of("a").history())
	listed, err := s.server.ListStacks(s.ctx, &kdumgrv1.ListStacksRequest{ClusterId: s.cluster, State: kdumgrv1.StackState_STACK_STATE_FAILED})
	require.NoError(t, err)
	require.True(t, slices.ContainsFunc(listed.GetStacks(), func(other *kdumgrv1.Stack) bool { return proto.Equal(stack, other) }))

	req.Apps[0], req.Apps[4] = s.app("a", nil), s.app("e", nil)
	require.Equal(t, "a installed, b installed, c installed, d unchanged, e installed, f installed", outcomes(s.apply(req).GetStack()))
}

func TestCancelStopsAStacksChildren(t *testing.T) {
	s := newStackSite(t)
	req := s.stack(s.app("a", nil), s.app("held", after("a"), chart(s.chartOf(loadBalancer))), s.app("later", after("held")))
	req.Async = true
	id := s.apply(req).GetOperation().GetId()
	s.of("held").awaitGate()
	s.cancel(id, false)
	require.Equal(t, kdumgrv1.OperationState_OPERATION_STATE_CANCELLED, s.ended(id).GetState())
	require.Equal(t, "a installed, held cancelled, later skipped", outcomes(s.getStack()))
	require.Empty(t, s.of("held").history())
}

func TestDeleteStackSparesWhatIsNotItsOwn(t *testing.T) {
	s := newStackSite(t)
	recorder := s.newRecorder()
	s = s.register(recorder.kubeconfig)
	s.of("found").create()
	named := func(name string, dependencies ...string) *kdumgrv1.App {
		return s.app(name, dependencies, chart(s.chartOf(`{apiVersion: v1, kind: ConfigMap, metadata: {name: `+name+`}}`)))
	}
	req := s.stack(named("found"), named("shared", "found"), named("used", "shared"), named("own", "used"), named("taken"))
	req.Init = &kdumgrv1.Init{Chart: named("init").GetChart()}
	s.apply(req)
	s.of("shared").named("guest").helm3().install(s.pack(nil))
	s.of("used").create(`{apiVersion: v1, kind: ConfigMap, metadata: {name: by-hand}}`)
	s.of("taken").uninstall()
	s.of("taken").install(s.pack(nil))

	s.of("shared").patch("ConfigMap", "shared", `metadata: {finalizers: [example.com/hold]}`)
	recorder.take()
	s.refused(errOf(s.server.DeleteStack(s.ctx, &kdumgrv1.DeleteStackRequest{ClusterId: s.cluster, Name: s.name, Options: &kdumgrv1.Options{Timeout: durationpb.New(10 * time.Second)}})),
		codes.FailedPrecondition, kdu.AppFailed, "example.com/hold", "Skipped: found, "+s.name+"-init")
	s.of("shared").patch("ConfigMap", "shared", `metadata: {finalizers: null}`)
	deleted := s.deleteStack()
	require.Equal(t, []string{
		"DELETE configmaps/own", "DELETE configmaps/used", "DELETE configmaps/shared", "DELETE configmaps/found", "DELETE configmaps/init",
	}, slices.DeleteFunc(recorder.takeObjectWrites(), func(write string) bool { return strings.Contains(write, "namespaces/") }))
	for _, why := range []string{"kdumgr did not create it", `the release "guest"`, "ConfigMap by-hand", "no longer the stack's"} {
		require.Contains(t, fmt.Sprint(deleted.GetOperation().GetWarnings()), why)
	}
	for namespace, stays := range map[string]bool{"": false, "-own": false, "-found": true, "-shared": true, "-used": true, "-taken": true} {
		require.Equal(t, stays, s.get("Namespace", s.namespace+namespace) != nil, namespace)
	}
	require.Equal(t, "1 deployed", s.of("taken").history())
	require.Contains(t, s.deleteStack().GetOperation().GetWarnings()[0], "there was no stack")
}

func TestBadStackIsRefusedBeforeAnythingChanges(t *testing.T) {
	s := newStackSite(t)
	recorder := s.newRecorder()
	s = s.register(recorder.kubeconfig)
	s.of("foreign").helm3().install(s.pack(nil))
	other, theirs := s.forStack(), s.app("theirs", nil)
	theirs.Namespace = s.of("theirs").namespace
	other.apply(other.stack(theirs))
	recorder.take()
	elsewhere := s.app("a", nil)
	elsewhere.ClusterId = "edge9"
	const invalid = codes.InvalidArgument
	for _, fault := range []struct {
		apps   []*kdumgrv1.App
		code   codes.Code
		reason kdu.Reason
		text   string
	}{
		{[]*kdumgrv1.App{s.app("a", after("b")), s.app("b", after("c")), s.app("c", after("good", "b"))}, invalid, kdu.InvalidArgument, "cycle: b -> c -> b"},
		{[]*kdumgrv1.App{s.app("a", after("a"))}, invalid, kdu.InvalidArgument, "cycle: a -> a"},
		{[]*kdumgrv1.App{s.app("a", after("none"))}, invalid, kdu.InvalidArgument, `apps[1].depends_on: "none"`},
		{[]*kdumgrv1.App{s.app("good", nil)}, invalid, kdu.InvalidArgument, `apps[1].name: "good" is repeated`},
		{[]*kdumgrv1.App{s.app(strings.Repeat("a", 54), nil)}, invalid, kdu.InvalidArgument, "apps[1].name"},
		{[]*kdumgrv1.App{s.app("a", nil, fromApp(&kdumgrv1.FromApp{Key: "a", App: "good"}))}, invalid, kdu.InvalidArgument, "apps[1].values[0].from_app.app"},
		{[]*kdumgrv1.App{s.app("a", nil, values("a: [")), s.app("b", nil)}, invalid, kdu.InvalidValues, "apps[1].values[0].yaml: line 1"},
		{[]*kdumgrv1.App{{Name: "a"}}, invalid, kdu.InvalidArgument, "apps[1].chart"},
		{[]*kdumgrv1.App{elsewhere}, codes.NotFound, kdu.ClusterNotFound, `"edge9"`},
		{[]*kdumgrv1.App{s.app("a", nil, from(ref(s.newWeb(nil).url+"/none.tgz")))}, codes.NotFound, kdu.ChartNotFound, "apps[1].chart.ref"},
		{[]*kdumgrv1.App{s.app("foreign", nil)}, codes.AlreadyExists, kdu.NameInUse, "belongs to no stack"},
		{[]*kdumgrv1.App{s.app("theirs", nil)}, codes.AlreadyExists, kdu.NameInUse, "belongs to the stack " + s.cluster + "/" + other.name},
	} {
		req := s.stack(append([]*kdumgrv1.App{s.app("good", nil)}, fault.apps...)...)
		for _, req.ValidateOnly = range []bool{false, true} {
			require.Empty(t, s.refused(s.tryApply(req), fault.code, fault.reason, fault.text).operationID)
		}
	}
	long := s.stack(s.app(strings.Repeat("a", 30), nil))
	long.Namespace = strings.Repeat("n", 33)
	s.refused(s.tryApply(long), invalid, kdu.InvalidArgument, "apps[0].name", "too long")
	s.refused(errOf(s.tryInstall(s.pack(nil), fromApp(&kdumgrv1.FromApp{Key: "a"}))), invalid, kdu.InvalidValues, "only for an app in a stack")
	require.Empty(t, recorder.take())
}

func TestStackIsPlannedWithStandIns(t *testing.T) {
	s := newStackSite(t)
	recorder := s.newRecorder()
	s = s.register(recorder.kubeconfig)
	db := s.app("db", nil, chart(s.pack(files{"crds/widget.yaml": crd(s.group()), "templates/db.yaml": `{apiVersion: v1, kind: Service, metadata: {name: db}, spec: {ports: [{port: 80}]}}`})))
	client := func(service string, args ...arg) *kdumgrv1.App {
		return s.app("client", after("db"), append(args, fromApp(&kdumgrv1.FromApp{Key: "value", App: "db", Service: service}))...)
	}
	req := s.stack(db, client("db"), s.app("widget", after("db"), chart(s.chartOf("{apiVersion: "+s.group()+"/v1, kind: Widget, metadata: {name: w}}"))))
	req.ValidateOnly = true
	planned := s.apply(req).GetStack()
	require.Equal(t, "db installed, client installed, widget pending", outcomes(planned))
	require.Equal(t, []string{"value"}, planned.GetApps()[1].GetStandIns())
	require.Contains(t, planned.GetApps()[1].GetChanges()[1].GetDiff(), "+  value: 192.0.2.1")
	req.Apps[1] = client("bd")
	s.refused(s.tryApply(req), codes.NotFound, kdu.AddressNotFound, "apps[1].values[0].from_app", `"bd"`)
	require.Empty(t, recorder.take())

	req.Apps[1], req.ValidateOnly = client("db"), false
	s.apply(req)
	recorder.take()
	req.Apps, req.ValidateOnly, req.Prune = []*kdumgrv1.App{db, client("db", set("x=1"))}, true, true
	planned = s.apply(req).GetStack()
	require.Equal(t, "db unchanged, client upgraded, widget removed", outcomes(planned))
	require.Empty(t, planned.GetApps()[1].GetStandIns())
	require.Equal(t, []string{"DELETE Widget/w"}, summary(planned.GetApps()[2].GetChanges()))
	require.Empty(t, recorder.take())
}

func TestAnotherServerFinishesAStack(t *testing.T) {
	s := newStackSite(t).startReplica().ownCluster()
	second := s.startReplica()
	archive := chart(s.chartOf(deployment, job("helm.sh/hook: pre-install")))
	req := s.stack()
	for i := range 20 {
		var dependencies []string
		if i >= 4 {
			dependencies = after(fmt.Sprint("app", i-4))
		}
		req.Apps = append(req.Apps, s.app(fmt.Sprint("app", i), dependencies, archive))
	}
	req.RequestId, req.Async = "once", true
	id := s.apply(req).GetOperation().GetId()
	s.awaitEvent(id, 0, "app8: operation")
	s.kill()
	require.Regexp(t, "installed.*running.*pending", outcomes(second.getStack()))

	req.Async = false
	resp := second.apply(req)
	require.Equal(t, id, resp.GetOperation().GetId())
	require.Equal(t, 20, strings.Count(outcomes(resp.GetStack()), " installed"))
	for _, app := range req.GetApps() {
		require.Equal(t, "1 deployed", second.of(app.GetName()).history())
	}
	operations, err := second.server.ListOperations(s.ctx, &kdumgrv1.ListOperationsRequest{Kind: kdumgrv1.OperationKind_OPERATION_KIND_UPGRADE})
	require.NoError(t, err)
	require.Len(t, operations.GetOperations(), 20)
}

func TestStackSpansTwoControlPlanes(t *testing.T) {
	s := newStackSite(t)
	far, err := sandbox.ForTest(t).StartAPIServer(s.ctx)
	require.NoError(t, err)
	edge := s.app("edge", after("core"), fromApp(&kdumgrv1.FromApp{Key: "value", App: "core", External: true}))
	edge.ClusterId = s.register(string(far.Kubeconfig)).cluster
	req := s.stack(s.app("core", nil, chart(s.chartOf(`{apiVersion: v1, kind: Service, metadata: {name: n2}, spec: {type: ExternalName, externalName: amf.invalid}}`))), edge)
	require.Equal(t, "core installed, edge installed", outcomes(s.apply(req).GetStack()))
	configs := far.Client.CoreV1().ConfigMaps(s.of("edge").namespace)
	config, err := configs.Get(s.ctx, "config", metav1.GetOptions{})
	require.NoError(t, err)
	require.Equal(t, "amf.invalid", config.Data["value"])
	require.Nil(t, s.get("Namespace", s.of("edge").namespace))

	// That cluster has no controller to finish deleting a namespace.
	_, err = s.server.DeleteStack(s.ctx, &kdumgrv1.DeleteStackRequest{ClusterId: s.cluster, Name: s.name, Options: &kdumgrv1.Options{SkipWait: true}})
	require.NoError(t, err)
	require.ErrorContains(t, errOf(configs.Get(s.ctx, "config", metav1.GetOptions{})), "not found")
	require.Nil(t, s.of("core").get("Service", "n2"))

	far.KillAPIServer()
	s = s.forStack()
	req = s.stack(s.app("near", nil), edge)
	edge.DependsOn, edge.Values = nil, nil
	s.refused(s.tryApply(req), codes.FailedPrecondition, kdu.AppFailed, "unreachable")
	require.Equal(t, "near installed, edge failed", outcomes(s.getStack()))
}

func TestDeleteStackSparesWhatPeopleMadeButNotItsOwnClaims(t *testing.T) {
	s := newStackSite(t)
	const claim = `spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}`
	stateful := s.chartOf(workload("StatefulSet") + "\n  volumeClaimTemplates: [{metadata: {name: data}, " + claim + "}]")
	s.apply(s.stack(s.app("own", nil, chart(stateful)), s.app("claim", nil), s.app("job", nil)))
	require.NotNil(t, s.of("own").get("PersistentVolumeClaim", "data-main-0"))
	s.of("claim").create(`{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: theirs}, ` + claim + `}`)
	s.of("job").create(`{apiVersion: batch/v1, kind: CronJob, metadata: {name: theirs},
	  spec: {schedule: "@yearly", jobTemplate: {spec: {template: {spec: {restartPolicy: Never, containers: [{name: a, image: a}]}}}}}}`)
	s.deleteStack()
	require.Nil(t, s.get("Namespace", s.of("own").namespace))
	require.NotNil(t, s.of("claim").get("PersistentVolumeClaim", "theirs"))
	require.NotNil(t, s.of("job").get("CronJob.batch", "theirs"))
}

func TestPlanWarnsOfAnAddressThatIsAboutToChange(t *testing.T) {
	s := newStackSite(t)
	service := chart(s.chartOf(`{apiVersion: v1, kind: Service, metadata: {name: db}, spec: {ports: [{name: sql, port: {{ .Values.port }} }]}}`))
	stack := func(port string) *kdumgrv1.ApplyStackRequest {
		return s.stack(s.app("db", nil, service, set("port="+port)), s.app("core", after("db"), fromApp(&kdumgrv1.FromApp{Key: "value", App: "db", Port: "sql"})))
	}
	s.apply(stack("1"))
	for port, warns := range map[string]bool{"1": false, "2": true} {
		plan := stack(port)
		plan.ValidateOnly = true
		require.Equal(t, warns, strings.Contains(fmt.Sprint(s.apply(plan).GetStack().GetApps()[1].GetWarnings()), "would follow"))
	}
}
