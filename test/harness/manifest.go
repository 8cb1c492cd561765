package harness

import (
	"strings"

	"github.com/kdumgr/kdumgr/test/sandbox"
)

// Templates for small charts. The value `tag` is the image's tag, which tells the sandbox's node how the pod behaves.
const (
	ConfigMap = `
apiVersion: v1
kind: ConfigMap
metadata: {name: config}
data: {value: "{{ .Values.value }}"}`
	Containers = `containers: [{name: main, image: 'registry.invalid/nf:{{ .Values.tag | default "1" }}'}]`
	Deployment = `
apiVersion: apps/v1
kind: Deployment
metadata: {name: main}
spec:
  selector: {matchLabels: {app: main}}
  template:
    metadata: {labels: {app: main}}
    spec:
      ` + Containers
	// LoadBalancer is not ready until ReadyLoadBalancer gives it an address, so a test can keep an operation waiting.
	LoadBalancer = `
apiVersion: v1
kind: Service
metadata: {name: gate}
spec: {type: LoadBalancer, allocateLoadBalancerNodePorts: false, ports: [{port: 80}]}`
)

// Workload returns the template Deployment as another kind.
func Workload(kind string) string { return strings.Replace(Deployment, "Deployment", kind, 1) }

// ScaledDeployment returns a Deployment of that name. Its replica count may be a template.
func ScaledDeployment(name, replicas string) string {
	return strings.ReplaceAll(Deployment, "main", name) + "\n  replicas: " + replicas
}

// LoggingDeployment returns a Deployment whose container "main" logs the text. The text may be a template.
func LoggingDeployment(text string) string {
	return strings.Replace(Deployment, "{labels: {app: main}}",
		`{labels: {app: main}, annotations: {`+sandbox.LogAnnotation+`main: "`+text+`"}}`, 1)
}

// Job returns a Job named "task" with the annotations.
func Job(annotations string) string {
	return `
apiVersion: batch/v1
kind: Job
metadata: {name: task, annotations: {` + annotations + `}}
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      ` + Containers
}

// CRD defines the kind Widget in an API group. A Widget may have any fields.
func CRD(group string) string {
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

// APIGroup returns an API group that no other test uses.
func (f *Fixture) APIGroup() string { return f.Namespace + ".example.com" }

// AwaitLoadBalancer returns once an operation has created the template LoadBalancer.
func (f *Fixture) AwaitLoadBalancer() {
	f.Helper()
	f.Eventually("the load balancer exists", func() bool { return f.Get("Service", "gate") != nil })
}

// ReadyLoadBalancer gives the template LoadBalancer an address, so that the operation that waits for it goes on.
func (f *Fixture) ReadyLoadBalancer() {
	f.Helper()
	f.Patch("Service", "gate", `status: {loadBalancer: {ingress: [{hostname: gate.invalid}]}}`, "status")
}

// Breakable is the template ConfigMap. With the value `broken`, it also has a Service that the API server refuses
// after the ConfigMap has been written.
const Breakable = ConfigMap + `
{{- if .Values.broken }}
---
{apiVersion: v1, kind: Service, metadata: {name: broken}, spec: {ports: [{port: 0}]}}
{{- end }}`

// ManyConfigMaps has `count` ConfigMaps. Only the first one holds the value `value`.
const ManyConfigMaps = `{{ range until (int .Values.count) }}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: config-{{ . }} }, data: {value: "{{ if not . }}{{ $.Values.value }}{{ end }}"}}
{{ end }}`

// AllValues is a template that prints all values as JSON.
const AllValues = "{{ toJson .Values }}"
