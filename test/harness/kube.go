package harness

import (
	"fmt"
	"slices"
	"strings"

	"github.com/stretchr/testify/require"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/yaml"

	"github.com/kdumgr/kdumgr/test/sandbox"
)

// Resource returns the client for a kind, such as "Deployment.apps", in the fixture's namespace.
func (f *Fixture) Resource(name string) dynamic.ResourceInterface {
	f.Helper()
	var mapping *meta.RESTMapping
	f.Eventually("the cluster serves "+name, func() bool {
		var err error
		mapping, err = Env.mapper.RESTMapping(schema.ParseGroupKind(name))
		if err != nil {
			Env.mapper.Reset()
		}
		return err == nil
	})
	if mapping.Scope.Name() == meta.RESTScopeNameRoot {
		return Env.dynamic.Resource(mapping.Resource)
	}
	return Env.dynamic.Resource(mapping.Resource).Namespace(f.Namespace)
}

// Get returns a live object, or nil if it does not exist.
func (f *Fixture) Get(kind, name string) *unstructured.Unstructured {
	f.Helper()
	object, err := f.Resource(kind).Get(f.Ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	require.NoError(f, err)
	return object
}

// Field returns a live object's field as text, or "<nil>" if the field is not set.
func (f *Fixture) Field(kind, name string, path ...string) string {
	f.Helper()
	object := f.Get(kind, name)
	require.NotNil(f, object, "%s %s", kind, name)
	value, _, err := unstructured.NestedFieldNoCopy(object.Object, path...)
	require.NoError(f, err)
	return fmt.Sprint(value)
}

// ConfigMap returns a live ConfigMap's data.
func (f *Fixture) ConfigMap(name string) map[string]string {
	f.Helper()
	object, err := Env.Cluster.Client.CoreV1().ConfigMaps(f.Namespace).Get(f.Ctx, name, metav1.GetOptions{})
	require.NoError(f, err)
	return object.Data
}

// Secret returns the value of a key in a live Secret.
func (f *Fixture) Secret(name, key string) string {
	f.Helper()
	object, err := Env.Cluster.Client.CoreV1().Secrets(f.Namespace).Get(f.Ctx, name, metav1.GetOptions{})
	require.NoError(f, err)
	require.NotEmpty(f, object.Data[key])
	return string(object.Data[key])
}

// Pods returns the pods in the namespace.
func (f *Fixture) Pods() []corev1.Pod {
	f.Helper()
	list, err := Env.Cluster.Client.CoreV1().Pods(f.Namespace).List(f.Ctx, metav1.ListOptions{})
	require.NoError(f, err)
	return list.Items
}

// Create creates the namespace if it does not exist, and then the objects, which are written in YAML.
func (f *Fixture) Create(documents ...string) {
	f.Helper()
	if f.Get("Namespace", f.Namespace) == nil {
		documents = append([]string{"{apiVersion: v1, kind: Namespace, metadata: {name: " + f.Namespace + "}}"}, documents...)
	}
	for _, document := range documents {
		object := &unstructured.Unstructured{}
		require.NoError(f, yaml.Unmarshal([]byte(document), object))
		_, err := f.Resource(object.GroupVersionKind().GroupKind().String()).Create(f.Ctx, object, metav1.CreateOptions{})
		require.NoError(f, err)
	}
}

// CreateNamespaceForPods creates the namespace, and waits for its default service account, without which pods are refused.
func (f *Fixture) CreateNamespaceForPods() {
	f.Helper()
	f.Create()
	f.Eventually("pods can be created", func() bool { return f.Get("ServiceAccount", "default") != nil })
}

// Patch applies a merge patch, written in YAML.
func (f *Fixture) Patch(kind, name, patch string, subresource ...string) {
	f.Helper()
	body, err := yaml.YAMLToJSON([]byte(patch))
	require.NoError(f, err)
	_, err = f.Resource(kind).Patch(f.Ctx, name, types.MergePatchType, body, metav1.PatchOptions{}, subresource...)
	require.NoError(f, err)
}

// Delete deletes a live object.
func (f *Fixture) Delete(kind, name string) {
	f.Helper()
	require.NoError(f, f.Resource(kind).Delete(f.Ctx, name, metav1.DeleteOptions{}))
}

// History returns the release's revisions as "1 superseded, 2 deployed", from the labels of their Secrets.
func (f *Fixture) History() string {
	f.Helper()
	list, err := f.Resource("Secret").List(f.Ctx, metav1.ListOptions{LabelSelector: "owner=helm,name=" + f.Release})
	require.NoError(f, err)
	var revisions []string
	for _, secret := range list.Items {
		revisions = append(revisions, secret.GetLabels()["version"]+" "+secret.GetLabels()["status"])
	}
	// The list is sorted by name, which puts 10 before 2.
	slices.SortStableFunc(revisions, func(a, b string) int { return strings.Index(a, " ") - strings.Index(b, " ") })
	return strings.Join(revisions, ", ")
}

// Kubeconfig returns the administrator's kubeconfig after an edit.
func (f *Fixture) Kubeconfig(edit func(*api.Config)) string {
	f.Helper()
	config := Env.Cluster.NewKubeconfig()
	edit(config)
	text, err := clientcmd.Write(*config)
	require.NoError(f, err)
	return string(text)
}

// WithServer is an edit for Kubeconfig that replaces the API server's URL.
func WithServer(url string) func(*api.Config) {
	return func(c *api.Config) { c.Clusters[sandbox.Entry].Server = url }
}

// WithUser is an edit for Kubeconfig that replaces the credentials.
func WithUser(user api.AuthInfo) func(*api.Config) {
	return func(c *api.Config) { c.AuthInfos[sandbox.Entry] = &user }
}

// NamespacedKubeconfig creates the namespace, and returns credentials that have rights only in that namespace.
func (f *Fixture) NamespacedKubeconfig() string {
	f.Helper()
	f.Create(
		`{apiVersion: v1, kind: ServiceAccount, metadata: {name: tenant}}`,
		`{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: tenant},
		  rules: [{apiGroups: ["", apps, batch], verbs: ["*"],
		  resources: [secrets, configmaps, services, pods, events, deployments, replicasets, jobs]}]}`,
		`{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: tenant},
		  subjects: [{kind: ServiceAccount, name: tenant}], roleRef: {kind: Role, name: tenant}}`,
	)
	token, err := Env.Cluster.Client.CoreV1().ServiceAccounts(f.Namespace).CreateToken(f.Ctx, "tenant",
		&authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	require.NoError(f, err)
	return f.Kubeconfig(func(c *api.Config) {
		WithUser(api.AuthInfo{Token: token.Status.Token})(c)
		c.Contexts[sandbox.Entry].Namespace = f.Namespace
	})
}
