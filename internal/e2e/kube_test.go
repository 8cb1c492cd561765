package e2e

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

	"github.com/kdumgr/kdumgr/internal/sandbox"
)

// kind returns the client for a kind, such as "Deployment.apps", in the site's namespace.
func (s *site) kind(name string) dynamic.ResourceInterface {
	s.Helper()
	var mapping *meta.RESTMapping
	s.eventually("the cluster serves "+name, func() bool {
		var err error
		if mapping, err = lab.mapper.RESTMapping(schema.ParseGroupKind(name)); err != nil {
			lab.mapper.Reset()
		}
		return err == nil
	})
	if mapping.Scope.Name() == meta.RESTScopeNameRoot {
		return lab.dynamic.Resource(mapping.Resource)
	}
	return lab.dynamic.Resource(mapping.Resource).Namespace(s.namespace)
}

// get returns a live object, or nil.
func (s *site) get(kind, name string) *unstructured.Unstructured {
	s.Helper()
	object, err := s.kind(kind).Get(s.ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	require.NoError(s, err)
	return object
}

// field returns a live object's field as text, or "<nil>".
func (s *site) field(kind, name string, path ...string) string {
	s.Helper()
	object := s.get(kind, name)
	require.NotNil(s, object, "%s %s", kind, name)
	value, _, err := unstructured.NestedFieldNoCopy(object.Object, path...)
	require.NoError(s, err)
	return fmt.Sprint(value)
}

func (s *site) config(name string) map[string]string {
	s.Helper()
	object, err := lab.cluster.Client.CoreV1().ConfigMaps(s.namespace).Get(s.ctx, name, metav1.GetOptions{})
	require.NoError(s, err)
	return object.Data
}

func (s *site) secret(name, key string) string {
	s.Helper()
	object, err := lab.cluster.Client.CoreV1().Secrets(s.namespace).Get(s.ctx, name, metav1.GetOptions{})
	require.NoError(s, err)
	require.NotEmpty(s, object.Data[key])
	return string(object.Data[key])
}

func (s *site) pods() []corev1.Pod {
	s.Helper()
	list, err := lab.cluster.Client.CoreV1().Pods(s.namespace).List(s.ctx, metav1.ListOptions{})
	require.NoError(s, err)
	return list.Items
}

// create creates objects from YAML, and first the namespace.
func (s *site) create(documents ...string) {
	s.Helper()
	if s.get("Namespace", s.namespace) == nil {
		documents = append([]string{"{apiVersion: v1, kind: Namespace, metadata: {name: " + s.namespace + "}}"}, documents...)
	}
	for _, document := range documents {
		object := &unstructured.Unstructured{}
		require.NoError(s, yaml.Unmarshal([]byte(document), object))
		_, err := s.kind(object.GroupVersionKind().GroupKind().String()).Create(s.ctx, object, metav1.CreateOptions{})
		require.NoError(s, err)
	}
}

// patch applies a merge patch, written in YAML.
func (s *site) patch(kind, name, patch string, subresource ...string) {
	s.Helper()
	body, err := yaml.YAMLToJSON([]byte(patch))
	require.NoError(s, err)
	_, err = s.kind(kind).Patch(s.ctx, name, types.MergePatchType, body, metav1.PatchOptions{}, subresource...)
	require.NoError(s, err)
}

func (s *site) delete(kind, name string) {
	s.Helper()
	require.NoError(s, s.kind(kind).Delete(s.ctx, name, metav1.DeleteOptions{}))
}

// history returns the release's revisions as "1 superseded, 2 deployed", from their Secrets' labels.
func (s *site) history() string {
	s.Helper()
	list, err := s.kind("Secret").List(s.ctx, metav1.ListOptions{LabelSelector: "owner=helm,name=" + s.name})
	require.NoError(s, err)
	var revisions []string
	for _, secret := range list.Items {
		revisions = append(revisions, secret.GetLabels()["version"]+" "+secret.GetLabels()["status"])
	}
	// The list is sorted by name, which puts 10 before 2.
	slices.SortStableFunc(revisions, func(a, b string) int { return strings.Index(a, " ") - strings.Index(b, " ") })
	return strings.Join(revisions, ", ")
}

// kubeconfig returns the administrator's kubeconfig after an edit.
func (s *site) kubeconfig(edit func(*api.Config)) string {
	s.Helper()
	config := lab.cluster.NewKubeconfig()
	edit(config)
	text, err := clientcmd.Write(*config)
	require.NoError(s, err)
	return string(text)
}

func withServer(url string) func(*api.Config) {
	return func(c *api.Config) { c.Clusters[sandbox.Entry].Server = url }
}

func withUser(user api.AuthInfo) func(*api.Config) {
	return func(c *api.Config) { c.AuthInfos[sandbox.Entry] = &user }
}

// limitedKubeconfig creates the namespace, and returns credentials with all rights in it and none outside.
func (s *site) limitedKubeconfig() string {
	s.Helper()
	s.create(
		`{apiVersion: v1, kind: ServiceAccount, metadata: {name: tenant}}`,
		`{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: tenant}, rules: [{apiGroups: ["", apps, batch], verbs: ["*"],
		  resources: [secrets, configmaps, services, pods, events, deployments, replicasets, jobs]}]}`,
		`{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: tenant},
		  subjects: [{kind: ServiceAccount, name: tenant}], roleRef: {kind: Role, name: tenant}}`,
	)
	token, err := lab.cluster.Client.CoreV1().ServiceAccounts(s.namespace).CreateToken(s.ctx, "tenant", &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	require.NoError(s, err)
	return s.kubeconfig(func(c *api.Config) {
		withUser(api.AuthInfo{Token: token.Status.Token})(c)
		c.Contexts[sandbox.Entry].Namespace = s.namespace
	})
}
