package archive

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

func TestSummaryListsMissingDependencies(t *testing.T) {
	const needsDB = amfChartYAML + "dependencies: [{name: db, version: ^1.0.0, repository: '@site'}]"
	for name, test := range map[string]struct {
		files map[string]string
		want  []Dependency
	}{
		"in charts": {
			files: map[string]string{"charts/db/Chart.yaml": "{apiVersion: v2, name: db, version: 1.2.0}"},
		},
		"no lock file": {
			files: map[string]string{},
			want:  []Dependency{{Name: "db", Repository: "@site", Version: "^1.0.0"}},
		},
		"locked version": {
			files: map[string]string{"Chart.lock": "dependencies: [{name: db, version: 1.2.0}]"},
			want:  []Dependency{{Name: "db", Repository: "@site", Version: "1.2.0"}},
		},
		"outdated lock file": {
			files: map[string]string{"Chart.lock": "dependencies: [{name: db, version: 0.9.0}]"},
			want:  []Dependency{{Name: "db", Repository: "@site", Version: "^1.0.0", LockOutdated: true}},
		},
	} {
		t.Run(name, func(t *testing.T) {
			test.files["Chart.yaml"] = needsDB
			summary, err := LoadSummary.Run(defaultEnv, mustPack(t, test.files))
			require.NoError(t, err)
			require.Equal(t, Summary{Name: "amf", Version: "1.0.0", APIVersion: "v2", Missing: test.want}, summary)
			if test.want == nil {
				require.NoError(t, summary.CheckInstallable())
				return
			}
			requireReason(t, kdu.InvalidChart, summary.CheckInstallable())
			require.ErrorContains(t, summary.CheckInstallable(), "dependency_update")
		})
	}
}

func TestLibraryChartIsNotInstallable(t *testing.T) {
	summary, err := LoadSummary.Run(defaultEnv, mustPack(t, map[string]string{"Chart.yaml": amfChartYAML + "type: library"}))
	require.NoError(t, err)
	requireReason(t, kdu.InvalidChart, summary.CheckInstallable())
}

func TestDescribeReturnsTheChartsOwnFiles(t *testing.T) {
	packed := mustPack(t, map[string]string{
		"Chart.yaml":  amfChartYAML + "appVersion: '2.7'\nmaintainers: [{name: ada}]",
		"values.yaml": "# a comment\na: 1", "values.schema.json": "{}", "README": "plain", "README.md": "caf\xe9", "crds/slice.yaml": "crd",
	})
	described, err := Describe.Run(defaultEnv, DescribeRequest{Archive: packed})
	require.NoError(t, err)
	require.Equal(t, "2.7", described.M.GetMetadata().GetAppVersion())
	require.Equal(t, "ada", described.M.GetMetadata().GetMaintainers()[0].GetName())
	require.Equal(t, "# a comment\na: 1", described.M.GetValues())
	require.Equal(t, "{}", described.M.GetSchema())
	require.Equal(t, "caf\uFFFD", described.M.GetReadme(), "README.md wins, and protobuf needs valid UTF-8")
	require.Empty(t, described.M.GetCrds())

	described, err = Describe.Run(defaultEnv, DescribeRequest{Archive: packed, CRDs: true})
	require.NoError(t, err)
	require.Equal(t, []string{"crd"}, described.M.GetCrds())
}
