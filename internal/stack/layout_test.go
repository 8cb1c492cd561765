package stack

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

var testStack = kdu.StackTarget("central", "onap")

func requestedApp(name string, dependsOn ...string) *kdumgrv1.App {
	return &kdumgrv1.App{Name: name, DependsOn: dependsOn}
}

func applyRequest(apps ...*kdumgrv1.App) *kdumgrv1.ApplyStackRequest {
	return &kdumgrv1.ApplyStackRequest{Namespace: "ns", Apps: apps}
}

func mustLayout(t *testing.T, req *kdumgrv1.ApplyStackRequest) *layout {
	t.Helper()
	l, err := newLayout(testStack, req)
	require.NoError(t, err)
	return l
}

func fromAppLayer(from *kdumgrv1.FromApp) *kdumgrv1.ValuesLayer {
	return &kdumgrv1.ValuesLayer{Source: &kdumgrv1.ValuesLayer_FromApp{FromApp: from}}
}

func namesOf(apps []*kdumgrv1.StackApp) (names []string) {
	for _, app := range apps {
		names = append(names, app.GetName())
	}
	return names
}

func TestAppsKeepTheRequestedOrderAsFarAsDependenciesAllow(t *testing.T) {
	for name, test := range map[string]struct {
		apps []*kdumgrv1.App
		want []string
	}{
		"no dependencies":     {[]*kdumgrv1.App{requestedApp("c"), requestedApp("a"), requestedApp("b")}, []string{"c", "a", "b"}},
		"dependency is later": {[]*kdumgrv1.App{requestedApp("ui", "db"), requestedApp("dns"), requestedApp("db")}, []string{"db", "ui", "dns"}},
		"dependencies go by name": {
			[]*kdumgrv1.App{requestedApp("ui", "queue", "db"), requestedApp("queue"), requestedApp("db")}, []string{"db", "queue", "ui"},
		},
		"diamond": {
			[]*kdumgrv1.App{requestedApp("d", "b", "c"), requestedApp("b", "a"), requestedApp("c", "a"), requestedApp("a")},
			[]string{"a", "b", "c", "d"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			require.Equal(t, test.want, namesOf(mustLayout(t, applyRequest(test.apps...)).initialStack(nil).GetApps()))
		})
	}
}

func TestInvalidRequestIsRefusedWithItsField(t *testing.T) {
	withValues := func(from *kdumgrv1.FromApp) *kdumgrv1.ApplyStackRequest {
		ui := requestedApp("ui", "db")
		ui.Values = []*kdumgrv1.ValuesLayer{fromAppLayer(from)}
		return applyRequest(requestedApp("db"), ui)
	}
	withInit := func(init *kdumgrv1.Init, apps ...*kdumgrv1.App) *kdumgrv1.ApplyStackRequest {
		return &kdumgrv1.ApplyStackRequest{Namespace: "ns", Init: init, Apps: apps}
	}
	for name, test := range map[string]struct {
		req            *kdumgrv1.ApplyStackRequest
		field, message string
	}{
		"negative max_parallel":    {&kdumgrv1.ApplyStackRequest{MaxParallel: -1}, "max_parallel", "-1"},
		"negative max_failures":    {&kdumgrv1.ApplyStackRequest{MaxFailures: -2}, "max_failures", "-2"},
		"invalid namespace":        {&kdumgrv1.ApplyStackRequest{Namespace: "Upper"}, "namespace", `"Upper"`},
		"app without a name":       {applyRequest(requestedApp("db"), requestedApp("")), "apps[1].name", "required"},
		"invalid app name":         {applyRequest(requestedApp("a_b")), "apps[0].name", `"a_b"`},
		"repeated app name":        {applyRequest(requestedApp("db"), requestedApp("db")), "apps[1].name", "apps[0]"},
		"dot in default namespace": {applyRequest(requestedApp("a.b")), "apps[0].name", "ns-a.b"},
		"invalid cluster id":       {applyRequest(&kdumgrv1.App{Name: "Bad", ClusterId: "a b"}), "apps[0].cluster_id", `"a b"`},
		"unknown dependency":       {applyRequest(requestedApp("ui", "db")), "apps[0].depends_on", `"db"`},
		"depends on itself":        {applyRequest(requestedApp("a", "a")), "apps[0].depends_on", "a -> a"},
		"cycle": {
			applyRequest(requestedApp("ui", "a"), requestedApp("a", "b"), requestedApp("b", "a")), "apps[1].depends_on", ": a -> b -> a",
		},
		"cycle ahead of an unknown dependency": {
			applyRequest(requestedApp("a", "a"), requestedApp("b", "gone")), "apps[0].depends_on", "a -> a",
		},
		"unknown dependency ahead of a cycle": {
			applyRequest(requestedApp("b", "gone"), requestedApp("a", "a")), "apps[0].depends_on", `"gone"`,
		},
		"from_app without depends_on": {withValues(&kdumgrv1.FromApp{App: "dns", Key: "k"}), "apps[1].values[0].from_app.app", `"dns"`},
		"from_app with two keys":      {withValues(&kdumgrv1.FromApp{App: "db", Key: "a=1,b"}), "apps[1].values[0].from_app.key", "one key"},
		"from_app in init": {
			withInit(&kdumgrv1.Init{Values: []*kdumgrv1.ValuesLayer{fromAppLayer(&kdumgrv1.FromApp{App: "db", Key: "k"})}}),
			"init.values[0].from_app.app", `"db"`,
		},
		"invalid variable": {withInit(&kdumgrv1.Init{Env: map[string]string{"1ST": ""}}), "init.env", `"1ST"`},
		"app in the place of init": {
			withInit(&kdumgrv1.Init{}, &kdumgrv1.App{Name: "onap-init", Namespace: "ns"}), "apps[0].name", `"onap-init"`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := newLayout(testStack, test.req)
			require.ErrorContains(t, err, test.message)
			require.Equal(t, kdu.InvalidArgument, kdu.AsError(err).Reason)
			require.Equal(t, test.field, kdu.AsError(err).Field)
		})
	}
}

func TestErrorAboutAnAppStartsWithItsFieldAndNamesTheApp(t *testing.T) {
	_, err := newLayout(testStack, applyRequest(requestedApp("db"), &kdumgrv1.App{Name: "ui", Namespace: "Upper"}))
	require.Error(t, err)
	require.Regexp(t, `^apps\[1\]\.namespace: .* \(in app "ui"\)$`, err.Error())

	req := applyRequest(requestedApp("db"))
	req.Init = &kdumgrv1.Init{}
	l := mustLayout(t, req)
	noChart := kdu.Errorf(kdu.ChartNotFound, "no such chart")
	require.Equal(t, &kdu.Error{Reason: kdu.ChartNotFound, Field: "apps[0]", Message: `apps[0]: no such chart (in app "db")`},
		l.byName["db"].wrapError(noChart))
	require.EqualError(t, l.init.wrapError(noChart), "init: no such chart")
	storeDown := kdu.Errorf(kdu.StoreUnavailable, "down")
	require.Same(t, storeDown, l.byName["db"].wrapError(storeDown))
	require.NoError(t, l.byName["db"].wrapError(nil))
}

func TestStackMayHaveAThousandApps(t *testing.T) {
	req := applyRequest()
	for i := range 1000 {
		req.Apps = append(req.Apps, requestedApp(fmt.Sprint("app", i)))
	}
	mustLayout(t, req)

	req.Apps = append(req.Apps, requestedApp("extra"))
	_, err := newLayout(testStack, req)
	require.True(t, kdu.Is(err, kdu.LimitExceeded), err)
}

func TestStackNameMustLeaveRoomForTheInitRelease(t *testing.T) {
	req := &kdumgrv1.ApplyStackRequest{Namespace: "ns", Init: &kdumgrv1.Init{}}
	// Helm's release names have at most 53 characters.
	_, err := newLayout(kdu.StackTarget("central", strings.Repeat("a", 48)), req)
	require.NoError(t, err)
	_, err = newLayout(kdu.StackTarget("central", strings.Repeat("a", 49)), req)
	require.Error(t, err)
	require.Equal(t, "name", kdu.AsError(err).Field)
}

func TestAppsDefaultToTheHomeClusterAndANamespaceOfTheirOwn(t *testing.T) {
	req := applyRequest(requestedApp("db"), &kdumgrv1.App{Name: "upf", ClusterId: "kube-system:edge", Namespace: "core"})
	req.Init = &kdumgrv1.Init{}
	var targets []kdu.Target
	for _, app := range allApps(mustLayout(t, req).initialStack(nil)) {
		targets = append(targets, kdu.TargetOf(app))
	}
	require.Equal(t, []kdu.Target{
		{Cluster: "central", Namespace: "ns", Name: "onap-init"},
		{Cluster: "central", Namespace: "ns-db", Name: "db"},
		{Cluster: "edge", Namespace: "core", Name: "upf"},
	}, targets)
}

func TestAppOptionsReplaceOnlyTheFieldsThatTheySet(t *testing.T) {
	req := applyRequest(&kdumgrv1.App{Name: "slow", Options: &kdumgrv1.Options{Timeout: durationpb.New(time.Hour)}}, requestedApp("plain"))
	req.Options = &kdumgrv1.Options{Timeout: durationpb.New(time.Minute), SkipWait: true}
	l := mustLayout(t, req)

	slow, plain := l.byName["slow"].upgrade.GetOptions(), l.byName["plain"].upgrade.GetOptions()
	require.Equal(t, time.Hour, slow.GetTimeout().AsDuration())
	require.True(t, slow.GetSkipWait())
	require.Equal(t, time.Minute, plain.GetTimeout().AsDuration())
}

func TestInitIsAlwaysWaitedForAndGetsItsEnvAsSensitiveValues(t *testing.T) {
	req := applyRequest(requestedApp("db"))
	req.Options, req.Init = &kdumgrv1.Options{SkipWait: true}, &kdumgrv1.Init{Env: map[string]string{"TOKEN": "a,b"}}
	l := mustLayout(t, req)

	require.False(t, l.init.upgrade.GetOptions().GetSkipWait())
	require.True(t, req.GetOptions().GetSkipWait())
	layers := l.init.upgrade.GetValues()
	require.Len(t, layers, 1)
	require.Equal(t, `env={"TOKEN":"a,b"}`, layers[0].GetSetJson())
	require.True(t, layers[0].GetSensitive())
	require.Empty(t, req.GetInit().GetValues(), "the stored request must not get the layer too")
	require.Equal(t, []*appSpec{l.init}, l.dependenciesOf(l.byName["db"]))
	require.Empty(t, l.dependenciesOf(l.init))
}

func TestRecordedAppsThatLeftTheRequestStayAsUnlisted(t *testing.T) {
	recorded := &kdumgrv1.Stack{
		CreateTime: timestamppb.New(time.Unix(1000, 0)),
		Init:       &kdumgrv1.StackApp{ClusterId: "central", Namespace: "ns", Name: "onap-init", Outcome: installed},
		Apps: []*kdumgrv1.StackApp{
			{ClusterId: "central", Namespace: "ns-db", Name: "db", Outcome: installed},
			{ClusterId: "central", Namespace: "elsewhere", Name: "ui", Outcome: failed, Revision: 3, DependsOn: []string{"db"}},
		},
	}
	stack := mustLayout(t, applyRequest(requestedApp("db"), requestedApp("ui"))).initialStack(recorded)

	var got []string
	for _, app := range allApps(stack) {
		got = append(got, fmt.Sprint(app.GetNamespace(), "/", app.GetName(), " ", outcomeName(app.GetOutcome()), " ", app.GetUnlisted()))
	}
	require.Equal(t, []string{"ns/onap-init kept true", "ns-db/db pending false", "ns-ui/ui pending false", "elsewhere/ui kept true"}, got)
	moved := stack.GetApps()[2]
	require.EqualValues(t, 3, moved.GetRevision())
	require.Equal(t, []string{"db"}, moved.GetDependsOn())
	require.EqualValues(t, 1000, stack.GetCreateTime().GetSeconds())
	require.Equal(t, kdumgrv1.StackState_STACK_STATE_APPLYING, stack.GetState())
}
