package charts

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/stretchr/testify/require"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
	"github.com/kdumgr/kdumgr/test/sandbox"
)

// umbrella returns a chart that has the given number of copies of kube-prometheus-stack as its subcharts, each with
// object names of its own.
func umbrella(tb testing.TB, archive []byte, copies int) []byte {
	tb.Helper()
	metadata := []byte("apiVersion: v2\nname: umbrella\nversion: 1.0.0\ndependencies:\n")
	for i := range copies {
		metadata = fmt.Appendf(metadata, "- {name: copy%d, version: '*'}\n", i)
	}
	tree := fstest.MapFS{"Chart.yaml": {Data: metadata}}
	zipped, err := gzip.NewReader(bytes.NewReader(archive))
	require.NoError(tb, err)
	for reader := tar.NewReader(zipped); ; {
		header, err := reader.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		require.NoError(tb, err)
		content, err := io.ReadAll(reader)
		require.NoError(tb, err)
		chart, name, _ := strings.Cut(header.Name, "/")
		for i := range copies {
			file := &fstest.MapFile{Data: content}
			if name == "Chart.yaml" {
				file.Data = bytes.Replace(content, []byte("\nname: "+chart), fmt.Appendf(nil, "\nname: copy%d", i), 1)
			}
			if name == "values.yaml" {
				for _, subchart := range []string{"grafana", "kube-state-metrics", "prometheus-node-exporter"} {
					file.Data = bytes.Replace(file.Data, []byte("\n"+subchart+":\n"),
						fmt.Appendf(nil, "\n%s:\n  fullnameOverride: %[1]s%d\n", subchart, i), 1)
				}
			}
			tree[fmt.Sprintf("charts/copy%d/%s", i, name)] = file
		}
	}
	packed, err := sandbox.PackChart(tree)
	require.NoError(tb, err)
	return packed
}

func median(times []time.Duration) float64 {
	return slices.Sorted(slices.Values(times))[len(times)/2].Seconds()
}

func BenchmarkRenderAtTenTimesTheLargestChart(b *testing.B) {
	sandbox.Require(b, StartEnv())
	largest := PublicChart(b, "kube-prometheus-stack")
	for name, changes := range map[string]*kdumgrv1.PostRender{"plain": nil,
		"post-rendered": {Labels: map[string]string{"site": "north"}}} {
		b.Run(name, func(b *testing.B) {
			var times [2][]time.Duration
			archives := [][]byte{umbrella(b, largest, 1), umbrella(b, largest, 10)}
			for b.Loop() {
				for i := range 6 {
					began := time.Now()
					require.NoError(b, ErrOf(Env.Server.Render(b.Context(),
						&kdumgrv1.RenderRequest{Chart: Archive(archives[i%2]), PostRender: changes})))
					times[i%2] = append(times[i%2], time.Since(began))
				}
			}
			b.ReportMetric(median(times[0]), "s-once")
			b.ReportMetric(median(times[1]), "s-tenfold")
			b.ReportMetric(median(times[1])/median(times[0]), "ratio")
		})
	}
}
