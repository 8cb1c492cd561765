package remote

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

func constraint(t *testing.T, text string, devel bool) VersionConstraint {
	t.Helper()
	parsed, err := ParseVersionConstraint(text, devel)
	require.NoError(t, err)
	return parsed
}

func versions(numbers ...string) Versions[string] {
	return SortVersions(numbers, func(number string) string { return number })
}

func TestVersionIsChosenAsInHelm(t *testing.T) {
	available := versions("1.2.0", "latest", "1.10.0", "2.0.0-rc.1", "1.9.0+b1", "1.9.0+b2", "v0.9.0")
	for _, test := range []struct {
		asked string
		devel bool
		want  string
	}{
		{"", false, "1.10.0"},
		{"", true, "2.0.0-rc.1"},
		{" 1.2.0 ", false, "1.2.0"},
		{"~1.2", false, "1.2.0"},
		{">=1.0.0", true, "1.10.0"},
		{">=1.0.0-0", false, "2.0.0-rc.1"},
		{"1.9.0+b2", false, "1.9.0+b2"},
		{"0.9.0", false, "v0.9.0"},
	} {
		picked, err := available.Choose("amf", constraint(t, test.asked, test.devel))
		require.NoError(t, err, test)
		require.Equal(t, test.want, picked.Number.Original(), test)
	}
}

func TestAbsentVersionListsTheFiveNearest(t *testing.T) {
	available := versions("1.0.0", "2.0.0", "3.0.0", "4.0.0", "5.0.0", "6.0.0", "7.0.0", "8.0.0")
	for asked, want := range map[string]string{
		"9.0.0": "are 8.0.0, 7.0.0, 6.0.0, 5.0.0, 4.0.0",
		"^4.5":  "are 6.0.0, 5.0.0, 4.0.0, 3.0.0, 2.0.0",
		"0.1.0": "are 5.0.0, 4.0.0, 3.0.0, 2.0.0, 1.0.0",
	} {
		_, err := available.Choose("amf", constraint(t, asked, false))
		requireError(t, err, kdu.VersionNotFound, want)
	}
	_, err := versions("1.0.0-rc.1").Choose("amf", constraint(t, "", false))
	requireError(t, err, kdu.VersionNotFound, "set devel")
}

func TestOnlyAFullVersionIsExact(t *testing.T) {
	for text, want := range map[string]bool{"1.2.3": true, "v1.2.3-rc.1": true, "": false, "1.2": false, "^1.2.3": false} {
		require.Equal(t, want, constraint(t, text, false).IsExact(), text)
	}
}

func TestSingleChartIsCheckedOnlyAgainstARequestedVersion(t *testing.T) {
	require.NoError(t, constraint(t, "", false).Check("amf", "1.0.0-rc.1"))
	require.NoError(t, constraint(t, "^1", false).Check("amf", "1.4.0"))
	requireError(t, constraint(t, "^1", false).Check("amf", "2.0.0"), kdu.VersionNotFound, "amf 2.0.0")
	_, err := ParseVersionConstraint("latest", false)
	requireError(t, err, kdu.InvalidArgument, `"latest"`)
}
