package kube

import (
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/yaml"
)

var sliceKind = schema.GroupKind{Group: "nf.test", Kind: "Slice"}

func apisOf(resources ...Resource) *APIs {
	apis := &APIs{kinds: map[schema.GroupKind][]Resource{}, names: map[string]bool{}}
	for _, resource := range resources {
		apis.add(resource)
	}
	return apis
}

func sliceCRD(t *testing.T, versions string) *Object {
	t.Helper()
	crd := &Object{}
	text := `spec: {group: nf.test, scope: Namespaced, names: {kind: Slice, plural: slices}, versions: ` + versions + `}`
	require.NoError(t, yaml.Unmarshal([]byte(text), &crd.Object))
	return crd
}

func TestAPIsAreNamedAsInHelmCapabilities(t *testing.T) {
	apis := apisOf(Pods, Deployments)
	require.Equal(t, []string{"apps/v1", "apps/v1/Deployment", "v1", "v1/Pod"}, apis.Names())
	require.True(t, apis.Serves("apps/v1"))
	require.False(t, apis.Serves("apps/v1beta1"))
}

func TestKindIsFoundOnlyAtAServedVersion(t *testing.T) {
	apis := apisOf(Deployments)
	found, ok := apis.Find(Deployments.GroupVersionKind)
	require.True(t, ok)
	require.Equal(t, Deployments, found)
	_, ok = apis.Find(Deployments.GroupKind().WithVersion("v1beta1"))
	require.False(t, ok)
}

func TestNamespacedKindsAreListedOnceAndSorted(t *testing.T) {
	beta := Deployments
	beta.Version = "v1beta1"
	require.Equal(t, []Resource{Deployments, Pods}, apisOf(Pods, Namespaces, Deployments, beta).Namespaced())
}

func TestNewCRDAddsItsServedVersionsToACopy(t *testing.T) {
	before := apisOf(Pods)
	after, adds := before.WithCRD(sliceCRD(t, `[{name: v1, served: true}, {name: v2, served: false}]`), false)
	require.True(t, adds)
	require.Equal(t, []Resource{{sliceKind.WithVersion("v1"), "slices", true}}, after.Versions(sliceKind))
	require.Equal(t, []string{"nf.test/v1", "nf.test/v1/Slice", "v1", "v1/Pod"}, after.Names())
	require.Equal(t, apisOf(Pods), before)
}

func TestExistingCRDChangesOnlyWhenUpdated(t *testing.T) {
	v1, v2 := Resource{sliceKind.WithVersion("v1"), "slices", true}, Resource{sliceKind.WithVersion("v2"), "slices", true}
	for update, want := range map[bool]Resource{false: v1, true: v2} {
		after, adds := apisOf(v1).WithCRD(sliceCRD(t, `[{name: v2, served: true}]`), update)
		require.False(t, adds)
		require.Equal(t, []Resource{want}, after.Versions(sliceKind))
	}
}

func TestAPIsSurviveGobEncoding(t *testing.T) {
	sent := apisOf(Pods, Deployments)
	sent.Version.GitVersion = "v1.34.0"
	encoded, err := sent.GobEncode()
	require.NoError(t, err)
	received := &APIs{}
	require.NoError(t, received.GobDecode(encoded))
	require.Equal(t, sent, received)
}
