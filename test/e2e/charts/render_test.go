package charts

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
	. "github.com/kdumgr/kdumgr/test/harness"
)

func showOnly(patterns ...string) RenderOption {
	return func(r *kdumgrv1.RenderRequest) { r.ShowOnly = patterns }
}

var publicCharts = []string{"bess-upf", "free5gc", "kube-prometheus-stack", "multicloud", "omec-sub-provision", "open5gs-amf",
	"podinfo", "redis", "ueransim"}

func TestRenderEqualsHelmTemplate(t *testing.T) {
	t.Parallel()
	for _, name := range Sample(t, 3, publicCharts) {
		for version := range HelmOfEngine {
			t.Run(fmt.Sprint(name, " with Helm ", version), func(t *testing.T) {
				f := NewFixture(t).WithoutCluster()
				rendersAsHelm(f, version, PublicChart(f, name))
			})
		}
	}
}

// spaceAtDocumentEnd matches what the Helm 4.2.0 CLI trims between two documents of one template. Later versions keep it, as
// kdumgr's library does.
var spaceAtDocumentEnd = regexp.MustCompile(`\s*\n---\n`)

// A line that differs between two runs of Helm counts as generated, and is not compared.
func rendersAsHelm(f *Fixture, version kdu.HelmVersion, archive []byte) {
	lines := func(manifest string) []string {
		if version == kdu.Helm4 {
			manifest = spaceAtDocumentEnd.ReplaceAllString(manifest, "\n---\n")
		}
		return strings.Split(manifest, "\n")
	}
	byHelm := func() []string {
		return lines(f.Helm(HelmOfEngine[version]).Run("template", f.WriteFile("chart.tgz", archive), "--kube-version=1.34.0", "--include-crds"))
	}
	first, second := byHelm(), byHelm()
	ours := lines(f.Render(Archive(archive), func(r *kdumgrv1.RenderRequest) {
		r.KubeVersion, r.IncludeCrds, r.HelmVersion = "1.34.0", true, int32(version)
	}).GetManifest())
	require.Len(f, second, len(first))
	generated := 0
	for i, line := range first[:min(len(first), len(ours))] {
		if line != second[i] {
			generated++
		} else {
			require.Equal(f, line, ours[i], "line %d", i+1)
		}
	}
	require.Len(f, ours, len(first))
	require.Less(f, generated*20, len(ours))
	f.Logf("compared %d lines, of which %d are generated", len(ours), generated)
}

func mixedChart(f *Fixture) []byte {
	object := func(name, annotations string) string {
		return "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: " + name + ", annotations: {" + annotations + "}}\n"
	}
	return f.Pack(Files{
		"templates/many.yaml": "{{ range until 12 }}\n---\n" + object(`"c{{ sub 20 . }}"`, "") + "{{ end }}",
		"templates/facts.yaml": object("facts",
			`upgrade: "{{ .Release.IsUpgrade }}", install: "{{ .Release.IsInstall }}", release: "{{ .Release.Name }}",
  widgets: "{{ .Capabilities.APIVersions.Has "example.com/v1/Widget" }}"`),
		"templates/hook.yaml":       object("hook", "helm.sh/hook: pre-install"),
		"templates/tests/test.yaml": object("test", "helm.sh/hook: test"),
		"templates/empty.yaml":      "{{/* nothing */}}", "templates/NOTES.txt": "own notes", "crds/widget.yaml": CRD(f.APIGroup()),
		"charts/db/Chart.yaml": "{apiVersion: v2, name: db, version: 1.0.0}", "charts/db/templates/db.yaml": object("db", ""),
		"charts/db/templates/NOTES.txt": "db notes",
	})
}

func TestRenderOptionsAreHelms(t *testing.T) {
	f := NewFixture(t).WithoutCluster()
	archive := mixedChart(f)
	for flags, option := range map[string]RenderOption{
		"":                                     func(*kdumgrv1.RenderRequest) {},
		"--include-crds":                       func(r *kdumgrv1.RenderRequest) { r.IncludeCrds = true },
		"--skip-tests":                         func(r *kdumgrv1.RenderRequest) { r.SkipTests = true },
		"--no-hooks":                           func(r *kdumgrv1.RenderRequest) { r.SkipHooks = true },
		"--is-upgrade":                         func(r *kdumgrv1.RenderRequest) { r.IsUpgrade = true },
		"--api-versions=example.com/v1/Widget": func(r *kdumgrv1.RenderRequest) { r.ApiVersions = []string{"example.com/v1/Widget"} },
		"-s templates/many.yaml":               showOnly("templates/many.yaml"),
		"-s charts/*/templates/* -s templates/hook.yaml": showOnly("charts/*/templates/*", "templates/hook.yaml"),
	} {
		want := f.Helm3().Run("template", append(strings.Fields(flags), f.WriteFile("chart.tgz", archive))...)
		require.Equal(t, want, f.Render(Archive(archive), option).GetManifest(), flags)
	}
}

func TestRenderReturnsEachPart(t *testing.T) {
	f := NewFixture(t).WithoutCluster()
	archive := mixedChart(f)
	plain := f.Named("").InNamespace("").Render(Archive(archive))
	require.Equal(t, "own notes", plain.GetNotes())
	require.Empty(t, plain.GetCrds())
	require.Equal(t, []string{"charts/db/templates/db.yaml", "templates/facts.yaml", "templates/hook.yaml", "templates/many.yaml",
		"templates/tests/test.yaml"},
		slices.Sorted(maps.Keys(plain.GetManifests())))
	require.Contains(t, plain.GetManifests()["templates/facts.yaml"], `release: "release-name"`)
	require.Equal(t, "[c20 c19 c18 c17 c16 c15 c14 c13 c12 c11 c10 c9]",
		fmt.Sprint(regexp.MustCompile(`c\d+`).FindAllString(plain.GetManifests()["templates/many.yaml"], -1)))

	whole := f.Render(Archive(archive), func(r *kdumgrv1.RenderRequest) { r.IncludeCrds, r.SubchartNotes = true, true })
	require.Equal(t, "own notes\ndb notes", whole.GetNotes())
	require.Equal(t, []string{CRD(f.APIGroup())}, whole.GetCrds())
	require.Len(t, f.Render(Archive(archive), showOnly("templates/**", "templates/hook.yaml")).GetManifests(), 4)
	for _, pattern := range []string{"templates/none.yaml", "templates/empty.yaml", "templates/["} {
		failure := f.RequireError(ErrOf(f.TryRender(Archive(archive), showOnly("templates/*", pattern))),
			codes.InvalidArgument, kdu.InvalidArgument, pattern)
		require.Equal(t, "show_only[1]", failure.Field)
	}
}

func TestRenderAssumesOurClientsKubernetes(t *testing.T) {
	f := NewFixture(t).WithoutCluster()
	modules, err := os.ReadFile(RepoPath("go.mod"))
	require.NoError(t, err)
	minor := string(regexp.MustCompile(`k8s.io/client-go v0\.(\d+)`).FindSubmatch(modules)[1])
	const version = "{{ .Capabilities.KubeVersion.Version }} {{ .Capabilities.KubeVersion.Minor }}"
	require.Equal(t, "v1."+minor+".0 "+minor, f.RenderText(version))
	require.Equal(t, "v1.29.3 29", f.RenderText(version, func(r *kdumgrv1.RenderRequest) { r.KubeVersion = "1.29.3" }))
}

func TestRenderValidatesAgainstACluster(t *testing.T) {
	f := NewFixture(t)
	recorder := f.NewRecorder()
	f = f.RegisterCluster(recorder.Kubeconfig)
	version, err := Env.Cluster.Client.Discovery().ServerVersion()
	require.NoError(t, err)
	const seen = `{{ .Capabilities.KubeVersion.Version }} {{ (lookup "v1" "Namespace" "" "default").kind }}`
	require.Equal(t, version.GitVersion+" Namespace", f.RenderText(seen, Validate))
	before := recorder.Count()
	require.NotContains(t, f.RenderText(seen), "Namespace")
	require.Equal(t, before, recorder.Count())

	const invalid = codes.InvalidArgument
	widget := "{apiVersion: " + f.APIGroup() + "/v1, kind: Widget, metadata: {name: w}}"
	unchecked := f.Render(Archive(f.Pack(Files{"crds/widget.yaml": CRD(f.APIGroup()),
		"templates/all.yaml": widget + "\n---" + Deployment})), Validate)
	require.Contains(t, fmt.Sprint(unchecked.GetWarnings()), "Widget")
	f.RequireError(ErrOf(f.TryRender(Archive(f.ChartOf(widget)), Validate)), codes.FailedPrecondition, kdu.KindNotServed, "Widget")
	f.RequireError(ErrOf(f.TryRender(Archive(f.CaseChart("misspelt-field")), Validate)), invalid, kdu.InvalidObject, "unknown field")
	f.RequireError(ErrOf(f.TryRender(Archive(f.ChartOf(strings.Replace(LoadBalancer, "80", "80000", 1))), Validate)),
		invalid, kdu.InvalidObject, "port")
	f.RequireError(ErrOf(f.WithoutCluster().TryRender(Archive(f.ExampleChart()), Validate)), invalid, kdu.InvalidArgument, "cluster_id")
	require.Nil(t, f.Get("Namespace", f.Namespace))
	require.Nil(t, f.Get("CustomResourceDefinition.apiextensions.k8s.io", "widgets."+f.APIGroup()))
}
