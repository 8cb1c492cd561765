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

func suspended(object *kube.Object) bool {
	suspend := as[batchv1.Job](object).Spec.Suspend
	return suspend != nil && *suspend
}

func job(s ObjectState, find Finder) Result {
	if _, ok := jobCondition(s.Object, batchv1.JobComplete); ok {
		return ready("")
	}
	if condition, ok := jobCondition(s.Object, batchv1.JobFailed); ok {
		verdict := failed(condition.Reason, "%s", condition.Message)
		if trouble := worstPod(currentPods(s, find), find); trouble.Message != "" {
			verdict.Message += "; " + trouble.Message
		}
		return verdict
	}
	return explain(progressing("Running", "it has not completed"), s, find)
}

// goneJob allows for a Job that was removed because its time to live had passed.
func goneJob(s ObjectState) Result {
	if condition, ok := jobCondition(s.Object, batchv1.JobFailed); ok {
		return failed(condition.Reason, "%s", condition.Message)
	}
	if as[batchv1.Job](s.Object).Spec.TTLSecondsAfterFinished != nil {
		return ready("it ended, and was removed after its time to live")
	}
	return Missing("it is not in the cluster")
}
