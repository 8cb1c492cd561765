package catalog

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func TestEachFormOfReferenceFindsItsVersion(t *testing.T) {
	f, server := newFixture(t), newChartServer(t, "", "1.0.0", "1.1.0", "2.0.0", "3.0.0-rc.1")
	f.addRepository("", "site", server)
	f.stable.publish("0.1.0", amfArchive(t, "0.1.0"))
	f.writeFile("pkg/amf/Chart.yaml", chartYAML("amf", "4.0.0"))
	f.writeFile("pkg/amf.tgz", string(amfArchive(t, "5.0.0")))

	f.requireVersion("2.0.0", "", byRef("site/amf"))
	f.requireVersion("1.0.0", "", byRef(" site/amf:1.0.0\n"))
	f.requireVersion("1.1.0", "", &kdumgrv1.Chart{Source: byRef("site/amf").GetSource(), Version: "^1"})
	f.requireVersion("3.0.0-rc.1", "", &kdumgrv1.Chart{Source: byRef("site/amf").GetSource(), Devel: true})
	f.requireVersion("1.1.0", "", &kdumgrv1.Chart{Source: byRef("amf:1.1.0").GetSource(), RepositoryUrl: server.url})
	f.requireVersion("1.0.0", "", byRef(server.url+"/amf-1.0.0.tgz"))
	f.requireVersion("0.1.0", "", byRef("stable/amf"))
	f.requireVersion("4.0.0", "", byStorePath("pkg/amf"))
	f.requireVersion("5.0.0", "", byStorePath("pkg/amf.tgz"))
	f.requireVersion("6.0.0", "", &kdumgrv1.Chart{Files: map[string]string{"Chart.yaml": chartYAML("amf", "6.0.0")}})
}

func TestVersionMayNameATagThatIsNotTheChartsVersion(t *testing.T) {
	f, archive := newFixture(t), amfArchive(t, "1.0.0")
	manifest := fmt.Sprintf(`{"layers": [{"mediaType": "application/tar+gzip", "digest": %q, "size": %d}]}`,
		kdu.DigestOf(archive), len(archive))
	registry := httptest.NewServer(http.HandlerFunc(func(out http.ResponseWriter, req *http.Request) {
		content := map[string]string{"tags": `{"tags": ["20240115", "2.0.0"]}`, "manifests": manifest, "blobs": string(archive)}
		out.Header().Set("Content-Type", "application/vnd.oci.image.manifest.v1+json")
		_, _ = io.WriteString(out, content[path.Base(path.Dir(req.URL.Path))])
	}))
	t.Cleanup(registry.Close)
	spec := byRef("oci://" + registry.Listener.Addr().String() + "/amf")
	spec.Credentials, spec.Version = &kdumgrv1.Credentials{PlainHttp: true}, "20240115"
	f.requireVersion("1.0.0", "", spec)

	for _, spec.Version = range []string{"2.0.0", "^2"} {
		require.ErrorContains(t, f.chartError("", spec), "the chart is amf 1.0.0")
	}
}

func TestInvalidChartRequestNamesItsField(t *testing.T) {
	f := newFixture(t)
	amf, files := byRef("stable/amf").GetSource(), map[string]string{"a.yaml": ""}
	for name, test := range map[string]struct {
		spec  *kdumgrv1.Chart
		field string
	}{
		"no chart":               {nil, "chart"},
		"no source":              {&kdumgrv1.Chart{}, "chart"},
		"two sources":            {&kdumgrv1.Chart{Source: amf, Files: files}, "chart"},
		"no chart name":          {&kdumgrv1.Chart{Files: files, RepositoryUrl: f.stable.url}, "chart.repository_url"},
		"two URLs":               {&kdumgrv1.Chart{Source: byRef(f.stable.url).GetSource(), RepositoryUrl: "x"}, "chart.repository_url"},
		"invalid repository_url": {&kdumgrv1.Chart{Source: byRef("amf").GetSource(), RepositoryUrl: "x"}, "chart.repository_url"},
		"two repositories":       {&kdumgrv1.Chart{Source: amf, RepositoryUrl: f.stable.url}, "chart.ref"},
		"no repository":          {byRef("amf"), "chart.ref"},
		"relative path":          {byRef("./amf"), "chart.ref"},
		"deep path":              {byRef("pkg/charts/amf"), "chart.ref"},
		"unknown scheme":         {byRef("s3://ada:hunter2@bucket/amf.tgz"), "chart.ref"},
		"invalid version":        {&kdumgrv1.Chart{Source: amf, Version: "latest"}, "chart.version"},
		"two versions":           {&kdumgrv1.Chart{Source: byRef("stable/amf:1.0.0").GetSource(), Version: "2.0.0"}, "chart.version"},
		"no keyring":             {&kdumgrv1.Chart{Source: amf, Verify: true}, "chart.keyring"},
		"invalid digest":         {&kdumgrv1.Chart{Source: &kdumgrv1.Chart_Digest{Digest: "abc"}}, "chart.digest"},
	} {
		t.Run(name, func(t *testing.T) { requireError(t, f.chartError("", test.spec), kdu.InvalidArgument, test.field, "") })
	}
}

func TestAbsentChartNamesTheAlternatives(t *testing.T) {
	f := newFixture(t)
	f.stable.publish("1.0.0", amfArchive(t, "1.0.0"))
	requireError(t, f.chartError("", byRef("site/amf")), kdu.RepositoryNotFound, "chart.ref", "stable")
	requireError(t, f.chartError("", byRef("stable/oai-AMF")), kdu.ChartNotFound, "chart.ref", " amf")
	requireError(t, f.chartError("", byRef("stable/amf:2.0.0")), kdu.VersionNotFound, "chart.ref", "1.0.0")
	byURL := &kdumgrv1.Chart{Source: byRef(f.stable.url + "/amf-1.0.0.tgz").GetSource(), Version: "2.0.0"}
	requireError(t, f.chartError("", byURL), kdu.VersionNotFound, "chart.ref", "amf 1.0.0")
}

func TestArchiveMustMatchTheIndexDigest(t *testing.T) {
	f := newFixture(t)
	f.stable.publish("1.0.0", amfArchive(t, "1.0.0"))
	f.stable.put("/amf-1.0.0.tgz", amfArchive(t, "6.6.6"))
	requireError(t, f.chartError("", byRef("stable/amf")), kdu.DigestMismatch, "chart.ref", "amf-1.0.0.tgz")
}

func TestCachedIndexServesOnlyExactVersionsThatItHas(t *testing.T) {
	f, server := newFixture(t), newChartServer(t, "", "1.0.0")
	f.addRepository("", "site", server)
	f.requireVersion("1.0.0", "", byRef("site/amf"))
	before := server.requestsFor("/index.yaml")
	f.requireVersion("1.0.0", "", byRef("site/amf:1.0.0"))
	require.Equal(t, before, server.requestsFor("/index.yaml"))

	server.publish("1.1.0", amfArchive(t, "1.1.0"))
	f.requireVersion("1.1.0", "", byRef("site/amf:1.1.0"))
	server.publish("1.2.0", amfArchive(t, "1.2.0"))
	f.requireVersion("1.2.0", "", byRef("site/amf"))
}

func TestCachedIndexIsUsedWithAWarningWhileTheRepositoryIsDown(t *testing.T) {
	t.Parallel()
	f, server := newFixture(t), newChartServer(t, "", "1.0.0")
	f.addRepository("", "site", server)
	server.breakIndex()
	request := f.For("")
	_, err := request.Chart(t.Context(), byRef("site/amf"))
	require.NoError(t, err)
	require.Len(t, request.Warnings, 1)
	require.Contains(t, request.Warnings[0], "503")
}

func TestStoredChartIsReadableOnlyByItsCallerOrCluster(t *testing.T) {
	f := newFixture(t)
	archive := kdu.BlobOf(amfArchive(t, "1.0.0"))
	require.NoError(t, f.For("edge1").StoreChart(kdu.WithCaller(t.Context(), "ada"), archive))
	read := func(caller string, cluster kdu.ClusterID) error {
		spec := &kdumgrv1.Chart{Source: &kdumgrv1.Chart_Digest{Digest: string(archive.Digest)}}
		_, err := f.For(cluster).Chart(kdu.WithCaller(t.Context(), caller), spec)
		return err
	}
	require.NoError(t, read("ada", "edge2"))
	require.NoError(t, read("bob", "edge1"))
	requireError(t, read("bob", "edge2"), kdu.ChartNotFound, "chart.digest", "with UploadChart")
	require.NoError(t, f.RemoveCluster(t.Context(), "edge1"))
	requireError(t, read("bob", "edge1"), kdu.ChartNotFound, "chart.digest", "with UploadChart")
}

func TestChartFromAClustersRepositoryIsStoredOnlyForThatCluster(t *testing.T) {
	f, server := newFixture(t), newChartServer(t, "hunter2", "1.0.0")
	f.addRepository("edge1", "site", server)
	request := f.For("edge1")
	chart, err := request.Chart(t.Context(), byRef("site/amf"))
	require.NoError(t, err)
	require.NoError(t, request.StoreChart(t.Context(), chart.Archive))

	byDigest := &kdumgrv1.Chart{Source: &kdumgrv1.Chart_Digest{Digest: string(chart.Archive.Digest)}}
	requireError(t, f.chartError("edge2", byDigest), kdu.ChartNotFound, "chart.digest", "")
	f.requireVersion("1.0.0", "edge1", byRef("site/amf"))
	require.Equal(t, 1, server.requestsFor("/amf-1.0.0.tgz"), "a stored archive is not downloaded again")
}

func parentChart(dependency string) *kdumgrv1.Chart {
	return &kdumgrv1.Chart{DependencyUpdate: true, Files: map[string]string{
		"Chart.yaml":          chartYAML("core", "1.0.0") + "dependencies: [" + dependency + "]",
		"deps/amf/Chart.yaml": chartYAML("amf", "1.0.0"),
	}}
}

func TestDependencyUpdateFetchesWhatIsMissing(t *testing.T) {
	f, server := newFixture(t), newChartServer(t, "hunter2", "1.0.0", "2.0.0")
	f.addRepository("", "site", server)
	for _, repository := range []string{"@site", "alias:site", server.url, "file://./deps/amf"} {
		spec := parentChart("{name: amf, version: ^1, repository: '" + repository + "'}")
		chart, err := f.For("").Chart(t.Context(), spec)
		require.NoError(t, err, repository)
		require.NoError(t, chart.CheckInstallable(), repository)

		spec.DependencyUpdate = false
		chart, err = f.For("").Chart(t.Context(), spec)
		require.NoError(t, err, repository)
		requireError(t, chart.CheckInstallable(), kdu.InvalidChart, "chart.files", "dependency_update")
	}
	require.Zero(t, server.requestsFor("/amf-2.0.0.tgz"))
}

func TestUnusableDependencyIsNamed(t *testing.T) {
	f := newFixture(t)
	for dependency, reason := range map[string]kdu.Reason{
		"{name: smf, version: ^1}":                                kdu.InvalidChart,
		"{name: smf, version: ^1, repository: 'file://../smf'}":   kdu.InvalidChart,
		"{name: smf, version: ^1, repository: 'file://deps/amf'}": kdu.InvalidChart,
		"{name: smf, version: ^1, repository: 's3://charts'}":     kdu.InvalidChart,
		"{name: smf, version: ^1, repository: '@site'}":           kdu.RepositoryNotFound,
		"{name: smf, version: ^1, repository: '@stable'}":         kdu.ChartNotFound,
	} {
		requireError(t, f.chartError("", parentChart(dependency)), reason, "chart.files", `dependency "smf"`)
	}
}

func TestDependencyCycleEnds(t *testing.T) {
	f := newFixture(t)
	f.writeFile("pkg/a/Chart.yaml", chartYAML("a", "1.0.0")+"dependencies: [{name: b, repository: 'file://../b'}]")
	f.writeFile("pkg/b/Chart.yaml", chartYAML("b", "1.0.0")+"dependencies: [{name: a, repository: 'file://../a'}]")
	spec := byStorePath("pkg/a")
	spec.DependencyUpdate = true
	requireError(t, f.chartError("", spec), kdu.InvalidChart, "chart.store_path", "nested deeper than 8")
}
