package connector

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// CheckNamespaceLabels refuses labels that Kubernetes would.
func CheckNamespaceLabels(wanted map[string]string) error {
	if faults := metavalidation.ValidateLabels(wanted, field.NewPath("namespace_labels")); len(faults) > 0 {
		return kdu.FieldErrorf(kdu.InvalidArgument, "namespace_labels", "%s", kdu.Shorten(faults[0].ErrorBody(), 600))
	}
	return nil
}

// namespace is a namespace that has been looked for.
type namespace struct {
	client *kube.Client
	ref    kube.Ref
	live   *kube.Object
	// hidden is whether the credentials may not read it, as is usual for those of one namespace.
	hidden bool
	// stack is the one that would create it, if any.
	stack string
}

func findNamespace(ctx context.Context, client *kube.Client, name string) (*namespace, error) {
	n := &namespace{client: client, ref: kube.Ref{Resource: kube.Namespaces, Name: name}}
	var err error
	n.live, err = client.Get(ctx, n.ref)
	if n.hidden = kdu.Is(err, kdu.ClusterForbidden); err != nil && !n.hidden {
		return nil, err
	}
	return n, nil
}

// absent reports whether the namespace is known not to exist.
func (n *namespace) absent() bool { return n.live == nil && !n.hidden }

// check refuses a namespace that cannot take a release.
func (n *namespace) check(mayCreate bool) error {
	switch {
	case n.absent() && !mayCreate:
		return kdu.FieldErrorf(kdu.NamespaceNotFound, "namespace", "%q does not exist, and skip_create_namespace is set", n.ref.Name)
	case n.live != nil && n.live.GetDeletionTimestamp() != nil:
		return kdu.FieldErrorf(kdu.ObjectRefused, "namespace", "%q is being deleted", n.ref.Name)
	}
	return nil
}

// createdAnnotation is on a namespace that kdumgr created, and may therefore delete. It has the stack
// that it was created for, or else "true".
const createdAnnotation = "kdumgr/created"

func withLabels(object *kube.Object, wanted map[string]string) *kube.Object {
	object.SetLabels(labels.Merge(object.GetLabels(), wanted))
	return object
}

// body returns the namespace as Helm would create it, or else the chart's own, with the labels.
func (n *namespace) body(own *kube.Object, wanted map[string]string) *kube.Object {
	if own == nil {
		own = &kube.Object{}
		own.SetGroupVersionKind(kube.Namespaces.GroupVersionKind)
		own.SetName(n.ref.Name)
		own.SetLabels(map[string]string{"name": n.ref.Name})
	}
	own.SetAnnotations(labels.Merge(own.GetAnnotations(), map[string]string{createdAnnotation: cmp.Or(n.stack, "true")}))
	return withLabels(own, wanted)
}

// create creates the namespace unless it exists, and reports whether it did. A hidden one that cannot
// be created is taken to exist.
func (n *namespace) create(ctx context.Context, own *kube.Object, wanted map[string]string) (bool, error) {
	if n.live != nil {
		return false, nil
	}
	var err error
	n.live, err = n.client.Create(ctx, n.ref, n.body(own, wanted), kube.ValidationWarn)
	if err != nil && !apierrors.IsAlreadyExists(err) && (!n.hidden || !kdu.Is(err, kdu.ClusterForbidden)) {
		return false, fmt.Errorf("create %s: %w", n.ref, err)
	}
	return err == nil, nil
}

// label adds the labels that the namespace lacks.
func (n *namespace) label(ctx context.Context, wanted map[string]string) error {
	if len(wanted) == 0 || n.live != nil && maps.Equal(labels.Merge(n.live.GetLabels(), wanted), n.live.GetLabels()) {
		return nil
	}
	metadata := metav1.ObjectMeta{Labels: wanted}
	if n.live != nil {
		metadata.UID = n.live.GetUID()
	}
	patch, err := json.Marshal(metav1.PartialObjectMetadata{ObjectMeta: metadata})
	if err != nil {
		return err
	}
	if n.live, err = n.client.Patch(ctx, n.ref, types.MergePatchType, patch, kube.ValidationWarn); err != nil {
		return fmt.Errorf("label %s: %w", n.ref, err)
	}
	return nil
}

// EnsureNamespace creates a namespace unless it exists, for a stack or for none. It reports whether the credentials could tell.
func (c *Cluster) EnsureNamespace(ctx context.Context, name, stack string) (certain bool, err error) {
	n, err := findNamespace(ctx, c.client, name)
	if err != nil {
		return false, err
	}
	n.stack = stack
	created, err := n.create(ctx, nil, nil)
	return created || !n.hidden, err
}
