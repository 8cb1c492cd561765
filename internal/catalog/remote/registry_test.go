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
