package apply

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

func ownedBy(name, namespace string) string {
	return "metadata: {annotations: {meta.helm.sh/release-name: " + name + ", meta.helm.sh/release-namespace: " + namespace + "}}\n"
}

func TestMarkAddsHelmsOwnershipMetadataToACopy(t *testing.T) {
	const text = configMap + `metadata: {name: web, labels: {app: web, app.kubernetes.io/managed-by: Tiller}, annotations: null}`
	object := parseObject(t, text)
	marked := testOwner.WithOwnership(object)
	require.Equal(t, map[string]string{"app": "web", "app.kubernetes.io/managed-by": "Helm"}, marked.GetLabels())
	require.Equal(t, map[string]string{"meta.helm.sh/release-name": "core", "meta.helm.sh/release-namespace": "edge"},
		marked.GetAnnotations())
	require.True(t, testOwner.Owns(marked))
	require.Equal(t, parseObject(t, text), object)
}

func TestOwnershipCheck(t *testing.T) {
	for _, c := range []struct {
		name, live string
		adoptable  bool
		wantError  string
	}{
		{name: "absent"},
		{name: "owned", live: ownedBy("core", "edge")},
		{name: "no owner", live: "metadata: {}", wantError: "no Helm release"},
		{name: "no owner, but in the deployed revision", live: "metadata: {}", adoptable: true},
		{name: "another release", live: ownedBy("ran", "edge"), adoptable: true, wantError: `"ran" in namespace "edge"`},
		{name: "same name in another namespace", live: ownedBy("core", "lab"), wantError: `"core" in namespace "lab"`},
	} {
		t.Run(c.name, func(t *testing.T) {
			item := newItem(t, configMap, c.live)
			item.Reclaimable = c.adoptable
			require.NoError(t, (&Applier{Owner: testOwner, TakeOwnership: true}).CheckOwnership(item))

			err := (&Applier{Owner: testOwner}).CheckOwnership(item)
			if c.wantError == "" {
				require.NoError(t, err)
				return
			}
			require.True(t, kdu.Is(err, kdu.ObjectNotOwned), "%v", err)
			require.ErrorContains(t, err, "ConfigMap edge/web")
			require.ErrorContains(t, err, c.wantError)
			require.ErrorContains(t, err, "take_ownership")
		})
	}
}

func TestOwnershipErrorNamesEveryObject(t *testing.T) {
	err := testOwner.CheckOwnership(newItem(t, configMap, "metadata: {}"), newItem(t, pod, ""), newItem(t, service, "metadata: {}"))
	require.ErrorContains(t, err, "ConfigMap edge/web")
	require.ErrorContains(t, err, "Service edge/web")
	require.NotContains(t, err.Error(), "Pod")
}
