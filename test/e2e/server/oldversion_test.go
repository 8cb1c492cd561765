package server

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
	"github.com/kdumgr/kdumgr/test/sandbox"
)

const unsupportedCluster = "kdumgr supports 1.25 and later"

func TestOldKubernetesWithTheOldestMongoDB(t *testing.T) {
	t.Parallel()
	type oldCluster struct {
		version               string
		isSupported, runsPods bool
	}
	// kwok leaves pods pending on 1.17.
	clusters := []oldCluster{{version: "1.17.2"}}
	if Full() {
		// These are on either side of fieldValidation, and the last with the beta of aggregated discovery.
		clusters = append(clusters, oldCluster{"1.24.3", false, true}, oldCluster{"1.25.3", true, true}, oldCluster{"1.29.4", true, true})
	}
	for _, old := range clusters {
		t.Run(old.version, func(t *testing.T) {
			f, box := NewSerialFixture(t), sandbox.ForTest(t)
			box.KubernetesVersion, box.MongoVersion = old.version, "5.0.0"
			start, templates := box.StartAPIServer, []string{ConfigMap, "{apiVersion: nf.test/v1, kind: Widget, metadata: {name: w}}"}
			if old.runsPods {
				start, templates = box.StartCluster, append(templates, Deployment, Job("helm.sh/hook: post-install"))
			}
			archive := f.Pack(Files{"crds/widget.yaml": CRD("nf.test"), "templates/all.yaml": strings.Join(templates, "\n---\n")})
			cluster, err := start(f.Ctx)
			require.NoError(t, err)
			uri, err := box.StartMongo(f.Ctx, sandbox.IndexesOnly)
			require.NoError(t, err)
			f = f.OnServer(f.StartServer("--mongo-uri=" + uri))

			registered, err := f.Server.InitCluster(f.Ctx, &kdumgrv1.InitClusterRequest{
				ClusterId: f.ClusterID, Kubeconfig: string(cluster.Kubeconfig), Labels: map[string]string{"example.com/site": "north"},
			})
			require.NoError(t, err)
			require.Equal(t, !old.isSupported, strings.Contains(fmt.Sprint(registered.GetOperation().GetWarnings()), unsupportedCluster))
			require.Equal(t, !old.isSupported, strings.Contains(f.Server.Log(), unsupportedCluster))
			require.NotContains(t, f.Server.Log(), "MongoDB is older")

			requireLifecycleWorks(f, cluster, archive)
			requireLifecycleWorks(f, cluster, archive, Engine(kdu.Helm4))
			requireUnknownFieldIsReported(f.Named("misspelt"), old.isSupported)
		})
	}
}

func requireLifecycleWorks(f *Fixture, cluster *sandbox.Cluster, archive []byte, opts ...Option) {
	configMaps := cluster.Client.CoreV1().ConfigMaps(f.Namespace)
	requireValue := func(want string) {
		live, err := configMaps.Get(f.Ctx, "config", metav1.GetOptions{})
		require.NoError(f, err)
		require.Equal(f, want, live.Data["value"])
	}
	require.Empty(f, f.Install(archive, append(opts, Set("value=old"))...).GetOperation().GetWarnings())
	f.Upgrade(Set("value=planned"), ValidateOnly)
	requireValue("old")
	require.Empty(f, f.Upgrade(Set("value=new,tag=2")).GetOperation().GetWarnings())
	requireValue("new")
	require.True(f, f.Status().GetReady())
	require.Empty(f, f.Drift())
	f.Rollback(1)
	requireValue("old")
	listed, err := f.Server.ListReleases(f.Ctx, &kdumgrv1.ListReleasesRequest{ClusterId: f.ClusterID})
	require.NoError(f, err)
	require.Len(f, listed.GetReleases(), 1)
	f.Uninstall()
	_, err = configMaps.Get(f.Ctx, "config", metav1.GetOptions{})
	require.ErrorContains(f, err, "not found")
}

// requireUnknownFieldIsReported checks that each strict call either refuses an unknown field, or says that the cluster cannot.
func requireUnknownFieldIsReported(f *Fixture, isSupported bool) {
	archive := f.ChartOf(ConfigMap + "\ndataz: {a: b}")
	rendered, renderErr := f.TryRender(Archive(archive), Validate)
	planned := f.Install(archive, ValidateOnly)
	applied, applyErr := f.TryInstall(archive, Strict, ServerSide)
	if applyErr == nil {
		f.Uninstall()
	}
	installed, installErr := f.TryInstall(archive, Strict)
	require.Contains(f, fmt.Sprint(planned.GetWarnings()), "dataz")
	if isSupported {
		f.RequireError(renderErr, kdu.InvalidObject.Code(), kdu.InvalidObject, "dataz")
		f.RequireError(applyErr, kdu.InvalidObject.Code(), kdu.InvalidObject, "dataz")
		f.RequireError(installErr, kdu.InvalidObject.Code(), kdu.InvalidObject, "dataz")
		require.NotContains(f, fmt.Sprint(planned.GetWarnings()), unsupportedCluster)
		return
	}
	require.NoError(f, renderErr)
	require.NoError(f, applyErr)
	require.NoError(f, installErr)
	for _, warnings := range [][]string{
		rendered.GetWarnings(), planned.GetWarnings(), applied.GetOperation().GetWarnings(), installed.GetOperation().GetWarnings(),
	} {
		require.Contains(f, fmt.Sprint(warnings), unsupportedCluster)
		require.Contains(f, fmt.Sprint(warnings), "dataz")
	}
}
