package apply

import (
	"context"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// KeepAutoscaledReplicas removes spec.replicas from each item whose live object a HorizontalPodAutoscaler targets, so that
// applying the item keeps the autoscaler's count. An item whose count the chart changes is left as it is. The autoscaler need
// not belong to the release.
func KeepAutoscaledReplicas(ctx context.Context, reader kube.Reader, items []*Item) error {
	autoscalersByNamespace := map[string][]*kube.Object{}
	for _, item := range items {
		if item.Live == nil || replicasOf(item.Body) == nil || item.changesReplicas() {
			continue
		}
		if _, listed := autoscalersByNamespace[item.Namespace]; !listed {
			list, err := reader.List(ctx, kube.Query{Resource: kube.Autoscalers, Namespace: item.Namespace})
			if err != nil && !kdu.Is(err, kdu.ClusterForbidden) {
				return err
			}
			autoscalersByNamespace[item.Namespace] = list.Objects
		}
		if !slices.ContainsFunc(autoscalersByNamespace[item.Namespace], item.isTargetOf) {
			continue
		}
		// The count leaves the originals too. Otherwise the three-way patch would delete it from the live object.
		for _, object := range append(item.Originals, item.Body) {
			unstructured.RemoveNestedField(object.Object, "spec", "replicas")
		}
	}
	return nil
}

func replicasOf(object *kube.Object) any { return fieldOf(object.Object["spec"], "replicas") }

func (i *Item) changesReplicas() bool {
	return len(i.Originals) > 0 && !reflect.DeepEqual(replicasOf(i.Originals[0]), replicasOf(i.Body))
}

func (i *Item) isTargetOf(autoscaler *kube.Object) bool {
	target, _, _ := unstructured.NestedStringMap(autoscaler.Object, "spec", "scaleTargetRef")
	return target["kind"] == i.Resource.Kind && target["name"] == i.Name
}
