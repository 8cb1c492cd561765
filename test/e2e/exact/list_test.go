package exact

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/kdumgr/kdumgr/internal/kdu"
	. "github.com/kdumgr/kdumgr/test/harness"
)

func requireSIPPorts(f *Fixture, service, container string) {
	f.Helper()
	require.Equal(f, service, query(f, "Service", "pcscf", "{range .spec.ports[*]}{.port}/{.protocol} {end}"))
	require.Equal(f, container,
		query(f, deployments, "pcscf", "{range .spec.template.spec.containers[0].ports[*]}{.containerPort}/{.protocol} {end}"))
	require.Empty(f, f.Drift())
}

func TestOnePortNumberWithTwoProtocols(t *testing.T) {
	f := NewFixture(t)
	const tcp, both = "5060/TCP", "5060/TCP 5060/UDP"
	f.Install(f.CaseChart("same-port"), Set("metrics=true"), SkipWait)

	plan := f.Upgrade(Set("protocols={TCP,UDP}"), ValidateOnly)
	require.Equal(t, []string{"UPDATE Service/pcscf", "UPDATE Deployment/pcscf"}, SummarizeChanges(plan.GetChanges()))
	require.Regexp(t, `(?m)^\+.*sip-udp`, plan.GetChanges()[0].GetDiff())
	require.NotRegexp(t, `(?m)^-.*sip-tcp`, plan.GetChanges()[0].GetDiff())

	f.Upgrade(Set("protocols={TCP,UDP}"), SkipWait)
	requireSIPPorts(f, both+" 9090/TCP", both)
	f.Rollback(1, SkipWait)
	requireSIPPorts(f, tcp+" 9090/TCP", tcp)
	requireUndone(f, ErrOf(f.TryUpgrade(Set("protocols={TCP,UDP},tag=missing"), failFast)), kdu.Stuck)
	requireSIPPorts(f, tcp+" 9090/TCP", tcp)

	f.Upgrade(Set("protocols={TCP,UDP},metrics=false"), SkipWait)
	f.Patch("Service", "pcscf", "spec: {ports: [{name: sip-udp, port: 5060, protocol: UDP}]}")
	require.NotEmpty(t, f.Drift())
	f.Heal()
	requireSIPPorts(f, both, both)
	f.Upgrade(Set("protocols={UDP}"), SkipWait)
	requireSIPPorts(f, "5060/UDP", "5060/UDP")
}

const variables = "{range .spec.template.spec.containers[0].env[*]}{.name}={.value}{.valueFrom.secretKeyRef.key} {end}"

func TestRepeatedVariable(t *testing.T) {
	f := NewFixture(t)
	f.Install(f.CaseChart("duplicate-env"), ClientSide, SkipWait)
	for _, step := range []struct{ extra, want string }{
		{`["debug"]`, " LOG_LEVEL=debug"}, {`["trace"]`, " LOG_LEVEL=trace"}, {`["trace","info"]`, " LOG_LEVEL=trace LOG_LEVEL=info"}, {`[]`, ""},
	} {
		f.Upgrade(SetJSON("extra="+step.extra), SkipWait)
		require.Equal(t, "LOG_LEVEL=info DNN=internet"+step.want, query(f, deployments, "smf", variables))
		require.Empty(t, f.Drift())
	}
}

func TestWhatOthersAddedStaysBesideARepeatedKey(t *testing.T) {
	f := NewFixture(t)
	f.Install(f.CaseChart("duplicate-env"), Set("extra={debug}"), ClientSide, SkipWait)
	editContainer(f, "smf", func(container map[string]any) { appendTo(f, container, "env", "{name: PROXY, value: egress}") })
	editPodSpec(f, "smf", func(spec map[string]any) {
		appendTo(f, spec, "containers", "{name: sidecar, image: registry.invalid/mesh:1}")
	})

	require.Empty(t, warningsOf(f.Upgrade(SetJSON("extra=[]"), SkipWait)))
	require.Equal(t, "LOG_LEVEL=info DNN=internet PROXY=egress", query(f, deployments, "smf", variables))
	require.Equal(t, "smf sidecar", query(f, deployments, "smf", "{.spec.template.spec.containers[*].name}"))
}

func TestValueFromReplacesAnEditedValue(t *testing.T) {
	f := NewFixture(t)
	f.Install(f.CaseChart("env-valuefrom"), Set("source=none"), SkipWait)
	editContainer(f, "udr", func(container map[string]any) { appendTo(f, container, "env", "{name: DB_URI, value: edited}") })
	f.Upgrade(Set("source=secret"), SkipWait)
	require.Equal(t, "ROLE=udr DB_URI=uri", query(f, deployments, "udr", variables))
}

func TestHealRestoresTheChartsMemberOfEachUnion(t *testing.T) {
	f := NewFixture(t)
	f.Install(f.ChartOf(`
apiVersion: apps/v1
kind: Deployment
metadata: {name: main}
spec:
  replicas: 0
  strategy: {type: Recreate}
  selector: {matchLabels: {app: main}}
  template:
    metadata: {labels: {app: main}}
    spec:
      volumes: [{name: work, emptyDir: {}}]
      containers:
      - name: main
        image: registry.invalid/nf:1
        env: [{name: MODE, value: fast}]
        readinessProbe: {tcpSocket: {port: 80}}
        lifecycle: {preStop: {exec: {command: [drain]}}}`))
	spec := func() string { return query(f, deployments, "main", "{.spec}") }
	installed := spec()
	f.Patch(deployments, "main", `
spec:
  strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 2}}
  template:
    spec:
      volumes: [{name: work, configMap: {name: other}}]
      containers:
      - name: main
        image: registry.invalid/nf:1
        env: [{name: MODE, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]
        readinessProbe: {httpGet: {port: 80}}
        lifecycle: {preStop: {sleep: {seconds: 5}}}`)
	require.Empty(t, warningsOf(f.Heal()))
	require.JSONEq(t, installed, spec())
}

func TestMalformedListItemIsRefusedWithoutQuotingItsValues(t *testing.T) {
	f := NewFixture(t)
	archive := f.ChartOf(strings.Replace(ScaledDeployment("main", "0"), "[{name: main,", "[{name: main, env: {{ toJson .Values.env }},", 1))
	f.Install(archive, SetJSON(`env=[{"name": "A", "value": "a"}]`))
	for env, cause := range map[string]string{
		`[{"value": "hunter2"}]`: "env[0].name: Required value",
		`[{"name": "A", "value": "hunter2"}, {"name": "B", "value": 2}]`: "cannot unmarshal number",
	} {
		failure := f.RequireError(ErrOf(f.TryUpgrade(SetJSON("env="+env))), codes.InvalidArgument, kdu.InvalidObject, cause)
		require.NotContains(t, failure.Message, "hunter2")
	}
}

func TestPortsThatOthersHaveEditedOrAdded(t *testing.T) {
	f := NewFixture(t)
	chart := func(ports string) []byte {
		return f.ChartOf(`{apiVersion: v1, kind: Service, metadata: {name: sip}, spec: {ports: [{name: sip, port: 5060}]}}`,
			strings.Replace(Deployment, "{name: main, image", "{name: main, ports: "+ports+", image", 1))
	}
	f.Install(chart("[{containerPort: 1}]"), SkipWait)
	f.Patch("Service", "sip", "spec: {ports: [{name: sip, port: 5070}]}")
	f.Patch(deployments, "main",
		`spec: {template: {spec: {containers: [{name: main, image: nf, ports: [{containerPort: 1}, {containerPort: 1, protocol: UDP}]}]}}}`)
	f.Upgrade(Chart(chart("[{containerPort: 1}, {containerPort: 1, protocol: SCTP}]")), SkipWait)
	require.Equal(t, "5060", query(f, "Service", "sip", "{.spec.ports[*].port}"), "the renumbered port is the chart's")
	require.Equal(t, "TCP SCTP UDP", query(f, deployments, "main", "{.spec.template.spec.containers[0].ports[*].protocol}"))
}
