package console

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
)

// markup would open a dialog, which fails the test, and leave an element if a page took it for HTML.
const markup = `<img id=injected src=x onerror=alert(1)><script>alert(2)</script>`

const service = `{apiVersion: v1, kind: Service, metadata: {name: sbi}, spec: {ports: [{port: 8000}]}}`

func TestInstanceShowsWhatIsWrongAndForeignTextStaysText(t *testing.T) {
	f := withConsole(NewFixture(t))
	s := addSite(f, "edge")
	const password = "hunter2-hunter2"
	chart := f.Pack(Files{
		"Chart.yaml":             `{apiVersion: v2, name: nf, version: 1.0.0, appVersion: "` + markup + `"}`,
		"templates/NOTES.txt":    markup,
		"templates/objects.yaml": strings.Join([]string{ConfigMap, service, LoggingDeployment(markup + " " + password)}, "\n---\n"),
	})
	s.Install(chart, SetLiteral("value="+markup), Sensitive(Set("password="+password)), func(req *kdumgrv1.UpgradeRequest) {
		req.Labels = map[string]string{"owner": markup}
		req.Options.Description = markup
	})
	b := f.NewBrowser()
	showsAsText := func(selector string, texts ...string) {
		t.Helper()
		requireText(f, b, selector, append(texts, markup)...)
		require.False(t, b.Has("#injected"))
		require.NotContains(t, b.Text("body"), password)
	}

	b.Open(s.page() + "/logs")
	showsAsText("#logs")
	b.Type("[name=pod]", "no-such-pod")
	b.Follow(Control("Apply"))
	awaitUpdate(b, ".problem", "CONTAINER_NOT_FOUND")
	b.Follow(Control("Clear"))
	b.Follow(Control("History"))
	showsAsText("#history", "anonymous", "deployed")
	b.Follow(Control("Values"))
	showsAsText("#values", "password:")
	b.Follow(Control("Status"))
	showsAsText(".facts", "owner="+markup)
	requireText(f, b, "#addresses", s.Field("Service", "sbi", "spec", "clusterIP"), "8000/TCP")
	b.Click("#notes summary")
	showsAsText("#notes")

	s.Patch("ConfigMap", "config", "data: {value: edited}")
	s.CrashPod(markup)
	awaitUpdate(b, "#objects", "CrashLoopBackOff")
	showsAsText("#objects")
	requireText(f, b, "#pods", "CrashLoopBackOff", s.Pods()[0].Status.PodIP)
	requireText(f, b, "#drift .added", `+ "edited"`)
	requireText(f, b, "#drift .removed", "injected")
	b.Follow(Control("Heal"))
	showsAsText("#changes")

	b.Open("/")
	awaitUpdate(b, "#attention", "degraded")
	require.False(t, b.Has("#injected"))
	b.Open("/clusters?selector=" + markup)
	require.False(t, b.Has("#injected"))
	require.Equal(t, markup, Evaluate[string](b, `document.querySelector("[name=selector]").value`))
	b.Open("/" + markup)
	showsAsText(".problem")
}

func TestLogsPageSaysWhenItLeavesLinesOut(t *testing.T) {
	f := withConsole(NewFixture(t))
	s := addSite(f, "edge")
	s.Install(f.ChartOf(LoggingDeployment(strings.Repeat(`line\n`, 1000)) + "\n  replicas: 4"))
	b := f.NewBrowser()
	const lines = `document.querySelectorAll("#logs [data-key]").length`

	b.Open(s.page() + "/logs?tail=1000")
	awaitUpdate(b, "main", "Some lines are left out")
	require.Equal(t, 3000, Evaluate[int](b, lines))
	b.Open(s.page() + "/logs")
	awaitUpdate(b, "#logs", "line")
	require.Equal(t, 400, Evaluate[int](b, lines))
	require.NotContains(t, b.Text("main"), "left out")

	s = addSite(f, "wide")
	lineOf2KiB := strings.Repeat("long", 512) + `\n`
	s.Install(f.ChartOf(LoggingDeployment(strings.Repeat(lineOf2KiB, 50)) + "\n  replicas: 11"))
	b.Open(s.page() + "/logs")
	awaitUpdate(b, "main", "Some lines are left out")
	require.Equal(t, 512, Evaluate[int](b, lines), "the lines have 1 MiB")
}

func TestInstanceShowsItsRecordWhileItsClusterIsSilent(t *testing.T) {
	f := withConsole(NewFixture(t))
	s := addSite(f, "edge")
	s.Install(f.ChartOf(ConfigMap))
	s.silent.Store(true)
	page := newVisitor(f).get(s.page())
	require.Equal(t, http.StatusOK, page.StatusCode)
	require.Contains(t, page.body, "test 1.0.0")
	require.Contains(t, page.body, "has not answered within 4s")
	require.NotContains(t, page.body, "/scale")
}

func TestOverviewPutsAnOfflineClusterFirstAndItsInstanceRecovers(t *testing.T) {
	f := withConsole(NewFixture(t), MonitorEvery(time.Second))
	s := addSite(f, "edge")
	s.Install(f.ChartOf(ConfigMap))
	b := f.NewBrowser()
	b.Open("/")
	s.offline.Store(true)
	awaitUpdate(b, "#attention tbody:has(.badge)", "offline")
	awaitUpdate(b, "#attention ~ #clusters .tile.warn", "edge")
	b.Follow("a.count.warn")
	require.Equal(t, []string{"edge"}, textsOf(b, "#list .name"))

	b.Open(s.page())
	requireText(f, b, "main", "test 1.0.0", "only what kdumgr has recorded", "Cluster edge is offline")
	s.offline.Store(false)
	awaitUpdate(b, "#objects", "ConfigMap/config")
	require.False(t, b.Has(".problem"))
}

func TestInstanceActionsAskFirstAndRunOnce(t *testing.T) {
	f := withConsole(NewFixture(t))
	s := addSite(f, "edge")
	s.Install(f.ChartOf(ConfigMap, ScaledDeployment("main", "{{ .Values.replicaCount }}"), Job("helm.sh/hook: test")), Set("replicaCount=1,value=one"))
	b := f.NewBrowser()
	succeeds := func() {
		t.Helper()
		awaitUpdate(b, ".heading", "succeeded")
		b.Follow(".facts a")
	}

	b.Open(s.page())
	s.TakeWrites()
	b.Follow(Control("Scale"))
	requireText(f, b, "#effects", "The count at the top level is now 1.")
	require.False(t, b.Has("#confirm button"))
	b.Type("[name=replicas]", "2")
	b.Follow(Control("Show the plan"))
	requireText(f, b, "#changes", "-  replicas: 1", "+  replicas: 2")
	require.Empty(t, s.TakeWrites())
	b.Type("#options [name=replicas]", "3")
	require.True(t, b.Has("#confirm button:disabled"), "the plan is for another count")
	b.Type("#options [name=replicas]", "2")
	b.Type("[name=description]", "more load")
	operations := sendTwice(b)
	b.DoubleClick(Control("Scale to 2"))
	awaitUpdate(b, ".heading", "succeeded")
	require.Equal(t, []string{b.BaseURL + b.URL(), b.BaseURL + b.URL()}, operations)
	require.Equal(t, "1 superseded, 2 deployed", s.History())
	b.Open(s.page() + "/history")
	requireText(f, b, "#history", "more load")

	b.Follow(Control("Roll back to this"))
	requireText(f, b, "#changes", "+  replicas: 1")
	s.Upgrade(Set("value=two"))
	b.Follow("#confirm button")
	awaitUpdate(b, "main", "REVISION_MISMATCH")
	require.Equal(t, "two", s.ConfigMap("config")["value"])
	b.Follow(Control("Make a new plan"))
	requireText(f, b, "#changes", "-  value: two", "+  value: one")
	b.Follow("#confirm button")
	succeeds()
	require.Equal(t, "one", s.ConfigMap("config")["value"])

	b.Follow(Control("Test"))
	requireText(f, b, "#effects", "Job task is created")
	require.Nil(t, s.Get("Job.batch", "task"))
	b.Follow(Control("Run the tests"))
	awaitUpdate(b, "#tests", "passed")
	succeeds()

	b.Follow(Control("Heal"))
	require.False(t, b.Has("#confirm button"), "there is nothing to heal")
	s.Delete("ConfigMap", "config")
	_, err := chromedp.Call(b.Ctx, emulation.SetScriptExecutionDisabled, emulation.SetScriptExecutionDisabledParams{Value: true})
	require.NoError(t, err)
	b.Follow(Control("Show the plan"))
	require.True(t, b.Has("#theme[hidden]"), "the script has not run")
	requireText(f, b, "#changes", "create", "ConfigMap")
	b.Follow("#confirm button")
	s.AwaitSuccess(strings.TrimPrefix(b.URL(), "/operations/"))
	require.Equal(t, "one", s.ConfigMap("config")["value"])
}
