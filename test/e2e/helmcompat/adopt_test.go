package helmcompat

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
)

// listReleases returns a line for each release. It reads ListReleases in pages of two.
func listReleases(f *Fixture) (lines []string) {
	f.Helper()
	for req := (&kdumgrv1.ListReleasesRequest{ClusterId: f.ClusterID, Namespace: f.Namespace, PageSize: 2}); ; {
		resp, err := f.Server.ListReleases(f.Ctx, req)
		require.NoError(f, err)
		for _, r := range resp.GetReleases() {
			lines = append(lines, fmt.Sprintf("%s %d %s foreign=%t", r.GetName(), r.GetRevision(), r.GetChartName(), r.GetForeign()))
		}
		if req.PageToken = resp.GetNextPageToken(); req.GetPageToken() == "" {
			return lines
		}
	}
}

func TestHelmsReleaseIsListedAdoptedAndScaled(t *testing.T) {
	t.Parallel()
	for name, tool := range Helms {
		t.Run(name, func(t *testing.T) {
			f := NewFixture(t).Named("adopted-" + name)
			recorder := f.NewRecorder()
			f = f.RegisterCluster(recorder.Kubeconfig)
			content := Files{
				"values.yaml": "replicaCount: 1", "templates/main.yaml": ScaledDeployment("main", "{{ .Values.replicaCount }}"),
				"charts/db/Chart.yaml": "{apiVersion: v2, name: db, version: 1.0.0}", "charts/db/templates/config.yaml": ConfigMap,
			}
			archive := f.Pack(content)
			with := func(name, text string) Option {
				other := maps.Clone(content)
				other[name] = text
				return Chart(f.Pack(other))
			}
			f.Helm(tool).Install(archive, "--set=db.value=theirs")
			f.Eventually("its pod is ready", func() bool { return f.Status().GetReady() })
			pod := f.Pods()[0]
			require.Equal(t, []string{f.Release + " 1 test foreign=true"}, listReleases(f))
			f.RequireError(ErrOf(f.TryScale("", 2)), codes.FailedPrecondition, kdu.ChartNotKept, "send test 1.0.0")

			const precondition = codes.FailedPrecondition
			f.RequireError(ErrOf(f.TryAdopt(with("Chart.yaml", "{apiVersion: v2, name: test, version: 1.0.1}"))),
				precondition, kdu.ChartMismatch, "the release has test 1.0.0, and this is test 1.0.1")
			f.RequireError(ErrOf(f.TryAdopt(with("templates/main.yaml", ScaledDeployment("main", "1")))), precondition, kdu.ChartMismatch,
				"templates/main.yaml")
			f.RequireError(ErrOf(f.TryAdopt(with("charts/db/templates/config.yaml", ""))), precondition, kdu.ChartMismatch, "ConfigMap")
			f.RequireError(ErrOf(f.TryAdopt(Chart(archive),
				PostRender(&kdumgrv1.PostRender{IncludeSelectors: true, Labels: map[string]string{"site": "a"}}))),
				precondition, kdu.ChartMismatch, "selector of Deployment main")
			require.Empty(t, f.Instances())
			adopted, err := f.InNamespace("").TryAdopt()
			require.NoError(t, err)
			require.Contains(t, adopted.GetOperation().GetWarnings()[0], "send the chart with Adopt")
			adopted, err = f.TryAdopt(Chart(archive))
			require.NoError(t, err)
			require.Empty(t, adopted.GetOperation().GetWarnings())
			require.Equal(t, string(kdu.DigestOf(archive)), adopted.GetInstance().GetChartDigest())
			require.Empty(t, recorder.TakeWrites())
			require.Equal(t, []string{f.Release + " 1 test foreign=false"}, listReleases(f))

			f.InNamespace("").Scale("", 2)
			require.Equal(t, []string{"PATCH deployments/main"}, recorder.TakeObjectWrites())
			require.Len(t, f.Pods(), 2)
			require.Equal(t, pod.UID, f.Get("Pod", pod.Name).GetUID())
			require.Equal(t, "theirs", f.ConfigMap("config")["value"])
		})
	}
}

func TestReleasesAreListedAsFarAsTheCredentialsSee(t *testing.T) {
	f := NewFixture(t)
	limited := f.RegisterCluster(f.NamespacedKubeconfig())
	limited.Named("a").Install(f.Pack(nil))
	limited.Named("a").Upgrade()
	f.Named("b").Helm3().Install(f.Pack(nil))
	f.Create(`{apiVersion: v1, kind: Secret, metadata: {name: sh.helm.release.v1.c.v7, labels: {owner: helm, name: c, ` +
		`version: "7", status: deployed}}}`)
	want := []string{"a 2 test foreign=false", "b 1 test foreign=true", "c 7  foreign=true"}
	require.Equal(t, want, listReleases(limited.InNamespace("")))
	all, err := f.Server.ListReleases(f.Ctx, &kdumgrv1.ListReleasesRequest{ClusterId: f.ClusterID, PageSize: 1000})
	require.NoError(t, err)
	require.Len(t, slices.DeleteFunc(all.GetReleases(), func(r *kdumgrv1.Instance) bool { return r.GetNamespace() != f.Namespace }), 3)
}
