package archive

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/kdumgr/kdumgr/internal/connector/local"

	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/connector/chart/worker"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

var defaultEnv = worker.Env{Limits: kdu.DefaultLimits()}

const amfChartYAML = "apiVersion: v2\nname: amf\nversion: 1.0.0\n"

func toFiles(texts map[string]string) Files {
	files := Files{}
	for name, text := range texts {
		files[name] = []byte(text)
	}
	return files
}

func mustPack(t *testing.T, texts map[string]string) *kdu.Blob {
	t.Helper()
	packed, err := Pack.Run(defaultEnv, toFiles(texts))
	require.NoError(t, err)
	return kdu.BlobOf(packed)
}

func mustUnpack(t *testing.T, packed *kdu.Blob) Files {
	t.Helper()
	files, err := unpack(packed, defaultEnv.Limits)
	require.NoError(t, err)
	return files
}

func requireReason(t *testing.T, want kdu.Reason, err error) {
	t.Helper()
	require.Error(t, err)
	require.Equal(t, want, kdu.AsError(err).Reason, err.Error())
}

func TestSameFilesGiveTheSameArchive(t *testing.T) {
	texts := map[string]string{"Chart.yaml": amfChartYAML, "values.yaml": "a: 1", "templates/a.yaml": "a", "templates/b/c.yaml": "c"}
	first := mustPack(t, texts)
	for range 5 {
		require.Equal(t, first.Digest, mustPack(t, texts).Digest)
	}
	require.Equal(t, toFiles(texts), mustUnpack(t, first))
}

func TestPackLeavesOutWhatHelmignoreNames(t *testing.T) {
	packed := mustPack(t, map[string]string{
		"Chart.yaml": amfChartYAML, ".helmignore": "*.bak\nci/\n", "templates/a.yaml": "a",
		"templates/a.yaml.bak": "old", "ci/deep/values.yaml": "ci", "templates/.a.yaml.swp": "ignored by default",
	})
	require.Equal(t, []string{".helmignore", "Chart.yaml", "templates/a.yaml"}, slices.Sorted(maps.Keys(mustUnpack(t, packed))))
}

func TestPackRefusesADirectoryThatIsNotAChart(t *testing.T) {
	for name, texts := range map[string]map[string]string{
		"no Chart.yaml":       {"values.yaml": "a: 1"},
		"invalid .helmignore": {"Chart.yaml": amfChartYAML, ".helmignore": "**/x"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := Pack.Run(defaultEnv, toFiles(texts))
			requireReason(t, kdu.InvalidChart, err)
		})
	}
}

func TestPackEnforcesTheArchiveLimit(t *testing.T) {
	env := defaultEnv
	env.Limits.Archive.Max = 20
	_, err := Pack.Run(env, toFiles(map[string]string{"Chart.yaml": amfChartYAML}))
	requireReason(t, kdu.LimitExceeded, err)
	require.ErrorContains(t, err, "--max-archive-size")
}

func TestPackLocalConvertsUTF16Templates(t *testing.T) {
	const utf16 = "\xff\xfea\x00:\x00 \x001\x00"
	directory := t.TempDir()
	require.NoError(t, os.Mkdir(filepath.Join(directory, "templates"), 0o700))
	for name, text := range map[string]string{"Chart.yaml": amfChartYAML, "templates/a.yaml": utf16, "blob.bin": utf16} {
		require.NoError(t, os.WriteFile(filepath.Join(directory, name), []byte(text), 0o600))
	}
	onDisk, err := local.LoadChart(directory)
	require.NoError(t, err)
	packed, err := onDisk.Pack()
	require.NoError(t, err)
	want := map[string]string{"Chart.yaml": amfChartYAML, "templates/a.yaml": "a: 1", "blob.bin": utf16}
	require.Equal(t, toFiles(want), mustUnpack(t, kdu.BlobOf(packed)))
}

func TestExtractReturnsOnlyTheNestedChart(t *testing.T) {
	const db = "apiVersion: v2\nname: db\nversion: 2.0.0\n"
	parent := mustPack(t, map[string]string{"Chart.yaml": amfChartYAML, "deps/db/Chart.yaml": db, "deps/db2/values.yaml": "a: 1"})

	packed, err := Extract.Run(defaultEnv, ExtractRequest{Archive: parent, Directory: "deps/db"})
	require.NoError(t, err)
	require.Equal(t, toFiles(map[string]string{"Chart.yaml": db}), mustUnpack(t, kdu.BlobOf(packed)))

	_, err = Extract.Run(defaultEnv, ExtractRequest{Archive: parent, Directory: "deps/cache"})
	requireReason(t, kdu.ChartNotFound, err)
}

func TestAddKeepsTheExistingFiles(t *testing.T) {
	parent := mustPack(t, map[string]string{"Chart.yaml": amfChartYAML})
	packed, err := Add.Run(defaultEnv, AddRequest{Archive: parent, Files: Files{"files/a": []byte("a")}})
	require.NoError(t, err)
	require.Equal(t, toFiles(map[string]string{"Chart.yaml": amfChartYAML, "files/a": "a"}), mustUnpack(t, kdu.BlobOf(packed)))
}

func TestPlainManifestsBecomeTemplates(t *testing.T) {
	packed, err := FromText.Run(defaultEnv, map[string]string{
		"amf.yaml": "\uFEFFa: 1\r\n", `net\n2.yaml`: "n2", "templates/smf.yaml": "smf", "crds/slice.yaml": "crd", "./values.yaml": "a: 1",
	})
	require.NoError(t, err)
	files := mustUnpack(t, kdu.BlobOf(packed))
	want := []string{"Chart.yaml", "crds/slice.yaml", "templates/amf.yaml", "templates/net/n2.yaml", "templates/smf.yaml", "values.yaml"}
	require.Equal(t, want, slices.Sorted(maps.Keys(files)))
	require.Equal(t, "a: 1\n", string(files["templates/amf.yaml"]))

	loaded, err := Load(kdu.BlobOf(packed), defaultEnv.Limits)
	require.NoError(t, err)
	require.True(t, IsPlain(loaded))
}

func TestFilesWithAChartYAMLKeepTheirPaths(t *testing.T) {
	texts := map[string]string{"Chart.yaml": amfChartYAML, "config/amf.conf": "conf"}
	packed, err := FromText.Run(defaultEnv, texts)
	require.NoError(t, err)
	require.Equal(t, toFiles(texts), mustUnpack(t, kdu.BlobOf(packed)))

	loaded, err := Load(kdu.BlobOf(packed), defaultEnv.Limits)
	require.NoError(t, err)
	require.False(t, IsPlain(loaded))
}

func TestInvalidPlainFilesAreRefusedByName(t *testing.T) {
	for culprit, texts := range map[string]map[string]string{
		"../a.yaml":        {"../a.yaml": ""},
		"/a.yaml":          {"/a.yaml": ""},
		"amf/Chart.yaml":   {"amf/Chart.yaml": ""},
		"amf/values.yaml":  {"amf/values.yaml": ""},
		"values.yml":       {"values.yml": ""},
		"templates/a.yaml": {"a.yaml": "", "templates/a.yaml": ""},
		"values.yaml":      {"values.yaml": "- a list"},
	} {
		t.Run(strings.ReplaceAll(culprit, "/", " "), func(t *testing.T) {
			_, err := FromText.Run(defaultEnv, texts)
			requireReason(t, kdu.InvalidChart, err)
			require.ErrorContains(t, err, culprit)
		})
	}
}
