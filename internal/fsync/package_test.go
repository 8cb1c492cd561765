package fsync

import (
	"errors"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

func packagesAreReadWhole(t *testing.T, s *Store, other osm) {
	other.write("vnf:1/charts/amf/Chart.yaml", "old")
	other.write("vnf:1/charts/amf/Chart.yaml", "new")
	other.write("vnf:1/charts/amf/templates/a.*.yaml", "")
	other.write("vnf:1/charts/amf.tgz", "packed")
	other.write("vnf:1/charts/amf2/Chart.yaml", "another")
	other.write("vnf:1/common/Chart.yaml", "common")
	other.link("vnf:1/charts/amf/charts/common", "../../../common")
	other.link("vnf:1/charts/amf/README.md", "Chart.yaml")
	other.link("latest", "vnf:1")

	for _, name := range []string{"vnf:1/charts/amf", "./vnf:1//charts/amf/", "latest/charts/amf"} {
		content, err := s.Package(t.Context(), name, kdu.DefaultLimits())
		require.NoError(t, err, name)
		files, err := content.ReadDirectory(t.Context())
		require.NoError(t, err, name)
		texts := map[string]string{}
		for name, text := range files {
			texts[name] = string(text)
		}
		require.Equal(t, map[string]string{
			"Chart.yaml": "new", "README.md": "new", "templates/a.*.yaml": "", "charts/common/Chart.yaml": "common",
		}, texts)
	}
	content, err := s.Package(t.Context(), "latest/charts/amf.tgz", kdu.DefaultLimits())
	require.NoError(t, err)
	file, err := content.OpenFile(t.Context())
	require.NoError(t, err)
	packed, err := io.ReadAll(file)
	require.NoError(t, errors.Join(err, file.Close()))
	require.Equal(t, "packed", string(packed))
	for _, absent := range []string{"vnf", "vnf:1/charts/am", "vnf:1/charts/.*", "vnf:1/charts/amf.tgz/a", strings.Repeat("x", 300)} {
		_, err := s.Package(t.Context(), absent, kdu.DefaultLimits())
		require.True(t, kdu.Is(err, kdu.ChartNotFound), "%s: %v", absent, err)
	}
}

func packagesReachNoSecret(t *testing.T, s *Store, other osm) {
	require.NoError(t, put(t, s, "edge1", []byte("secret")))
	other.write("edge1/helmcerts/key", "secret")
	other.write("osms/.kube/config", "secret")
	other.write("osms/cache/chart.tgz", "secret")
	other.write("volume/edge2/.kube/config", "secret")
	other.link("alias", "edge1")
	archive := kdu.BlobOf([]byte("secret"))
	require.NoError(t, s.PutChart(t.Context(), archive))
	refused := func(name string, reason kdu.Reason) {
		t.Helper()
		_, err := s.Package(t.Context(), name, kdu.DefaultLimits())
		require.True(t, kdu.Is(err, reason), "%s: %v", name, err)
	}

	for i, name := range []string{
		".", "edge1", "edge1/.kube/config", "edge1/helmcerts/key", "osms/cache/chart.tgz", "alias/helmcerts/key",
		"kdumgr", chartPath(archive.Digest), "volume", "a/../edge1",
	} {
		refused(name, kdu.SourceDenied)
		chart := "vnf" + strings.Repeat("x", i)
		other.link(chart+"/files/link", "../../"+name)
		refused(chart, kdu.SourceDenied)
		refused(chart+"/files/link", kdu.SourceDenied)
	}
	other.link("up/link", "../../outside")
	other.link("absolute/link", "/etc/hostname")
	other.link("circle/link", ".")
	refused("up", kdu.SourceDenied)
	refused("absolute", kdu.SourceDenied)
	refused("circle", kdu.InvalidChart)
	for _, name := range []string{"/etc", "../outside", "a\x00b"} {
		refused(name, kdu.InvalidArgument)
	}
}

func packagesHaveLimits(t *testing.T, s *Store, other osm) {
	for _, name := range []string{"a", "b", "c"} {
		other.write("chart/"+name, "12345")
	}
	for _, lower := range []func(*kdu.Limits) (name, flag string){
		func(l *kdu.Limits) (string, string) { l.Files.Max = 2; return "chart", l.Files.Flag },
		func(l *kdu.Limits) (string, string) { l.File.Max = 4; return "chart", l.File.Flag },
		func(l *kdu.Limits) (string, string) { l.Unpacked.Max = 14; return "chart", l.Unpacked.Flag },
		func(l *kdu.Limits) (string, string) { l.Archive.Max = 4; return "chart/a", l.Archive.Flag },
	} {
		limits := kdu.DefaultLimits()
		name, flag := lower(&limits)
		_, err := s.Package(t.Context(), name, limits)
		require.ErrorContains(t, err, flag)
	}
}
