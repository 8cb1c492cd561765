package connector

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	"helm.sh/helm/v3/pkg/release"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kdumgr/kdumgr/internal/connector/apply"
	"github.com/kdumgr/kdumgr/internal/connector/health"
	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/connector/manifest"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// Namespace returns the place for a release in a namespace, for an operation to call DeleteNamespace.
func (c *Cluster) Namespace(place kdu.Target, op Operation, options kdu.Options) *Release {
	r := c.release(place)
	r.join(op, options)
	return r
}

// DeleteNamespace deletes the namespace of a release that is gone, for a stack or for none, or warns
// why it stays. busy is asked last, and says what else has begun to use it.
func (r *Release) DeleteNamespace(ctx context.Context, stack string, busy func(context.Context) (string, error)) error {
	n, err := findNamespace(ctx, r.client, r.target.Namespace)
	if err != nil || n.absent() {
		return err
	}
	if n.hidden || n.live.GetDeletionTimestamp() == nil {
		why, err := r.whyNeeded(ctx, n, stack)
		if why == "" && err == nil {
			why, err = busy(ctx)
		}
		if kdu.Is(err, kdu.ClusterForbidden) {
			why, err = err.Error(), nil
		}
		if why != "" {
			r.Warn(fmt.Sprintf("the namespace %s stays: %s", n.ref.Name, why))
		}
		if why != "" || err != nil {
			return err
		}
	}
	item := &apply.Item{Object: manifest.Object{Ref: n.ref, Document: manifest.Document{Body: n.live}}, Live: n.live}
	if err := r.Say("deleting the namespace " + n.ref.Name); err != nil {
		return err
	}
	if err := r.applier.Delete(ctx, []*apply.Item{item}); err != nil || r.options.GetSkipWait() {
		return err
	}
	return r.applier.Wait(ctx, health.Deleted, item)
}

// whyNeeded looks for what a release has in the namespace: its records, or objects, which
// may also be those of one that is recorded elsewhere, or that were kept on purpose.
func (r *Release) whyNeeded(ctx context.Context, n *namespace, stack string) (string, error) {
	switch {
	case n.hidden:
		return "the credentials may not read it", nil
	case n.live.GetAnnotations()[createdAnnotation] == "":
		return "kdumgr did not create it", nil
	case stack != "" && n.live.GetAnnotations()[createdAnnotation] != stack:
		return "the stack did not create it", nil
	}
	if err := r.rediscover(ctx); err != nil {
		return "", err
	}
	resources := slices.DeleteFunc(r.apis.Namespaced(), func(resource kube.Resource) bool {
		return resource.Kind == kube.Events.Kind || strings.HasSuffix(resource.Group, "metrics.k8s.io")
	})
	reasons := make([]string, len(resources))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(kube.Concurrency)
	for i, resource := range resources {
		group.Go(func() error {
			list, err := r.client.ListMetadata(ctx, kube.Query{Resource: resource, Namespace: n.ref.Name})
			for _, object := range list.Objects {
				reasons[i] = cmp.Or(reasons[i], r.whyKept(kube.Ref{Resource: resource, Name: object.GetName()}, object, stack))
			}
			// Some kinds are only questions, and cannot be listed.
			if apierrors.IsMethodNotSupported(err) || apierrors.IsNotFound(err) {
				return nil
			}
			return err
		})
	}
	err := group.Wait()
	return cmp.Or(reasons...), err
}

// whyKept says why an object keeps its namespace from being deleted, if it does.
func (r *Release) whyKept(ref kube.Ref, object *kube.Object, stack string) string {
	switch owner := apply.OwnerOf(object); {
	case object.GetDeletionTimestamp() != nil, len(object.GetOwnerReferences()) > 0:
	case ref.Is(kube.Secrets) && object.GetLabels()["owner"] == "helm":
		return fmt.Sprintf("the release %q is in it", object.GetLabels()["name"])
	case object.GetAnnotations()[resourcePolicy] != "":
		return fmt.Sprintf("%s in it has the annotation %s", ref, resourcePolicy)
	case owner != apply.Owner{} && owner != r.owner():
		return fmt.Sprintf("%s in it belongs to the release %q in namespace %q", ref, owner.Name, owner.Namespace)
	case stack != "" && handMade(ref, object):
		return fmt.Sprintf("%s in it is not the stack's", ref)
	}
	return ""
}

// usualKinds are those that people make by hand. Others are as often left by a controller.
var usualKinds = []kube.Resource{
	kube.Secrets, kube.ConfigMaps, kube.Services, kube.Claims,
	kube.Pods, kube.ReplicaSets, kube.Deployments, kube.StatefulSets, kube.DaemonSets, kube.Jobs, kube.CronJobs,
}

// ofAStatefulSet reports whether Kubernetes' own controllers wrote what a claim asks for.
func ofAStatefulSet(claim *kube.Object) bool {
	return slices.ContainsFunc(claim.GetManagedFields(), func(entry metav1.ManagedFieldsEntry) bool {
		return slices.Contains([]string{"kube-controller-manager", "k3s"}, entry.Manager) && entry.Subresource == "" &&
			entry.FieldsV1 != nil && strings.Contains(entry.FieldsV1.String(), `"f:accessModes"`)
	})
}

// handMade reports whether an object is neither a release's, a hook, nor one that every namespace gets.
func handMade(ref kube.Ref, object *kube.Object) bool {
	annotations := object.GetAnnotations()
	return slices.ContainsFunc(usualKinds, ref.Is) && apply.OwnerOf(object) == apply.Owner{} && !ofAStatefulSet(object) &&
		annotations[release.HookAnnotation]+annotations["kubernetes.io/service-account.name"] == "" &&
		!slices.Contains([]string{"kube-root-ca.crt", "openshift-service-ca.crt", "istio-ca-root-cert"}, ref.Name)
}
