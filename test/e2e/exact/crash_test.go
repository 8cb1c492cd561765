package exact

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	. "github.com/kdumgr/kdumgr/test/harness"
)

// In the second revision of this chart, two Services swap their node ports, a third is renamed, an autoscaler arrives, a
// repeated variable goes, and a hook becomes an ordinary object.
const changingChart = `
{{- $second := .Values.second }}
{{- range $i, $name := ternary (list "b" "a" "renamed") (list "a" "b" "c") $second }}
---
{apiVersion: v1, kind: Service, metadata: {name: {{ $name }} }, spec: {type: NodePort, ports: [{port: 80, nodePort: {{ add $.Values.port $i }} }]}}
{{- end }}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: plmn, annotations: { {{ if not $second }}helm.sh/hook: pre-install{{ end }} }}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: main}
spec:
  {{ if not $second }}replicas: 2{{ end }}
  selector: {matchLabels: {app: main}}
  template:
    metadata: {labels: {app: main}}
    spec:
      containers:
      - {name: main, image: "registry.invalid/nf:1", env: [{name: LEVEL, value: a}{{ if not $second }}, {name: LEVEL, value: b}{{ end }}]}
{{- if $second }}
---
{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: main},
  spec: {maxReplicas: 8, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: main}}}
{{- end }}`

func TestUpgradeIsExactAfterACrashAtAnyWrite(t *testing.T) {
	t.Parallel()
	// The upgrade writes the new revision, eight times an object, and twice a revision's status.
	writes := make([]int, 11)
	for i := range writes {
		writes[i] = i + 1
	}
	for _, write := range Sample(t, 2, writes) {
		t.Run(fmt.Sprint("after", write), func(t *testing.T) {
			f := NewFixture(t)
			data, killer, port := "--data-dir="+f.TempDir(), &Killer{}, 30040+3*write
			f = f.OnServer(f.StartServer(data)).RegisterCluster(f.Proxy(killer.Wrap))
			f.Install(f.ChartOf(changingChart), Set(fmt.Sprint("second=false,port=", port)), SkipWait)

			upgrade := []Option{Set("second=true"), SkipWait, RequestID("the one")}
			killer.Arm(f.Server, write, true)
			require.Error(t, ErrOf(f.TryUpgrade(upgrade...)))
			require.ErrorContains(t, f.Server.Wait(), "killed")
			f = f.OnServer(f.StartServer(data))
			defer f.Uninstall(SkipWait)
			f.Upgrade(upgrade...)

			requireNodePorts(f, map[string]int{"b": port, "a": port + 1, "renamed": port + 2})
			require.Nil(t, f.Get("Service", "c"))
			require.Equal(t, "2", replicas(f, "main"))
			require.Equal(t, "LEVEL=a", query(f, deployments, "main", variables))
			require.NotContains(t, f.Get("ConfigMap", "plmn").GetAnnotations(), "helm.sh/hook")
			require.Equal(t, "1 superseded, 2 deployed", f.History())
		})
	}
}
