// Package health decides whether objects are ready, explains why they are not, and waits for them by watching.
package health

import (
	"fmt"
	"maps"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Result is the state of one object with respect to a Condition.
type Result struct {
	Health          kdumgrv1.Health
	Reason, Message string
	// warning is set if the object counts as ready without proof.
	warning string
	// stuckKeys has an entry for each of the object's pods that is stuck.
	stuckKeys []stuckKey
}

// stuckKey identifies a problem that waiting rarely solves. It stays the same for as long as the problem lasts,
// so that a wait can time it.
type stuckKey struct {
	// uid is that of the pod, or of the workload whose pods cannot be created.
	uid   types.UID
	cause stuckCause
}

type stuckCause string

const (
	stuckOnImage         stuckCause = "image"
	stuckOnConfiguration stuckCause = "configuration"
	stuckOnScheduling    stuckCause = "scheduling"
	stuckOnPodCreation   stuckCause = "pod creation"
)

// Ready reports whether the object meets the condition.
func (r Result) Ready() bool { return r.Health == kdumgrv1.Health_HEALTH_READY }

// stuck returns the result with one stuckKey.
func (r Result) stuck(uid types.UID, cause stuckCause) Result {
	r.stuckKeys = []stuckKey{{uid, cause}}
	return r
}

// Resource converts the result to the API's message.
func (r Result) Resource(ref kube.Ref) *kdumgrv1.Resource {
	return &kdumgrv1.Resource{
		ApiVersion: ref.Resource.GroupVersion().String(), Kind: ref.Resource.Kind, Namespace: ref.Namespace, Name: ref.Name,
		Health: r.Health, Reason: r.Reason, Message: r.Message,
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

// Missing returns the result for an object that should be in the cluster and is not.
func Missing(message string) Result {
	return Result{Health: kdumgrv1.Health_HEALTH_MISSING, Reason: "NotFound", Message: message}
}

// Unknown returns the result for an object that the credentials may not read.
func Unknown(refusal error) Result {
	return Result{Health: kdumgrv1.Health_HEALTH_UNKNOWN, Reason: "Forbidden", Message: refusal.Error()}
}

// Finder looks up the pods, ReplicaSets and events that explain an object's state. If it cannot list them it
// returns nothing, and the Result then has less detail.
type Finder func(kube.Query) []*kube.Object

// FindNothing is the Finder for when no details are needed.
func FindNothing(kube.Query) []*kube.Object { return nil }

// ObjectState is an object to evaluate.
type ObjectState struct {
	kube.Ref
	// Object is the last state that was seen in the cluster, or the chart's manifest if none was seen.
	Object *kube.Object
	// Gone is whether the object is absent from the cluster.
	Gone bool
	// deletionSeen is whether a watch has reported the deletion, so that Object is the object's final state.
	deletionSeen bool
}

// as converts an object of a built-in kind to its Go type. It ignores errors, since the API server has
// validated the object against the same type.
func as[T any](object *kube.Object) *T {
	// Converting the managed fields would take as long as all the rest.
	content := maps.Clone(object.Object)
	if metadata, ok := content["metadata"].(map[string]any); ok {
		metadata = maps.Clone(metadata)
		delete(metadata, "managedFields")
		content["metadata"] = metadata
	}
	typed := new(T)
	_ = runtime.DefaultUnstructuredConverter.FromUnstructured(content, typed)
	return typed
}
