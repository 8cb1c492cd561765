package namespace

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/connector/apply"
	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/connector/manifest"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

func parseObject(t *testing.T, metadata string) *kube.Object {
	t.Helper()
	documents, err := manifest.Parse("{apiVersion: v1, kind: Object, metadata: {name: x, "+metadata+"}}", "test.yaml")
	require.NoError(t, err)
	return documents[0].Body
}

func TestWhatKeepsANamespaceFromBeingDeleted(t *testing.T) {
	const owned = "annotations: {meta.helm.sh/release-name: %s, meta.helm.sh/release-namespace: 5g}"
	for name, c := range map[string]struct {
		resource                kube.Resource
		metadata                string
		blocksUninstall, blocks bool
	}{
		"another release's Secret":  {kube.Secrets, "labels: {owner: helm, name: ran}", true, true},
		"a kept object":             {kube.Claims, "annotations: {helm.sh/resource-policy: keep}", true, true},
		"another release's object":  {kube.Services, fmt.Sprintf(owned, "ran"), true, true},
		"the release's own object":  {kube.Services, fmt.Sprintf(owned, "core"), false, false},
		"made by hand":              {kube.ConfigMaps, "", false, true},
		"a hook":                    {kube.Jobs, "annotations: {helm.sh/hook: pre-install}", false, false},
		"a service account's token": {kube.Secrets, "annotations: {kubernetes.io/service-account.name: default}", false, false},
		"owned by another object":   {kube.Pods, "ownerReferences: [{name: amf}]", false, false},
		"being deleted":             {kube.Secrets, `deletionTimestamp: "2026-01-02T03:04:05Z", labels: {owner: helm}`, false, false},
		"a StatefulSet's claim": {
			kube.Claims, `managedFields: [{manager: kube-controller-manager, fieldsV1: {"f:spec": {"f:accessModes": {}}}}]`, false, false,
		},
	} {
		ref, object := kube.Ref{Resource: c.resource, Name: "x"}, parseObject(t, c.metadata)
		owner := apply.Owner{Name: "core", Namespace: "5g"}
		require.Equal(t, c.blocksUninstall, objectBlocker(ref, object, owner, "") != "", "%s, for an uninstall", name)
		require.Equal(t, c.blocks, objectBlocker(ref, object, owner, "edge1/5g") != "", "%s, for a stack", name)
	}
}

func TestNamespaceStaysUnlessItWasCreatedForWhoeverAsks(t *testing.T) {
	for want, n := range map[string]*Namespace{
		"the credentials may not read it": {forbidden: true},
		"kdumgr did not create it":        {Live: parseObject(t, "")},
		"the stack did not create it":     {Live: parseObject(t, `annotations: {kdumgr/created: "true"}`)},
	} {
		blocker, err := n.DeletionBlocker(t.Context(), apply.Owner{}, "edge1/5g")
		require.NoError(t, err)
		require.Equal(t, want, blocker)
	}
}

func TestNewNamespaceIsHelmsOrTheChartsOwn(t *testing.T) {
	n := &Namespace{Ref: kube.Ref{Resource: kube.Namespaces, Name: "5g"}}
	object := n.NewObject(Spec{Labels: map[string]string{"mesh": "on"}})
	require.Equal(t, map[string]string{"name": "5g", "mesh": "on"}, object.GetLabels())
	require.Equal(t, map[string]string{"kdumgr/created": "true"}, object.GetAnnotations())

	object = n.NewObject(Spec{FromChart: parseObject(t, "labels: {tier: core}"), Stack: "edge1/5g"})
	require.Equal(t, map[string]string{"tier": "core"}, object.GetLabels())
	require.Equal(t, map[string]string{"kdumgr/created": "edge1/5g"}, object.GetAnnotations())
}

func TestUnreadableNamespaceIsAssumedToExist(t *testing.T) {
	require.NoError(t, (&Namespace{forbidden: true}).CheckUsable(false))
	require.NoError(t, (&Namespace{}).CheckUsable(true))
	require.True(t, kdu.Is((&Namespace{}).CheckUsable(false), kdu.NamespaceNotFound))
	terminating := &Namespace{Live: parseObject(t, `deletionTimestamp: "2026-01-02T03:04:05Z"`)}
	require.True(t, kdu.Is(terminating.CheckUsable(true), kdu.ObjectRefused))
}
