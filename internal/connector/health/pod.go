package health

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// stuckReasons maps the reasons of a waiting container that rarely go away on their own to their cause.
// A failing image pull alternates between two reasons, which must count as one cause.
var stuckReasons = map[string]stuckCause{
	"ErrImagePull":               stuckOnImage,
	"ImagePullBackOff":           stuckOnImage,
	"ErrImageNeverPull":          stuckOnImage,
	"InvalidImageName":           stuckOnImage,
	"ImageInspectError":          stuckOnImage,
	"RegistryUnavailable":        stuckOnImage,
	"SignatureValidationFailed":  stuckOnImage,
	"CreateContainerConfigError": stuckOnConfiguration,
}

func podCondition(pod *corev1.Pod, kind corev1.PodConditionType) corev1.PodCondition {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == kind {
			return condition
		}
	}
	return corev1.PodCondition{}
}

// NotReady reports whether a pod is anything but running and ready.
func NotReady(pod *corev1.Pod) bool {
	return pod.Status.Phase != corev1.PodRunning || podCondition(pod, corev1.PodReady).Status != corev1.ConditionTrue
}

func podResult(pod *corev1.Pod, find Finder) Result {
	if !NotReady(pod) || pod.Status.Phase == corev1.PodSucceeded {
		return ready("")
	}
	result := explainPod(pod, find)
	if pod.Status.Phase == corev1.PodFailed {
		result.Health = kdumgrv1.Health_HEALTH_FAILED
	}
	return result
}

// worstPod describes the first stuck pod, or else the first pod that is not ready. The result has the stuckKeys
// of all the pods. Its message is empty if all pods are ready.
func worstPod(pods []*corev1.Pod, find Finder) Result {
	var worst Result
	var stuckKeys []stuckKey
	for _, pod := range pods {
		result := podResult(pod, find)
		stuckKeys = append(stuckKeys, result.stuckKeys...)
		if !result.Ready() && (worst.Message == "" || len(worst.stuckKeys) == 0 && len(result.stuckKeys) > 0) {
			worst = result
			worst.Message = "pod " + pod.Name + ": " + result.Message
		}
	}
	worst.stuckKeys = stuckKeys
	return worst
}

// explainPod says why a pod is not ready. Causes that make the pod stuck come first.
func explainPod(pod *corev1.Pod, find Finder) Result {
	if scheduled := podCondition(pod, corev1.PodScheduled); scheduled.Reason == corev1.PodReasonUnschedulable {
		result := progressing(scheduled.Reason, "%s: %s%s", scheduled.Reason, scheduled.Message, unboundClaims(pod, find))
		return result.stuck(pod.UID, stuckOnScheduling)
	}
	containers := slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses)
	for _, container := range containers {
		if waiting := container.State.Waiting; waiting != nil && stuckReasons[waiting.Reason] != "" {
			return waitingContainer(container).stuck(pod.UID, stuckReasons[waiting.Reason])
		}
	}
	for _, container := range containers {
		waiting, terminated := container.State.Waiting, container.State.Terminated
		switch {
		case terminated != nil && terminated.ExitCode != 0:
			return progressing(cmp.Or(terminated.Reason, "Error"), "%s %s", describeContainer(container), describeExit(terminated))
		case waiting != nil && container.LastTerminationState.Terminated != nil:
			return progressing(waiting.Reason, "%s: %s after %d restarts; its last run %s",
				describeContainer(container), waiting.Reason, container.RestartCount, describeExit(container.LastTerminationState.Terminated))
		case waiting != nil && waiting.Message != "":
			return waitingContainer(container)
		}
	}
	if pod.Status.Reason != "" {
		return progressing(pod.Status.Reason, "%s: %s", pod.Status.Reason, pod.Status.Message)
	}
	return explainPodFromEvents(pod, containers, find)
}

func waitingContainer(container corev1.ContainerStatus) Result {
	waiting := container.State.Waiting
	return progressing(waiting.Reason, "%s: %s: %s", describeContainer(container), waiting.Reason, waiting.Message)
}

func describeContainer(container corev1.ContainerStatus) string {
	return fmt.Sprintf("container %s (image %s)", container.Name, container.Image)
}

// unboundClaims describes a pod's unbound claims, as a suffix for a message. The scheduler's own message does not name them.
func unboundClaims(pod *corev1.Pod, find Finder) (text string) {
	for _, volume := range pod.Spec.Volumes {
		if source := volume.PersistentVolumeClaim; source != nil {
			for _, object := range find(kube.Ref{Resource: kube.Claims, Namespace: pod.Namespace, Name: source.ClaimName}.Query()) {
				if result := claimResult(object, find); !result.Ready() {
					text += "; PersistentVolumeClaim " + source.ClaimName + ": " + result.Message
				}
			}
		}
	}
	return text
}

// explainPodFromEvents explains a pod whose status shows no error.
func explainPodFromEvents(pod *corev1.Pod, containers []corev1.ContainerStatus, find Finder) Result {
	last := lastEvent(pod, find)
	// The kubelet reports a missing ConfigMap, Secret or network attachment only in an event.
	absent := strings.Contains(last.Message, "not found") || strings.Contains(last.Message, "non-existent")
	if pod.Status.Phase == corev1.PodPending && absent && (last.Reason == "FailedMount" || last.Reason == "FailedCreatePodSandBox") {
		return progressing(last.Reason, "%s: %s", last.Reason, last.Message).stuck(pod.UID, stuckOnConfiguration)
	}
	for _, container := range containers {
		if container.State.Running != nil && !container.Ready {
			return progressing("ContainersNotReady", "container %s is running but not ready%s", container.Name, last.messageSuffix())
		}
	}
	phase := string(cmp.Or(pod.Status.Phase, corev1.PodPending))
	return progressing(phase, "the pod is %s and not ready%s", phase, last.messageSuffix())
}

func describeExit(state *corev1.ContainerStateTerminated) string {
	text := fmt.Sprintf("exited with code %d (%s)", state.ExitCode, state.Reason)
	if message := strings.TrimSpace(state.Message); message != "" {
		text += ": " + message
	}
	return text
}
