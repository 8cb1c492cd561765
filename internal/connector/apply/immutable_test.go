package apply

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

func TestRefusedFields(t *testing.T) {
	const (
		statefulSet = "apiVersion: apps/v1\nkind: StatefulSet\n"
		claim       = "apiVersion: v1\nkind: PersistentVolumeClaim\n"
	)
	for _, c := range []struct{ name, live, patch, field, message, want string }{
		{"named field", deployment, `spec: {replicas: 2, selector: {matchLabels: {app: b}}}`,
			"spec.selector", "field is immutable", "[spec.selector.matchLabels.app]"},
		{"whole spec", statefulSet, `spec: {replicas: 2, serviceName: b, template: {spec: {hostname: b}}}`,
			"spec", "updates to statefulset spec for fields other than 'replicas' are forbidden", "[spec.serviceName]"},
		{"field under another name", service, `spec: {clusterIP: None, type: ClusterIP}`,
			"spec.clusterIPs[0]", "may not change once set", "[spec.clusterIP]"},
		{"bound claim", claim + "status: {phase: Bound}", `spec: {storageClassName: b, resources: {requests: {storage: 2Gi}}}`,
			"spec", "spec is immutable after creation", "[spec.storageClassName]"},
		{"smaller claim", claim, `spec: {resources: {requests: {storage: 1Gi}}}`,
			"spec.resources.requests.storage", "field can not be less than status.capacity", "[spec.resources.requests.storage]"},
		{"invalid but not immutable", deployment, `spec: {replicas: -1}`, "spec.replicas", "must be greater than or equal to 0", "[]"},
	} {
		t.Run(c.name, func(t *testing.T) {
			item := newItem(t, c.live, c.live)
			refusal := apierrors.NewInvalid(item.Resource.GroupKind(), item.Name, field.ErrorList{field.Forbidden(field.NewPath(c.field), c.message)})
			require.Equal(t, c.want, fmt.Sprint(refusedFields(item, parseObject(t, c.patch).Object, refusal)))
		})
	}
}
