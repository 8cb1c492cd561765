package remote

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// serveRegistry starts a registry that needs the login ada:pw, and returns its oci:// URL. Its repository
// core/amf has a one-layer manifest for each tag in layerTypes. Each layer's content is its tag.
func serveRegistry(t *testing.T, layerTypes map[string]string) string {
	return serveContent(t, registryContent(t, layerTypes))
}

// registryContent returns what serveRegistry serves, by path.
func registryContent(t *testing.T, layerTypes map[string]string) map[string][]byte {
	content := map[string][]byte{"/v2/": nil}
	for tag, layerType := range layerTypes {
		digest := kdu.DigestOf([]byte(tag))
		content["/v2/core/amf/blobs/"+string(digest)] = []byte(tag)
		content["/v2/core/amf/manifests/"+tag] = fmt.Appendf(nil,
			`{"schemaVersion": 2, "layers": [{"mediaType": %q, "digest": %q, "size": %d}]}`, layerType, digest, len(tag))
	}
	tags, err := json.Marshal(map[string][]string{"tags": slices.Sorted(maps.Keys(layerTypes))})
	require.NoError(t, err)
	content["/v2/core/amf/tags/list"] = tags
	return content
}

func serveContent(t *testing.T, content map[string][]byte) string {
	url := serve(t, func(out http.ResponseWriter, req *http.Request) {
		if user, password, _ := req.BasicAuth(); user != "ada" || password != "pw" {
			out.Header().Set("Www-Authenticate", `Basic realm="test"`)
			out.WriteHeader(http.StatusUnauthorized)
			return
		}
		body, found := content[req.URL.Path]
		if !found {
			http.NotFound(out, req)
			return
		}
		if path.Base(path.Dir(req.URL.Path)) == "manifests" {
			out.Header().Set("Content-Type", "application/vnd.oci.image.manifest.v1+json")
		}
		out.Header().Set("Content-Length", strconv.Itoa(len(body)))
		_, _ = out.Write(body)
	})
	return strings.Replace(url, HTTP, OCI, 1)
}

func registryLogin(password string) *kdumgrv1.Credentials {
	return &kdumgrv1.Credentials{Username: "ada", Password: password, PlainHttp: true}
}

const helmLayer = "application/vnd.cncf.helm.chart.content.v1.tar+gzip"

func TestRegistryChartIsChosenByTagOrVersion(t *testing.T) {
	registry := serveRegistry(t, map[string]string{
		"1.0.0": "application/tar+gzip", "1.1.0_b7": helmLayer, "2.0.0": helmLayer, "stable": helmLayer,
	})
	for _, test := range []struct{ tag, version, wantTag, wantFile string }{
		{"", "", "2.0.0", "amf-2.0.0.tgz"},
		{"", "^1", "1.1.0_b7", "amf-1.1.0+b7.tgz"},
		{"", "1.1.0+b7", "1.1.0_b7", "amf-1.1.0+b7.tgz"},
		{":1.0.0", "", "1.0.0", "amf-1.0.0.tgz"},
		{":stable", "", "stable", ""},
	} {
		address := mustParse(t, registry+"/core/amf"+test.tag, registryLogin("pw"))
		chart, err := newTestClient().ResolveChart(t.Context(), address, constraint(t, test.version, false))
		require.NoError(t, err, test)
		archive, err := chart.FetchArchive(t.Context(), inMemory)
		require.NoError(t, err, test)
		require.Equal(t, kdu.DigestOf([]byte(test.wantTag)), archive.Digest)
		require.Equal(t, archive.Digest, chart.Digest)
		require.Equal(t, test.wantFile, chart.FileName)
		_, err = chart.FetchProvenance(t.Context(), inMemory)
		requireError(t, err, kdu.NotVerified, "without a provenance file")
	}
}

// pulledTag returns the content of the chart that a reference and a version choose, which is the tag of the chart's manifest.
func pulledTag(t *testing.T, reference, version string) (string, error) {
	chart, err := newTestClient().ResolveChart(t.Context(), mustParse(t, reference, registryLogin("pw")), constraint(t, version, false))
	if err != nil {
		return "", err
	}
	archive, err := chart.FetchArchive(t.Context(), inMemory)
	require.NoError(t, err)
	text, err := archive.ReadAll(t.Context())
	return string(text), err
}

func TestTagThatIsNoStrictVersionIsChosenOnlyByItsName(t *testing.T) {
	registry := serveRegistry(t, map[string]string{
		"1.0.0": helmLayer, "1.1.0": helmLayer, "20240115": helmLayer, "2": helmLayer, "1.9": helmLayer, "v3.0.0": helmLayer, "1.02.0": helmLayer,
	})
	for version, want := range map[string]string{
		"": "1.1.0", ">=1": "1.1.0", "^1": "1.1.0", "1": "1.1.0", "2": "2", "20240115": "20240115", "1.9": "1.9", "v3.0.0": "v3.0.0",
	} {
		got, err := pulledTag(t, registry+"/core/amf", version)
		require.NoError(t, err, version)
		require.Equal(t, want, got, version)
	}
	_, err := pulledTag(t, serveRegistry(t, map[string]string{"42": helmLayer})+"/core/amf", "")
	requireError(t, err, kdu.VersionNotFound, "one of the tags 42")
	_, err = pulledTag(t, serveRegistry(t, map[string]string{"v1.0.0": helmLayer})+"/core/amf:v9.0.0", "")
	requireError(t, err, kdu.VersionNotFound, `has no version "v9.0.0": its tags are v1.0.0`)
}

func TestChartIsFoundBehindAnIndex(t *testing.T) {
	const manifests = "/v2/core/amf/manifests/"
	content := registryContent(t, map[string]string{"chart": helmLayer, "image": "application/vnd.oci.image.layer.v1.tar+gzip"})
	// entry makes a tag's manifest available by its digest, and returns an index's entry for the manifest.
	entry := func(tag, fields string) string {
		digest := kdu.DigestOf(content[manifests+tag])
		content[manifests+string(digest)] = content[manifests+tag]
		return fmt.Sprintf(`{"digest": %q%s}`, digest, fields)
	}
	index := func(tag string, entries ...string) {
		content[manifests+tag] = fmt.Appendf(nil, `{"schemaVersion": 2, "manifests": [%s]}`, strings.Join(entries, ","))
	}
	const platform = `, "platform": {"os": "linux", "architecture": "amd64"}`
	many := func(entry string) []string { return slices.Repeat([]string{entry}, maxIndexEntries) }
	index("plain", entry("chart", ""))
	index("nested", entry("image", ""), entry("plain", ""))
	index("with-platform", entry("image", platform), entry("chart", platform))
	index("after-images", append(many(entry("image", platform)), entry("chart", ""))...)
	index("marked", append(many(entry("image", "")), entry("chart", `, "artifactType": "`+configMediaType+`"`))...)
	index("partial", fmt.Sprintf(`{"digest": %q}`, kdu.DigestOf([]byte("absent"))), entry("chart", ""))
	index("images", entry("image", platform), `{"digest": "chart"}`)
	index("too-far", append(many(entry("image", "")), entry("chart", ""))...)
	repository := serveContent(t, content) + "/core/amf:"

	for _, tag := range []string{"plain", "nested", "with-platform", "after-images", "marked", "partial"} {
		got, err := pulledTag(t, repository+tag, "")
		require.NoError(t, err, tag)
		require.Equal(t, "chart", got, tag)
	}
	_, err := pulledTag(t, repository+"images", "")
	requireError(t, err, kdu.InvalidChart, "container image")
	_, err = pulledTag(t, repository+"too-far", "")
	requireError(t, err, kdu.LimitExceeded, "the digest of the chart's manifest")
}

func TestRegistryFailuresHaveDistinctReasons(t *testing.T) {
	registry := serveRegistry(t, map[string]string{"1.0.0": helmLayer, "image": "application/vnd.oci.image.layer.v1.tar+gzip"})
	for _, test := range []struct {
		path, password string
		reason         kdu.Reason
		message        string
	}{
		{"/core/amf:3.0.0", "pw", kdu.VersionNotFound, "the nearest are 1.0.0"},
		{"/core/smf", "pw", kdu.ChartNotFound, "core/smf"},
		{"/core/amf:image", "pw", kdu.InvalidChart, "container image"},
		{"/core/AMF", "pw", kdu.InvalidArgument, "oci://host/path/name"},
		{"/core/amf", "hunter2", kdu.SourceDenied, "does not accept the credentials"},
	} {
		address := mustParse(t, registry+test.path, registryLogin(test.password))
		_, err := newTestClient().ResolveChart(t.Context(), address, constraint(t, "", false))
		requireError(t, err, test.reason, test.message)
	}
}

func TestRegistryLayerOverTheLimitIsRefused(t *testing.T) {
	address := mustParse(t, serveRegistry(t, map[string]string{"1.0.0": helmLayer})+"/core/amf", registryLogin("pw"))
	client := newTestClient()
	client.limits.Archive.Max = 4
	chart, err := client.ResolveChart(t.Context(), address, constraint(t, "", false))
	require.NoError(t, err)
	_, err = chart.FetchArchive(t.Context(), inMemory)
	requireError(t, err, kdu.LimitExceeded, "--max-archive-size")
}

func TestProbeRefusesAWrongLoginButNotAMissingOne(t *testing.T) {
	registry := serveRegistry(t, nil)
	probe := func(credentials *kdumgrv1.Credentials) error {
		return newTestClient().ProbeRegistry(t.Context(), mustParse(t, registry, credentials))
	}
	require.NoError(t, probe(registryLogin("pw")))
	require.NoError(t, probe(&kdumgrv1.Credentials{PlainHttp: true}))
	requireError(t, probe(registryLogin("hunter2")), kdu.SourceDenied, "401")
	requireError(t, probe(nil), kdu.SourceUnreachable, "plain_http")
}
