package lifecycle

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
)

func TestCRDsAreUpgradedOnlyOnRequest(t *testing.T) {
	f := NewFixture(t)
	const slice, name = "Slice.cases.example.com", "slices.cases.example.com"
	f.Install(f.CaseChart("crd-upgrade/v1"))
	require.Empty(t, f.Upgrade().GetOperation().GetWarnings())
	second := Chart(f.CaseChart("crd-upgrade/v2"))
	require.Contains(t, f.Upgrade(second).GetOperation().GetWarnings()[0], "CRD "+name+" differs")
	require.Equal(t, "<nil>", f.Field(slice, "embb", "spec", "dnn"))
	planned := f.Upgrade(upgradeCRDs, ValidateOnly).GetChanges()
	require.Equal(t, []string{"UPDATE CustomResourceDefinition/" + name, "UPDATE Slice/embb"}, SummarizeChanges(planned))
	require.Contains(t, planned[0].GetDiff(), "dnn")

	require.Empty(t, f.Upgrade(upgradeCRDs).GetOperation().GetWarnings())
	require.Equal(t, "internet", f.Field(slice, "embb", "spec", "dnn"))

	definition, object := f.CaseFile("crd-upgrade/v2/crds/slice.yaml"), f.CaseFile("crd-upgrade/v2/templates/slice.yaml")
	atV2 := func(definition string) Option {
		return Chart(f.Pack(Files{"crds/slice.yaml": definition, "templates/slice.yaml": strings.Replace(object, "/v1", "/v2", 1)}))
	}
	before := f.History()
	f.RequireError(ErrOf(f.TryUpgrade(atV2(strings.Replace(definition, "name: v1", "name: v2", 1)), upgradeCRDs)),
		codes.FailedPrecondition, kdu.ObjectRefused, name, "stored version v1")
	require.Equal(t, before, f.History())
	_, version, _ := strings.Cut(definition, "versions:\n")
	f.Upgrade(atV2(definition+strings.NewReplacer("name: v1", "name: v2", "storage: true", "storage: false").Replace(version)), upgradeCRDs)
	require.Equal(t, "cases.example.com/v2", f.Status().GetResources()[0].GetApiVersion())
}

func TestRecreateImmutableSparesData(t *testing.T) {
	f := NewFixture(t)
	f.Install(f.CaseChart("immutable-field"))
	uid := f.Get("Deployment.apps", "ausf").GetUID()
	broken := strings.Replace(f.CaseFile("immutable-field/templates/ausf.yaml"), "name: ausf, image", "name: Not_A_Name, image", 1)
	f.RequireError(ErrOf(f.TryUpgrade(Chart(f.ChartOf(broken)), Set("label=auth"), recreateImmutable)),
		codes.InvalidArgument, kdu.InvalidObject, "Not_A_Name")
	require.Equal(t, uid, f.Get("Deployment.apps", "ausf").GetUID())
	require.Contains(t, f.Upgrade(Set("label=auth"), recreateImmutable).GetOperation().GetWarnings()[0], "deleted and created again")
	require.Equal(t, "map[nf:auth]", f.Field("Deployment.apps", "ausf", "spec", "selector", "matchLabels"))
	require.True(t, f.Status().GetReady())

	data := f.Named("data")
	data.Install(f.ChartOf(`{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, `+
		`spec: {accessModes: [{{ .Values.mode }}], resources: {requests: {storage: 1Gi}}}}`),
		Set("mode=ReadWriteOnce"), SkipWait)
	uid = f.Get("PersistentVolumeClaim", "data").GetUID()
	f.RequireError(ErrOf(data.TryUpgrade(Set("mode=ReadWriteMany"), recreateImmutable)),
		codes.FailedPrecondition, kdu.ImmutableField, "would lose data")
	require.Equal(t, uid, f.Get("PersistentVolumeClaim", "data").GetUID())
}

func TestTakeOwnership(t *testing.T) {
	f := NewFixture(t)
	take := func(r *kdumgrv1.UpgradeRequest) { r.Options.TakeOwnership = true }
	f.Create(`{apiVersion: v1, kind: ConfigMap, metadata: {name: config}, data: {value: old, other: kept}}`)
	archive := f.ChartOf(Breakable)
	f.RequireError(ErrOf(f.TryInstall(archive)), codes.FailedPrecondition, kdu.ObjectNotOwned, "take_ownership")
	f.RequireError(ErrOf(f.TryInstall(archive, take, Set("broken=true"))),
		codes.InvalidArgument, kdu.InvalidObject, "left in place: ConfigMap")
	f.Install(archive, take, Set("value=one"))
	f.Named("second").Install(archive, take, Set("value=two"))
	f.Uninstall()
	require.Equal(t, map[string]string{"value": "two", "other": "kept"}, f.ConfigMap("config"))
	f.Named("second").Uninstall()
	require.Nil(t, f.Get("ConfigMap", "config"))
}

func tryUninstallWith(f *Fixture, req *kdumgrv1.UninstallRequest) (*kdumgrv1.UninstallResponse, error) {
	req.ClusterId, req.Namespace, req.Name = f.ClusterID, f.Namespace, f.Release
	return f.Server.Uninstall(f.Ctx, req)
}

func TestKeptHistoryIsRolledBackOrInstalledOver(t *testing.T) {
	f := NewFixture(t)
	ifAbsent := func(r *kdumgrv1.UpgradeRequest) { r.InstallIfAbsent = true }
	archive := f.ChartOf(Breakable)
	f.RequireError(ErrOf(f.TryUpgrade(ifAbsent)), codes.InvalidArgument, kdu.InvalidArgument, "chart: is required")
	f.RequireError(ErrOf(f.TryUpgrade(ifAbsent, Chart(archive), Set("broken=true"))),
		codes.InvalidArgument, kdu.InvalidObject, "The install was undone")
	require.Equal(t, "Install complete", f.Upgrade(ifAbsent, Chart(archive), Set("value=one")).GetInstance().GetDescription())
	require.Equal(t, "Upgrade complete", f.Upgrade(ifAbsent, Chart(archive), Set("value=two")).GetInstance().GetDescription())

	keep := func() {
		t.Helper()
		require.NoError(t, ErrOf(tryUninstallWith(f, &kdumgrv1.UninstallRequest{KeepHistory: true})))
		require.Nil(t, f.Get("ConfigMap", "config"))
	}
	next := f.Watch()
	keep()
	require.Equal(t, kdumgrv1.InstanceState_INSTANCE_STATE_UNINSTALLED, next(nil).GetStatus().GetInstance().GetState())
	keep()
	require.Equal(t, "1 superseded, 2 uninstalled", f.History())
	require.Equal(t, kdumgrv1.InstanceState_INSTANCE_STATE_UNINSTALLED, f.Instances()[0].GetState())
	require.Contains(t, f.Helm3().Run("status"), "STATUS: uninstalled")
	f.Rollback(0)
	require.Equal(t, "two", f.ConfigMap("config")["value"])
	keep()
	require.EqualValues(t, 4, f.Upgrade(ifAbsent, Chart(archive)).GetInstance().GetRevision())
	require.Empty(t, f.ConfigMap("config")["value"])
	f.Uninstall()
	require.Empty(t, f.History())
	require.Empty(t, f.Instances())
}

func TestOnlyAnUnusedNamespaceOfOursIsDeleted(t *testing.T) {
	f := NewFixture(t)
	stays := func(f *Fixture, why string) {
		t.Helper()
		resp, err := tryUninstallWith(f, &kdumgrv1.UninstallRequest{DeleteNamespace: true})
		require.NoError(t, err)
		require.Contains(t, fmt.Sprint(resp.GetOperation().GetWarnings()), why)
		require.Nil(t, f.Get("Namespace", f.Namespace).GetDeletionTimestamp())
	}
	theirs := f.InNamespace(f.Namespace + "-theirs")
	theirs.Create()
	theirs.Install(f.ChartOf(ConfigMap))
	stays(theirs, "kdumgr did not create it")

	f.Install(f.Pack(nil))
	f.Named("other").Helm3().Install(f.Pack(nil))
	stays(f, `the release "other" is in it`)
	theirs.Install(f.ChartOf(`{apiVersion: v1, kind: ConfigMap, metadata: {name: guest, namespace: ` + f.Namespace + `}}`))
	stays(f.Named("other"), "ConfigMap guest in it belongs to")
	theirs.Uninstall()
	f.Install(f.Pack(Files{"crds/widget.yaml": CRD(f.APIGroup()), "templates/keys.yaml": "{apiVersion: " + f.APIGroup() +
		"/v1, kind: Widget, metadata: {name: keys, annotations: {helm.sh/resource-policy: keep}}}"}))
	stays(f, "Widget keys in it has the annotation")
	f.Delete("Widget."+f.APIGroup(), "keys")

	f.Install(f.ChartOf(Deployment))
	f.RequireError(ErrOf(tryUninstallWith(f, &kdumgrv1.UninstallRequest{DeleteNamespace: true, KeepHistory: true})),
		codes.InvalidArgument, kdu.InvalidArgument, "keep_history")
	require.NoError(t, ErrOf(tryUninstallWith(f, &kdumgrv1.UninstallRequest{DeleteNamespace: true})))
	require.Nil(t, f.Get("Namespace", f.Namespace))
}
