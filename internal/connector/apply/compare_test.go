package apply

import (
	"testing"

	"github.com/stretchr/testify/require"
)

// A write may be skipped only if the live object is certainly up to date, and drift is reported only if somebody certainly
// changed the object. Between the two lie the cases that are neither up to date nor drift.
func TestComparingDesiredAndLiveObjects(t *testing.T) {
	for _, c := range []struct {
		name, kind, desired, live string
		upToDate                  bool
		drift                     []string
	}{
		{name: "equal", kind: configMap, desired: `data: {a: "1"}`, live: `data: {a: "1"}`, upToDate: true},
		{name: "key added by others", kind: configMap, desired: `data: {a: "1"}`, live: `data: {a: "1", b: "2"}`, upToDate: true},
		{name: "changed value", kind: configMap, desired: `data: {a: "1"}`, live: `data: {a: "2"}`, drift: []string{"data.a"}},
		{name: "paths are sorted and their dots escaped", kind: configMap, desired: `data: {z: x, app.conf: x}`, live: `data: {}`,
			drift: []string{`data.app\.conf`, "data.z"}},
		{name: "removed key with an empty value", kind: configMap,
			desired: `data: {a: "", b: x}`, live: `data: {b: x}`, drift: []string{"data.a"}},
		{name: "null field", kind: deployment, desired: `spec: {replicas: null}`, live: `spec: {replicas: 3}`, upToDate: true},
		{name: "status", kind: deployment, desired: `status: {replicas: 1}`, live: `status: {replicas: 3}`, upToDate: true},
		{name: "status below the top level", kind: widget,
			desired: `spec: {status: a}`, live: `spec: {status: b}`, drift: []string{"spec.status"}},
		{name: "zero in a pointer field", kind: deployment, desired: `spec: {replicas: 0}`, live: `spec: {replicas: 1}`,
			drift: []string{"spec.replicas"}},
		{name: "normalized quantities", kind: pod, upToDate: true,
			desired: `spec: {containers: [{name: a, resources: {limits: {cpu: 0.5, memory: 1024Mi}}}]}`,
			live:    `spec: {containers: [{name: a, resources: {limits: {cpu: 500m, memory: 1Gi}}}]}`},
		{name: "changed quantity", kind: pod, drift: []string{"spec.containers[name=a].resources.limits.cpu"},
			desired: `spec: {containers: [{name: a, resources: {limits: {cpu: 0.5}}}]}`,
			live:    `spec: {containers: [{name: a, resources: {limits: {cpu: "1"}}}]}`},
		{name: "empty values that the server drops", kind: pod, upToDate: true,
			desired: `spec: {hostNetwork: false, nodeName: "", nodeSelector: {}, volumes: []}`, live: `spec: {}`},
		{name: "defaults inside a list item", kind: service, upToDate: true,
			desired: `spec: {ports: [{port: 80}]}`, live: `spec: {ports: [{port: 80, protocol: TCP, targetPort: 80}]}`},
		{name: "empty value that the server defaults", kind: pod,
			desired: `spec: {dnsPolicy: ""}`, live: `spec: {dnsPolicy: ClusterFirst}`},
		{name: "boolean turned on", kind: pod, desired: `spec: {hostNetwork: false}`, live: `spec: {hostNetwork: true}`,
			drift: []string{"spec.hostNetwork"}},
		{name: "empty variable given a value", kind: pod, drift: []string{"spec.containers[name=a].env[name=X].value"},
			desired: `spec: {containers: [{name: a, env: [{name: X, value: ""}]}]}`,
			live:    `spec: {containers: [{name: a, env: [{name: X, value: set}]}]}`},
		{name: "emptyDir replaced", kind: pod, drift: []string{"spec.volumes[name=v].emptyDir"},
			desired: `spec: {volumes: [{name: v, emptyDir: {}}]}`, live: `spec: {volumes: [{name: v, hostPath: {path: /}}]}`},
		{name: "missing map is reported by its fields", kind: pod, desired: `spec: {securityContext: {runAsUser: 1}}`, live: `spec: {}`,
			drift: []string{"spec.securityContext.runAsUser"}},
		{name: "injected sidecar", kind: pod,
			desired: `spec: {containers: [{name: a}]}`, live: `spec: {containers: [{name: proxy}, {name: a}]}`},
		{name: "reordered containers", kind: pod,
			desired: `spec: {containers: [{name: a}, {name: b}]}`, live: `spec: {containers: [{name: b}, {name: a}]}`},
		{name: "removed container", kind: pod, drift: []string{"spec.containers[name=b]"},
			desired: `spec: {containers: [{name: a}, {name: b}]}`, live: `spec: {containers: [{name: a}]}`},
		{name: "argument added", kind: pod, drift: []string{"spec.containers[name=a].args"},
			desired: `spec: {containers: [{name: a, args: [x]}]}`, live: `spec: {containers: [{name: a, args: [x, z]}]}`},
		{name: "argument changed", kind: pod, drift: []string{"spec.containers[name=a].args[1]"},
			desired: `spec: {containers: [{name: a, args: [x, w]}]}`, live: `spec: {containers: [{name: a, args: [x, z]}]}`},
		{name: "toleration and pull secret added by admission", kind: pod,
			desired: `spec: {tolerations: [{key: a}], imagePullSecrets: [{name: a}]}`,
			live:    `spec: {tolerations: [{key: b}, {key: a}], imagePullSecrets: [{name: b}, {name: a}]}`},
		{name: "toleration replaced", kind: pod, desired: `spec: {tolerations: [{key: a}]}`, live: `spec: {tolerations: [{key: b}]}`,
			drift: []string{"spec.tolerations[0]"}},
		{name: "finalizer added", kind: configMap, desired: `metadata: {finalizers: [a]}`, live: `metadata: {finalizers: [b, a]}`},
		{name: "one port for two protocols", kind: service, drift: []string{"spec.ports[port=53].name"},
			desired: `spec: {ports: [{port: 53, protocol: TCP, name: tcp}, {port: 53, protocol: UDP, name: udp}]}`,
			live:    `spec: {ports: [{port: 53, protocol: TCP, name: tcp}, {port: 53, protocol: UDP, name: dns}]}`},
		{name: "targetPort 0 defaults to the port", kind: service,
			desired: `spec: {ports: [{port: 80, targetPort: 0}]}`, live: `spec: {ports: [{port: 80, targetPort: 80}]}`},
		{name: "sessionAffinityConfig dropped by the server", kind: service,
			desired: `spec: {sessionAffinityConfig: {clientIP: {timeoutSeconds: 60}}}`, live: `spec: {sessionAffinity: None}`},
		{name: "empty lists of a Service filled in", kind: service,
			desired: `spec: {ipFamilies: [], clusterIPs: []}`, live: `spec: {ipFamilies: [IPv4], clusterIPs: [10.0.0.1]}`},
		{name: "empty policyTypes filled in", kind: networkPolicy,
			desired: `spec: {policyTypes: []}`, live: `spec: {policyTypes: [Ingress]}`},
		{name: "rule added to a deny-all policy", kind: networkPolicy, desired: `spec: {ingress: []}`, live: `spec: {ingress: [{}]}`,
			drift: []string{"spec.ingress"}},
		{name: "aggregated rules", kind: clusterRole,
			desired: "aggregationRule: {}\nrules: []", live: "aggregationRule: {}\nrules: [{verbs: [get]}]"},
		{name: "rule added to a plain role", kind: clusterRole,
			desired: "rules: []", live: "rules: [{verbs: [get]}]", drift: []string{"rules"}},
		{name: "unknown field that the server drops", kind: deployment,
			desired: `spec: {replicas: 1, typo: x}`, live: `spec: {replicas: 1}`},
		{name: "unknown list that the server drops", kind: deployment,
			desired: `spec: {replicas: 1, typo: [x]}`, live: `spec: {replicas: 1}`},
		{name: "value of the wrong type", kind: deployment, desired: `spec: {replicas: two}`, live: `spec: {replicas: 2}`,
			drift: []string{"spec.replicas"}},
		{name: "custom resource with defaults", kind: widget, upToDate: true,
			desired: `spec: {size: 1, parts: [{id: a}]}`, live: `spec: {size: 1, color: red, parts: [{id: a, weight: 1}]}`},
		{name: "list inside a list", kind: widget, desired: `spec: {grid: [[a, b]]}`, live: `spec: {grid: [[a, c]]}`,
			drift: []string{"spec.grid[0]"}},
		{name: "custom resource with a longer list", kind: widget, desired: `spec: {parts: [a]}`, live: `spec: {parts: [a, b]}`,
			drift: []string{"spec.parts"}},
		{name: "custom resource without its zero values", kind: widget,
			desired: `spec: {size: 0, fast: false, note: "", extra: {}}`, live: `spec: {}`},
		{name: "custom resource with a zero value changed", kind: widget, desired: `spec: {size: 0}`, live: `spec: {size: 1}`,
			drift: []string{"spec.size"}},
		{name: "custom resource without its empty label", kind: widget, desired: `metadata: {labels: {a: ""}}`, live: `metadata: {}`,
			drift: []string{"metadata.labels.a"}},
	} {
		t.Run(c.name, func(t *testing.T) {
			desired, live := parseObject(t, c.kind+c.desired), parseObject(t, c.kind+c.live)
			require.Equal(t, c.upToDate, isUpToDate(desired, live), "up to date")

			var paths []string
			for _, difference := range drift(desired, live) {
				paths = append(paths, difference.Path)
			}
			require.Equal(t, c.drift, paths, "drift")
			require.Equal(t, parseObject(t, c.kind+c.desired), desired, "the desired object is not modified")
		})
	}
}

func TestDriftHasBothValuesAsTheServerStoresThem(t *testing.T) {
	desired := parseObject(t, pod+`spec: {overhead: {cpu: 0.5}}`)
	live := parseObject(t, pod+`spec: {overhead: {cpu: "2"}}`)
	require.Equal(t, []Difference{{"spec.overhead.cpu", "500m", "2"}}, drift(desired, live))
}

func TestDriftComparesStringDataWithData(t *testing.T) {
	desired := parseObject(t, secret+`stringData: {user: admin}`)
	require.Empty(t, drift(desired, parseObject(t, secret+`data: {user: YWRtaW4=}`)))
	require.Equal(t, []Difference{{"data.user", "YWRtaW4=", "cm9vdA=="}}, drift(desired, parseObject(t, secret+`data: {user: cm9vdA==}`)))
}

func TestRemovedOwnershipMetadataIsDrift(t *testing.T) {
	item := newItem(t, configMap+`metadata: {name: web}`, "")
	item.Live = testOwner.WithOwnership(item.Body)
	require.Empty(t, testOwner.Drift(item))
	item.Live.SetLabels(nil)
	require.Equal(t, []Difference{{`metadata.labels.app\.kubernetes\.io/managed-by`, "Helm", nil}}, testOwner.Drift(item))
}
