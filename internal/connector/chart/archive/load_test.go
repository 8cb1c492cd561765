package archive

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

// Helm's errors have no types, so this test fails if a Helm update rewords them.
func TestLoadNamesTheFlagOfTheExceededLimit(t *testing.T) {
	packed := mustPack(t, map[string]string{"Chart.yaml": amfChartYAML, "a": strings.Repeat("a", 600), "b": strings.Repeat("b", 600)})
	for flag, lower := range map[string]func(*kdu.Limits){
		"--max-chart-file-size": func(limits *kdu.Limits) { limits.File.Max = 500 },
		"--max-unpacked-size":   func(limits *kdu.Limits) { limits.Unpacked.Max = 1000 },
		"--max-chart-files":     func(limits *kdu.Limits) { limits.Files.Max = 2 },
	} {
		t.Run(flag, func(t *testing.T) {
			limits := kdu.DefaultLimits()
			lower(&limits)
			_, err := Load(packed, limits)
			requireReason(t, kdu.LimitExceeded, err)
			require.ErrorContains(t, err, flag)
		})
	}
}

func TestLoadRefusesWhatIsNotAChart(t *testing.T) {
	packed, err := mustPack(t, map[string]string{"Chart.yaml": amfChartYAML}).ReadAll(t.Context())
	require.NoError(t, err)
	for name, content := range map[string]*kdu.Blob{
		"empty":      kdu.BlobOf(nil),
		"not gzip":   kdu.BlobOf([]byte("apiVersion: v1\nkind: Pod\n")),
		"truncated":  kdu.BlobOf(packed[:len(packed)/2]),
		"no version": mustPack(t, map[string]string{"Chart.yaml": "apiVersion: v2\nname: amf\n"}),
	} {
		t.Run(name, func(t *testing.T) {
			_, err := Load(content, defaultEnv.Limits)
			requireReason(t, kdu.InvalidChart, err)
		})
	}
}

func TestLoadSortsSubchartsByName(t *testing.T) {
	texts, want := map[string]string{"Chart.yaml": amfChartYAML}, []string{"a", "b", "c", "d", "e", "f"}
	for i, name := range want {
		texts["charts/"+want[len(want)-1-i]+"-dir/Chart.yaml"] = "{apiVersion: v2, version: 1.0.0, name: " + name + "}"
	}
	loaded, err := Load(mustPack(t, texts), defaultEnv.Limits)
	require.NoError(t, err)
	var names []string
	for _, subchart := range loaded.Dependencies() {
		names = append(names, subchart.Name())
	}
	require.Equal(t, want, names)
}

func TestChangingACopyLeavesTheCachedChartAlone(t *testing.T) {
	packed := mustPack(t, map[string]string{
		"Chart.yaml": amfChartYAML + "dependencies: [{name: db, version: 1.0.0}]", "values.yaml": "image: {tag: one}",
		"charts/db/Chart.yaml": "{apiVersion: v2, name: db, version: 1.0.0}", "charts/db/values.yaml": "port: one",
	})
	first, err := LoadCopy(packed, defaultEnv.Limits)
	require.NoError(t, err)
	first.Values["image"].(map[string]any)["tag"] = "two"
	first.Metadata.Dependencies[0].Name = "renamed"
	first.Dependencies()[0].Values["port"] = "two"
	first.SetDependencies()

	second, err := LoadCopy(packed, defaultEnv.Limits)
	require.NoError(t, err)
	require.Equal(t, map[string]any{"image": map[string]any{"tag": "one"}}, second.Values)
	require.Equal(t, "db", second.Metadata.Dependencies[0].Name)
	require.Len(t, second.Dependencies(), 1)
	require.Equal(t, map[string]any{"port": "one"}, second.Dependencies()[0].Values)
	require.Same(t, second, second.Dependencies()[0].Parent())
}
