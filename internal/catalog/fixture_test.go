package catalog

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/fsync"
	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/store"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// sharedWorker saves each test the start of a process. The worker exits with the test binary.
var sharedWorker = sync.OnceValue(func() *connector.RenderPool { return connector.NewRenderPool(1, kdu.DefaultLimits()) })

// fixture is a catalog over real stores in a temporary directory.
type fixture struct {
	*Catalog
	t        *testing.T
	filesDir string
	// stable serves the built-in repository.
	stable *chartServer
}

func newFixture(t *testing.T) *fixture {
	t.Helper()
	f := &fixture{t: t, filesDir: t.TempDir(), stable: newChartServer(t, "")}
	records, err := store.OpenBolt(filepath.Join(t.TempDir(), "kdumgr.db"))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, records.Close()) })
	files, err := fsync.OpenDir(f.filesDir)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, files.Close()) })
	f.Catalog = New(Settings{StableURL: f.stable.url, Limits: kdu.DefaultLimits()}, records, files, sharedWorker(), nil)
	return f
}

// writeFile writes to the file store, as OSM does.
func (f *fixture) writeFile(name, content string) {
	f.t.Helper()
	name = filepath.Join(f.filesDir, name)
	require.NoError(f.t, os.MkdirAll(filepath.Dir(name), 0o700))
	require.NoError(f.t, os.WriteFile(name, []byte(content), 0o600))
}

func (f *fixture) addRepository(cluster kdu.ClusterID, name string, server *chartServer) {
	f.t.Helper()
	request := &kdumgrv1.AddRepositoryRequest{Name: name, Url: server.url}
	if server.password != "" {
		request.Credentials = &kdumgrv1.Credentials{Username: "ada", Password: server.password}
	}
	_, err := f.For(cluster).Add(f.t.Context(), request)
	require.NoError(f.t, err)
}

// requireVersion checks which version of a chart a request for the cluster gets.
func (f *fixture) requireVersion(want string, cluster kdu.ClusterID, spec *kdumgrv1.Chart) {
	f.t.Helper()
	chart, err := f.For(cluster).Chart(f.t.Context(), spec)
	require.NoError(f.t, err, spec)
	require.Equal(f.t, want, chart.summary.Version, spec)
}

func (f *fixture) chartError(cluster kdu.ClusterID, spec *kdumgrv1.Chart) error {
	_, err := f.For(cluster).Chart(f.t.Context(), spec)
	return err
}

func requireError(t *testing.T, err error, reason kdu.Reason, field, fragment string) {
	t.Helper()
	require.ErrorContains(t, err, fragment)
	require.Equal(t, reason, kdu.AsError(err).Reason, err.Error())
	require.Equal(t, field, kdu.AsError(err).Field, err.Error())
	require.NotContains(t, err.Error(), "hunter2")
}

func byRef(ref string) *kdumgrv1.Chart { return &kdumgrv1.Chart{Source: &kdumgrv1.Chart_Ref{Ref: ref}} }

func byStorePath(name string) *kdumgrv1.Chart {
	return &kdumgrv1.Chart{Source: &kdumgrv1.Chart_StorePath{StorePath: name}}
}

func chartYAML(name, version string) string {
	return fmt.Sprintf("apiVersion: v2\nname: %s\nversion: %s\n", name, version)
}

// amfArchive returns an archive of the chart amf, which has only a Chart.yaml.
func amfArchive(t *testing.T, version string) []byte {
	t.Helper()
	var archive bytes.Buffer
	zipped := gzip.NewWriter(&archive)
	writer, text := tar.NewWriter(zipped), chartYAML("amf", version)
	require.NoError(t, writer.WriteHeader(&tar.Header{Name: "amf/Chart.yaml", Size: int64(len(text))}))
	_, err := writer.Write([]byte(text))
	require.NoError(t, err)
	require.NoError(t, writer.Close())
	require.NoError(t, zipped.Close())
	return archive.Bytes()
}

// chartServer is a Helm repository.
type chartServer struct {
	url, password string

	mu       sync.Mutex
	files    map[string][]byte
	requests map[string]int
	// indexDown makes the index answer 503.
	indexDown bool
}

// newChartServer serves the versions of the chart amf. With a password, it needs the user ada to log in.
func newChartServer(t *testing.T, password string, versions ...string) *chartServer {
	s := &chartServer{password: password, files: map[string][]byte{}, requests: map[string]int{}}
	server := httptest.NewServer(s)
	t.Cleanup(server.Close)
	s.url = server.URL
	s.put("/index.yaml", []byte("apiVersion: v1\nentries:\n  amf:\n"))
	for _, version := range versions {
		s.publish(version, amfArchive(t, version))
	}
	return s
}

func (s *chartServer) put(path string, content []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.files[path] = content
}

func (s *chartServer) publish(version string, archive []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.files["/amf-"+version+".tgz"] = archive
	s.files["/index.yaml"] = fmt.Appendf(s.files["/index.yaml"],
		"  - {version: %s, urls: [amf-%[1]s.tgz], digest: %q}\n", version, kdu.DigestOf(archive)[len("sha256:"):])
}

func (s *chartServer) breakIndex() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.indexDown = true
}

func (s *chartServer) requestsFor(path string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.requests[path]
}

func (s *chartServer) ServeHTTP(out http.ResponseWriter, req *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.requests[req.URL.Path]++
	content, found := s.files[req.URL.Path]
	_, password, _ := req.BasicAuth()
	switch {
	case password != s.password:
		out.WriteHeader(http.StatusUnauthorized)
	case s.indexDown && req.URL.Path == "/index.yaml":
		out.WriteHeader(http.StatusServiceUnavailable)
	case !found:
		out.WriteHeader(http.StatusNotFound)
	default:
		_, _ = out.Write(content)
	}
}
