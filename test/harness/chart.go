package harness

import (
	"crypto/rand"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/test/sandbox"
)

// Files maps paths to the text of their files.
type Files map[string]string

// PackFS returns the archive of the chart whose Chart.yaml is at the root of the tree.
func (f *Fixture) PackFS(tree fs.FS) []byte {
	f.Helper()
	archive, err := sandbox.PackChart(tree)
	require.NoError(f, err)
	return archive
}

// Pack returns a chart of the files. It adds a minimal Chart.yaml unless the files have one.
func (f *Fixture) Pack(content Files) []byte {
	f.Helper()
	tree := fstest.MapFS{"Chart.yaml": {Data: []byte("{apiVersion: v2, name: test, version: 1.0.0}")}}
	for name, text := range content {
		tree[name] = &fstest.MapFile{Data: []byte(text)}
	}
	return f.PackFS(tree)
}

// ChartOf returns a chart with one template, which has the YAML documents.
func (f *Fixture) ChartOf(documents ...string) []byte {
	f.Helper()
	return f.Pack(Files{"templates/objects.yaml": strings.Join(documents, "\n---\n")})
}

// UniqueChart returns a chart whose archive no other test has. Its ConfigMap has the chart's name and holds its version.
func (f *Fixture) UniqueChart(name, version string) []byte {
	f.Helper()
	return f.Pack(Files{
		"Chart.yaml": fmt.Sprintf("{apiVersion: v2, name: %s, version: %q, description: %s}", name, version, f.Namespace),
		"templates/config.yaml": `{apiVersion: v1, kind: ConfigMap, metadata: {name: "{{ .Chart.Name }}"}, ` +
			`data: {version: "{{ .Chart.Version }}"}}`,
	})
}

// ExampleChart returns the chart in examples/nrf.
func (f *Fixture) ExampleChart() []byte { return f.PackFS(os.DirFS(RepoPath("examples/nrf"))) }

// CaseChart returns a chart in test/e2e/testdata/cases. Each of those reproduces a fault that Helm's users have reported.
func (f *Fixture) CaseChart(name string) []byte {
	return f.PackFS(os.DirFS(RepoPath("test/e2e/testdata/cases/" + name)))
}

// CaseFile returns a file in test/e2e/testdata/cases.
func (f *Fixture) CaseFile(name string) string {
	f.Helper()
	text, err := os.ReadFile(RepoPath("test/e2e/testdata/cases/" + name))
	require.NoError(f, err)
	return string(text)
}

// PublicChart returns a chart from the directory KDUMGR_TEST_CHARTS. Without that variable it skips the test.
func PublicChart(tb testing.TB, name string) []byte {
	tb.Helper()
	dir := os.Getenv("KDUMGR_TEST_CHARTS")
	if dir == "" {
		tb.Skipf("this test needs the public chart %s: set KDUMGR_TEST_CHARTS to its directory (see docs/development.md)", name)
	}
	matches, err := filepath.Glob(filepath.Join(dir, name+"-[0-9]*.tgz"))
	require.NoError(tb, err)
	require.Len(tb, matches, 1, "%s in %s", name, dir)
	archive, err := os.ReadFile(matches[0])
	require.NoError(tb, err)
	return archive
}

// RandomBytes returns data that gzip cannot compress.
func RandomBytes(size int) string {
	bytes := make([]byte, size)
	_, _ = rand.Read(bytes)
	return string(bytes)
}
