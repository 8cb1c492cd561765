package health

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/yaml"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

const (
	isReady       = kdumgrv1.Health_HEALTH_READY
	isProgressing = kdumgrv1.Health_HEALTH_PROGRESSING
	isFailed      = kdumgrv1.Health_HEALTH_FAILED
	isMissing     = kdumgrv1.Health_HEALTH_MISSING
	isTerminating = kdumgrv1.Health_HEALTH_TERMINATING
)

// The beginnings of objects, to which a test appends more top-level fields.
const (
	podYAML   = "apiVersion: v1\nkind: Pod\nmetadata: {name: amf, uid: amf}\n"
	jobYAML   = "apiVersion: batch/v1\nkind: Job\nmetadata: {name: amf, uid: amf}\n"
	claimYAML = "apiVersion: v1\nkind: PersistentVolumeClaim\nmetadata: {name: amf, uid: amf}\n"
	svcYAML   = "apiVersion: v1\nkind: Service\nmetadata: {name: amf, uid: amf}\n"
	crdYAML   = "apiVersion: apiextensions.k8s.io/v1\nkind: CustomResourceDefinition\nmetadata: {name: amf}\n"
	sliceYAML = "apiVersion: nf.test/v1\nkind: Slice\nmetadata: {name: amf, generation: 2}\n"
	setYAML   = "apiVersion: apps/v1\nkind: StatefulSet\nmetadata: {name: amf, uid: amf, generation: 2}\n"
	dsYAML    = "apiVersion: apps/v1\nkind: DaemonSet\nmetadata: {name: amf, uid: amf, generation: 2}\n"

	deploymentYAML = `apiVersion: apps/v1
kind: Deployment
metadata: {name: amf, uid: amf, generation: 2, annotations: {deployment.kubernetes.io/revision: "2"}}
`
	deletedYAML = `apiVersion: v1
kind: ConfigMap
metadata: {name: amf, deletionTimestamp: "2026-01-01T00:00:00Z", finalizers: [nf.test/drain]}
`
	podReady      = `status: {phase: Running, conditions: [{type: Ready, status: "True"}]}`
	jobComplete   = `status: {conditions: [{type: Complete, status: "True"}]}`
	jobFailed     = `status: {conditions: [{type: Failed, status: "True", reason: BackoffLimitExceeded, message: too many retries}]}`
	imagePullFail = `status:
  phase: Pending
  containerStatuses: [{name: main, image: "amf:9", state: {waiting: {reason: ImagePullBackOff, message: manifest unknown}}}]`
)

func parseObject(t *testing.T, text string) *kube.Object {
	t.Helper()
	asJSON, err := yaml.YAMLToJSON([]byte(text))
	require.NoError(t, err)
	object := &kube.Object{}
	require.NoError(t, object.UnmarshalJSON(asJSON))
	return object
}

func stateOf(t *testing.T, text string) ObjectState {
	t.Helper()
	object := parseObject(t, text)
	resource := kube.Resource{GroupVersionKind: object.GroupVersionKind(), Plural: strings.ToLower(object.GetKind()) + "s"}
	return ObjectState{Ref: kube.Ref{Resource: resource, Name: object.GetName()}, Object: object}
}

// finderOf returns a Finder that selects among the objects as an API server would.
func finderOf(t *testing.T, texts ...string) Finder {
	t.Helper()
	return func(q kube.Query) (found []*kube.Object) {
		byLabels, err := labels.Parse(q.Labels)
		require.NoError(t, err)
		for _, objectYAML := range texts {
			object := parseObject(t, objectYAML)
			objectFields := fields.Set{"metadata.name": object.GetName(), "involvedObject.uid": stringField(object, "involvedObject", "uid")}
			if object.GetKind() == q.Resource.Kind && byLabels.Matches(labels.Set(object.GetLabels())) &&
				fields.ParseSelectorOrDie(q.Fields).Matches(objectFields) {
				found = append(found, object)
			}
		}
		return found
	}
}

// eventYAML returns an event about the object with the UID "amf".
func eventYAML(reason, message string) string {
	return "apiVersion: v1\nkind: Event\nmetadata: {name: event}\nlastTimestamp: 2026-01-01T00:00:00Z\n" +
		"involvedObject: {uid: amf}\nreason: " + reason + "\nmessage: '" + message + "'"
}

// replicaSetYAML returns the ReplicaSet of a revision of the Deployment "amf".
func replicaSetYAML(revision string) string {
	return strings.ReplaceAll(`apiVersion: apps/v1
kind: ReplicaSet
metadata: {name: amf-revN, uid: revN, labels: {app: amf}, annotations: {deployment.kubernetes.io/revision: "N"}}`, "N", revision)
}

// replicaYAML returns the beginning of a pod of replicaSetYAML(revision).
func replicaYAML(revision string) string {
	return strings.ReplaceAll(`apiVersion: v1
kind: Pod
metadata:
  name: amf-revN-x
  uid: podN
  labels: {app: amf, pod-template-hash: revN}
  ownerReferences: [{name: amf-revN, uid: revN, controller: true}]
`, "N", revision)
}

type conditionCase struct {
	object string
	// related has the pods, ReplicaSets, claims and events in the cluster.
	related []string
	gone    bool

	health           kdumgrv1.Health
	reason, contains string
	// stuck is whether the cause counts towards stuck_after.
	stuck bool
}

func runConditionCases(t *testing.T, condition Condition, cases map[string]conditionCase) {
	t.Helper()
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			state := stateOf(t, c.object)
			state.Gone = c.gone
			got := condition(state, finderOf(t, c.related...))
			require.Equal(t, c.health, got.Health, got.Message)
			require.Equal(t, c.reason, got.Reason)
			require.Contains(t, got.Message, c.contains)
			require.Equal(t, c.stuck, len(got.stuckKeys) > 0, "counts towards stuck_after")
		})
	}
}

func TestPodReadiness(t *testing.T) {
	runConditionCases(t, Ready, map[string]conditionCase{
		"ready":     {object: podYAML + podReady, health: isReady},
		"succeeded": {object: podYAML + "status: {phase: Succeeded}", health: isReady},
		"new":       {object: podYAML, health: isProgressing, reason: "Pending"},
		"failed": {
			object: podYAML + "status: {phase: Failed, containerStatuses: [{name: main, state: {terminated: {exitCode: 137, reason: OOMKilled}}}]}",
			health: isFailed, reason: "OOMKilled", contains: "code 137",
		},
		"evicted": {
			object: podYAML + "status: {phase: Failed, reason: Evicted, message: low on memory}",
			health: isFailed, reason: "Evicted", contains: "low on memory",
		},
		"image cannot be pulled": {
			object: podYAML + imagePullFail,
			health: isProgressing, reason: "ImagePullBackOff", contains: "(image amf:9): ImagePullBackOff: manifest unknown", stuck: true,
		},
		"init container lacks a Secret": {
			object: podYAML + "status: {initContainerStatuses: [{name: init, state: {waiting: {reason: CreateContainerConfigError}}}]}",
			health: isProgressing, reason: "CreateContainerConfigError", contains: "container init", stuck: true,
		},
		"crash loop": {
			object: podYAML + `status:
  phase: Running
  containerStatuses:
  - {name: main, restartCount: 4, state: {waiting: {reason: CrashLoopBackOff}}, lastState: {terminated: {exitCode: 1, message: no NRF}}}`,
			health: isProgressing, reason: "CrashLoopBackOff", contains: "no NRF",
		},
		"unschedulable for its claim": {
			object: podYAML + `spec: {volumes: [{persistentVolumeClaim: {claimName: amf}}]}
status: {conditions: [{type: PodScheduled, status: "False", reason: Unschedulable, message: 0/1 nodes}]}`,
			related: []string{claimYAML},
			health:  isProgressing, reason: "Unschedulable", contains: "0/1 nodes; PersistentVolumeClaim amf", stuck: true,
		},
		"volume lacks its ConfigMap": {
			object:  podYAML + "status: {phase: Pending}",
			related: []string{eventYAML("FailedMount", `configmap "amf" not found`)},
			health:  isProgressing, reason: "FailedMount", contains: `configmap "amf" not found`, stuck: true,
		},
		"volume is slow to mount": {
			object:  podYAML + "status: {phase: Pending}",
			related: []string{eventYAML("FailedMount", "timed out")},
			health:  isProgressing, reason: "Pending", contains: "FailedMount: timed out",
		},
		"readiness probe fails": {
			object:  podYAML + "status: {phase: Running, containerStatuses: [{name: main, state: {running: {}}}]}",
			related: []string{eventYAML("Unhealthy", "Readiness probe failed")},
			health:  isProgressing, reason: "ContainersNotReady", contains: "Readiness probe failed",
		},
	})
}

func TestWorkloadReadiness(t *testing.T) {
	const (
		oneReplica = "spec: {replicas: 1, selector: {matchLabels: {app: amf}}}\n"
		available  = `conditions: [{type: Available, status: "True"}]`
		rolledOut  = "replicas: 1, updatedReplicas: 1, readyReplicas: 1, availableReplicas: 1, " + available
		surging    = "status: {observedGeneration: 2, replicas: 2, updatedReplicas: 1, readyReplicas: 1, availableReplicas: 1}"
		noneReady  = "status: {observedGeneration: 2, replicas: 1, updatedReplicas: 1}"
	)
	runConditionCases(t, Ready, map[string]conditionCase{
		"rolled out": {object: deploymentYAML + oneReplica + "status: {observedGeneration: 2, " + rolledOut + "}", health: isReady},
		"status of an older generation": {
			object: deploymentYAML + oneReplica + "status: {observedGeneration: 1, " + rolledOut + "}",
			health: isProgressing, reason: "LatestGenerationNotObserved",
		},
		"no replica ready":    {object: deploymentYAML + oneReplica + noneReady, health: isProgressing, reason: "NotReady", contains: "0 of 1"},
		"old replica remains": {object: deploymentYAML + oneReplica + surging, health: isProgressing, reason: "ExtraPods"},
		"paused and ready":    {object: deploymentYAML + "spec: {replicas: 1, paused: true}\n" + surging, health: isReady},
		"paused with no pod up": {
			object: deploymentYAML + "spec: {replicas: 1, paused: true}\n" + noneReady, health: isProgressing, reason: "NotReady",
		},
		"past its progress deadline": {
			object: deploymentYAML + oneReplica +
				`status: {observedGeneration: 2, readyReplicas: 1, conditions: [{type: Progressing, reason: ProgressDeadlineExceeded}]}`,
			health: isProgressing, reason: "ProgressDeadlineExceeded",
		},
		"new pod is stuck": {
			object:  deploymentYAML + oneReplica + surging,
			related: []string{replicaSetYAML("2"), replicaYAML("2") + imagePullFail},
			health:  isProgressing, reason: "ImagePullBackOff", contains: "pod amf-rev2-x: container main", stuck: true,
		},
		"only the pod being replaced is stuck": {
			object:  deploymentYAML + oneReplica + noneReady,
			related: []string{replicaSetYAML("1"), replicaSetYAML("2"), replicaYAML("1") + imagePullFail},
			health:  isProgressing, reason: "NotReady",
		},
		"quota refuses a Deployment's pods": {
			object: deploymentYAML + oneReplica +
				`status: {observedGeneration: 2, conditions: [{type: ReplicaFailure, status: "True", reason: FailedCreate, message: exceeded quota}]}`,
			health: isProgressing, reason: "FailedCreate", contains: "exceeded quota", stuck: true,
		},
		"admission refuses a StatefulSet's pods": {
			object:  setYAML + oneReplica + "status: {observedGeneration: 2}",
			related: []string{eventYAML("FailedCreate", "violates PodSecurity")},
			health:  isProgressing, reason: "FailedCreate", contains: "violates PodSecurity", stuck: true,
		},
		"stuck pod of another owner": {
			object:  setYAML + oneReplica + noneReady,
			related: []string{replicaYAML("2") + imagePullFail},
			health:  isProgressing, reason: "NotReady",
		},
		"OnDelete DaemonSet with old pods": {
			object: dsYAML + "spec: {updateStrategy: {type: OnDelete}}\nstatus: {observedGeneration: 2, desiredNumberScheduled: 2, numberReady: 2}",
			health: isReady,
		},
		"DaemonSet not ready on a node": {
			object: dsYAML + "status: {observedGeneration: 2, desiredNumberScheduled: 2, numberReady: 1}",
			health: isProgressing, reason: "NotReady", contains: "1 of 2",
		},
	})
}

func TestOldReplicaIsNotMentionedAheadOfANewPodsProblem(t *testing.T) {
	surging := stateOf(t, deploymentYAML+`spec: {replicas: 1, selector: {matchLabels: {app: amf}}}
status: {observedGeneration: 2, replicas: 2, updatedReplicas: 1, readyReplicas: 1, availableReplicas: 1}`)
	result := Ready(surging, finderOf(t, replicaSetYAML("2"), replicaYAML("2")+imagePullFail))
	require.Equal(t, "pod amf-rev2-x: container main (image amf:9): ImagePullBackOff: manifest unknown", result.Message)
}

func TestReadinessOfOtherKinds(t *testing.T) {
	const withTTL = "spec: {ttlSecondsAfterFinished: 0}\n"
	runConditionCases(t, Ready, map[string]conditionCase{
		"running Job":            {object: jobYAML + "status: {startTime: 2026-01-01T00:00:00Z}", health: isProgressing, reason: "Running"},
		"complete Job":           {object: jobYAML + jobComplete, health: isReady},
		"suspended Job":          {object: jobYAML + "spec: {suspend: true}", health: isReady},
		"failed Job":             {object: jobYAML + jobFailed, health: isFailed, reason: "BackoffLimitExceeded", contains: "too many retries"},
		"Job removed by its TTL": {object: jobYAML + withTTL, gone: true, health: isReady},
		"failed Job removed":     {object: jobYAML + withTTL + jobFailed, gone: true, health: isFailed, reason: "BackoffLimitExceeded"},
		"Job deleted":            {object: jobYAML, gone: true, health: isMissing, reason: "NotFound"},

		"ClusterIP Service":     {object: svcYAML + "spec: {type: ClusterIP}", health: isReady},
		"pending load balancer": {object: svcYAML + "spec: {type: LoadBalancer}", health: isProgressing, reason: "NoAddress"},
		"load balancer with an address": {
			object: svcYAML + "spec: {type: LoadBalancer}\nstatus: {loadBalancer: {ingress: [{ip: 192.0.2.1}]}}", health: isReady,
		},

		"bound claim":            {object: claimYAML + "status: {phase: Bound}", health: isReady},
		"unbound claim":          {object: claimYAML + "status: {phase: Pending}", health: isProgressing, reason: "NotBound"},
		"claim without consumer": {object: claimYAML, related: []string{eventYAML("WaitForFirstConsumer", "waiting")}, health: isReady},

		"custom resource without status":      {object: sliceYAML, health: isReady},
		"custom resource with odd conditions": {object: sliceYAML + "status: {conditions: fine}", health: isReady},
		"custom resource not observed": {
			object: sliceYAML + "status: {observedGeneration: 1}", health: isProgressing, reason: "LatestGenerationNotObserved",
		},
		"custom resource not ready": {
			object: sliceYAML + `status: {conditions: [{type: Ready, status: "False", reason: NoUPF, message: no UPF yet}]}`,
			health: isProgressing, reason: "NoUPF", contains: "no UPF yet",
		},
		"custom resource stalled": {
			object: sliceYAML + `status: {conditions: [{type: Stalled, status: "True", reason: BadSST}]}`, health: isFailed, reason: "BadSST",
		},

		"absent object": {object: svcYAML, gone: true, health: isMissing, reason: "NotFound"},
		"being deleted": {object: deletedYAML, health: isTerminating, reason: "Finalizer", contains: "nf.test/drain"},
	})
}

func TestHookCompletion(t *testing.T) {
	runConditionCases(t, Completed, map[string]conditionCase{
		"running Pod":           {object: podYAML + podReady, health: isProgressing, reason: "Running"},
		"succeeded Pod":         {object: podYAML + "status: {phase: Succeeded}", health: isReady},
		"deleted Pod":           {object: podYAML + podReady, gone: true, health: isFailed, reason: "Deleted"},
		"deleted Job":           {object: jobYAML, gone: true, health: isFailed, reason: "Deleted"},
		"succeeded Pod removed": {object: podYAML + "status: {phase: Succeeded}", gone: true, health: isReady},
		"expired Job":           {object: jobYAML + "spec: {ttlSecondsAfterFinished: 0}", gone: true, health: isReady},
		"complete Job":          {object: jobYAML + jobComplete, health: isReady},
		"suspended Job":         {object: jobYAML + "spec: {suspend: true}", health: isProgressing, reason: "Running"},
		"failed Job removed":    {object: jobYAML + jobFailed, gone: true, health: isFailed, reason: "BackoffLimitExceeded"},
		"new CRD":               {object: crdYAML, health: isProgressing, reason: "Installing"},
		"established CRD":       {object: crdYAML + `status: {conditions: [{type: Established, status: "True"}]}`, health: isReady},
		"any other kind":        {object: deploymentYAML, health: isReady},
	})
}

func TestStackInitialization(t *testing.T) {
	runConditionCases(t, Initialized, map[string]conditionCase{
		"running Pod":        {object: podYAML + podReady, health: isProgressing, reason: "Running"},
		"complete Job":       {object: jobYAML + jobComplete, health: isReady},
		"deleted Pod":        {object: podYAML + podReady, gone: true, health: isMissing, reason: "NotFound"},
		"unready Deployment": {object: deploymentYAML, health: isProgressing, reason: "LatestGenerationNotObserved"},
	})
}

func TestDeletion(t *testing.T) {
	runConditionCases(t, Deleted, map[string]conditionCase{
		"absent":            {object: deletedYAML, gone: true, health: isReady},
		"held by finalizer": {object: deletedYAML, health: isTerminating, reason: "Finalizer", contains: "nf.test/drain"},
		"still present":     {object: podYAML, health: isTerminating, reason: "Terminating"},
	})
}
