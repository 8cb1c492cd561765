package apply

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
)

func TestThreeWayPatch(t *testing.T) {
	for _, c := range []struct {
		name, kind    string
		originals     []string
		desired, live string
		// want is the patch. It is empty if the write is skipped.
		want string
	}{
		{name: "unchanged", kind: configMap, originals: []string{`data: {a: x}`}, desired: `data: {a: x}`, live: `data: {a: x, other: z}`},
		{name: "unchanged and normalized by the server", kind: pod,
			originals: []string{`spec: {hostNetwork: false, overhead: {cpu: 0.5}}`},
			desired:   `spec: {hostNetwork: false, overhead: {cpu: 0.5}}`, live: `spec: {overhead: {cpu: 500m}}`},
		{name: "unchanged and allocated by the server", kind: service,
			originals: []string{`spec: {clusterIP: "", ports: [{port: 80, nodePort: 0}]}`},
			desired:   `spec: {clusterIP: "", ports: [{port: 80, nodePort: 0}]}`,
			live:      `spec: {clusterIP: 10.0.0.1, ports: [{port: 80, nodePort: 30080}]}`},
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
			want: `spec: {containers: [{name: a}, {name: proxy}]}`},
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
		{name: "text becomes an empty map and an empty list", kind: widget, originals: []string{`spec: {a: none, b: none}`},
			desired: `spec: {a: {}, b: []}`, live: `spec: {a: none, b: none}`, want: `spec: {a: {}, b: []}`},
		{name: "large integer", kind: widget, originals: []string{`spec: {imsi: 9007199254740992}`},
			desired: `spec: {imsi: 9007199254740993}`, live: `spec: {imsi: 9007199254740992}`, want: `spec: {imsi: 9007199254740993}`},
		{name: "fields of several earlier revisions go at every depth", kind: pod,
			originals: []string{
				`spec: {containers: [{name: a, env: [{name: OLD}]}, {name: b}]}`, `spec: {containers: [{name: c}, {name: a, env: [{name: NEW}]}]}`,
			},
			desired: `spec: {containers: [{name: a}]}`,
			live:    `spec: {containers: [{name: c}, {name: a, env: [{name: OLD}, {name: NEW}, {name: THEIRS}]}, {name: b}]}`,
			want:    `spec: {containers: [{name: a, env: [{name: THEIRS}]}]}`},
		{name: "null in a failed revision hides nothing", kind: widget, originals: []string{`spec: {a: 1}`, `spec: null`},
			desired: `spec: {b: 1}`, live: `spec: {a: 1, b: 1}`, want: `spec: {a: null}`},
		{name: "list of strings", kind: pod, originals: []string{`metadata: {finalizers: [a, b]}`, `metadata: {finalizers: [b, c]}`},
			desired: `metadata: {finalizers: [b]}`, live: `metadata: {finalizers: [a, b, c, theirs]}`, want: `metadata: {finalizers: [b, theirs]}`},
		{name: "atomic list", kind: pod, originals: []string{`spec: {tolerations: [{key: a}]}`},
			desired: `spec: {tolerations: [{key: b}]}`, live: `spec: {tolerations: [{key: a}]}`, want: `spec: {tolerations: [{key: b}]}`},
		{name: "one of two protocols goes, and the other keeps its node port", kind: service,
			originals: []string{`spec: {ports: [{port: 53, protocol: UDP}, {port: 53}]}`}, desired: `spec: {ports: [{port: 53}]}`,
			live: `spec: {ports: [{port: 53, protocol: UDP, nodePort: 30001}, {port: 53, protocol: TCP, nodePort: 30002}]}`,
			want: `spec: {ports: [{port: 53, protocol: TCP, nodePort: 30002}]}`},
		{name: "another protocol that others added stays", kind: service,
			originals: []string{`spec: {ports: [{name: a, port: 53}]}`}, desired: `spec: {ports: [{name: b, port: 53}]}`,
			live: `spec: {ports: [{name: a, port: 53, protocol: TCP}, {name: theirs, port: 53, protocol: UDP}]}`,
			want: `spec: {ports: [{name: b, port: 53, protocol: TCP}, {name: theirs, port: 53, protocol: UDP}]}`},
		{name: "edited protocol", kind: service,
			originals: []string{`spec: {ports: [{name: a, port: 53}]}`}, desired: `spec: {ports: [{name: a, port: 53}]}`,
			live: `spec: {ports: [{name: a, port: 53, protocol: UDP}]}`, want: `spec: {ports: [{name: a, port: 53}]}`},
		{name: "member of a union that others set", kind: pod,
			desired: `spec: {volumes: [{name: a, emptyDir: {}}]}`, live: `spec: {volumes: [{name: a, secret: {secretName: s}}]}`,
			want: `spec: {volumes: [{name: a, emptyDir: {}}]}`},
		{name: "defaults of the other strategy", kind: deployment,
			desired: `spec: {strategy: {type: Recreate}}`, live: `spec: {strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 1}}}`,
			want: `spec: {strategy: {type: Recreate, rollingUpdate: null}}`},
		{name: "service account under its deprecated name", kind: pod, originals: []string{`spec: {serviceAccountName: a, hostname: h}`},
			desired: `spec: {hostname: h}`, live: `spec: {serviceAccountName: a, serviceAccount: a, hostname: h}`,
			want: `spec: {serviceAccountName: null, serviceAccount: null}`},
		{name: "pull policy that was the default for the old tag", kind: deployment,
			originals: []string{`spec: {template: {spec: {containers: [{name: a, image: nf}]}}}`},
			desired:   `spec: {template: {spec: {containers: [{name: a, image: "nf:1"}]}}}`,
			live:      `spec: {template: {spec: {containers: [{name: a, image: nf, imagePullPolicy: Always}]}}}`,
			want:      `spec: {template: {spec: {containers: [{name: a, image: "nf:1"}]}}}`},
		{name: "item without its merge key is left for the API server to refuse", kind: pod,
			desired: `spec: {containers: [{name: a, env: [{value: x}]}]}`, live: `spec: {containers: [{name: a}]}`,
			want: `spec: {containers: [{name: a, env: [{value: x}]}]}`},
	} {
		t.Run(c.name, func(t *testing.T) {
			var originals []*kube.Object
			for _, text := range c.originals {
				originals = append(originals, parseObject(t, c.kind+text))
			}
			desired, live := parseObject(t, c.kind+c.desired), parseObject(t, c.kind+c.live)

			got := newPatch(originals, desired, live)
			if c.want == "" {
				require.Empty(t, got)
			} else {
				require.Equal(t, parseObject(t, c.want).Object, fields(got))
			}
			require.Equal(t, parseObject(t, c.kind+c.desired), desired, "the inputs are not modified")
			require.Equal(t, parseObject(t, c.kind+c.live), live, "the inputs are not modified")
		})
	}
}

func TestNewAPIVersionAloneNeedsNoPatch(t *testing.T) {
	original := parseObject(t, "apiVersion: example.com/v1beta1\nkind: Widget\nspec: {size: 1}")
	current := parseObject(t, widget+"spec: {size: 1}")
	require.Empty(t, newPatch([]*kube.Object{original}, current, current))
}

func TestPatchWithoutSomeFields(t *testing.T) {
	change := patch(parseObject(t, `{spec: {size: 2, old: null, parts: [a]}, metadata: {labels: {a.b: c}}}`).Object)
	require.Equal(t, []fieldPath{{"metadata", "labels", "a.b"}, {"spec", "old"}, {"spec", "parts"}, {"spec", "size"}}, change.paths())
	rest := change.without([]fieldPath{{"spec", "size"}, {"metadata", "labels", "a.b"}})
	require.Equal(t, parseObject(t, `spec: {old: null, parts: [a]}`).Object, fields(rest))
}
