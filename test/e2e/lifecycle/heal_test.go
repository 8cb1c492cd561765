package lifecycle

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/kdumgr/kdumgr/internal/kdu"
	. "github.com/kdumgr/kdumgr/test/harness"
)

// normalizedByServer has fields that the API server stores in another form than the one that they are written in.
const normalizedByServer = `
{apiVersion: v1, kind: Secret, metadata: {name: db, selfLink: /db, creationTimestamp: null},
  stringData: {password: "{{ randAlphaNum 12 }}", empty: ""}}
---
{apiVersion: v1, kind: Service, metadata: {name: dns},
  spec: {type: NodePort, clusterIP: "", sessionAffinityConfig: {clientIP: {timeoutSeconds: 9}},
    ports: [{name: a, port: 53, nodePort: 0, targetPort: 0}, {name: b, port: 53, protocol: UDP}]}}
---
{apiVersion: v1, kind: Pod, metadata: {name: bare}, spec: {tolerations: [{key: edge, operator: Exists}], ` + Containers + `}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: main, annotations: null}
spec:
  replicas: 1
  selector: {matchLabels: {app: main}}
  template:
    metadata: {labels: {app: main}, annotations: null}
    spec:
      hostNetwork: false
      volumes: []
      containers:
      - {name: main, image: "registry.invalid/nf:1", imagePullPolicy: "", args: [a],
         env: [{name: EMPTY, value: ""}], resources: {limits: {cpu: 0.5, memory: 1024Mi}}}`

func TestHealPutsBackWhatDriftLists(t *testing.T) {
	f := NewFixture(t)
	recorder := f.NewRecorder()
	f = f.RegisterCluster(recorder.Kubeconfig)
	widget := "{apiVersion: " + f.APIGroup() + "/v1, kind: Widget, metadata: {name: w}, spec: {bands: [n78], open: false}}"
	f.Install(f.Pack(Files{"crds/widget.yaml": CRD(f.APIGroup()), "templates/all.yaml": strings.Join([]string{normalizedByServer, ConfigMap,
		widget, Job("helm.sh/hook: 'pre-upgrade,pre-rollback'")}, "\n---\n")}))
	password := f.Secret("db", "password")
	f.Patch("Deployment.apps", "main", `spec: {template: {metadata: {labels: {injected: "yes"}}}}`)
	require.Empty(t, f.Drift())
	recorder.TakeWrites()
	require.EqualValues(t, 1, f.Heal().GetInstance().GetRevision())
	require.Empty(t, recorder.TakeWrites())

	f.Delete("ConfigMap", "config")
	f.Patch("Secret", "db", `stringData: {password: another-one}`)
	f.Patch("Widget."+f.APIGroup(), "w", `spec: {bands: [n41], open: true, added: 1}`)
	f.Patch("Deployment.apps", "main",
		`spec: {replicas: 2, template: {spec: {hostNetwork: true, containers: [{name: sidecar, image: "registry.invalid/proxy:1"},
  {name: main, image: "registry.invalid/nf:2", args: [a, b], env: [{name: EMPTY, value: set}], resources: {limits: {cpu: 500m}}}]}}}`)
	const main = "Deployment/main spec.template.spec.containers[name=main]"
	require.Equal(t, []string{
		`Secret/db data.password "__MASKED__" "__MASKED__"`, "ConfigMap/config is missing", "Deployment/main spec.replicas 1 2",
		main + `.args ["a"] ["a","b"]`, main + `.env[name=EMPTY].value "" "set"`,
		main + `.image "registry.invalid/nf:1" "registry.invalid/nf:2"`,
		main + `.resources.limits.memory "1Gi"`, "Deployment/main spec.template.spec.hostNetwork false true",
		`Widget/w spec.bands[0] "n78" "n41"`, "Widget/w spec.open false true",
	}, f.Drift())

	require.Equal(t, "Heal of 1", f.Heal().GetInstance().GetDescription())
	require.Equal(t, []string{"PATCH secrets/db", "POST configmaps/config", "PATCH deployments/main", "PATCH widgets/w"},
		recorder.TakeObjectWrites())
	require.Empty(t, f.Drift())
	require.Equal(t, password, f.Secret("db", "password"))
	require.Contains(t, f.Field("Deployment.apps", "main", "spec", "template", "spec", "containers"), "sidecar")
	f.RequireError(ErrOf(f.TryRollback(0)), codes.NotFound, kdu.RevisionNotFound)
}

func TestHealRestartsAndLeavesAutoscalersAlone(t *testing.T) {
	f := NewFixture(t)
	f.Install(f.Pack(Files{"values.yaml": "replicas: 1", "templates/all.yaml": ScaledDeployment("main",
		"1") + "\n---" + ScaledDeployment("other", "{{ .Values.replicas }}") + "\n---" + LoadBalancer}), SkipWait)
	f.Create(`{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: main},
  spec: {minReplicas: 2, maxReplicas: 2, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: main}}}`)
	f.Eventually("the autoscaler has acted", func() bool { return f.Field("Deployment.apps", "main", "status", "readyReplicas") == "2" })
	require.Empty(t, f.Drift())
	revision := func(name string) string {
		return f.Get("Deployment.apps", name).GetAnnotations()["deployment.kubernetes.io/revision"]
	}
	generation := f.Get("Deployment.apps", "main").GetGeneration()

	f.Heal("deployment/main")
	require.Equal(t, "2 1", revision("main")+" "+revision("other"))
	require.Equal(t, "2", f.Field("Deployment.apps", "main", "status", "updatedReplicas"))
	f.Scale("", 2)
	require.Equal(t, generation+1, f.Get("Deployment.apps", "main").GetGeneration())
	require.Empty(t, f.Drift())
	f.RequireError(ErrOf(f.TryHeal([]string{"Deployment/main", "Service/gate"})),
		codes.InvalidArgument, kdu.InvalidArgument, "restart[1]", "Deployment/main, Deployment/other")
}

func TestHealUndoesEditsThatNoPatchCan(t *testing.T) {
	f := NewFixture(t)
	f.Install(f.ChartOf(strings.Replace(Deployment, "{name: main, image", "{name: main, readinessProbe: {httpGet: {port: 80}}, image",
		1)+"\n      volumes: [{name: v, emptyDir: {}}]",
		`{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {ports: [{name: http, port: 80}]}}`,
		`{apiVersion: v1, kind: Service, metadata: {name: unnamed}, spec: {ports: [{port: 80}]}}`,
		`{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: deny}, spec: {podSelector: {}, `+
			`policyTypes: [], ingress: []}}`))
	require.Empty(t, f.Drift())
	address := f.Field("Service", "unnamed", "spec", "clusterIP")
	f.Patch("Service", "unnamed", `spec: {ports: [{port: 81}]}`)
	f.Patch("Service", "web", `spec: {ports: [{name: http, port: 81}]}`)
	f.Patch("NetworkPolicy.networking.k8s.io", "deny", `spec: {ingress: [{}]}`)
	f.Patch("Deployment.apps", "main", `spec: {replicas: 2, template: {spec: {volumes: [{name: v, hostPath: {path: /data}}],
  containers: [{name: main, image: "registry.invalid/nf:1", readinessProbe: {tcpSocket: {port: 80}}}]}}}`)
	require.Len(t, f.Drift(), 5)
	warnings := f.Heal().GetOperation().GetWarnings()
	require.Len(t, warnings, 1)
	require.Contains(t, warnings[0], "/unnamed is replaced instead of patched")
	require.Empty(t, f.Drift())
	require.Equal(t, address+" 2",
		f.Field("Service", "unnamed", "spec", "clusterIP")+" "+f.Field("Deployment.apps", "main", "spec", "replicas"))
	require.Equal(t, "<nil>", f.Field("NetworkPolicy.networking.k8s.io", "deny", "spec", "ingress"))
}

func TestHealLosesNoDataAndNoWayBack(t *testing.T) {
	f := NewFixture(t)
	archive := f.ChartOf(Breakable)
	require.Error(t, ErrOf(f.TryInstall(archive, Set("broken=true"), KeepOnFailure)))
	f.RequireError(ErrOf(f.TryHeal(nil)), codes.FailedPrecondition, kdu.NeverDeployed)
	f.Upgrade(Set("broken=false,value=first"))
	f.Upgrade(Set("value=second"))
	claim := `{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], ` +
		`resources: {requests: {storage: 1Gi}}}}`
	require.Error(t, ErrOf(f.TryUpgrade(Chart(f.ChartOf(Breakable, claim,
		Deployment+"\n      volumes: [{name: v, persistentVolumeClaim: {claimName: data}}]",
		strings.Replace(Job("helm.sh/hook: post-upgrade"), `"1"`, `"fails"`, 1))), KeepOnFailure)))
	require.Contains(t, f.Heal().GetOperation().GetWarnings()[0], "PersistentVolumeClaim")
	require.Nil(t, f.Get("PersistentVolumeClaim", "data").GetDeletionTimestamp())
	require.Nil(t, f.Get("Deployment.apps", "main"))
	for range 10 {
		f.Delete("ConfigMap", "config")
		f.Heal()
	}
	require.Len(t, listRevisions(f), 10)
	require.Equal(t, "Rollback to 2", f.Rollback(0))
}

func TestResumedHealStillWaitsAndRestartsOnce(t *testing.T) {
	f := NewFixture(t)
	data := "--data-dir=" + t.TempDir()
	f = f.OnServer(f.StartServer(data)).WithOwnClusterID()
	f.Install(f.ChartOf(Deployment, LoadBalancer), SkipWait)
	f.Eventually("the Deployment is ready", func() bool { return f.Field("Deployment.apps", "main", "status", "readyReplicas") == "1" })
	f.Delete("Service", "gate")
	f.Eventually("the Service is gone", func() bool { return f.Get("Service", "gate") == nil })
	healing, err := f.TryHeal([]string{"Deployment/main"}, Async)
	require.NoError(t, err)
	id := healing.GetOperation().GetId()
	waiting := f.AwaitEvent(id, 0, "no address")
	f.KillServer()
	f = f.OnServer(f.StartServer(data))
	f.AwaitEvent(id, f.AwaitEvent(id, waiting.GetNumber(), "resumed").GetNumber(), "no address")
	f.ReadyLoadBalancer()
	f.AwaitSuccess(id)
	require.Equal(t, "2", f.Get("Deployment.apps", "main").GetAnnotations()["deployment.kubernetes.io/revision"])
	require.Equal(t, "1 superseded, 2 deployed", f.History())
}
