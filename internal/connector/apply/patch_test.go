package apply

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/json"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

func TestThreeWayPatch(t *testing.T) {
	for _, c := range []struct {
		name, kind    string
		originals     []string
		desired, live string
		// want is the patch without its resource version. It is empty if the write is skipped.
		want string
	}{
		{name: "unchanged", kind: configMap, originals: []string{`data: {a: x}`}, desired: `data: {a: x}`, live: `data: {a: x, other: z}`},
		{name: "unchanged and normalized by the server", kind: pod,
			originals: []string{`spec: {hostNetwork: false, overhead: {cpu: 0.5}}`},
			desired:   `spec: {hostNetwork: false, overhead: {cpu: 0.5}}`, live: `spec: {overhead: {cpu: 500m}}`},
		{name: "change that is already applied", kind: configMap, originals: []string{`data: {a: old}`}, desired: `data: {a: x}`,
			live: `data: {a: x}`},
		{name: "adopted object that already matches", kind: configMap, desired: `data: {a: x}`, live: `data: {a: x, other: z}`},
		{name: "changed value", kind: configMap, originals: []string{`data: {a: old}`}, desired: `data: {a: x}`,
			live: `data: {a: old, other: z}`,
			want: `data: {a: x}`},
		{name: "manual edit is reverted", kind: configMap, originals: []string{`data: {a: x}`}, desired: `data: {a: x}`,
			live: `data: {a: edited}`,
			want: `data: {a: x}`},
		{name: "key that left the chart", kind: configMap, originals: []string{`data: {a: x, b: x}`},
			desired: `data: {a: x}`, live: `data: {a: x, b: x, other: z}`, want: `data: {b: null}`},
		{name: "key that a failed revision added", kind: configMap,
			originals: []string{`data: {a: x}`, `data: {a: x, failed: x}`, `data: {a: x}`},
			desired:   `data: {a: x}`, live: `data: {a: x, failed: x}`, want: `data: {failed: null}`},
		{name: "container that left the chart", kind: pod, originals: []string{`spec: {containers: [{name: a}, {name: b}]}`},
			desired: `spec: {containers: [{name: a}]}`, live: `spec: {containers: [{name: a}, {name: b}, {name: proxy}]}`,
			want: `spec: {$setElementOrder/containers: [{name: a}], containers: [{$patch: delete, name: b}]}`},
		{name: "malformed failed revision is ignored", kind: pod,
			originals: []string{`spec: {hostname: old, containers: [{name: a}]}`, `spec: {containers: [{image: nameless}]}`},
			desired:   `spec: {containers: [{name: a}]}`, live: `spec: {hostname: old, containers: [{name: a}]}`,
			want: `spec: {hostname: null}`},
		{name: "unchanged stringData", kind: secret, originals: []string{`stringData: {user: admin}`},
			desired: `stringData: {user: admin}`, live: `data: {user: YWRtaW4=}`},
		{name: "key that left stringData", kind: secret, originals: []string{`stringData: {user: admin, old: admin}`},
			desired: `stringData: {user: admin}`, live: `data: {user: YWRtaW4=, old: YWRtaW4=}`, want: `data: {old: null}`},
		{name: "stringData wins over data", kind: secret,
			desired: "data: {user: cm9vdA==}\nstringData: {user: admin}", live: `data: {user: cm9vdA==}`, want: `data: {user: YWRtaW4=}`},
		{name: "metadata copied from kubectl get", kind: configMap,
			desired: `metadata: {uid: old, resourceVersion: "1", generation: 4, creationTimestamp: "2020-01-01T00:00:00Z"}`,
			live:    `metadata: {uid: new}`},
		{name: "custom resource", kind: widget, originals: []string{`spec: {size: 1, old: x, parts: [a]}`},
			desired: `spec: {size: 1, parts: [a]}`, live: `spec: {size: 9, old: x, other: z, parts: [a, b]}`,
			want: `spec: {size: 1, old: null, parts: [a]}`},
	} {
		t.Run(c.name, func(t *testing.T) {
			var originals []*kube.Object
			for _, text := range c.originals {
				originals = append(originals, parseObject(t, c.kind+text))
			}
			live := parseObject(t, c.kind+c.live)
			live.SetResourceVersion("7")

			got, err := newPatch(originals, parseObject(t, c.kind+c.desired), live)
			require.NoError(t, err)
			if c.want == "" {
				require.Nil(t, got)
				return
			}
			require.NotNil(t, got)
			want := parseObject(t, c.want)
			want.SetResourceVersion("7")
			var body map[string]any
			require.NoError(t, json.Unmarshal(got.body, &body))
			require.Equal(t, want.Object, body)

			wantType := types.StrategicMergePatchType
			if c.kind == widget {
				wantType = types.MergePatchType
			}
			require.Equal(t, wantType, got.patchType)
		})
	}
}

func TestNewAPIVersionAloneNeedsNoPatch(t *testing.T) {
	original := parseObject(t, "apiVersion: example.com/v1beta1\nkind: Widget\nspec: {size: 1}")
	current := parseObject(t, widget+"spec: {size: 1}")
	got, err := newPatch([]*kube.Object{original}, current, current)
	require.NoError(t, err)
	require.Nil(t, got)
}

func TestMalformedObjectIsRefusedWithoutQuotingItsValues(t *testing.T) {
	desired := parseObject(t, pod+`spec: {containers: [{name: a, env: [{value: hunter2-password}]}]}`)
	live := parseObject(t, pod+`spec: {containers: [{name: a, env: [{name: X, value: x}]}]}`)
	_, err := newPatch(nil, desired, live)
	require.True(t, kdu.Is(err, kdu.InvalidObject), "%v", err)
	require.ErrorContains(t, err, "merge key")
	require.NotContains(t, err.Error(), "hunter2")
}

func TestUnionOfOriginals(t *testing.T) {
	for _, c := range []struct {
		name               string
		typed              runtime.Object
		older, newer, want string
	}{
		{"maps merge and the newer value wins", nil, `spec: {a: 1, b: 1}`, `spec: {b: 2, c: 2}`, `spec: {a: 1, b: 2, c: 2}`},
		{"null keeps the older map", nil, `spec: {a: 1}`, `spec: null`, `spec: {a: 1}`},
		{"lists of a custom resource are replaced", nil, `parts: [{name: a}]`, `parts: [{name: b}]`, `parts: [{name: b}]`},
		{"keyed lists merge at every depth", &corev1.Pod{},
			`spec: {containers: [{name: a, env: [{name: OLD}]}, {name: b}]}`,
			`spec: {containers: [{name: c}, {name: a, env: [{name: NEW}]}]}`,
			`spec: {containers: [{name: a, env: [{name: OLD}, {name: NEW}]}, {name: b}, {name: c}]}`},
		{"lists of strings merge", &corev1.Pod{},
			`metadata: {finalizers: [a, b]}`, `metadata: {finalizers: [b, c]}`, `metadata: {finalizers: [a, b, c]}`},
		{"atomic lists are replaced", &corev1.Pod{},
			`spec: {tolerations: [{key: a}]}`, `spec: {tolerations: [{key: b}]}`, `spec: {tolerations: [{key: b}]}`},
	} {
		t.Run(c.name, func(t *testing.T) {
			older, newer := parseObject(t, c.older), parseObject(t, c.newer)
			require.Equal(t, parseObject(t, c.want).Object, union([]fields{older.Object, newer.Object}, c.typed))
			require.Equal(t, parseObject(t, c.older), older, "the inputs are not modified")
			require.Equal(t, parseObject(t, c.newer), newer, "the inputs are not modified")
		})
	}
}
