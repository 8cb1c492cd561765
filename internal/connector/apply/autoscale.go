package apply

import (
	"cmp"
	"context"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// IsAutoscaler reports whether the object is a HorizontalPodAutoscaler, or KEDA's ScaledObject, which creates one.
func (i *Item) IsAutoscaler() bool {
	return i.Is(kube.Autoscalers) || i.Resource.Group == "keda.sh" && i.Resource.Kind == "ScaledObject"
}

// AutoscalerAmong returns the autoscaler among the items that targets this item, or nil.
func (i *Item) AutoscalerAmong(items []*Item) *Item {
	for _, other := range items {
		if other.IsAutoscaler() && other.Namespace == i.Namespace && i.isTargetOf(other.Body) {
			return other
		}
	}
	return nil
}

// KeepLiveReplicas removes spec.replicas from an item, so that applying the item keeps the live object's count.
func (i *Item) KeepLiveReplicas() {
	if !i.autoscaled {
		i.autoscaled, i.chartHasNoCount = true, replicasOf(i.Body) == nil
	}
	// The count leaves the originals too. Otherwise the three-way patch would delete it from the live object.
	for _, object := range append(i.Originals, i.Body) {
		unstructured.RemoveNestedField(object.Object, "spec", "replicas")
	}
}

// OverrideAutoscaler notes that overwriting the live replica count is intended, and so is no conflict.
func (i *Item) OverrideAutoscaler() { i.overridesAutoscaler = true }

// KeepAutoscaledReplicas calls KeepLiveReplicas for each item whose live object a HorizontalPodAutoscaler in the cluster targets.
// The autoscaler need not belong to the release. An item whose count the chart changes is left as it is.
func KeepAutoscaledReplicas(ctx context.Context, reader kube.Reader, items []*Item) error {
	autoscalersByNamespace := map[string][]*kube.Object{}
	for _, item := range items {
		if item.Live == nil || replicasOf(item.Body) == nil || item.ChangesReplicas() {
			continue
		}
		if _, listed := autoscalersByNamespace[item.Namespace]; !listed {
			list, err := reader.List(ctx, kube.Query{Resource: kube.Autoscalers, Namespace: item.Namespace})
			if err != nil && !kdu.Is(err, kdu.ClusterForbidden) {
				return err
			}
			autoscalersByNamespace[item.Namespace] = list.Objects
		}
		if slices.ContainsFunc(autoscalersByNamespace[item.Namespace], item.isTargetOf) {
			item.KeepLiveReplicas()
		}
	}
	return nil
}

// IsAutoscaled reports whether a HorizontalPodAutoscaler in the cluster targets the item.
func (i *Item) IsAutoscaled(ctx context.Context, reader kube.Reader) (bool, error) {
	list, err := reader.List(ctx, kube.Query{Resource: kube.Autoscalers, Namespace: i.Namespace})
	return slices.ContainsFunc(list.Objects, i.isTargetOf), err
}

func replicasOf(object *kube.Object) any { return specOf(object)["replicas"] }

// Replicas returns the chart's count and the live count. Each is -1 if it is not set.
func (i *Item) Replicas() (desired, live int64) {
	count := func(object *kube.Object) int64 {
		if count, ok := replicasOf(object).(int64); ok {
			return count
		}
		return -1
	}
	return count(i.Body), count(i.Live)
}

// ChangesReplicas reports whether the chart's count differs from the one in the deployed revision.
func (i *Item) ChangesReplicas() bool {
	return len(i.Originals) > 0 && !reflect.DeepEqual(replicasOf(i.Originals[0]), replicasOf(i.Body))
}

func (i *Item) isTargetOf(autoscaler *kube.Object) bool {
	target := specOf(autoscaler)["scaleTargetRef"]
	kind, _ := fieldOf(target, "kind").(string)
	// A ScaledObject need not name the kind of a Deployment.
	return cmp.Or(kind, kube.Deployments.Kind) == i.Resource.Kind && fieldOf(target, "name") == i.Name
}
