package health

import (
	"math"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Outlook says what to expect of an object that is not ready, when no operation is waiting for it. The order is from best to worst.
type Outlook int

const (
	// UnderWay means that a rollout or a pod's start has made progress within kdu.DefaultStuckAfter.
	UnderWay Outlook = iota
	// Unexplained means that nothing is under way. The object may still be ready again in a moment.
	Unexplained
	// Stuck means that a pod keeps crashing or cannot start, or that a rollout has stalled.
	Stuck
	// Lost means that the object is gone or has failed, which no wait changes.
	Lost
)

// backoffReset is how long a container must run for the kubelet to forget its earlier crashes.
const backoffReset = 10 * time.Minute

// OutlookOf evaluates an object whose health is not ready.
func OutlookOf(s ObjectState, health kdumgrv1.Health, find Finder, now time.Time) Outlook {
	if health == kdumgrv1.Health_HEALTH_MISSING || health == kdumgrv1.Health_HEALTH_FAILED {
		return Lost
	}
	progress, changing := lastProgress(s, find)
	switch {
	case changing && isRecent(progress, now):
		return UnderWay
	case changing:
		return Stuck
	}
	var outlooks []Outlook
	for _, pod := range Pods(s, find) {
		if pod.DeletionTimestamp != nil && isRecent(pod.DeletionTimestamp.Time, now) {
			outlooks = append(outlooks, UnderWay)
		}
	}
	for _, pod := range currentPods(s, find) {
		// An evicted pod stays in the cluster after it has been replaced.
		if NotReady(pod) && pod.Status.Phase != corev1.PodFailed && pod.Status.Phase != corev1.PodSucceeded {
			outlooks = append(outlooks, podOutlook(pod, find, now))
		}
	}
	if len(outlooks) == 0 {
		return Unexplained
	}
	return slices.Max(outlooks)
}

func isRecent(at, now time.Time) bool { return now.Sub(at) < kdu.DefaultStuckAfter }

// lastProgress reports whether an object is on its way to a new state, and when it last came closer.
func lastProgress(s ObjectState, find Finder) (at time.Time, changing bool) {
	if deletion := s.Object.GetDeletionTimestamp(); deletion != nil {
		return deletion.Time, true
	}
	if !isRollingOut(s) {
		return time.Time{}, false
	}
	times := []time.Time{s.Object.GetCreationTimestamp().Time}
	for _, write := range s.Object.GetManagedFields() {
		if write.Subresource != "status" && write.Time != nil {
			times = append(times, write.Time.Time)
		}
	}
	if progressing := progressingCondition(s); progressing.Status == corev1.ConditionTrue {
		times = append(times, progressing.LastUpdateTime.Time)
	}
	for _, pod := range currentPods(s, find) {
		times = append(times, pod.CreationTimestamp.Time)
	}
	return slices.MaxFunc(times, time.Time.Compare), true
}

func isRollingOut(s ObjectState) bool {
	if observed := intField(s.Object, "status", "observedGeneration"); observed != 0 && !isGenerationObserved(s.Object) {
		return true
	}
	updatesPods := stringField(s.Object, "spec", "updateStrategy", "type") != "OnDelete"
	switch {
	case s.Is(kube.Jobs):
		return true
	case s.Is(kube.Deployments):
		// The controller keeps this reason from the end of one rollout to the start of the next, whatever becomes of the pods.
		reason := progressingCondition(s).Reason
		hasOldPods := intField(s.Object, "status", "replicas") > intField(s.Object, "status", "updatedReplicas")
		return reason != "DeploymentPaused" && (hasOldPods || reason != "NewReplicaSetAvailable" && hasProgressDeadline(s))
	case s.Is(kube.StatefulSets):
		return updatesPods && stringField(s.Object, "status", "currentRevision") != stringField(s.Object, "status", "updateRevision")
	case s.Is(kube.DaemonSets):
		return updatesPods && intField(s.Object, "status", "updatedNumberScheduled") < intField(s.Object, "status", "desiredNumberScheduled")
	}
	return false
}

// hasProgressDeadline reports whether a Deployment's controller keeps the condition Progressing at all.
func hasProgressDeadline(s ObjectState) bool {
	return intField(s.Object, "spec", "progressDeadlineSeconds") != math.MaxInt32
}

func progressingCondition(s ObjectState) appsv1.DeploymentCondition {
	if s.Is(kube.Deployments) {
		for _, condition := range as[appsv1.Deployment](s.Object).Status.Conditions {
			if condition.Type == appsv1.DeploymentProgressing {
				return condition
			}
		}
	}
	return appsv1.DeploymentCondition{}
}

// podOutlook evaluates a pod that is not ready. A pod that is new, or whose container has restarted once, gets time to start.
func podOutlook(pod *corev1.Pod, find Finder, now time.Time) Outlook {
	// A pod may be unschedulable only until a cluster autoscaler has added a node.
	cannotStart := slices.ContainsFunc(explainPod(pod, find).stuckKeys, func(key stuckKey) bool { return key.cause != stuckOnScheduling })
	containers := slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses)
	if cannotStart || slices.ContainsFunc(containers, isCrashLooping) {
		return Stuck
	}
	started := pod.CreationTimestamp.Time
	for _, container := range containers {
		if running := container.State.Running; running != nil && running.StartedAt.After(started) {
			started = running.StartedAt.Time
		}
	}
	unreadySince := podCondition(pod, corev1.PodReady).LastTransitionTime
	notReadyYet := pod.Status.Phase != corev1.PodRunning || !unreadySince.IsZero() && !unreadySince.After(started)
	if notReadyYet && isRecent(started, now) {
		return UnderWay
	}
	return Unexplained
}

func isCrashLooping(container corev1.ContainerStatus) bool {
	if waiting := container.State.Waiting; waiting != nil && waiting.Reason == "CrashLoopBackOff" {
		return true
	}
	last := container.LastTerminationState.Terminated
	return !container.Ready && container.RestartCount > 1 && last != nil && last.FinishedAt.Sub(last.StartedAt.Time) < backoffReset
}

// HasJustCrashed reports whether a pod's container has crashed repeatedly, and last so recently that it may only be between two crashes.
func HasJustCrashed(pod *corev1.Pod, now time.Time) bool {
	return slices.ContainsFunc(pod.Status.ContainerStatuses, func(container corev1.ContainerStatus) bool {
		last, running := container.LastTerminationState.Terminated, container.State.Running
		return container.RestartCount > 1 && last != nil && !last.FinishedAt.IsZero() && running != nil && isRecent(running.StartedAt.Time, now)
	})
}
