package exact

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
)

// changingChart has two forms. In the second, two Services have swapped their node ports, a third is renamed, a headless Service
// has an address, a port with a repeated number and a repeated variable are gone, a volume has another source, an autoscaler has
// arrived, a hook has become an ordinary object, and the release's namespace is no longer in the chart.
const changingChart = `
{{- $second := .Values.second }}
{{- range $i, $name := ternary (list "b" "a" "renamed") (list "a" "b" "c") $second }}
---
{apiVersion: v1, kind: Service, metadata: {name: {{ $name }} }, spec: {type: NodePort, ports: [{port: 80, nodePort: {{ add $.Values.port $i }} }]}}
{{- end }}
---
apiVersion: v1
kind: Service
metadata: {name: sip}
spec:
  {{ if not $second }}clusterIP: None{{ end }}
  ports: [{name: tcp, port: 5060}{{ if not $second }}, {name: udp, port: 5060, protocol: UDP}{{ end }}]
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: plmn, annotations: { {{ if not $second }}"helm.sh/hook": "pre-install,pre-rollback"{{ end }} }}}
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
      volumes: [{name: work, {{ ternary "configMap: {name: plmn}" "emptyDir: {}" $second }} }]
      containers:
      - name: main
        image: "registry.invalid/nf:{{ .Values.tag | default 1 }}"
        env: [{name: LEVEL, value: a}{{ if and .Values.repeat (not $second) }}, {name: LEVEL, value: b}{{ end }}]
---
{{- if $second }}
{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: main},
  spec: {maxReplicas: 8, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: main}}}
{{- else }}
{apiVersion: v1, kind: Namespace, metadata: {name: {{ .Release.Namespace }} }}
{{- end }}`

// freeNodePorts has the first of three node ports that no running test uses.
var freeNodePorts = func() chan int {
	ports := make(chan int, 15)
	for i := range cap(ports) {
		ports <- 30040 + 3*i
	}
	return ports
}()

// changingRelease is a release of changingChart.
type changingRelease struct {
	*Fixture
	port int
	methods
}

// methods says whether the install is server-side, and whether the verb that is tested is.
type methods struct{ installServerSide, verbServerSide bool }

func (r changingRelease) install(second bool, opts ...Option) error {
	archive := r.ChartOf(changingChart, ScaledDeployment("amf", "{{ .Values.amf.replicaCount }}"))
	values := Set(fmt.Sprintf("second=%t,port=%d,repeat=%t,amf.replicaCount=0", second, r.port, !r.verbServerSide))
	return ErrOf(r.TryInstall(archive, append([]Option{values, methodOption(r.installServerSide), SkipWait}, opts...)...))
}

// installAndEdit installs the second form, and then changes it as the autoscaler and a person with kubectl would.
func (r changingRelease) installAndEdit() {
	require.NoError(r, r.install(true))
	r.Patch("Service", "sip", "spec: {ports: [{name: udp, port: 5060, protocol: UDP}]}")
	r.Patch(deployments, "main", `spec: {replicas: 3, template: {spec: {volumes: [{name: work, emptyDir: {}}],
  containers: [{name: main, image: nf, env: [{name: LEVEL, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]}]}}}`)
}

func (r changingRelease) requireFirstForm() {
	r.Helper()
	requireNodePorts(r.Fixture, map[string]int{"a": r.port, "b": r.port + 1, "c": r.port + 2})
	require.Nil(r, r.Get("Service", "renamed"))
	require.Equal(r, "None TCP UDP", query(r.Fixture, "Service", "sip", "{.spec.clusterIP} {.spec.ports[*].protocol}"))
	require.Equal(r, "2", replicas(r.Fixture, "main"))
	wantVariables := "LEVEL=a LEVEL=b"
	if r.verbServerSide {
		wantVariables = "LEVEL=a"
	}
	require.Equal(r, wantVariables, query(r.Fixture, deployments, "main", variables))
	require.JSONEq(r, `[{"name": "work", "emptyDir": {}}]`, query(r.Fixture, deployments, "main", "{.spec.template.spec.volumes}"))
	require.Contains(r, r.Get("ConfigMap", "plmn").GetAnnotations(), "helm.sh/hook")
	require.Nil(r, r.Get("HorizontalPodAutoscaler.autoscaling", "main"))
}

func (r changingRelease) requireSecondForm(liveReplicas string) {
	r.Helper()
	requireNodePorts(r.Fixture, map[string]int{"b": r.port, "a": r.port + 1, "renamed": r.port + 2})
	require.Nil(r, r.Get("Service", "c"))
	require.Regexp(r, `^[\d.]+ 5060$`, query(r.Fixture, "Service", "sip", `{.spec.clusterIP} {.spec.ports[?(@.protocol=="TCP")].port}`))
	require.Equal(r, liveReplicas, replicas(r.Fixture, "main"))
	require.Equal(r, "LEVEL=a", query(r.Fixture, deployments, "main", variables))
	require.JSONEq(r, `[{"name": "work", "configMap": {"name": "plmn", "defaultMode": 420}}]`,
		query(r.Fixture, deployments, "main", "{.spec.template.spec.volumes}"))
	require.NotContains(r, r.Get("ConfigMap", "plmn").GetAnnotations(), "helm.sh/hook")
}

// verb is one way to change a release.
type verb struct {
	name    string
	prepare func(changingRelease)
	call    func(r changingRelease, request Option) error
	// check gets the error of call.
	check   func(changingRelease, error)
	history string
}

var verbs = []verb{{
	name:    "install",
	prepare: func(changingRelease) {},
	call:    func(r changingRelease, id Option) error { return r.install(false, id) },
	check: func(r changingRelease, err error) {
		require.NoError(r, err)
		r.requireFirstForm()
	},
	history: "1 deployed",
}, {
	name:    "upgrade",
	prepare: func(r changingRelease) { require.NoError(r, r.install(false)) },
	call: func(r changingRelease, id Option) error {
		return ErrOf(r.TryUpgrade(Set("second=true"), recreateImmutable, SkipWait, id))
	},
	check: func(r changingRelease, err error) {
		require.NoError(r, err)
		r.requireSecondForm("2")
		require.Equal(r, "TCP", query(r.Fixture, "Service", "sip", "{.spec.ports[*].protocol}"))
	},
	history: "1 superseded, 2 deployed",
}, {
	name: "rollback",
	prepare: func(r changingRelease) {
		require.NoError(r, r.install(false))
		r.Upgrade(Set("second=true"), recreateImmutable, SkipWait)
		r.Patch(deployments, "main", "spec: {replicas: 3}")
	},
	call: func(r changingRelease, id Option) error {
		return ErrOf(r.TryRollback(1, recreateImmutable, SkipWait, id))
	},
	check: func(r changingRelease, err error) {
		require.NoError(r, err)
		r.requireFirstForm()
	},
	history: "1 superseded, 2 superseded, 3 deployed",
}, {
	name:    "undo",
	prepare: func(r changingRelease) { require.NoError(r, r.install(false)) },
	call: func(r changingRelease, id Option) error {
		return ErrOf(r.TryUpgrade(Set("second=true,tag=missing"), recreateImmutable, failFast, id))
	},
	check: func(r changingRelease, err error) {
		requireUndone(r.Fixture, err, kdu.Stuck)
		r.requireFirstForm()
	},
	history: "1 superseded, 2 failed, 3 deployed",
}, {
	name:    "scale",
	prepare: changingRelease.installAndEdit,
	call:    func(r changingRelease, id Option) error { return ErrOf(r.TryScale("amf", 1, SkipWait, id)) },
	check: func(r changingRelease, err error) {
		require.NoError(r, err)
		r.requireSecondForm("3")
		require.Equal(r, "1", replicas(r.Fixture, "amf"))
	},
	history: "1 superseded, 2 deployed",
}, {
	name:    "heal",
	prepare: changingRelease.installAndEdit,
	call:    func(r changingRelease, id Option) error { return ErrOf(r.TryHeal(nil, SkipWait, id)) },
	check: func(r changingRelease, err error) {
		require.NoError(r, err)
		r.requireSecondForm("3")
	},
	history: "1 superseded, 2 deployed",
}}

// play calls a verb and checks its result. It kills the server after so many writes, unless that number is 0, and returns the
// number of writes that took effect.
func (v verb) play(f *Fixture, m methods, crashAfter int) (writes int) {
	data, killer := "--data-dir="+f.TempDir(), &Killer{}
	if crashAfter > 0 {
		f = f.OnServer(f.StartServer(data))
	}
	recorder := f.NewRecorderBehind(killer.Wrap)
	r := changingRelease{f.RegisterCluster(recorder.Kubeconfig), <-freeNodePorts, m}
	defer func() { freeNodePorts <- r.port }()
	v.prepare(r)
	recorder.TakeWrites()

	request := func(req *kdumgrv1.UpgradeRequest) {
		RequestID(f.Namespace)(req)
		if m.verbServerSide && !m.installServerSide {
			ServerSide(req)
			ForceConflicts(req)
		}
	}
	if crashAfter > 0 {
		killer.Arm(r.Server, crashAfter, true)
		require.Error(f, v.call(r, request))
		require.ErrorContains(f, r.Server.Wait(), "killed")
		r.Fixture = r.OnServer(f.StartServer(data))
	}
	defer r.Uninstall(SkipWait)
	v.check(r, v.call(r, request))
	require.Equal(f, v.history, r.History())
	require.Empty(f, r.Drift())
	if r.Status().GetInstance().GetApplyMethod() == kdumgrv1.ApplyMethod_APPLY_METHOD_SERVER_SIDE {
		requireApplied(r.Fixture, "Service", "a", "b", "sip")
		requireApplied(r.Fixture, deployments, "main", "amf")
		requireApplied(r.Fixture, "ConfigMap", "plmn")
	} else {
		require.False(f, m.installServerSide)
	}
	require.Nil(f, r.Get("Namespace", r.Namespace).GetDeletionTimestamp())
	return len(recorder.TakeWrites())
}

// crashAtAnyWrite plays the verb without a crash, and then with a crash after each of a sample of its writes.
func (v verb) crashAtAnyWrite(t *testing.T, m methods) {
	var crashPoints []int
	for write := range v.play(NewFixture(t), m, 0) {
		crashPoints = append(crashPoints, write+1)
	}
	require.Greater(t, len(crashPoints), 3)
	for _, write := range Sample(t, 1, crashPoints) {
		t.Run(fmt.Sprint("after", write), func(t *testing.T) { v.play(NewFixture(t), m, write) })
	}
}

func TestEachVerbIsExactAfterACrashAtAnyWrite(t *testing.T) {
	t.Parallel()
	for _, v := range verbs {
		t.Run(v.name, func(t *testing.T) { v.crashAtAnyWrite(t, methods{}) })
	}
}

func TestServerSideVerbIsExactAfterACrashAtAnyWrite(t *testing.T) {
	t.Parallel()
	for _, v := range Sample(t, 1, verbs) {
		t.Run(v.name, func(t *testing.T) { v.crashAtAnyWrite(t, methods{installServerSide: true, verbServerSide: true}) })
	}
	// The first verb is the install, which moves nothing.
	for _, v := range Sample(t, 1, verbs[1:]) {
		t.Run(v.name+" that moves", func(t *testing.T) { v.crashAtAnyWrite(t, methods{verbServerSide: true}) })
	}
}
