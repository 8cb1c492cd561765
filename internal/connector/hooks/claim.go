package hooks

import (
	"context"
	"slices"

	helmrelease "helm.sh/helm/v3/pkg/release"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kdumgr/kdumgr/internal/connector/apply"
	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// releaseClaim deletes the pods of earlier hook runs that use a claim which is being deleted. Kubernetes keeps a claim for as
// long as any pod names it, even a pod that has ended.
func (r Runner) releaseClaim(ctx context.Context, claim *apply.Item) error {
	list, err := r.Applier.Client.List(ctx, kube.Query{Resource: kube.Pods, Namespace: claim.Namespace})
	if kdu.Is(err, kdu.ClusterForbidden) {
		// Perhaps no pod uses the claim. Otherwise the wait for its deletion names the finalizer.
		return nil
	}
	if err != nil {
		return err
	}
	for _, object := range list.Objects {
		var pod corev1.Pod
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &pod); err != nil {
			return err
		}
		usesClaim := slices.ContainsFunc(pod.Spec.Volumes, func(volume corev1.Volume) bool {
			return volume.PersistentVolumeClaim != nil && volume.PersistentVolumeClaim.ClaimName == claim.Name
		})
		if !usesClaim {
			continue
		}
		if err := r.deleteIfHookPod(ctx, &pod); err != nil {
			return err
		}
	}
	return nil
}

// deleteIfHookPod deletes a pod that is a hook, or whose Job is one. A Job that still runs is deleted instead of its pod, which it
// would only replace.
func (r Runner) deleteIfHookPod(ctx context.Context, pod *corev1.Pod) error {
	client := r.Applier.Client
	ref, uid, annotations := kube.Ref{Resource: kube.Pods, Namespace: pod.Namespace, Name: pod.Name}, pod.UID, pod.Annotations
	if owner := metav1.GetControllerOf(pod); owner != nil && owner.Kind == kube.Jobs.Kind {
		jobRef := kube.Ref{Resource: kube.Jobs, Namespace: pod.Namespace, Name: owner.Name}
		job, err := client.Get(ctx, jobRef)
		if err != nil || job == nil {
			// The garbage collector deletes the pods of a Job that is gone.
			return err
		}
		annotations = job.GetAnnotations()
		if pod.Status.Phase != corev1.PodSucceeded && pod.Status.Phase != corev1.PodFailed {
			ref, uid = jobRef, owner.UID
		}
	}
	if annotations[helmrelease.HookAnnotation] == "" {
		return nil
	}
	_, err := client.Delete(ctx, ref, uid)
	return err
}
