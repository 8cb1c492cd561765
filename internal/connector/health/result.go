// Package health judges whether objects are ready, says why not, and waits for them by watch.
package health

import (
	"fmt"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Result is how one object is doing.
type Result struct {
	Health          kdumgrv1.Health
	Reason, Message string
	// holds names each thing that is held by a cause that waiting rarely mends. A name stays the
	// same for as long as that cause does.
	holds []string
}

// Ready reports whether there is nothing left to wait for.
func (v Result) Ready() bool { return v.Health == kdumgrv1.Health_HEALTH_READY }

// Resource returns the verdict as callers see it.
func (v Result) Resource(ref kube.Ref) *kdumgrv1.Resource {
	return &kdumgrv1.Resource{
		ApiVersion: ref.Resource.GroupVersion().String(), Kind: ref.Resource.Kind, Namespace: ref.Namespace, Name: ref.Name,
		Health: v.Health, Reason: v.Reason, Message: v.Message,
	}
}

func ready(message string) Result {
	return Result{Health: kdumgrv1.Health_HEALTH_READY, Message: message}
}

func progressing(reason, format string, args ...any) Result {
	return Result{Health: kdumgrv1.Health_HEALTH_PROGRESSING, Reason: reason, Message: fmt.Sprintf(format, args...)}
}

func failed(reason, format string, args ...any) Result {
	return Result{Health: kdumgrv1.Health_HEALTH_FAILED, Reason: reason, Message: fmt.Sprintf(format, args...)}
}

// Missing is the verdict on an object that should be in the cluster and is not.
func Missing(message string) Result {
	return Result{Health: kdumgrv1.Health_HEALTH_MISSING, Reason: "NotFound", Message: message}
}

// Unknown is the verdict on an object that the credentials may not read.
func Unknown(refusal error) Result {
	return Result{Health: kdumgrv1.Health_HEALTH_UNKNOWN, Reason: "Forbidden", Message: refusal.Error()}
}

// Finder looks up the pods, ReplicaSets and events that explain an object's state. It returns
// nothing if it cannot tell, which makes a verdict less telling.
type Finder func(kube.Query) []*kube.Object

// ObjectState is an object to judge.
type ObjectState struct {
	kube.Ref
	// Object is its last known state: as the chart wrote it, if it was never seen in the cluster.
	Object *kube.Object
	// Gone is whether it is absent from the cluster.
	Gone bool
}

// as reads an object of a built-in kind, which the API server has checked against the same type.
func as[T any](object *kube.Object) *T {
	typed := new(T)
	_ = runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, typed)
	return typed
}
