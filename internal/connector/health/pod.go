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

// stuckWaits are the reasons for a container's waiting that more waiting rarely mends, each with its
// cause. A failing pull alternates between two reasons, which must count as one cause.
var stuckWaits = map[string]string{
	"ErrImagePull":               "image",
	"ImagePullBackOff":           "image",
	"ErrImageNeverPull":          "image",
	"InvalidImageName":           "image",
	"ImageInspectError":          "image",
	"RegistryUnavailable":        "image",
	"SignatureValidationFailed":  "image",
	"CreateContainerConfigError": "configuration",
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

func barePod(pod *corev1.Pod, find Finder) Result {
	if !NotReady(pod) || pod.Status.Phase == corev1.PodSucceeded {
		return ready("")
	}
	verdict := podTrouble(pod, find)
	if pod.Status.Phase == corev1.PodFailed {
		verdict.Health = kdumgrv1.Health_HEALTH_FAILED
	}
	return verdict
}

// worstPod describes one pod that is not ready, a stuck one if there is any, and has the holds of all.
func worstPod(pods []*corev1.Pod, find Finder) Result {
	var worst Result
	var holds []string
	for _, pod := range pods {
		verdict := barePod(pod, find)
		holds = append(holds, verdict.holds...)
		if !verdict.Ready() && (worst.Message == "" || len(worst.holds) == 0 && len(verdict.holds) > 0) {
			worst = verdict
			worst.Message = "pod " + pod.Name + ": " + verdict.Message
		}
	}
	worst.holds = holds
	return worst
}

func held(pod *corev1.Pod, cause string, verdict Result) Result {
	verdict.holds = []string{string(pod.UID) + " " + cause}
	return verdict
}

// podTrouble says why a pod is not ready.
func podTrouble(pod *corev1.Pod, find Finder) Result {
	if scheduled := podCondition(pod, corev1.PodScheduled); scheduled.Reason == corev1.PodReasonUnschedulable {
		return held(pod, "scheduling", progressing(scheduled.Reason, "%s: %s%s", scheduled.Reason, scheduled.Message, unboundClaims(pod, find)))
	}
	containers := slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses)
	for _, container := range containers {
		if waiting := container.State.Waiting; waiting != nil && stuckWaits[waiting.Reason] != "" {
			return held(pod, stuckWaits[waiting.Reason], progressing(waiting.Reason, "container %s (image %s): %s: %s",
				container.Name, container.Image, waiting.Reason, waiting.Message))
		}
	}
	for _, container := range containers {
		state := container.State
		switch {
		case state.Terminated != nil && state.Terminated.ExitCode != 0:
			return progressing(cmp.Or(state.Terminated.Reason, "Error"), "container %s (image %s) %s", container.Name, container.Image, exit(state.Terminated))
		case state.Waiting != nil && container.LastTerminationState.Terminated != nil:
			return progressing(state.Waiting.Reason, "container %s (image %s): %s after %d restarts; it last %s", container.Name,
				container.Image, state.Waiting.Reason, container.RestartCount, exit(container.LastTerminationState.Terminated))
		case state.Waiting != nil && state.Waiting.Message != "":
			return progressing(state.Waiting.Reason, "container %s (image %s): %s: %s", container.Name, container.Image, state.Waiting.Reason, state.Waiting.Message)
		}
	}
	if pod.Status.Reason != "" {
		return progressing(pod.Status.Reason, "%s: %s", pod.Status.Reason, pod.Status.Message)
	}
	return unexplainedPod(pod, containers, find)
}

// unboundClaims names the claims that keep a pod from being scheduled, which the scheduler does not.
func unboundClaims(pod *corev1.Pod, find Finder) (text string) {
	for _, volume := range pod.Spec.Volumes {
		if source := volume.PersistentVolumeClaim; source != nil {
			for _, object := range find(kube.Ref{Resource: kube.Claims, Namespace: pod.Namespace, Name: source.ClaimName}.Query()) {
				if verdict := claim(object, find); !verdict.Ready() {
					text += "; PersistentVolumeClaim " + source.ClaimName + ": " + verdict.Message
				}
			}
		}
	}
	return text
}

// unexplainedPod turns to events for a pod whose status names no fault.
func unexplainedPod(pod *corev1.Pod, containers []corev1.ContainerStatus, find Finder) Result {
	last := lastEvent(pod, find)
	// The kubelet reports a missing ConfigMap, Secret or network attachment nowhere else.
	absent := strings.Contains(last.Message, "not found") || strings.Contains(last.Message, "non-existent")
	if pod.Status.Phase == corev1.PodPending && absent && (last.Reason == "FailedMount" || last.Reason == "FailedCreatePodSandBox") {
		return held(pod, "configuration", progressing(last.Reason, "%s: %s", last.Reason, last.Message))
	}
	for _, container := range containers {
		if container.State.Running != nil && !container.Ready {
			return progressing("ContainersNotReady", "container %s is running and not ready%s", container.Name, last.suffix())
		}
	}
	phase := string(cmp.Or(pod.Status.Phase, corev1.PodPending))
	return progressing(phase, "it is %s and not ready%s", phase, last.suffix())
}

func exit(state *corev1.ContainerStateTerminated) string {
	text := fmt.Sprintf("exited with code %d (%s)", state.ExitCode, state.Reason)
	if message := strings.TrimSpace(state.Message); message != "" {
		text += ": " + message
	}
	return text
}
