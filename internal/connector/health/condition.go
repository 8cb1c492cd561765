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

// Condition judges how far an object is from a state that can be waited for.
type Condition func(ObjectState, Finder) Result

// Ready is the goal of a release's objects. It is kstatus, except where that is too kind: it counts
// as current a failed Pod, a running Job, and a load balancer without an address.
func Ready(s ObjectState, find Finder) Result {
	switch {
	case s.Gone && s.Is(kube.Jobs):
		return goneJob(s)
	case s.Gone:
		return Missing("it is not in the cluster")
	case s.Object.GetDeletionTimestamp() != nil:
		return terminating(s.Object)
	}
	switch s.Resource.GroupKind().String() {
	case "Pod":
		return barePod(as[corev1.Pod](s.Object), find)
	case "Job.batch":
		if suspended(s.Object) {
			return ready("it is suspended")
		}
		return job(s, find)
	case "Service":
		return service(s.Object, find)
	case "PersistentVolumeClaim":
		return claim(s.Object, find)
	case "Deployment.apps", "StatefulSet.apps", "DaemonSet.apps", "ReplicaSet.apps", "ReplicationController":
		return rollout(s, find)
	}
	return byKstatus(s.Object)
}

// Completed is the goal of a hook: a Job or a Pod has to succeed, a CRD to be established, and
// anything else only to exist.
func Completed(s ObjectState, find Finder) Result {
	var verdict Result
	switch {
	case s.Is(kube.CRDs):
		return Ready(s, find)
	case s.Is(kube.Jobs):
		verdict = job(s, find)
	case s.Is(kube.Pods):
		pod := as[corev1.Pod](s.Object)
		if verdict = barePod(pod, find); verdict.Ready() && pod.Status.Phase != corev1.PodSucceeded {
			verdict = progressing("Running", "it has not completed")
		}
	default:
		return ready("")
	}
	if s.Gone && verdict.Health == kdumgrv1.Health_HEALTH_PROGRESSING {
		// As in Helm: a hook may remove itself, and a Job's time to live may be zero.
		return ready("it was removed")
	}
	return verdict
}

// Initialized is the goal of a stack's init: Ready, but a Job or a Pod has to succeed.
func Initialized(s ObjectState, find Finder) Result {
	if !s.Gone && (s.Is(kube.Jobs) || s.Is(kube.Pods)) {
		return Completed(s, find)
	}
	return Ready(s, find)
}

// Deleted is the goal of what was deleted.
func Deleted(s ObjectState, _ Finder) Result {
	if s.Gone {
		return ready("")
	}
	return terminating(s.Object)
}

// GenerationObserved is the goal of a workload's controller having seen its latest spec.
func GenerationObserved(s ObjectState, _ Finder) Result {
	if s.Gone || observed(s.Object) {
		return ready("")
	}
	return progressing("LatestGenerationNotObserved", "its controller has not seen its latest change")
}

func observed(object *kube.Object) bool {
	return count(object, "status", "observedGeneration") >= object.GetGeneration()
}

func count(object *kube.Object, fields ...string) int64 {
	n, _, _ := unstructured.NestedInt64(object.Object, fields...)
	return n
}

func text(object *kube.Object, fields ...string) string {
	value, _, _ := unstructured.NestedString(object.Object, fields...)
	return value
}

func terminating(object *kube.Object) Result {
	verdict := Result{Health: kdumgrv1.Health_HEALTH_TERMINATING, Reason: "Terminating", Message: "it is being deleted"}
	if finalizers := object.GetFinalizers(); len(finalizers) > 0 {
		verdict.Reason = "Finalizer"
		verdict.Message += ", and waits for the finalizer " + strings.Join(finalizers, ", ")
	}
	return verdict
}

func byKstatus(object *kube.Object) Result {
	result, err := status.Compute(object)
	if err != nil {
		// A custom resource may give `status.conditions` any shape, and then tells nothing.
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

func service(object *kube.Object, find Finder) Result {
	typed := as[corev1.Service](object)
	if typed.Spec.Type != corev1.ServiceTypeLoadBalancer || len(typed.Status.LoadBalancer.Ingress) > 0 {
		return ready("")
	}
	return progressing("NoAddress", "the load balancer has no address%s", lastEvent(typed, find).suffix())
}

func claim(object *kube.Object, find Finder) Result {
	typed := as[corev1.PersistentVolumeClaim](object)
	if typed.Status.Phase == corev1.ClaimBound {
		return ready("")
	}
	last := lastEvent(typed, find)
	if last.Reason == "WaitForFirstConsumer" {
		// No pod may ever use it, and one that does is waited for itself.
		return ready(last.Message)
	}
	return progressing("NotBound", "the claim is not bound to a volume%s", last.suffix())
}
