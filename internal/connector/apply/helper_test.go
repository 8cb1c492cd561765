package apply

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/connector/manifest"
)

var testOwner = Owner{Name: "core", Namespace: "edge"}

// Each of these is the start of an object. A test case appends the fields that it is about.
const (
	configMap     = "apiVersion: v1\nkind: ConfigMap\n"
	secret        = "apiVersion: v1\nkind: Secret\n"
	pod           = "apiVersion: v1\nkind: Pod\n"
	service       = "apiVersion: v1\nkind: Service\n"
	deployment    = "apiVersion: apps/v1\nkind: Deployment\n"
	networkPolicy = "apiVersion: networking.k8s.io/v1\nkind: NetworkPolicy\n"
	clusterRole   = "apiVersion: rbac.authorization.k8s.io/v1\nkind: ClusterRole\n"
	widget        = "apiVersion: example.com/v1\nkind: Widget\n"
	crd           = "apiVersion: apiextensions.k8s.io/v1\nkind: CustomResourceDefinition\n"
)

// parseObject returns nil for empty text.
func parseObject(t *testing.T, text string) *kube.Object {
	t.Helper()
	if text == "" {
		return nil
	}
	object := &kube.Object{}
	require.NoError(t, yaml.Unmarshal([]byte(text), &object.Object))
	return object
}

// newItem returns an item named edge/web. Without live text, the object is absent from the cluster.
func newItem(t *testing.T, desired, live string) *Item {
	t.Helper()
	body := parseObject(t, desired)
	resource := kube.Resource{GroupVersionKind: body.GroupVersionKind(), Plural: strings.ToLower(body.GetKind()) + "s", Namespaced: true}
	ref := kube.Ref{Resource: resource, Namespace: "edge", Name: "web"}
	document := manifest.Document{Body: body, Source: "chart/templates/web.yaml"}
	return &Item{Object: manifest.Object{Ref: ref, Document: document}, Live: parseObject(t, live)}
}
