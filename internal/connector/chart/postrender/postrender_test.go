package postrender

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/connector/manifest"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

const (
	configMap  = "{apiVersion: v1, kind: ConfigMap, metadata: {name: config}}"
	deployment = `{apiVersion: apps/v1, kind: Deployment, metadata: {name: amf}, spec: {
		selector: {matchLabels: {app: amf}},
		template: {metadata: {labels: {app: amf}}, spec: {nodeSelector: {disk: ssd}, containers: [{name: amf, image: "core/amf:1"}]}}}}`
	statefulSet = `{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: db}, spec: {
		template: {spec: {containers: [{name: db, image: "core/amf-db:1"}]}}, volumeClaimTemplates: [{metadata: {name: data}}]}}`
	customResource = "{apiVersion: example.org/v1, kind: Slice, metadata: {name: s}, spec: {template: {spec: {containers: [{name: c}]}}}}"
)

// manifests gives each object a source file of its own: a.yaml, b.yaml and so on.
func manifests(objects ...string) []manifest.Manifest {
	var rendered []manifest.Manifest
	for i, object := range objects {
		// Without the comment, a leading brace would make the text count as JSON.
		text := "# YAML\n" + strings.ReplaceAll(object, "\t", " ")
		rendered = append(rendered, manifest.Manifest{Source: string(rune('a'+i)) + ".yaml", Text: text})
	}
	return rendered
}

func mustApply(t *testing.T, changes *kdumgrv1.PostRender, objects ...string) (documents []manifest.Document, warnings []string) {
	t.Helper()
	rendered, err := Apply(manifests(objects...), nil, changes, func(warning string) { warnings = append(warnings, warning) })
	require.NoError(t, err)
	documents, err = manifest.ParseAll(rendered)
	require.NoError(t, err)
	return documents, warnings
}

// valueAt follows a dotted path, in which "0" is the first item of a list. It returns nil if the path is absent.
func valueAt(document manifest.Document, path string) any {
	var value any = document.Body.Object
	for step := range strings.SplitSeq(path, ".") {
		switch parent := value.(type) {
		case map[string]any:
			value = parent[step]
		case []any:
			value = parent[0]
		default:
			return nil
		}
	}
	return value
}

func TestNoChangesLeaveTheTextAsRendered(t *testing.T) {
	rendered, err := Apply(manifests(deployment), nil, &kdumgrv1.PostRender{}, nil)
	require.NoError(t, err)
	require.Equal(t, manifests(deployment), rendered)
}

func TestLabelsReachPodsButNotImmutableFields(t *testing.T) {
	documents, _ := mustApply(t, &kdumgrv1.PostRender{Labels: map[string]string{"site": "north"}}, deployment, statefulSet)
	for _, document := range documents {
		require.Equal(t, "north", valueAt(document, "metadata.labels.site"))
		require.Equal(t, "north", valueAt(document, "spec.template.metadata.labels.site"))
	}
	require.Equal(t, map[string]any{"app": "amf"}, valueAt(documents[0], "spec.selector.matchLabels"))
	require.Equal(t, map[string]any{"name": "data"}, valueAt(documents[1], "spec.volumeClaimTemplates.0.metadata"))
}

func TestIncludeSelectorsLabelsTheSelector(t *testing.T) {
	documents, _ := mustApply(t, &kdumgrv1.PostRender{Labels: map[string]string{"site": "north"}, IncludeSelectors: true}, deployment)
	require.Equal(t, map[string]any{"app": "amf", "site": "north"}, valueAt(documents[0], "spec.selector.matchLabels"))
}

func TestNodeSelectorIsMergedIntoBuiltInWorkloadsOnly(t *testing.T) {
	documents, _ := mustApply(t, &kdumgrv1.PostRender{NodeSelector: map[string]string{"zone": "edge"}}, deployment, customResource)
	require.Equal(t, map[string]any{"disk": "ssd", "zone": "edge"}, valueAt(documents[0], "spec.template.spec.nodeSelector"))
	require.Nil(t, valueAt(documents[1], "spec.template.spec.nodeSelector"))
}

func TestImageOverrideMatchesWholeNamesAndWarnsIfUnused(t *testing.T) {
	documents, warnings := mustApply(t, &kdumgrv1.PostRender{Images: []*kdumgrv1.ImageOverride{
		{Name: "core/amf", NewName: "mirror/amf", NewTag: "2"}, {Name: "core/am", NewTag: "3"},
	}}, deployment, statefulSet)
	require.Equal(t, "mirror/amf:2", valueAt(documents[0], "spec.template.spec.containers.0.image"))
	require.Equal(t, "core/amf-db:1", valueAt(documents[1], "spec.template.spec.containers.0.image"))
	require.Len(t, warnings, 1)
	require.Contains(t, warnings[0], "post_render.images[1]")
}

func TestPatchesKeepOrderAndSources(t *testing.T) {
	documents, warnings := mustApply(t, &kdumgrv1.PostRender{Patches: []*kdumgrv1.Patch{
		{Patch: "{apiVersion: apps/v1, kind: Deployment, metadata: {name: amf}, spec: {replicas: 3}}"},
		{Patch: "[{op: replace, path: /metadata/name, value: renamed}]", Target: &kdumgrv1.PatchTarget{Kind: "ConfigMap"}},
		{Patch: "[{op: remove, path: /spec}]", Target: &kdumgrv1.PatchTarget{Kind: "Job"}},
	}}, deployment, configMap, statefulSet)
	var got []string
	for _, document := range documents {
		got = append(got, document.Source+" "+document.Body.GetName())
	}
	require.Equal(t, []string{"a.yaml amf", "b.yaml renamed", "c.yaml db"}, got)
	require.Equal(t, int64(3), valueAt(documents[0], "spec.replicas"))
	require.Len(t, warnings, 1)
	require.Contains(t, warnings[0], "post_render.patches[2]")
}

func TestFailedPatchIsNamedButNotQuoted(t *testing.T) {
	const good = "{apiVersion: v1, kind: ConfigMap, metadata: {name: config}, data: {a: b}}"
	for name, bad := range map[string]*kdumgrv1.Patch{
		"no such object": {Patch: "{apiVersion: v1, kind: Secret, metadata: {name: absent}, stringData: {password: hunter2}}"},
		"no such path":   {Patch: "[{op: add, path: /a/b/c, value: hunter2}]", Target: &kdumgrv1.PatchTarget{Kind: "ConfigMap"}},
		"no target":      {Patch: "[{op: add, path: /a, value: hunter2}]"},
		"not YAML":       {Patch: "password: hunter2: ["},
	} {
		t.Run(name, func(t *testing.T) {
			changes := &kdumgrv1.PostRender{Patches: []*kdumgrv1.Patch{{Patch: good}, bad, {Patch: good}}}
			_, err := Apply(manifests(configMap), nil, changes, func(string) {})
			require.Error(t, err)
			require.Equal(t, kdu.PostRenderFailed, kdu.AsError(err).Reason)
			require.Equal(t, "post_render.patches[1]", kdu.AsError(err).Field)
			require.NotContains(t, err.Error(), "hunter2")
		})
	}
}

func TestDuplicateObjectsAreRefusedWithTheirSources(t *testing.T) {
	_, err := Apply(manifests(configMap, configMap), nil, &kdumgrv1.PostRender{Labels: map[string]string{"a": "b"}}, nil)
	require.ErrorContains(t, err, "a.yaml")
	require.ErrorContains(t, err, "b.yaml")
}

func TestKustomizeChangesNothingThatWasNotRequested(t *testing.T) {
	const object = `{apiVersion: example.org/v1, kind: Slice,
		metadata: {name: s, annotations: {"5": five, "true": "yes", config.kubernetes.io/local-config: "true", empty: null}},
		spec: {imsi: 9007199254740993, ids: [-9223372036854775807], mode: 0755, enabled: on, text: "on"}}`
	documents, _ := mustApply(t, &kdumgrv1.PostRender{Patches: []*kdumgrv1.Patch{
		{Patch: "[{op: add, path: /spec/added, value: 9007199254740995}]", Target: &kdumgrv1.PatchTarget{Kind: "Slice"}},
	}}, object)
	require.Len(t, documents, 1)
	require.Equal(t, map[string]any{"5": "five", "true": "yes", "config.kubernetes.io/local-config": "true", "empty": ""},
		valueAt(documents[0], "metadata.annotations"))
	require.Equal(t, map[string]any{
		"imsi": int64(9007199254740993), "ids": []any{int64(-9223372036854775807)}, "added": int64(9007199254740995),
		"mode": int64(0o755), "enabled": true, "text": "on",
	}, valueAt(documents[0], "spec"))
}

func TestCheckNamesTheInvalidField(t *testing.T) {
	for field, changes := range map[string]*kdumgrv1.PostRender{
		"post_render":                  {Patches: []*kdumgrv1.Patch{{Patch: strings.Repeat("a", 256<<10)}}},
		"post_render.labels":           {Labels: map[string]string{"a b": "c"}},
		"post_render.node_selector":    {NodeSelector: map[string]string{"a": "b c"}},
		"post_render.patches[1].patch": {Patches: []*kdumgrv1.Patch{{Patch: "a"}, {Patch: " \n"}}},
		"post_render.images[0].name":   {Images: []*kdumgrv1.ImageOverride{{NewTag: "1"}}},
	} {
		err := Check(changes)
		require.Error(t, err, field)
		require.Equal(t, field, kdu.AsError(err).Field)
	}
	require.NoError(t, Check(nil))
}
