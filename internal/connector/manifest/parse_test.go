package manifest

import (
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/json"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

const exampleManifest = `---
{apiVersion: v1, kind: ConfigMap, metadata: {name: first}}
---
# Source: nf/templates/empty.yaml
---
# Source: nf/templates/list.yaml
apiVersion: v1
kind: List
items:
- {apiVersion: v1, kind: Service, metadata: {name: a}}
- {apiVersion: v1, kind: PodList, items: [{apiVersion: v1, kind: Pod, metadata: {name: b}}]}
---
{apiVersion: example.com/v1, kind: AllowList, metadata: {name: c, labels: null}, spec: {imsi: 9007199254740993}}
`

func mustParse(t *testing.T, text string) []Document {
	t.Helper()
	documents, err := Parse(text, "input.yaml")
	require.NoError(t, err)
	return documents
}

func TestParseFlattensListsAndFollowsSourceComments(t *testing.T) {
	documents := mustParse(t, exampleManifest)
	var got []string
	for _, document := range documents {
		got = append(got, document.UnresolvedRef().String()+" from "+document.Source)
	}
	require.Equal(t, []string{
		"ConfigMap first from input.yaml", "Service a from nf/templates/list.yaml",
		"Pod b from nf/templates/list.yaml", "AllowList c from nf/templates/list.yaml",
	}, got)
	require.Equal(t, map[string]any{"imsi": int64(9007199254740993)}, documents[3].Body.Object["spec"])
}

var invalidManifests = map[string]string{
	"a: [":                        "yaml",
	"apiVersion: v1":              "no kind",
	"kind: Pod":                   "no apiVersion",
	"{kind: List, items: [text]}": "not an object",
	"{apiVersion: v1, kind: Pod, metadata: {name: 5}}":                 "metadata.name",
	"{apiVersion: v1, kind: Pod, metadata: {name: a/b}}":               "metadata.name",
	"{apiVersion: v1, kind: Pod, metadata: {namespace: ..}}":           "metadata.namespace",
	"{apiVersion: v1, kind: Pod, metadata: {labels: [a]}}":             "metadata.labels",
	"{apiVersion: v1, kind: Pod, metadata: {annotations: {port: 80}}}": `"port" in metadata.annotations`,
}

func TestParseErrorNamesTheTemplateAndTheField(t *testing.T) {
	for text, want := range invalidManifests {
		_, err := Parse("# Source: nf/templates/bad.yaml\n"+text, "input.yaml")
		require.True(t, kdu.Is(err, kdu.InvalidObject), "%s: %v", text, err)
		require.ErrorContains(t, err, "nf/templates/bad.yaml: ")
		require.ErrorContains(t, err, want)
	}
}

func FuzzParseAndWriteRoundTrip(f *testing.F) {
	f.Add(exampleManifest)
	f.Add("")
	f.Add(`{"apiVersion": "v1", "kind": "ConfigMap", "data": {"a": "yes", "b": "010", "c": "1e3", "d": "~", "e": "2001-01-01", "1": ""}}`)
	f.Add("apiVersion: v1\r\nkind: ConfigMap\r\ndata:\r\n  a: |+\r\n    ---\r\n    text\r\n\r\n")
	f.Add("apiVersion: v1\nkind: Pod\nspec: {a: &x {b: [0.5, -1, null, true]}, c: *x, d: {<<: *x}}\n")
	for text := range invalidManifests {
		f.Add(text)
	}
	bodies := func(t *testing.T, documents []Document) string {
		var all []any
		for _, document := range documents {
			all = append(all, document.Body.Object)
		}
		text, err := json.Marshal(all)
		require.NoError(t, err)
		return string(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		documents, err := Parse(text, "input.yaml")
		if err != nil {
			require.True(t, kdu.Is(err, kdu.InvalidObject), "%v", err)
			return
		}
		for _, document := range documents {
			require.NotEmpty(t, document.Body.GetKind())
			require.NotContains(t, document.Body.GetName(), "/")
			require.NotContains(t, document.Body.GetNamespace(), "/")
		}

		parser := NewParser(kdu.MiB)
		for range 2 {
			cached, err := parser.Parse(text, "input.yaml")
			require.NoError(t, err)
			require.Equal(t, documents, cached)
		}

		written, err := Write(documents)
		require.NoError(t, err)
		require.Equal(t, bodies(t, documents), bodies(t, mustParse(t, Join(written))))
	})
}

func TestCachedDocumentGetsTheSourceOfEachCall(t *testing.T) {
	parser := NewParser(kdu.MiB)
	for _, source := range []string{"a.yaml", "b.yaml"} {
		documents, err := parser.Parse("{apiVersion: v1, kind: Pod}", source)
		require.NoError(t, err)
		require.Equal(t, source, documents[0].Source)
	}
}

func TestImagesAndReplicaCounts(t *testing.T) {
	documents := mustParse(t, `
{apiVersion: apps/v1, kind: Deployment, metadata: {name: a}, spec: {replicas: 3, template: {spec: {containers: [{image: web}]}}}}
---
{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: b}, spec: {template: {spec: {containers: [{image: db}]}}}}
---
{apiVersion: batch/v1, kind: Job, spec: {template: {spec: {initContainers: [{image: init}], containers: [{image: web}]}}}}
---
{apiVersion: example.com/v1, kind: Cache, metadata: {name: c}, spec: {image: cache, shards: [{size: 2}]}}
---
{apiVersion: v1, kind: Service, spec: {ports: [{port: 80}]}}`)
	require.Equal(t, []string{"cache", "db", "init", "web"}, Images(documents))
	require.Equal(t, Counts{
		{"Deployment a", "spec.replicas"}: 3, {"StatefulSet b", "spec.replicas"}: 1, {"Cache c", "spec.shards[0].size"}: 2,
	}, CountsOf(documents))
}
