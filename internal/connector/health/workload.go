package health

import (
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// kstatusExtraPods is kstatus's reason for a workload that has more pods than replicas: "Pending termination: 1".
const kstatusExtraPods = "ExtraPods"

// workloadResult evaluates a workload that keeps replicas running. It is ready when every replica is updated and ready.
func workloadResult(s ObjectState, find Finder) Result {
	if result := GenerationObserved(s, find); !result.Ready() {
		return result
	}
	wanted, have := intField(s.Object, "spec", "replicas"), intField(s.Object, "status", "readyReplicas")
	if s.Resource.Kind == "DaemonSet" {
		wanted, have = intField(s.Object, "status", "desiredNumberScheduled"), intField(s.Object, "status", "numberReady")
	}
	paused, _, _ := unstructured.NestedBool(s.Object.Object, "spec", "paused")
	result := kstatusResult(s.Object)
	switch {
	case have < wanted:
		result = progressing("NotReady", "%d of %d replicas are ready", have, wanted)
		if paused {
			result.Message += ", and nothing rolls out because the Deployment is paused"
		}
	case result.Ready(), paused, stringField(s.Object, "spec", "updateStrategy", "type") == "OnDelete":
		// A paused or OnDelete workload updates no replica until a user acts, so do not wait for the update.
		return ready("")
	}
	// kstatus fails a Deployment at its progress deadline, but the rollout still finishes if the pods become ready.
	result.Health = kdumgrv1.Health_HEALTH_PROGRESSING
	return addPodDetails(result, s, find)
}

// addPodDetails adds to a workload's result what is wrong with its pods, or why they cannot be created.
func addPodDetails(result Result, s ObjectState, find Finder) Result {
	pods := currentPods(s, find)
	podProblem := worstPod(pods, find)
	if len(podProblem.stuckKeys) == 0 {
		if refusal, ok := podCreationError(s, pods, find); ok {
			podProblem = progressing("FailedCreate", "no pod can be created: %s", refusal).stuck(s.Object.GetUID(), stuckOnPodCreation)
		}
	}
	if podProblem.Message == "" {
		return result
	}
	if result.Reason == kstatusExtraPods {
		// The old pods stay only because a new pod has a problem. Mentioning them would sound like a second problem.
		result.Message = podProblem.Message
	} else {
		result.Message += "; " + podProblem.Message
	}
	result.Reason, result.stuckKeys = podProblem.Reason, podProblem.stuckKeys
	return result
}

// podCreationError returns the error from a quota or from admission, if the workload's last attempt to create a pod failed.
func podCreationError(s ObjectState, pods []*corev1.Pod, find Finder) (string, bool) {
	if s.Resource.Kind == "StatefulSet" || s.Resource.Kind == "DaemonSet" || s.Is(kube.Jobs) {
		// These kinds report the error only in an event. The event is obsolete if a pod was created after it.
		last := lastEvent(s.Object, find)
		obsolete := slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return pod.CreationTimestamp.After(last.time()) })
		return last.Message, last.Reason == "FailedCreate" && !obsolete
	}
	for _, condition := range as[appsv1.ReplicaSet](s.Object).Status.Conditions {
		if condition.Type == appsv1.ReplicaSetReplicaFailure && condition.Status == corev1.ConditionTrue {
			return condition.Message, condition.Reason == "FailedCreate"
		}
	}
	return "", false
}

// selectorQuery returns a query for the resource with a workload's label selector. It returns false if s is not a workload.
func selectorQuery(s ObjectState, resource kube.Resource) (kube.Query, bool) {
	var selector labels.Selector
	switch s.Resource.GroupKind().String() {
	case "ReplicationController":
		selector = labels.SelectorFromSet(as[corev1.ReplicationController](s.Object).Spec.Selector)
	case "Deployment.apps", "StatefulSet.apps", "DaemonSet.apps", "ReplicaSet.apps", "Job.batch":
		field, _, _ := unstructured.NestedFieldNoCopy(s.Object.Object, "spec", "selector")
		if fields, ok := field.(map[string]any); ok {
			selector, _ = metav1.LabelSelectorAsSelector(as[metav1.LabelSelector](&kube.Object{Object: fields}))
		}
	}
	if selector == nil || selector.String() == "" {
		return kube.Query{}, false
	}
	return kube.Query{Resource: resource, Namespace: s.Namespace, Labels: selector.String()}, true
}

// WorkloadQueries returns the queries for a workload's pods and, after that, for a Deployment's ReplicaSets.
func WorkloadQueries(s ObjectState) (queries []kube.Query) {
	if pods, ok := selectorQuery(s, kube.Pods); ok {
		queries = append(queries, pods)
	}
	if sets, ok := selectorQuery(s, kube.ReplicaSets); ok && s.Is(kube.Deployments) {
		queries = append(queries, sets)
	}
	return queries
}

// Pods returns a workload's pods. For a Pod, it returns that Pod.
func Pods(s ObjectState, find Finder) []*corev1.Pod {
	if s.Gone {
		return nil
	}
	if s.Is(kube.Pods) {
		return []*corev1.Pod{as[corev1.Pod](s.Object)}
	}
	query, ok := selectorQuery(s, kube.Pods)
	if !ok {
		return nil
	}
	var pods []*corev1.Pod
	for _, object := range find(query) {
		// In some charts the selectors of two workloads overlap, so check the pod's owner too.
		owner := metav1.GetControllerOf(object)
		if owner != nil && (owner.UID == s.Object.GetUID() ||
			s.Resource.Kind == "Deployment" && owner.Name == s.Name+"-"+object.GetLabels()[appsv1.DefaultDeploymentUniqueLabelKey]) {
			pods = append(pods, as[corev1.Pod](object))
		}
	}
	return pods
}

// currentPods is like Pods, without the pods that are being replaced. An upgrade must not fail because of
// the broken pods that it is meant to fix.
func currentPods(s ObjectState, find Finder) []*corev1.Pod {
	const revision = "deployment.kubernetes.io/revision"
	outdated := func(*corev1.Pod) bool { return false }
	switch s.Resource.Kind {
	case "Deployment":
		query, _ := selectorQuery(s, kube.ReplicaSets)
		sets := find(query)
		outdated = func(pod *corev1.Pod) bool {
			return !slices.ContainsFunc(sets, func(set *kube.Object) bool {
				return metav1.IsControlledBy(pod, set) && set.GetAnnotations()[revision] == s.Object.GetAnnotations()[revision]
			})
		}
	case "DaemonSet":
		outdated = func(pod *corev1.Pod) bool {
			return pod.Labels["pod-template-generation"] != s.Object.GetAnnotations()[appsv1.DeprecatedTemplateGeneration]
		}
	}
	// A StatefulSet's controller waits even for an outdated pod to be ready, so all of its pods count.
	return slices.DeleteFunc(Pods(s, find), func(pod *corev1.Pod) bool { return pod.DeletionTimestamp != nil || outdated(pod) })
}

// BlockingPods returns the unready pods of an earlier, broken revision of a StatefulSet. They block the rollout
// for ever, because the controller does not replace a pod that is not ready.
func BlockingPods(s ObjectState, find Finder) []*corev1.Pod {
	set := as[appsv1.StatefulSet](s.Object)
	if set.Spec.UpdateStrategy.Type != appsv1.RollingUpdateStatefulSetStrategyType {
		return nil
	}
	return slices.DeleteFunc(Pods(s, find), func(pod *corev1.Pod) bool {
		revision := pod.Labels[appsv1.StatefulSetRevisionLabel]
		// A pod of the last good revision may only be restarting.
		mayRecover := revision == set.Status.CurrentRevision && set.Status.ReadyReplicas > 0
		return !NotReady(pod) || revision == set.Status.UpdateRevision || mayRecover
	})
}
