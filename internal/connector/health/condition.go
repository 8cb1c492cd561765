package health

import (
	"cmp"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/cli-utils/pkg/kstatus/status"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Condition evaluates whether an object has reached a state that can be waited for, and if not, why.
type Condition func(ObjectState, Finder) Result

// Ready is the Condition for a release's objects. It follows kstatus, but is stricter where kstatus reports
// Current too early: for a failed Pod, a running Job, and a load balancer without an address.
func Ready(s ObjectState, find Finder) Result {
	switch {
	case s.Gone && s.Is(kube.Jobs):
		return deletedJobResult(s)
	case s.Gone:
		return Missing("the object is not in the cluster")
	case s.Object.GetDeletionTimestamp() != nil:
		return terminatingResult(s.Object)
	}
	switch s.Resource.GroupKind().String() {
	case "Pod":
		return podResult(as[corev1.Pod](s.Object), find)
	case "Job.batch":
		if isSuspended(s.Object) {
			return ready("the Job is suspended")
		}
		return jobResult(s, find)
	case "Service":
		return serviceResult(s.Object, find)
	case "PersistentVolumeClaim":
		return claimResult(s.Object, find)
	case "Deployment.apps", "StatefulSet.apps", "DaemonSet.apps", "ReplicaSet.apps", "ReplicationController":
		return workloadResult(s, find)
	}
	return kstatusResult(s.Object)
}

// Completed is the Condition for a hook. A Job or a Pod has to succeed, and a CRD has to be established.
// Any other object only has to be created.
func Completed(s ObjectState, find Finder) Result {
	var result Result
	switch {
	case s.Is(kube.CRDs):
		return Ready(s, find)
	case s.Is(kube.Jobs):
		result = jobResult(s, find)
	case s.Is(kube.Pods):
		pod := as[corev1.Pod](s.Object)
		result = podResult(pod, find)
		if result.Ready() && pod.Status.Phase != corev1.PodSucceeded {
			result = progressing("Running", "the pod has not completed")
		}
	default:
		return ready("")
	}
	if !s.Gone || result.Health != kdumgrv1.Health_HEALTH_PROGRESSING {
		return result
	}
	if s.Is(kube.Jobs) && mayHaveExpired(s) {
		result = ready("")
		result.warning = "it was deleted while no server was watching, and counts as succeeded because it has ttlSecondsAfterFinished"
		return result
	}
	return failed("Deleted", "it was deleted before it was seen to succeed")
}

// Initialized is the Condition for the objects of a stack's init. It is like Ready, but a Job or a Pod has to succeed.
func Initialized(s ObjectState, find Finder) Result {
	if !s.Gone && (s.Is(kube.Jobs) || s.Is(kube.Pods)) {
		return Completed(s, find)
	}
	return Ready(s, find)
}

// Deleted is the Condition that an object is gone from the cluster.
func Deleted(s ObjectState, _ Finder) Result {
	if s.Gone {
		return ready("")
	}
	return terminatingResult(s.Object)
}

// GenerationObserved is the Condition that a workload's controller has seen the latest spec.
func GenerationObserved(s ObjectState, _ Finder) Result {
	if s.Gone || isGenerationObserved(s.Object) {
		return ready("")
	}
	return progressing("LatestGenerationNotObserved", "the controller has not yet seen the latest change")
}

func isGenerationObserved(object *kube.Object) bool {
	return intField(object, "status", "observedGeneration") >= object.GetGeneration()
}

func intField(object *kube.Object, fields ...string) int64 {
	n, _, _ := unstructured.NestedInt64(object.Object, fields...)
	return n
}

func stringField(object *kube.Object, fields ...string) string {
	value, _, _ := unstructured.NestedString(object.Object, fields...)
	return value
}

func terminatingResult(object *kube.Object) Result {
	result := Result{Health: kdumgrv1.Health_HEALTH_TERMINATING, Reason: "Terminating", Message: "the object is being deleted"}
	if finalizers := object.GetFinalizers(); len(finalizers) > 0 {
		result.Reason = "Finalizer"
		result.Message += ", and is waiting for the finalizer " + strings.Join(finalizers, ", ")
	}
	return result
}

func kstatusResult(object *kube.Object) Result {
	result, err := status.Compute(object)
	if err != nil {
		// A custom resource's `status.conditions` can have any shape. If kstatus cannot read it, there is nothing to wait for.
		return ready("")
	}
	reason := ""
	if len(result.Conditions) > 0 {
		reason = result.Conditions[0].Reason
	}
	if result.Status == status.CurrentStatus {
		return ready("")
	}
	if result.Status == status.FailedStatus {
		return failed(cmp.Or(reason, "Failed"), "%s", result.Message)
	}
	return progressing(cmp.Or(reason, "InProgress"), "%s", result.Message)
}

func serviceResult(object *kube.Object, find Finder) Result {
	typed := as[corev1.Service](object)
	hasAddress := len(typed.Status.LoadBalancer.Ingress) > 0 || len(typed.Spec.ExternalIPs) > 0
	if typed.Spec.Type != corev1.ServiceTypeLoadBalancer || hasAddress {
		return ready("")
	}
	return progressing("NoAddress", "the load balancer has no address%s", lastEvent(typed, find).messageSuffix())
}

func claimResult(object *kube.Object, find Finder) Result {
	typed := as[corev1.PersistentVolumeClaim](object)
	if typed.Status.Phase == corev1.ClaimBound {
		return ready("")
	}
	last := lastEvent(typed, find)
	if last.Reason == "WaitForFirstConsumer" {
		// Possibly no pod will ever use the claim. If a pod does, the wait for that pod covers the claim.
		return ready(last.Message)
	}
	return progressing("NotBound", "the claim is not bound to a volume%s", last.messageSuffix())
}
