package catalog

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/catalog/remote"
	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/egress"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

func TestMain(m *testing.M) {
	if len(os.Args) == 2 && os.Args[1] == connector.WorkerCommand {
		connector.ServeWorker()
	}
	os.Exit(m.Run())
}

// generateIndex returns an index of at least size bytes, in the format of `helm repo index`. Each chart has 1,000 versions.
func generateIndex(size int) []byte {
	text := bytes.NewBufferString("apiVersion: v1\nentries:\n")
	for chart := 0; text.Len() < size; chart++ {
		fmt.Fprintf(text, "  nf-%d:\n", chart)
		for i := range 1000 {
			fmt.Fprintf(text, `  - apiVersion: v2
    appVersion: 3.%[2]d.0
    created: "2026-01-02T03:04:05.123456789Z"
    dependencies:
    - name: common
      repository: oci://registry.invalid/charts
      version: 2.x.x
    description: A network function of a 5G core, with its database and its metrics.
    digest: %[4]x
    keywords:
    - 5g
    - core
    name: nf-%[1]d
    urls:
    - https://charts.invalid/releases/nf-%[1]d-%[2]d.%[3]d.0.tgz
    version: %[2]d.%[3]d.0
`, chart, i/20, i%20, sha256.Sum256(fmt.Append(nil, chart, i)))
		}
	}
	return text.Bytes()
}

// serveIndex starts a repository, and returns its address with an empty cache and a renderer to parse its index.
func serveIndex(tb testing.TB, limits kdu.Limits, handler http.HandlerFunc) (remote.Address, *indexCache, connector.Renderer) {
	tb.Helper()
	server, workers := httptest.NewServer(handler), connector.NewRenderPool(1, limits)
	tb.Cleanup(server.Close)
	tb.Cleanup(workers.Close)
	address, err := parseRepositoryURL(server.URL, nil)
	require.NoError(tb, err)
	return address, newIndexCache(remote.NewClient(limits, egress.Policy{}), limits), workers.For("")
}

// inMemory is a Spool without a file store.
func inMemory(_ context.Context, content io.Reader) (*kdu.Blob, error) {
	all, err := io.ReadAll(content)
	return kdu.BlobOf(all), err
}

func TestIndexesInMemoryAreBoundedAndRevalidated(t *testing.T) {
	text, limits, sent := generateIndex(100), kdu.DefaultLimits(), make(chan string, 10)
	limits.Index.Max = kdu.Bytes(len(text))
	address, cache, renderer := serveIndex(t, limits, func(out http.ResponseWriter, req *http.Request) {
		sent <- req.Header.Get("If-None-Match")
		out.Header().Set("ETag", `"1"`)
		http.ServeContent(out, req, "", time.Time{}, bytes.NewReader(text))
	})
	for _, name := range []string{"a", "b", "a", "c"} {
		x, err := cache.refresh(t.Context(), renderer, inMemory, address.Join(name), time.Now())
		require.NoError(t, err)
		require.Len(t, x.charts["nf-0"], 1000)
	}
	require.Equal(t, []string{"", "", `"1"`, ""}, []string{<-sent, <-sent, <-sent, <-sent})
	require.NotNil(t, cache.get(address.Join("a")))
	require.Nil(t, cache.get(address.Join("b")))
}

func heapInUse() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapInuse) / float64(kdu.MiB)
}

// Only the chart's oldest version is in the range, which is the slowest case.
func BenchmarkResolveIn50MBIndex(b *testing.B) {
	text := generateIndex(50e6)
	address, cache, renderer := serveIndex(b, kdu.DefaultLimits(), func(out http.ResponseWriter, _ *http.Request) {
		_, _ = out.Write(text)
	})
	before, began := heapInUse(), time.Now()
	_, err := cache.refresh(b.Context(), renderer, inMemory, address, began)
	require.NoError(b, err)
	loading, retained := time.Since(began), heapInUse()-before
	for b.Loop() {
		constraint, _ := remote.ParseVersionConstraint("<0.1", false)
		entry, err := cache.get(address).choose("the repository", "nf-7", constraint)
		if err != nil || entry.Version != "0.0.0" {
			b.Fatal(entry, err)
		}
	}
	b.ReportMetric(loading.Seconds(), "s-to-load")
	b.ReportMetric(retained, "MiB-kept")
}
