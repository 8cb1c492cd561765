package e2e

import (
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// A choice adds to Render's request.
type choice func(*kdumgrv1.RenderRequest)

// layers returns the values that a change's args give.
func layers(args ...arg) []*kdumgrv1.ValuesLayer { return (&site{}).request(args).GetValues() }

func given(args ...arg) choice {
	return func(r *kdumgrv1.RenderRequest) {
		change := (&site{}).request(args)
		r.Values, r.PostRender = change.GetValues(), change.GetPostRender()
	}
}

func showOnly(patterns ...string) choice {
	return func(r *kdumgrv1.RenderRequest) { r.ShowOnly = patterns }
}

func validate(r *kdumgrv1.RenderRequest) { r.Validate = true }

func (s *site) tryRender(c *kdumgrv1.Chart, choices ...choice) (*kdumgrv1.RenderResponse, error) {
	req := &kdumgrv1.RenderRequest{Chart: c, ClusterId: s.cluster, Namespace: s.namespace, Name: s.name}
	for _, add := range choices {
		add(req)
	}
	return s.server.Render(s.ctx, req)
}

func (s *site) render(c *kdumgrv1.Chart, choices ...choice) *kdumgrv1.RenderResponse {
	s.Helper()
	resp, err := s.tryRender(c, choices...)
	require.NoError(s, err)
	return resp
}

// print returns what a template's text comes to.
func (s *site) print(template string, choices ...choice) string {
	s.Helper()
	return s.render(sent(s.pack(files{"templates/NOTES.txt": template})), choices...).GetNotes()
}

var sharedCharts = []string{"bess-upf", "free5gc", "kube-prometheus-stack", "multicloud", "omec-sub-provision", "open5gs-amf", "podinfo", "redis", "ueransim"}

// A line counts as generated if it differs between two runs of Helm.
func TestRenderEqualsHelmTemplate(t *testing.T) {
	t.Parallel()
	for _, name := range sharedCharts {
		t.Run(name, func(t *testing.T) {
			s := newSite(t).noCluster()
			archive := publicChart(s, name)
			byHelm := func() []string {
				return strings.Split(s.helm3().run("template", s.file("chart.tgz", archive), "--kube-version=1.34.0", "--include-crds"), "\n")
			}
			first, second := byHelm(), byHelm()
			ours := strings.Split(s.render(sent(archive), func(r *kdumgrv1.RenderRequest) { r.KubeVersion, r.IncludeCrds = "1.34.0", true }).GetManifest(), "\n")
			require.Len(t, second, len(first))
			generated := 0
			for i, line := range first[:min(len(first), len(ours))] {
				if line != second[i] {
					generated++
				} else {
					require.Equal(t, line, ours[i], "line %d", i+1)
				}
			}
			require.Len(t, ours, len(first))
			require.Less(t, generated*20, len(ours))
			t.Logf("compared %d lines, of which %d are generated", len(ours), generated)
		})
	}
}

func (s *site) mixedChart() []byte {
	object := func(name, annotations string) string {
		return "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: " + name + ", annotations: {" + annotations + "}}\n"
	}
	return s.pack(files{
		"templates/many.yaml": "{{ range until 12 }}\n---\n" + object(`"c{{ sub 20 . }}"`, "") + "{{ end }}",
		"templates/facts.yaml": object("facts", `upgrade: "{{ .Release.IsUpgrade }}", install: "{{ .Release.IsInstall }}", release: "{{ .Release.Name }}",
  widgets: "{{ .Capabilities.APIVersions.Has "example.com/v1/Widget" }}"`),
		"templates/hook.yaml": object("hook", "helm.sh/hook: pre-install"), "templates/tests/test.yaml": object("test", "helm.sh/hook: test"),
		"templates/empty.yaml": "{{/* nothing */}}", "templates/NOTES.txt": "own notes", "crds/widget.yaml": crd(s.group()),
		"charts/db/Chart.yaml": "{apiVersion: v2, name: db, version: 1.0.0}", "charts/db/templates/db.yaml": object("db", ""), "charts/db/templates/NOTES.txt": "db notes",
	})
}

func TestRenderOptionsAreHelms(t *testing.T) {
	s := newSite(t).noCluster()
	archive := s.mixedChart()
	for flags, option := range map[string]choice{
		"":                                     func(*kdumgrv1.RenderRequest) {},
		"--include-crds":                       func(r *kdumgrv1.RenderRequest) { r.IncludeCrds = true },
		"--skip-tests":                         func(r *kdumgrv1.RenderRequest) { r.SkipTests = true },
		"--no-hooks":                           func(r *kdumgrv1.RenderRequest) { r.SkipHooks = true },
		"--is-upgrade":                         func(r *kdumgrv1.RenderRequest) { r.IsUpgrade = true },
		"--api-versions=example.com/v1/Widget": func(r *kdumgrv1.RenderRequest) { r.ApiVersions = []string{"example.com/v1/Widget"} },
		"-s templates/many.yaml":               showOnly("templates/many.yaml"),
		"-s charts/*/templates/* -s templates/hook.yaml": showOnly("charts/*/templates/*", "templates/hook.yaml"),
	} {
		want := s.helm3().run("template", append(strings.Fields(flags), s.file("chart.tgz", archive))...)
		require.Equal(t, want, s.render(sent(archive), option).GetManifest(), flags)
	}
}

func TestRenderReturnsEachPart(t *testing.T) {
	s := newSite(t).noCluster()
	archive := s.mixedChart()
	plain := s.named("").in("").render(sent(archive))
	require.Equal(t, "own notes", plain.GetNotes())
	require.Empty(t, plain.GetCrds())
	require.Equal(t, []string{"charts/db/templates/db.yaml", "templates/facts.yaml", "templates/hook.yaml", "templates/many.yaml", "templates/tests/test.yaml"},
		slices.Sorted(maps.Keys(plain.GetManifests())))
	require.Contains(t, plain.GetManifests()["templates/facts.yaml"], `release: "release-name"`)
	require.Equal(t, "[c20 c19 c18 c17 c16 c15 c14 c13 c12 c11 c10 c9]", fmt.Sprint(regexp.MustCompile(`c\d+`).FindAllString(plain.GetManifests()["templates/many.yaml"], -1)))

	whole := s.render(sent(archive), func(r *kdumgrv1.RenderRequest) { r.IncludeCrds, r.SubchartNotes = true, true })
	require.Equal(t, "own notes\ndb notes", whole.GetNotes())
	require.Equal(t, []string{crd(s.group())}, whole.GetCrds())
	require.Len(t, s.render(sent(archive), showOnly("templates/**", "templates/hook.yaml")).GetManifests(), 4)
	for _, pattern := range []string{"templates/none.yaml", "templates/empty.yaml", "templates/["} {
		told := s.refused(errOf(s.tryRender(sent(archive), showOnly("templates/*", pattern))), codes.InvalidArgument, kdu.InvalidArgument, pattern)
		require.Equal(t, "show_only[1]", told.field)
	}
}

func TestRenderAssumesOurClientsKubernetes(t *testing.T) {
	s := newSite(t).noCluster()
	modules, err := os.ReadFile("../../go.mod")
	require.NoError(t, err)
	minor := string(regexp.MustCompile(`k8s.io/client-go v0\.(\d+)`).FindSubmatch(modules)[1])
	const version = "{{ .Capabilities.KubeVersion.Version }} {{ .Capabilities.KubeVersion.Minor }}"
	require.Equal(t, "v1."+minor+".0 "+minor, s.print(version))
	require.Equal(t, "v1.29.3 29", s.print(version, func(r *kdumgrv1.RenderRequest) { r.KubeVersion = "1.29.3" }))
}

func TestRenderValidatesAgainstACluster(t *testing.T) {
	s := newSite(t)
	recorder := s.newRecorder()
	s = s.register(recorder.kubeconfig)
	version, err := lab.cluster.Client.Discovery().ServerVersion()
	require.NoError(t, err)
	const seen = `{{ .Capabilities.KubeVersion.Version }} {{ (lookup "v1" "Namespace" "" "default").kind }}`
	require.Equal(t, version.GitVersion+" Namespace", s.print(seen, validate))
	before := recorder.count()
	require.NotContains(t, s.print(seen), "Namespace")
	require.Equal(t, before, recorder.count())

	const invalid = codes.InvalidArgument
	widget := "{apiVersion: " + s.group() + "/v1, kind: Widget, metadata: {name: w}}"
	unchecked := s.render(sent(s.pack(files{"crds/widget.yaml": crd(s.group()), "templates/all.yaml": widget + "\n---" + deployment})), validate)
	require.Contains(t, fmt.Sprint(unchecked.GetWarnings()), "Widget")
	s.refused(errOf(s.tryRender(sent(s.chartOf(widget)), validate)), codes.FailedPrecondition, kdu.KindNotServed, "Widget")
	s.refused(errOf(s.tryRender(sent(s.caseChart("misspelt-field")), validate)), invalid, kdu.InvalidObject, "unknown field")
	s.refused(errOf(s.tryRender(sent(s.chartOf(strings.Replace(loadBalancer, "80", "80000", 1))), validate)), invalid, kdu.InvalidObject, "port")
	s.refused(errOf(s.noCluster().tryRender(sent(s.exampleChart()), validate)), invalid, kdu.InvalidArgument, "cluster_id")
	require.Nil(t, s.get("Namespace", s.namespace))
	require.Nil(t, s.get("CustomResourceDefinition.apiextensions.k8s.io", "widgets."+s.group()))
}
