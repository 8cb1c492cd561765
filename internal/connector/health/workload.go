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

// rollout judges a workload that keeps replicas running. It is ready when each is updated and ready.
func rollout(s ObjectState, find Finder) Result {
	if verdict := GenerationObserved(s, find); !verdict.Ready() {
		return verdict
	}
	wanted, have := count(s.Object, "spec", "replicas"), count(s.Object, "status", "readyReplicas")
	if s.Resource.Kind == "DaemonSet" {
		wanted, have = count(s.Object, "status", "desiredNumberScheduled"), count(s.Object, "status", "numberReady")
	}
	paused, _, _ := unstructured.NestedBool(s.Object.Object, "spec", "paused")
	verdict := byKstatus(s.Object)
	switch {
	case have < wanted:
		verdict = progressing("NotReady", "%d of %d replicas are ready", have, wanted)
	case verdict.Ready(), paused, text(s.Object, "spec", "updateStrategy", "type") == "OnDelete":
		// The last two update no replica until a person says so.
		return ready("")
	}
	// A Deployment past its progress deadline still finishes when its pods do.
	verdict.Health = kdumgrv1.Health_HEALTH_PROGRESSING
	return explain(verdict, s, find)
}

// explain adds to a workload's verdict what is wrong with its pods, or why it has too few.
func explain(verdict Result, s ObjectState, find Finder) Result {
	pods := currentPods(s, find)
	trouble := worstPod(pods, find)
	if len(trouble.holds) == 0 {
		if refusal, ok := podsRefused(s, pods, find); ok {
			trouble = progressing("FailedCreate", "no pod can be created: %s", refusal)
			trouble.holds = []string{string(s.Object.GetUID())}
		}
	}
	if trouble.Message != "" {
		verdict.Reason, verdict.Message, verdict.holds = trouble.Reason, verdict.Message+"; "+trouble.Message, trouble.holds
	}
	return verdict
}

// podsRefused returns what a quota or admission said when the workload last tried to create a pod.
func podsRefused(s ObjectState, pods []*corev1.Pod, find Finder) (string, bool) {
	if s.Resource.Kind == "StatefulSet" || s.Resource.Kind == "DaemonSet" || s.Is(kube.Jobs) {
		// These have no condition for it. A pod that was created after the refusal ends it.
		last := lastEvent(s.Object, find)
		overtaken := slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return pod.CreationTimestamp.After(last.time()) })
		return last.Message, last.Reason == "FailedCreate" && !overtaken
	}
	for _, condition := range as[appsv1.ReplicaSet](s.Object).Status.Conditions {
		if condition.Type == appsv1.ReplicaSetReplicaFailure && condition.Status == corev1.ConditionTrue {
			return condition.Message, condition.Reason == "FailedCreate"
		}
	}
	return "", false
}

// selection returns the query for what a workload's selector selects, if it is a workload.
func selection(s ObjectState, resource kube.Resource) (kube.Query, bool) {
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

// PodQuery returns the query that Pods makes for a workload.
func PodQuery(s ObjectState) (kube.Query, bool) { return selection(s, kube.Pods) }

// Pods returns a workload's pods, or a Pod itself.
func Pods(s ObjectState, find Finder) []*corev1.Pod {
	if s.Gone {
		return nil
	}
	if s.Is(kube.Pods) {
		return []*corev1.Pod{as[corev1.Pod](s.Object)}
	}
	query, ok := PodQuery(s)
	if !ok {
		return nil
	}
	var pods []*corev1.Pod
	for _, object := range find(query) {
		// Selectors of careless charts overlap, so the owner decides.
		owner := metav1.GetControllerOf(object)
		if owner != nil && (owner.UID == s.Object.GetUID() ||
			s.Resource.Kind == "Deployment" && owner.Name == s.Name+"-"+object.GetLabels()[appsv1.DefaultDeploymentUniqueLabelKey]) {
			pods = append(pods, as[corev1.Pod](object))
		}
	}
	return pods
}

// currentPods leaves out the pods that are being replaced. An upgrade must not fail for the fault
// that it is mending.
func currentPods(s ObjectState, find Finder) []*corev1.Pod {
	const revision = "deployment.kubernetes.io/revision"
	outdated := func(*corev1.Pod) bool { return false }
	switch query, _ := selection(s, kube.ReplicaSets); s.Resource.Kind {
	case "Deployment":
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
	// A StatefulSet does wait for an outdated pod to be ready, so all of its pods count.
	return slices.DeleteFunc(Pods(s, find), func(pod *corev1.Pod) bool { return pod.DeletionTimestamp != nil || outdated(pod) })
}

// BlockingPods returns the pods that a broken revision left in a StatefulSet's way. Its controller
// replaces no pod that is not ready, so it would wait for them for ever.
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
