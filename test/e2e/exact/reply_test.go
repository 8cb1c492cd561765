package exact

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admission/v1"

	. "github.com/kdumgr/kdumgr/test/harness"
)

func TestWarningNamesWhatAWebhookChanged(t *testing.T) {
	f := NewFixture(t)
	startWebhook(f, "Mutating", func(request *admissionv1.AdmissionRequest) verdict {
		switch {
		case request.Operation == admissionv1.Delete:
		case request.Name == "config":
			return verdict{patch: `[{"op": "add", "path": "/data/dropped", "value": ""}, {"op": "remove", "path": "/data/dropped"}]`}
		case request.Name == "main" && strings.Contains(string(request.Object.Raw), "nf:2"):
			return verdict{patch: `[{"op": "replace", "path": "/spec/template/spec/containers/0/image", "value": "mirror.invalid/nf:1"}]`}
		}
		return verdict{}
	})
	archive := f.ChartOf(`{apiVersion: v1, kind: ConfigMap, metadata: {name: config}, data: {kept: a, dropped: hunter2}}`, Deployment)

	requireWarning(f, f.Install(archive, ValidateOnly).GetWarnings(), "ConfigMap", "config", "data.dropped")
	warnings := warningsOf(f.Install(archive, Strict, SkipWait))
	require.Len(t, warnings, 1)
	requireWarning(f, warnings, "ConfigMap", "config", "data.dropped")
	require.NotContains(t, warnings[0], "hunter2")
	requireWarning(f, warningsOf(f.Upgrade(Set("tag=2"), Strict, SkipWait)), "Deployment", "main", "containers[name=main].image")
}

func TestDefaultsQuantitiesAndSidecarsGiveNoWarning(t *testing.T) {
	f := NewFixture(t)
	startWebhook(f, "Mutating", func(request *admissionv1.AdmissionRequest) verdict {
		if request.Name != "main" || request.Operation != admissionv1.Create {
			return verdict{}
		}
		return verdict{patch: `[{"op": "add", "path": "/spec/template/spec/containers/0", "value": {"name": "mesh", "image": "mesh:1"}},
			{"op": "add", "path": "/spec/template/spec/tolerations/0", "value": {"key": "mesh", "operator": "Exists"}}]`}
	})
	archive := f.ChartOf(`
apiVersion: apps/v1
kind: Deployment
metadata: {name: main, annotations: {}}
spec:
  replicas: 0
  selector: {matchLabels: {app: main}}
  template:
    metadata: {labels: {app: main}}
    spec:
      hostNetwork: false
      nodeSelector: {}
      tolerations: [{key: edge, operator: Exists}]
      containers:
      - name: main
        image: "registry.invalid/nf:{{ .Values.tag | default 1 }}"
        imagePullPolicy: ""
        env: [{name: EMPTY, value: ""}]
        resources: {requests: {cpu: 0.5, memory: 1024Mi}}`)
	require.Empty(t, warningsOf(f.Install(archive)))
	require.Empty(t, warningsOf(f.Upgrade(Set("tag=2"))))
	require.Equal(t, "mesh main", query(f, deployments, "main", "{.spec.template.spec.containers[*].name}"))
}

func TestUnknownFieldGetsOneWarning(t *testing.T) {
	f := NewFixture(t)
	warnings := warningsOf(f.Install(f.CaseChart("misspelt-field"), SkipWait))
	require.Len(t, warnings, 1)
	require.Contains(t, warnings[0], "unknown field")
}
