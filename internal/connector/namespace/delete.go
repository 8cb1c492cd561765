package namespace

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	helmrelease "helm.sh/helm/v3/pkg/release"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kdumgr/kdumgr/internal/connector/apply"
	"github.com/kdumgr/kdumgr/internal/connector/kube"
)

// DeletionBlocker returns why the namespace must not be deleted, or "" if nothing needs it. owner is
// the release that was uninstalled from it, and stack the stack that wants it deleted, if any.
//
// It lists every kind, because a release that is stored in another namespace may have objects here,
// and an uninstall may have kept objects on purpose.
func (n *Namespace) DeletionBlocker(ctx context.Context, owner apply.Owner, stack string) (string, error) {
	switch {
	case n.forbidden:
		return "the credentials may not read it", nil
	case n.Live.GetAnnotations()[createdAnnotation] == "":
		return "kdumgr did not create it", nil
	case stack != "" && n.Live.GetAnnotations()[createdAnnotation] != stack:
		return "the stack did not create it", nil
	}
	apis, err := n.client.Discover(ctx)
	if err != nil {
		return "", err
	}
	resources := slices.DeleteFunc(apis.Namespaced(), func(resource kube.Resource) bool {
		return resource.Kind == kube.Events.Kind || strings.HasSuffix(resource.Group, "metrics.k8s.io")
	})
	blockers := make([]string, len(resources))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(kube.Concurrency)
	for i, resource := range resources {
		group.Go(func() error {
			list, err := n.client.ListMetadata(ctx, kube.Query{Resource: resource, Namespace: n.Ref.Name})
			if apierrors.IsMethodNotSupported(err) || apierrors.IsNotFound(err) {
				// Some kinds, such as LocalSubjectAccessReview, store nothing and cannot be listed.
				return nil
			}
			for _, object := range list.Objects {
				if n.IsGone != nil && n.IsGone(resource, object) {
					continue
				}
				ref := kube.Ref{Resource: resource, Name: object.GetName()}
				blockers[i] = cmp.Or(blockers[i], objectBlocker(ref, object, owner, stack))
			}
			return err
		})
	}
	err = group.Wait()
	return cmp.Or(blockers...), err
}

func storesRelease(ref kube.Ref, object *kube.Object) bool {
	return ref.Is(kube.Secrets) && object.GetLabels()["owner"] == "helm"
}

// ReleaseStoredIn returns the name of the release of which an object holds a revision, or "".
func ReleaseStoredIn(resource kube.Resource, object *kube.Object) string {
	if !storesRelease(kube.Ref{Resource: resource}, object) {
		return ""
	}
	return object.GetLabels()["name"]
}

// objectBlocker returns why an object keeps its namespace from being deleted, or "" if it does not.
func objectBlocker(ref kube.Ref, object *kube.Object, uninstalled apply.Owner, stack string) string {
	if object.GetDeletionTimestamp() != nil || len(object.GetOwnerReferences()) > 0 {
		return ""
	}
	owner := apply.OwnerOf(object)
	switch {
	case storesRelease(ref, object):
		return fmt.Sprintf("the release %q is in it", object.GetLabels()["name"])
	case object.GetAnnotations()[apply.ResourcePolicyAnnotation] != "":
		return fmt.Sprintf("%s in it has the annotation %s", ref, apply.ResourcePolicyAnnotation)
	case owner != apply.Owner{} && owner != uninstalled:
		return fmt.Sprintf("%s in it belongs to the release %q in namespace %q", ref, owner.Name, owner.Namespace)
	case stack != "" && isUnmanaged(ref, object):
		return fmt.Sprintf("%s in it does not belong to the stack", ref)
	}
	return ""
}

// userKinds are the kinds that people create by hand. An object of another kind is as likely to have
// been left by a controller.
var userKinds = []kube.Resource{
	kube.Secrets, kube.ConfigMaps, kube.Services, kube.Claims,
	kube.Pods, kube.ReplicaSets, kube.Deployments, kube.StatefulSets, kube.DaemonSets, kube.Jobs, kube.CronJobs,
}

// injectedNames are the ConfigMaps that controllers put into every namespace.
var injectedNames = []string{"kube-root-ca.crt", "openshift-service-ca.crt", "istio-ca-root-cert"}

// isUnmanaged reports whether a person seems to have created an object: no release, hook or controller did.
func isUnmanaged(ref kube.Ref, object *kube.Object) bool {
	annotations := object.GetAnnotations()
	return slices.ContainsFunc(userKinds, ref.Is) &&
		apply.OwnerOf(object) == apply.Owner{} &&
		annotations[helmrelease.HookAnnotation] == "" &&
		annotations[corev1.ServiceAccountNameKey] == "" &&
		!isStatefulSetClaim(object) &&
		!slices.Contains(injectedNames, ref.Name)
}

// isStatefulSetClaim reports whether Kubernetes' controller manager wrote a claim's spec. Such a claim
// has no owner reference, so its managed fields are the only sign.
func isStatefulSetClaim(claim *kube.Object) bool {
	return slices.ContainsFunc(claim.GetManagedFields(), func(entry metav1.ManagedFieldsEntry) bool {
		return slices.Contains([]string{"kube-controller-manager", "k3s"}, entry.Manager) && entry.Subresource == "" &&
			entry.FieldsV1 != nil && strings.Contains(entry.FieldsV1.String(), `"f:accessModes"`)
	})
}
