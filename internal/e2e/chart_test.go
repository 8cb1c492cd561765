package e2e

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/sandbox"
)

// files maps a chart's paths to their text.
type files map[string]string

func (s *site) packFS(tree fs.FS) []byte {
	s.Helper()
	archive, err := sandbox.PackChart(tree)
	require.NoError(s, err)
	return archive
}

// pack returns a chart of the files, with a plain Chart.yaml unless they have one.
func (s *site) pack(content files) []byte {
	s.Helper()
	tree := fstest.MapFS{"Chart.yaml": {Data: []byte("{apiVersion: v2, name: test, version: 1.0.0}")}}
	for name, text := range content {
		tree[name] = &fstest.MapFile{Data: []byte(text)}
	}
	return s.packFS(tree)
}

// chartOf returns a chart with one template of the documents.
func (s *site) chartOf(documents ...string) []byte {
	s.Helper()
	return s.pack(files{"templates/objects.yaml": strings.Join(documents, "\n---\n")})
}

func (s *site) exampleChart() []byte { return s.packFS(os.DirFS("../../examples/nrf")) }
func (s *site) hooksChart() []byte   { return s.packFS(os.DirFS("testdata/hooks")) }

// caseChart returns the chart that reproduces a reported Helm fault.
func (s *site) caseChart(name string) []byte { return s.packFS(os.DirFS("testdata/cases/" + name)) }

func (s *site) caseFile(name string) string {
	s.Helper()
	text, err := os.ReadFile("testdata/cases/" + name)
	require.NoError(s, err)
	return string(text)
}

// publicChart returns a chart from KDUMGR_TEST_CHARTS, or skips the test.
func publicChart(tb testing.TB, name string) []byte {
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

// Objects for small charts. A pod behaves as the value `tag` tells the sandbox's node.
const (
	configMap = `
apiVersion: v1
kind: ConfigMap
metadata: {name: config}
data: {value: "{{ .Values.value }}"}`
	containers = `containers: [{name: main, image: 'registry.invalid/nf:{{ .Values.tag | default "1" }}'}]`
	deployment = `
apiVersion: apps/v1
kind: Deployment
metadata: {name: main}
spec:
  selector: {matchLabels: {app: main}}
  template:
    metadata: {labels: {app: main}}
    spec:
      ` + containers
	// loadBalancer is ready only once a test gives it an address, which lets it hold an operation.
	loadBalancer = `
apiVersion: v1
kind: Service
metadata: {name: gate}
spec: {type: LoadBalancer, allocateLoadBalancerNodePorts: false, ports: [{port: 80}]}`
)

// workload returns the Deployment as another kind.
func workload(kind string) string { return strings.Replace(deployment, "Deployment", kind, 1) }

// job returns a Job with the annotations.
func job(annotations string) string {
	return `
apiVersion: batch/v1
kind: Job
metadata: {name: task, annotations: {` + annotations + `}}
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      ` + containers
}

// awaitGate returns once an operation has created the load balancer that it will wait for.
func (s *site) awaitGate() {
	s.Helper()
	s.eventually("the load balancer exists", func() bool { return s.get("Service", "gate") != nil })
}

func (s *site) openGate() {
	s.Helper()
	s.patch("Service", "gate", `status: {loadBalancer: {ingress: [{hostname: gate.invalid}]}}`, "status")
}

// group returns an API group that no other test uses.
func (s *site) group() string { return s.namespace + ".example.com" }

// crd defines the kind Widget, whose objects may have any fields.
func crd(group string) string {
	return `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.` + group + `}
spec:
  group: ` + group + `
  scope: Namespaced
  names: {plural: widgets, kind: Widget}
  versions:
  - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}`
}
