package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func (s *site) tryHeal(restart []string, args ...arg) (*kdumgrv1.HealResponse, error) {
	r := s.request(args)
	return s.server.Heal(s.ctx, &kdumgrv1.HealRequest{ClusterId: r.ClusterId, Namespace: r.Namespace, Name: r.Name, Options: r.Options, Async: r.Async, Restart: restart})
}

func (s *site) heal(restart ...string) *kdumgrv1.HealResponse {
	s.Helper()
	resp, err := s.tryHeal(restart)
	require.NoError(s, err)
	return resp
}

// drift returns a line for each missing object and each changed field.
func (s *site) drift() (lines []string) {
	s.Helper()
	status, err := s.server.Status(s.ctx, &kdumgrv1.StatusRequest{ClusterId: s.cluster, Namespace: s.namespace, Name: s.name, CheckDrift: true})
	require.NoError(s, err)
	for _, drift := range status.GetDrift() {
		object := drift.GetKind() + "/" + drift.GetName()
		if drift.GetMissing() {
			lines = append(lines, object+" is missing")
		}
		for _, field := range drift.GetFields() {
			lines = append(lines, strings.TrimSpace(fmt.Sprint(object, " ", field.GetPath(), " ", field.GetWanted(), " ", field.GetLive())))
		}
	}
	return lines
}

// respelt has what the server stores otherwise than it is written.
const respelt = `
{apiVersion: v1, kind: Secret, metadata: {name: db, selfLink: /db, creationTimestamp: null}, stringData: {password: "{{ randAlphaNum 12 }}", empty: ""}}
---
{apiVersion: v1, kind: Service, metadata: {name: dns}, spec: {type: NodePort, clusterIP: "", sessionAffinityConfig: {clientIP: {timeoutSeconds: 9}}, ports: [{name: a, port: 53, nodePort: 0, targetPort: 0}, {name: b, port: 53, protocol: UDP}]}}
---
{apiVersion: v1, kind: Pod, metadata: {name: bare}, spec: {tolerations: [{key: edge, operator: Exists}], ` + containers + `}}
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
      - {name: main, image: "registry.invalid/nf:1", imagePullPolicy: "", args: [a], env: [{name: EMPTY, value: ""}], resources: {limits: {cpu: 0.5, memory: 1024Mi}}}`

func TestHealPutsBackWhatDriftLists(t *testing.T) {
	s := newSite(t)
	recorder := s.newRecorder()
	s = s.register(recorder.kubeconfig)
	widget := "{apiVersion: " + s.group() + "/v1, kind: Widget, metadata: {name: w}, spec: {bands: [n78], open: false}}"
	s.install(s.pack(files{"crds/widget.yaml": crd(s.group()), "templates/all.yaml": strings.Join([]string{respelt, configMap, widget, job("helm.sh/hook: 'pre-upgrade,pre-rollback'")}, "\n---\n")}))
	password := s.secret("db", "password")
	s.patch("Deployment.apps", "main", `spec: {template: {metadata: {labels: {injected: "yes"}}}}`)
	require.Empty(t, s.drift())
	recorder.take()
	require.EqualValues(t, 1, s.heal().GetInstance().GetRevision())
	require.Empty(t, recorder.take())

	s.delete("ConfigMap", "config")
	s.patch("Secret", "db", `stringData: {password: another-one}`)
	s.patch("Widget."+s.group(), "w", `spec: {bands: [n41], open: true, added: 1}`)
	s.patch("Deployment.apps", "main", `spec: {replicas: 2, template: {spec: {hostNetwork: true, containers: [{name: sidecar, image: "registry.invalid/proxy:1"},
  {name: main, image: "registry.invalid/nf:2", args: [a, b], env: [{name: EMPTY, value: set}], resources: {limits: {cpu: 500m}}}]}}}`)
	const main = "Deployment/main spec.template.spec.containers[name=main]"
	require.Equal(t, []string{
		`Secret/db data.password "__MASKED__" "__MASKED__"`, "ConfigMap/config is missing", "Deployment/main spec.replicas 1 2",
		main + `.args ["a"] ["a","b"]`, main + `.env[name=EMPTY].value "" "set"`, main + `.image "registry.invalid/nf:1" "registry.invalid/nf:2"`,
		main + `.resources.limits.memory "1Gi"`, "Deployment/main spec.template.spec.hostNetwork false true",
		`Widget/w spec.bands[0] "n78" "n41"`, "Widget/w spec.open false true",
	}, s.drift())

	require.Equal(t, "Heal of 1", s.heal().GetInstance().GetDescription())
	require.Equal(t, []string{"PATCH secrets/db", "POST configmaps/config", "PATCH deployments/main", "PATCH widgets/w"}, recorder.takeObjectWrites())
	require.Empty(t, s.drift())
	require.Equal(t, password, s.secret("db", "password"))
	require.Contains(t, s.field("Deployment.apps", "main", "spec", "template", "spec", "containers"), "sidecar")
	s.refused(errOf(s.tryRollback(0)), codes.NotFound, kdu.RevisionNotFound)
}

func TestHealRestartsAndLeavesAutoscalersAlone(t *testing.T) {
	s := newSite(t)
	s.install(s.pack(files{"values.yaml": "replicas: 1", "templates/all.yaml": scaled("main", "1") + "\n---" + scaled("other", "{{ .Values.replicas }}") + "\n---" + loadBalancer}), skipWait)
	s.create(`{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: main},
  spec: {minReplicas: 2, maxReplicas: 2, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: main}}}`)
	s.eventually("the autoscaler has acted", func() bool { return s.field("Deployment.apps", "main", "status", "readyReplicas") == "2" })
	require.Empty(t, s.drift())
	revision := func(name string) string {
		return s.get("Deployment.apps", name).GetAnnotations()["deployment.kubernetes.io/revision"]
	}
	generation := s.get("Deployment.apps", "main").GetGeneration()

	s.heal("deployment/main")
	require.Equal(t, "2 1", revision("main")+" "+revision("other"))
	require.Equal(t, "2", s.field("Deployment.apps", "main", "status", "updatedReplicas"))
	s.scale("", 2)
	require.Equal(t, generation+1, s.get("Deployment.apps", "main").GetGeneration())
	require.Empty(t, s.drift())
	s.refused(errOf(s.tryHeal([]string{"Deployment/main", "Service/gate"})), codes.InvalidArgument, kdu.InvalidArgument, "restart[1]", "Deployment/main, Deployment/other")
}

func TestHealUndoesEditsThatNoPatchCan(t *testing.T) {
	s := newSite(t)
	s.install(s.chartOf(strings.Replace(deployment, "{name: main, image", "{name: main, readinessProbe: {httpGet: {port: 80}}, image", 1)+"\n      volumes: [{name: v, emptyDir: {}}]",
		`{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {ports: [{name: http, port: 80}]}}`,
		`{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: deny}, spec: {podSelector: {}, policyTypes: [], ingress: []}}`))
	require.Empty(t, s.drift())
	address := s.field("Service", "web", "spec", "clusterIP")
	s.patch("Service", "web", `spec: {ports: [{name: http, port: 81}]}`)
	s.patch("NetworkPolicy.networking.k8s.io", "deny", `spec: {ingress: [{}]}`)
	s.patch("Deployment.apps", "main", `spec: {replicas: 2, template: {spec: {volumes: [{name: v, hostPath: {path: /data}}],
  containers: [{name: main, image: "registry.invalid/nf:1", readinessProbe: {tcpSocket: {port: 80}}}]}}}`)
	require.Len(t, s.drift(), 4)
	require.Len(t, s.heal().GetOperation().GetWarnings(), 2)
	require.Empty(t, s.drift())
	require.Equal(t, address+" 2", s.field("Service", "web", "spec", "clusterIP")+" "+s.field("Deployment.apps", "main", "spec", "replicas"))
	require.Equal(t, "<nil>", s.field("NetworkPolicy.networking.k8s.io", "deny", "spec", "ingress"))
}

func TestHealLosesNoDataAndNoWayBack(t *testing.T) {
	s := newSite(t)
	archive := s.chartOf(breakable)
	require.Error(t, errOf(s.tryInstall(archive, set("broken=true"), keepOnFailure)))
	s.refused(errOf(s.tryHeal(nil)), codes.FailedPrecondition, kdu.NeverDeployed)
	s.upgrade(set("broken=false,value=first"))
	s.upgrade(set("value=second"))
	claim := `{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}`
	require.Error(t, errOf(s.tryUpgrade(chart(s.chartOf(breakable, claim, deployment+"\n      volumes: [{name: v, persistentVolumeClaim: {claimName: data}}]",
		strings.Replace(job("helm.sh/hook: post-upgrade"), `"1"`, `"fails"`, 1))), keepOnFailure)))
	require.Contains(t, s.heal().GetOperation().GetWarnings()[0], "PersistentVolumeClaim")
	require.Nil(t, s.get("PersistentVolumeClaim", "data").GetDeletionTimestamp())
	require.Nil(t, s.get("Deployment.apps", "main"))
	for range 10 {
		s.delete("ConfigMap", "config")
		s.heal()
	}
	require.Len(t, s.revisions(), 10)
	require.Equal(t, "Rollback to 2", s.rollback(0))
}

func TestResumedHealStillWaitsAndRestartsOnce(t *testing.T) {
	s := newSite(t)
	data := "--data-dir=" + t.TempDir()
	s = s.on(s.startServer(data)).ownCluster()
	s.install(s.chartOf(deployment, loadBalancer), skipWait)
	s.eventually("the Deployment is ready", func() bool { return s.field("Deployment.apps", "main", "status", "readyReplicas") == "1" })
	s.delete("Service", "gate")
	s.eventually("the Service is gone", func() bool { return s.get("Service", "gate") == nil })
	healing, err := s.tryHeal([]string{"Deployment/main"}, async)
	require.NoError(t, err)
	id := healing.GetOperation().GetId()
	waiting := s.awaitEvent(id, 0, "no address")
	s.kill()
	s = s.on(s.startServer(data))
	s.awaitEvent(id, s.awaitEvent(id, waiting.GetNumber(), "resumed").GetNumber(), "no address")
	s.openGate()
	s.succeeds(id)
	require.Equal(t, "2", s.get("Deployment.apps", "main").GetAnnotations()["deployment.kubernetes.io/revision"])
	require.Equal(t, "1 superseded, 2 deployed", s.history())
}
