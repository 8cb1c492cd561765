package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func TestCRDsAreUpgradedOnlyOnRequest(t *testing.T) {
	s := newSite(t)
	const slice, name = "Slice.cases.example.com", "slices.cases.example.com"
	s.install(s.caseChart("crd-upgrade/v1"))
	require.Empty(t, s.upgrade().GetOperation().GetWarnings())
	second := chart(s.caseChart("crd-upgrade/v2"))
	require.Contains(t, s.upgrade(second).GetOperation().GetWarnings()[0], "CRD "+name+" differs")
	require.Equal(t, "<nil>", s.field(slice, "embb", "spec", "dnn"))
	planned := s.upgrade(upgradeCRDs, validateOnly).GetChanges()
	require.Equal(t, []string{"UPDATE CustomResourceDefinition/" + name, "UPDATE Slice/embb"}, summary(planned))
	require.Contains(t, planned[0].GetDiff(), "dnn")

	require.Empty(t, s.upgrade(upgradeCRDs).GetOperation().GetWarnings())
	require.Equal(t, "internet", s.field(slice, "embb", "spec", "dnn"))

	definition, object := s.caseFile("crd-upgrade/v2/crds/slice.yaml"), s.caseFile("crd-upgrade/v2/templates/slice.yaml")
	atV2 := func(definition string) arg {
		return chart(s.pack(files{"crds/slice.yaml": definition, "templates/slice.yaml": strings.Replace(object, "/v1", "/v2", 1)}))
	}
	before := s.history()
	s.refused(errOf(s.tryUpgrade(atV2(strings.Replace(definition, "name: v1", "name: v2", 1)), upgradeCRDs)), codes.FailedPrecondition, kdu.ObjectRefused, name, "stored version v1")
	require.Equal(t, before, s.history())
	_, version, _ := strings.Cut(definition, "versions:\n")
	s.upgrade(atV2(definition+strings.NewReplacer("name: v1", "name: v2", "storage: true", "storage: false").Replace(version)), upgradeCRDs)
	require.Equal(t, "cases.example.com/v2", s.status().GetResources()[0].GetApiVersion())
}

func TestRecreateImmutableSparesData(t *testing.T) {
	s := newSite(t)
	s.install(s.caseChart("immutable-field"))
	uid := s.get("Deployment.apps", "ausf").GetUID()
	broken := strings.Replace(s.caseFile("immutable-field/templates/ausf.yaml"), "name: ausf, image", "name: Not_A_Name, image", 1)
	s.refused(errOf(s.tryUpgrade(chart(s.chartOf(broken)), set("label=auth"), recreateImmutable)), codes.InvalidArgument, kdu.InvalidObject, "Not_A_Name")
	require.Equal(t, uid, s.get("Deployment.apps", "ausf").GetUID())
	require.Contains(t, s.upgrade(set("label=auth"), recreateImmutable).GetOperation().GetWarnings()[0], "deleted and created again")
	require.Equal(t, "map[nf:auth]", s.field("Deployment.apps", "ausf", "spec", "selector", "matchLabels"))
	require.True(t, s.status().GetReady())

	data := s.named("data")
	data.install(s.chartOf(`{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: {accessModes: [{{ .Values.mode }}], resources: {requests: {storage: 1Gi}}}}`),
		set("mode=ReadWriteOnce"), skipWait)
	uid = s.get("PersistentVolumeClaim", "data").GetUID()
	s.refused(errOf(data.tryUpgrade(set("mode=ReadWriteMany"), recreateImmutable)), codes.FailedPrecondition, kdu.ImmutableField, "would lose data")
	require.Equal(t, uid, s.get("PersistentVolumeClaim", "data").GetUID())
}

func TestTakeOwnership(t *testing.T) {
	s := newSite(t)
	take := func(r *kdumgrv1.UpgradeRequest) { r.Options.TakeOwnership = true }
	s.create(`{apiVersion: v1, kind: ConfigMap, metadata: {name: config}, data: {value: old, other: kept}}`)
	archive := s.chartOf(breakable)
	s.refused(errOf(s.tryInstall(archive)), codes.FailedPrecondition, kdu.ObjectNotOwned, "take_ownership")
	s.refused(errOf(s.tryInstall(archive, take, set("broken=true"))), codes.InvalidArgument, kdu.InvalidObject, "left in place: ConfigMap")
	s.install(archive, take, set("value=one"))
	s.named("second").install(archive, take, set("value=two"))
	s.uninstall()
	require.Equal(t, map[string]string{"value": "two", "other": "kept"}, s.config("config"))
	s.named("second").uninstall()
	require.Nil(t, s.get("ConfigMap", "config"))
}

func (s *site) tryRemove(req *kdumgrv1.UninstallRequest) (*kdumgrv1.UninstallResponse, error) {
	req.ClusterId, req.Namespace, req.Name = s.cluster, s.namespace, s.name
	return s.server.Uninstall(s.ctx, req)
}

func TestKeptHistoryIsRolledBackOrInstalledOver(t *testing.T) {
	s := newSite(t)
	ifAbsent := func(r *kdumgrv1.UpgradeRequest) { r.InstallIfAbsent = true }
	archive := s.chartOf(breakable)
	s.refused(errOf(s.tryUpgrade(ifAbsent)), codes.InvalidArgument, kdu.InvalidArgument, "chart: is required")
	s.refused(errOf(s.tryUpgrade(ifAbsent, chart(archive), set("broken=true"))), codes.InvalidArgument, kdu.InvalidObject, "The install was undone")
	require.Equal(t, "Install complete", s.upgrade(ifAbsent, chart(archive), set("value=one")).GetInstance().GetDescription())
	require.Equal(t, "Upgrade complete", s.upgrade(ifAbsent, chart(archive), set("value=two")).GetInstance().GetDescription())

	keep := func() {
		t.Helper()
		require.NoError(t, errOf(s.tryRemove(&kdumgrv1.UninstallRequest{KeepHistory: true})))
		require.Nil(t, s.get("ConfigMap", "config"))
	}
	next := s.watch()
	keep()
	require.Equal(t, kdumgrv1.InstanceState_INSTANCE_STATE_UNINSTALLED, next(nil).GetStatus().GetInstance().GetState())
	keep()
	require.Equal(t, "1 superseded, 2 uninstalled", s.history())
	require.Equal(t, kdumgrv1.InstanceState_INSTANCE_STATE_UNINSTALLED, s.instances()[0].GetState())
	require.Contains(t, s.helm3().run("status"), "STATUS: uninstalled")
	s.rollback(0)
	require.Equal(t, "two", s.config("config")["value"])
	keep()
	require.EqualValues(t, 4, s.upgrade(ifAbsent, chart(archive)).GetInstance().GetRevision())
	require.Empty(t, s.config("config")["value"])
	s.uninstall()
	require.Empty(t, s.history())
	require.Empty(t, s.instances())
}

func TestOnlyAnUnusedNamespaceOfOursIsDeleted(t *testing.T) {
	s := newSite(t)
	stays := func(s *site, why string) {
		t.Helper()
		resp, err := s.tryRemove(&kdumgrv1.UninstallRequest{DeleteNamespace: true})
		require.NoError(t, err)
		require.Contains(t, fmt.Sprint(resp.GetOperation().GetWarnings()), why)
		require.Nil(t, s.get("Namespace", s.namespace).GetDeletionTimestamp())
	}
	theirs := s.in(s.namespace + "-theirs")
	theirs.create()
	theirs.install(s.chartOf(configMap))
	stays(theirs, "kdumgr did not create it")

	s.install(s.pack(nil))
	s.named("other").helm3().install(s.pack(nil))
	stays(s, `the release "other" is in it`)
	theirs.install(s.chartOf(`{apiVersion: v1, kind: ConfigMap, metadata: {name: guest, namespace: ` + s.namespace + `}}`))
	stays(s.named("other"), "ConfigMap guest in it belongs to")
	theirs.uninstall()
	s.install(s.pack(files{"crds/widget.yaml": crd(s.group()), "templates/keys.yaml": "{apiVersion: " + s.group() + "/v1, kind: Widget, metadata: {name: keys, annotations: {helm.sh/resource-policy: keep}}}"}))
	stays(s, "Widget keys in it has the annotation")
	s.delete("Widget."+s.group(), "keys")

	s.install(s.chartOf(deployment))
	s.refused(errOf(s.tryRemove(&kdumgrv1.UninstallRequest{DeleteNamespace: true, KeepHistory: true})), codes.InvalidArgument, kdu.InvalidArgument, "keep_history")
	require.NoError(t, errOf(s.tryRemove(&kdumgrv1.UninstallRequest{DeleteNamespace: true})))
	require.Nil(t, s.get("Namespace", s.namespace))
}
