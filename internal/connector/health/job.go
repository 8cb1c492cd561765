package health

import (
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
)

func jobCondition(object *kube.Object, kind batchv1.JobConditionType) (batchv1.JobCondition, bool) {
	for _, condition := range as[batchv1.Job](object).Status.Conditions {
		if condition.Type == kind && condition.Status == corev1.ConditionTrue {
			return condition, true
		}
	}
	return batchv1.JobCondition{}, false
}

func isSuspended(object *kube.Object) bool {
	suspend := as[batchv1.Job](object).Spec.Suspend
	return suspend != nil && *suspend
}

func jobResult(s ObjectState, find Finder) Result {
	if _, ok := jobCondition(s.Object, batchv1.JobComplete); ok {
		return ready("")
	}
	if condition, ok := jobCondition(s.Object, batchv1.JobFailed); ok {
		result := failed(condition.Reason, "%s", condition.Message)
		if podProblem := worstPod(currentPods(s, find), find); podProblem.Message != "" {
			result.Message += "; " + podProblem.Message
		}
		return result
	}
	return addPodDetails(progressing("Running", "the Job has not completed"), s, find)
}

// deletedJobResult evaluates a Job that is gone. That is normal if the Job has ttlSecondsAfterFinished.
func deletedJobResult(s ObjectState) Result {
	if condition, ok := jobCondition(s.Object, batchv1.JobFailed); ok {
		return failed(condition.Reason, "%s", condition.Message)
	}
	if mayHaveExpired(s) {
		return ready("the Job finished, and was deleted after its ttlSecondsAfterFinished")
	}
	return Missing("the object is not in the cluster")
}

// mayHaveExpired reports whether a Job that is gone may have finished, and was then deleted for its ttlSecondsAfterFinished.
func mayHaveExpired(s ObjectState) bool {
	_, complete := jobCondition(s.Object, batchv1.JobComplete)
	return as[batchv1.Job](s.Object).Spec.TTLSecondsAfterFinished != nil && (complete || !s.deletionSeen)
}
