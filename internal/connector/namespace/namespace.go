// Package namespace creates, labels and deletes the namespaces of releases and stacks.
package namespace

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

// createdAnnotation marks a namespace that kdumgr created, and may therefore delete. Its value is the
// stack that the namespace was created for, or "true".
const createdAnnotation = "kdumgr/created"

// CheckLabels refuses namespace labels that Kubernetes would refuse.
func CheckLabels(wanted map[string]string) error {
	const maxMessageBytes = 600
	if errs := metavalidation.ValidateLabels(wanted, field.NewPath("namespace_labels")); len(errs) > 0 {
		return kdu.FieldErrorf(kdu.InvalidArgument, "namespace_labels", "%s", kdu.Shorten(errs[0].ErrorBody(), maxMessageBytes))
	}
	return nil
}

// Namespace is a namespace as it was last read or written.
type Namespace struct {
	Ref kube.Ref
	// Live is nil if the namespace does not exist, or if the credentials may not read it.
	Live *kube.Object
	// IsGone is set by a dry run. It tells DeletionBlocker which objects would have been deleted by then.
	IsGone func(kube.Resource, *kube.Object) bool

	client *kube.Client
	// forbidden is whether the credentials may not read it, which is usual if they are for one namespace.
	forbidden bool
}

// Spec says how to create a namespace.
type Spec struct {
	// FromChart is the chart's own object for the namespace, if the chart has one.
	FromChart *kube.Object
	Labels    map[string]string
	// Stack is the stack that the namespace is created for, if any. No other stack may delete it.
	Stack string
}

// Get reads a namespace. Being forbidden to read it is no error.
func Get(ctx context.Context, client *kube.Client, name string) (*Namespace, error) {
	ref := kube.Ref{Resource: kube.Namespaces, Name: name}
	live, err := client.Get(ctx, ref)
	forbidden := kdu.Is(err, kdu.ClusterForbidden)
	if err != nil && !forbidden {
		return nil, err
	}
	return &Namespace{Ref: ref, Live: live, client: client, forbidden: forbidden}, nil
}

// Ensure creates a namespace unless it exists. verified is false if the credentials may neither read
// nor create the namespace.
func Ensure(ctx context.Context, client *kube.Client, name, stack string) (verified bool, err error) {
	n, err := Get(ctx, client, name)
	if err != nil {
		return false, err
	}
	created, err := n.Create(ctx, Spec{Stack: stack})
	return created || !n.forbidden, err
}

// Absent reports whether the namespace is known not to exist.
func (n *Namespace) Absent() bool { return n.Live == nil && !n.forbidden }

// CheckUsable refuses a namespace that a release cannot be deployed into.
func (n *Namespace) CheckUsable(mayCreate bool) error {
	switch {
	case n.Absent() && !mayCreate:
		return kdu.FieldErrorf(kdu.NamespaceNotFound, "namespace", "%q does not exist, and skip_create_namespace is set", n.Ref.Name)
	case n.Live != nil && n.Live.GetDeletionTimestamp() != nil:
		return kdu.FieldErrorf(kdu.ObjectRefused, "namespace", "%q is being deleted", n.Ref.Name)
	}
	return nil
}

// NewObject returns the object that Create would send. Without one from the chart, it is the object
// that `helm install --create-namespace` sends.
func (n *Namespace) NewObject(spec Spec) *kube.Object {
	object := spec.FromChart
	if object == nil {
		object = &kube.Object{}
		object.SetGroupVersionKind(kube.Namespaces.GroupVersionKind)
		object.SetName(n.Ref.Name)
		object.SetLabels(map[string]string{"name": n.Ref.Name})
	}
	object = WithLabels(object, spec.Labels)
	object.SetAnnotations(labels.Merge(object.GetAnnotations(), map[string]string{createdAnnotation: cmp.Or(spec.Stack, "true")}))
	return object
}

// WithLabels returns a copy of an object with more labels.
func WithLabels(object *kube.Object, wanted map[string]string) *kube.Object {
	object = object.DeepCopy()
	object.SetLabels(labels.Merge(object.GetLabels(), wanted))
	return object
}

// Create creates the namespace unless it exists, and reports whether it did. A namespace that the
// credentials may neither read nor create is assumed to exist.
func (n *Namespace) Create(ctx context.Context, spec Spec) (created bool, err error) {
	if n.Live != nil {
		return false, nil
	}
	live, err := n.client.Create(ctx, n.Ref, n.NewObject(spec), kube.WriteOptions{})
	switch {
	case apierrors.IsAlreadyExists(err), n.forbidden && kdu.Is(err, kdu.ClusterForbidden):
		return false, nil
	case err != nil:
		return false, fmt.Errorf("create %s: %w", n.Ref, err)
	}
	n.Live = live
	return true, nil
}

// AddLabels sets labels on the namespace. It sends no request if the namespace has them already.
func (n *Namespace) AddLabels(ctx context.Context, wanted map[string]string) error {
	if len(wanted) == 0 {
		return nil
	}
	metadata := metav1.ObjectMeta{Labels: wanted}
	if n.Live != nil {
		if maps.Equal(labels.Merge(n.Live.GetLabels(), wanted), n.Live.GetLabels()) {
			return nil
		}
		metadata.UID = n.Live.GetUID()
	}
	patch, err := json.Marshal(metav1.PartialObjectMetadata{ObjectMeta: metadata})
	if err != nil {
		return err
	}
	live, err := n.client.Patch(ctx, n.Ref, types.MergePatchType, patch, kube.WriteOptions{})
	if err != nil {
		return fmt.Errorf("label %s: %w", n.Ref, err)
	}
	n.Live = live
	return nil
}
