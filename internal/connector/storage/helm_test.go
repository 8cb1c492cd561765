package storage

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"encoding/json"
	"io"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"helm.sh/helm/v3/pkg/chart"
	"helm.sh/helm/v3/pkg/release"
	helmtime "helm.sh/helm/v3/pkg/time"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/connector/kubetest"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// helmSecret encodes a release as Helm's Secret driver does. That driver's package is not imported because it links SQL drivers.
func helmSecret(t *testing.T, number int, status release.Status, helmRelease any) *kube.Object {
	t.Helper()
	var zipped bytes.Buffer
	writer, err := gzip.NewWriterLevel(&zipped, gzip.BestCompression)
	require.NoError(t, err)
	require.NoError(t, json.NewEncoder(writer).Encode(helmRelease))
	require.NoError(t, writer.Close())

	data := base64.StdEncoding.EncodeToString(base64.StdEncoding.AppendEncode(nil, zipped.Bytes()))
	secret := &kube.Object{Object: map[string]any{
		"apiVersion": "v1", "kind": "Secret", "type": "helm.sh/release.v1", "data": map[string]any{"release": data},
	}}
	secret.SetNamespace("edge")
	secret.SetName(secretName(number))
	secret.SetLabels(map[string]string{"owner": "helm", "name": "core", "version": strconv.Itoa(number), "status": status.String()})
	return secret
}

func secretName(number int) string { return "sh.helm.release.v1.core.v" + strconv.Itoa(number) }

// helmJSON decodes a release Secret as Helm's driver does. It also requires a single gzip member, as zlib's readers do.
func helmJSON(t *testing.T, secret *kube.Object) []byte {
	t.Helper()
	data, _, _ := unstructured.NestedString(secret.Object, "data", "release")
	encoded, err := base64.StdEncoding.DecodeString(data)
	require.NoError(t, err)
	zipped, err := base64.StdEncoding.DecodeString(string(encoded))
	require.NoError(t, err)
	source := bytes.NewReader(zipped)
	reader, err := gzip.NewReader(source)
	require.NoError(t, err)
	reader.Multistream(false)
	text, err := io.ReadAll(reader)
	require.NoError(t, err)
	require.Zero(t, source.Len())
	return text
}

func marshalJSON(t *testing.T, value any) []byte {
	t.Helper()
	text, err := json.Marshal(value)
	require.NoError(t, err)
	return text
}

func exampleRelease() *release.Release {
	deployed := helmtime.Unix(1_700_000_000, 0).UTC()
	return &release.Release{
		Name: "core", Namespace: "edge", Version: 1,
		Info: &release.Info{
			FirstDeployed: deployed, LastDeployed: deployed, Status: release.StatusDeployed, Description: "done", Notes: "<ü>",
		},
		Chart: &chart.Chart{
			Metadata:  &chart.Metadata{Name: "nf", Version: "1.2.3", AppVersion: "4"},
			Templates: []*chart.File{{Name: "templates/a.yaml", Data: []byte("kind: {{ .Values.kind }}")}},
		},
		Config:   map[string]any{"kind": "Pod"},
		Manifest: "---\n# Source: nf/templates/a.yaml\nkind: \"Pod\"\n",
		Hooks: []*release.Hook{{Name: "migrate", Kind: "Job", Manifest: "kind: Job",
			Events: []release.HookEvent{release.HookPreUpgrade}}},
	}
}

func readHistory(t *testing.T, server *kubetest.Server) *History {
	t.Helper()
	history, err := Read(t.Context(), server.Client(t), "edge", "core")
	require.NoError(t, err)
	return history
}

func TestReadsPlainJSON(t *testing.T) {
	want, server := exampleRelease(), kubetest.NewServer(t)
	secret := helmSecret(t, 1, release.StatusDeployed, want)
	secret.Object["data"] = map[string]any{
		"release": base64.StdEncoding.EncodeToString(base64.StdEncoding.AppendEncode(nil, marshalJSON(t, want))),
	}
	server.Set(secret)

	content, err := readHistory(t, server).Deployed().Content()
	require.NoError(t, err)
	require.Equal(t, want.Manifest, content.Manifest)
}

func TestReadsWhatHelmWrote(t *testing.T) {
	want, server := exampleRelease(), kubetest.NewServer(t)
	server.Set(helmSecret(t, 1, release.StatusDeployed, want))

	revision := readHistory(t, server).Deployed()
	content, err := revision.Content()
	require.NoError(t, err)
	require.Equal(t, *want.Info, content.Info)
	require.Equal(t, want.Manifest, content.Manifest)
	require.Equal(t, want.Hooks, content.Hooks)
	require.JSONEq(t, `{"kind": "Pod"}`, string(content.Values))
	require.Equal(t, ChartInfo{Name: "nf", Version: "1.2.3", AppVersion: "4"}, content.ChartInfo())
	require.Empty(t, revision.OperationID())
}

func TestWritesWhatHelmWould(t *testing.T) {
	full, bare := exampleRelease(), exampleRelease()
	bare.Config, bare.Hooks = nil, nil
	for _, want := range []*release.Release{full, bare} {
		server := kubetest.NewServer(t)
		history := readHistory(t, server)
		content := Content{Info: *want.Info, Manifest: want.Manifest, Hooks: want.Hooks, Chart: marshalJSON(t, want.Chart)}
		if want.Config != nil {
			content.Values = marshalJSON(t, want.Config)
		}
		revision := history.NewRevision("op-1", content)
		require.NoError(t, revision.Encode())
		require.NoError(t, history.Create(t.Context(), revision))

		secret := server.Get(secretName(1))
		require.Equal(t, "helm.sh/release.v1", secret.Object["type"])
		require.Subset(t, secret.GetLabels(), map[string]string{"owner": "helm", "name": "core", "version": "1", "status": "deployed"})
		var got release.Release
		require.NoError(t, json.Unmarshal(helmJSON(t, secret), &got))
		require.True(t, got.Info.LastDeployed.After(want.Info.LastDeployed))
		want.Info.FirstDeployed, want.Info.LastDeployed = got.Info.LastDeployed, got.Info.LastDeployed
		require.JSONEq(t, string(marshalJSON(t, want)), string(helmJSON(t, secret)))
		require.Equal(t, kdu.OperationID("op-1"), readHistory(t, server).Newest().OperationID())
	}
}

func TestUpdateKeepsUnknownFieldsAndExactNumbers(t *testing.T) {
	server := kubetest.NewServer(t)
	server.Set(helmSecret(t, 1, release.StatusDeployed, json.RawMessage(`{"name": "core", "apply_method": "ssa",
		"info": {"status": "deployed", "description": "done", "future": 1}, "config": {"imsi": 9007199254740993}}`)))
	history := readHistory(t, server)
	require.NoError(t, history.Update(t.Context(), history.Newest(), release.StatusSuperseded, ""))

	secret := server.Get(secretName(1))
	require.Equal(t, "superseded", secret.GetLabels()["status"])
	for _, want := range []string{
		`"apply_method":"ssa"`, `"future":1`, `"status":"superseded"`, `"description":"done"`, `9007199254740993`,
	} {
		require.Contains(t, string(helmJSON(t, secret)), want)
	}
}

func TestUnreadableSecretIsReportedAsCorrupt(t *testing.T) {
	notGzip := helmSecret(t, 1, release.StatusDeployed, nil)
	notGzip.Object["data"] = map[string]any{"release": "WW05bmRYTT0="}
	for _, secret := range []*kube.Object{
		notGzip,
		helmSecret(t, 1, release.StatusDeployed, json.RawMessage(`{}`)),
		helmSecret(t, 1, release.StatusDeployed, json.RawMessage(`{"info": {"status": "deployed"}, "manifest": 1}`)),
		helmSecret(t, 1, release.StatusDeployed, json.RawMessage(`{"info": {"status": "deployed"}, "hooks": [null]}`)),
	} {
		_, err := FromList(nil, "edge", "core", kube.List{Objects: []*kube.Object{secret}}).Newest().Content()
		require.True(t, kdu.Is(err, kdu.ReleaseCorrupt), "%v", err)
		require.ErrorContains(t, err, "edge/"+secretName(1))
	}
}

func TestSizeLimitAppliesAfterCompression(t *testing.T) {
	encode := func(manifest string) error {
		content := Content{Info: release.Info{Status: release.StatusPendingInstall}, Manifest: manifest}
		return FromList(nil, "edge", "core", kube.List{}).NewRevision("op-1", content).Encode()
	}
	require.NoError(t, encode(strings.Repeat("kind: Pod\n", 200_000)))

	noise := make([]byte, 800<<10)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	err := encode(base64.StdEncoding.EncodeToString(noise))
	require.True(t, kdu.Is(err, kdu.ReleaseTooLarge), "%v", err)
}
