package release

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"encoding/json"
	"errors"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	helmrelease "helm.sh/helm/v3/pkg/release"

	"github.com/kdumgr/kdumgr/internal/connector/chart/values"
	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/connector/storage"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

const loginManifest = `{apiVersion: v1, kind: Secret, metadata: {name: login}, stringData: {password: from-the-manifest}}`

// stateWith returns a release whose revisions are encoded as Helm's Secret driver does it. It has no cluster.
func stateWith(t *testing.T, revisions ...*helmrelease.Release) *State {
	t.Helper()
	var list kube.List
	for i, revision := range revisions {
		text, err := json.Marshal(revision)
		require.NoError(t, err)
		var zipped bytes.Buffer
		writer := gzip.NewWriter(&zipped)
		_, err = writer.Write(text)
		require.NoError(t, errors.Join(err, writer.Close()))
		data := base64.StdEncoding.EncodeToString([]byte(base64.StdEncoding.EncodeToString(zipped.Bytes())))
		secret := &kube.Object{Object: map[string]any{"data": map[string]any{"release": data}}}
		secret.SetLabels(map[string]string{"version": strconv.Itoa(i + 1), "status": revision.Info.Status.String()})
		list.Objects = append(list.Objects, secret)
	}
	s := Cluster{Cache: NewCache()}.NewState(kdu.Target{Cluster: "edge1", Namespace: "5g", Name: "core"})
	s.Storage = storage.FromList(nil, "5g", "core", list)
	return s
}

func revisionIn(status helmrelease.Status) *helmrelease.Release {
	return &helmrelease.Release{Info: &helmrelease.Info{Status: status}}
}

func TestEachHelmStatusHasAnInstanceState(t *testing.T) {
	for status, state := range map[helmrelease.Status]kdumgrv1.InstanceState{
		helmrelease.StatusDeployed:        kdumgrv1.InstanceState_INSTANCE_STATE_DEPLOYED,
		helmrelease.StatusPendingRollback: kdumgrv1.InstanceState_INSTANCE_STATE_PENDING_ROLLBACK,
		helmrelease.StatusUninstalling:    kdumgrv1.InstanceState_INSTANCE_STATE_UNINSTALLING,
		"from-a-later-helm":               kdumgrv1.InstanceState_INSTANCE_STATE_UNKNOWN,
	} {
		require.Equal(t, state, instanceState(status))
	}
}

func TestRevisionZeroIsTheDeployedOneOrElseTheNewest(t *testing.T) {
	numberOfZero := func(first helmrelease.Status) int32 {
		id, err := stateWith(t, revisionIn(first), revisionIn(helmrelease.StatusFailed)).History().Revision(0)
		require.NoError(t, err)
		return id.Number
	}
	require.EqualValues(t, 1, numberOfZero(helmrelease.StatusDeployed))
	require.EqualValues(t, 2, numberOfZero(helmrelease.StatusFailed))

	_, err := stateWith(t, revisionIn(helmrelease.StatusDeployed)).History().Revision(2)
	require.True(t, kdu.Is(err, kdu.RevisionNotFound), err)
}

func TestReleaseWithOnlyItsHistoryExistsAndIsNotInstalled(t *testing.T) {
	history := stateWith(t, revisionIn(helmrelease.StatusUninstalled)).History()
	require.True(t, history.Exists())
	require.False(t, history.Installed())
	require.False(t, stateWith(t).History().Installed())
	require.True(t, stateWith(t, revisionIn(helmrelease.StatusFailed)).History().Installed())
}

func TestDescriptionAndErrorsAreMaskedWithTheRevisionsSecrets(t *testing.T) {
	revision := revisionIn(helmrelease.StatusFailed)
	revision.Manifest = loginManifest
	revision.Hooks = []*helmrelease.Hook{{Manifest: strings.ReplaceAll(loginManifest, "manifest", "hook-secret")}}
	revision.Config = map[string]any{"token": "from-the-values"}
	revision.Info.Description = "from-the-manifest from-the-hook-secret from-the-values"
	s := stateWith(t, revision)
	s.KnownSensitiveKeys = values.Keys{"token"}
	history := s.History()

	require.Equal(t, revision.Info.Description, history.Describe(history.Newest(), true).GetDescription())
	require.Equal(t, "__MASKED__ __MASKED__ __MASKED__", history.Describe(history.Newest(), false).GetDescription())

	failure := kdu.Errorf(kdu.ObjectFailed, "bad password from-the-manifest")
	failure.Diagnosis = []*kdumgrv1.Resource{{Message: "from-the-values"}}
	masked := s.MaskError(failure)
	require.Equal(t, "bad password __MASKED__", masked.Message)
	require.Equal(t, "__MASKED__", masked.Diagnosis[0].GetMessage())
}

func TestValuesAreMaskedByKeyAndByContent(t *testing.T) {
	revision := revisionIn(helmrelease.StatusDeployed)
	revision.Manifest = loginManifest
	revision.Config = map[string]any{"pin": 7, "url": "db://u:from-the-manifest@db", "replicas": 2}
	s := stateWith(t, revision)
	s.KnownSensitiveKeys = values.Keys{"pin"}

	text, err := s.History().Values(t.Context(), s.History().Newest(), nil, &kdumgrv1.GetValuesRequest{})
	require.NoError(t, err)
	require.JSONEq(t, `{"pin": "__MASKED__", "url": "db://u:__MASKED__@db", "replicas": 2}`, text)
}
