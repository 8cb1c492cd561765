package manifest

import (
	"bytes"
	"encoding/gob"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// servedAPIs returns the APIs of a cluster that serves only Deployments and Namespaces.
func servedAPIs(t *testing.T) *kube.APIs {
	t.Helper()
	kinds := map[schema.GroupKind][]kube.Resource{
		kube.Deployments.GroupKind(): {kube.Deployments},
		kube.Namespaces.GroupKind():  {kube.Namespaces},
	}
	var encoded bytes.Buffer
	require.NoError(t, gob.NewEncoder(&encoded).Encode(struct {
		Kinds map[schema.GroupKind][]kube.Resource
	}{kinds}))
	apis := &kube.APIs{}
	require.NoError(t, apis.GobDecode(encoded.Bytes()))
	return apis
}

func TestObjectsGetTheReleaseNamespaceUnlessTheyNameOne(t *testing.T) {
	documents := mustParse(t, `
{apiVersion: apps/v1, kind: Deployment, metadata: {name: a}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: a, namespace: lab}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: a, namespace: ignored}}`)
	objects, err := Resolve(documents, servedAPIs(t), "edge")
	require.NoError(t, err)
	for i, want := range []kube.Ref{
		{Resource: kube.Deployments, Namespace: "edge", Name: "a"},
		{Resource: kube.Deployments, Namespace: "lab", Name: "a"},
		{Resource: kube.Namespaces, Name: "a"},
	} {
		require.Equal(t, want, objects[i].Ref)
		require.Equal(t, want.Namespace, objects[i].Body.GetNamespace())
	}
	require.Empty(t, documents[0].Body.GetNamespace(), "documents are shared through a cache and must not be modified")
	require.NoError(t, CheckDistinct(objects))
}

const unservedKinds = `
{apiVersion: apps/v1beta1, kind: Deployment, metadata: {name: a}}
---
{apiVersion: example.com/v1, kind: Widget, metadata: {name: b}}
---
{apiVersion: apps/v1, kind: Deployment}`

func TestNewObjectsMustBeServedAtTheirOwnVersion(t *testing.T) {
	_, err := Resolve(mustParse(t, unservedKinds), servedAPIs(t), "edge")
	require.True(t, kdu.Is(err, kdu.KindNotServed), "%v", err)
	for _, want := range []string{
		"Deployment in apps/v1beta1", "served in apps/v1", "Widget in example.com/v1", "install its CRD", "input.yaml",
	} {
		require.ErrorContains(t, err, want)
	}
}

func TestStoredObjectsMoveToAServedVersion(t *testing.T) {
	objects, gone, err := ResolveStored(mustParse(t, unservedKinds), servedAPIs(t), "edge")
	require.NoError(t, err)
	require.Len(t, objects, 1)
	require.Equal(t, kube.Deployments, objects[0].Resource)
	require.Equal(t, "apps/v1", objects[0].Body.GetAPIVersion())
	require.Len(t, gone, 1)
	require.Equal(t, "Widget", gone[0].Body.GetKind())
}

func TestNamelessAndDuplicateObjectsAreRefused(t *testing.T) {
	const deployment = "\n{apiVersion: apps/v1, kind: Deployment, metadata: {name: a}}\n"
	for text, want := range map[string]string{
		"{apiVersion: apps/v1, kind: Deployment}":                              "metadata.name",
		"# Source: a.yaml" + deployment + "---\n# Source: b.yaml" + deployment: "in a.yaml and in b.yaml",
	} {
		objects, err := Resolve(mustParse(t, text), servedAPIs(t), "edge")
		require.NoError(t, err)
		err = CheckDistinct(objects)
		require.True(t, kdu.Is(err, kdu.InvalidObject), "%v", err)
		require.ErrorContains(t, err, want)
	}
}
