package apply

import (
	"context"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// KeepAutoscaledReplicas takes the replica count out of each item that exists and that an autoscaler owns,
// unless the item is to get a new one. The autoscaler need not be the release's.
func KeepAutoscaledReplicas(ctx context.Context, reader kube.Reader, items []*Item) error {
	replicas := func(object *kube.Object) any {
		count, _, _ := unstructured.NestedFieldNoCopy(object.Object, "spec", "replicas")
		return count
	}
	byNamespace := map[string][]*kube.Object{}
	for _, item := range items {
		if item.Live == nil || replicas(item.Body) == nil || len(item.Originals) > 0 && !reflect.DeepEqual(replicas(item.Originals[0]), replicas(item.Body)) {
			continue
		}
		if _, asked := byNamespace[item.Namespace]; !asked {
			list, err := reader.List(ctx, kube.Query{Resource: kube.Autoscalers, Namespace: item.Namespace})
			if err != nil && !kdu.Is(err, kdu.ClusterForbidden) {
				return err
			}
			byNamespace[item.Namespace] = list.Objects
		}
		if slices.ContainsFunc(byNamespace[item.Namespace], func(autoscaler *kube.Object) bool {
			target, _, _ := unstructured.NestedStringMap(autoscaler.Object, "spec", "scaleTargetRef")
			return target["kind"] == item.Resource.Kind && target["name"] == item.Name
		}) {
			for _, object := range append(item.Originals, item.Body) {
				unstructured.RemoveNestedField(object.Object, "spec", "replicas")
			}
		}
	}
	return nil
}
