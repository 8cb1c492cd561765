package catalog

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/store"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

const edge1OSMFile = "edge1/.config/helm/repositories.yaml"

func TestRepositoryNamePrecedenceIsClusterOSMGlobalBuiltIn(t *testing.T) {
	f := newFixture(t)
	f.stable.publish("1.0.0", amfArchive(t, "1.0.0"))
	f.requireVersion("1.0.0", "edge1", byRef("stable/amf"))

	f.addRepository("", "stable", newChartServer(t, "", "2.0.0"))
	f.requireVersion("2.0.0", "edge1", byRef("stable/amf"))

	osm := newChartServer(t, "hunter2", "3.0.0")
	f.writeFile(edge1OSMFile, "repositories: [{name: stable, url: '"+osm.url+"', username: ada, password: hunter2}]")
	f.requireVersion("3.0.0", "edge1", byRef("stable/amf"))

	f.addRepository("edge1", "stable", newChartServer(t, "", "4.0.0"))
	f.requireVersion("4.0.0", "edge1", byRef("stable/amf"))
	f.requireVersion("2.0.0", "edge2", byRef("stable/amf"))
}

func TestUnreadableOSMListBlocksTheRepositoriesThatItCouldHide(t *testing.T) {
	f, server := newFixture(t), newChartServer(t, "", "1.0.0")
	f.addRepository("", "global", server)
	f.addRepository("edge1", "own", server)
	f.writeFile(edge1OSMFile, "repositories: hunter2")
	f.requireVersion("1.0.0", "edge1", byRef("own/amf"))
	requireError(t, f.chartError("edge1", byRef("global/amf")), kdu.InvalidRepository, "chart.ref", edge1OSMFile)
}

func TestOSMCertificateMustBeInTheClustersDirectory(t *testing.T) {
	f := newFixture(t)
	f.writeFile("edge1/ca.crt", "not PEM")
	f.writeFile("edge2/ca.crt", "not PEM")
	for caFile, want := range map[string]string{
		"/app/storage/edge1/ca.crt":          "credentials.ca",
		"/app/storage/edge2/ca.crt":          "not in the cluster's directory",
		"/app/storage/edge1/../edge2/ca.crt": "not in the cluster's directory",
	} {
		f.writeFile(edge1OSMFile, "repositories: [{name: osm, url: '"+f.stable.url+"', caFile: "+caFile+"}]")
		requireError(t, f.chartError("edge1", byRef("osm/amf")), kdu.InvalidRepository, "chart.ref", want)
	}
}

func TestURLUsesTheCredentialsOfARepositoryThatTheClusterCanSee(t *testing.T) {
	f, server := newFixture(t), newChartServer(t, "hunter2", "1.0.0")
	f.addRepository("edge1", "site", server)
	f.requireVersion("1.0.0", "edge1", byRef(server.url+"/amf-1.0.0.tgz"))
	requireError(t, f.chartError("edge2", byRef(server.url+"/amf-1.0.0.tgz")), kdu.SourceDenied, "chart.ref", "401")

	// The index that edge1 has cached must not serve another cluster either.
	byName := &kdumgrv1.Chart{Source: byRef("amf:1.0.0").GetSource(), RepositoryUrl: server.url}
	requireError(t, f.chartError("edge2", byName), kdu.SourceDenied, "chart.ref", "index.yaml")
}

func TestAddRefusesAnUnusableRepository(t *testing.T) {
	f := newFixture(t)
	unusable := &kdumgrv1.Credentials{Password: "hunter2"}
	for _, test := range []struct {
		request *kdumgrv1.AddRepositoryRequest
		reason  kdu.Reason
		field   string
	}{
		{&kdumgrv1.AddRepositoryRequest{Name: "a/b", Url: "x", Credentials: unusable}, kdu.InvalidArgument, "name"},
		{&kdumgrv1.AddRepositoryRequest{Name: "a", Url: "x", Credentials: unusable}, kdu.InvalidArgument, "url"},
		{&kdumgrv1.AddRepositoryRequest{Name: "a", Url: f.stable.url, Credentials: unusable}, kdu.InvalidArgument, "credentials.username"},
		{&kdumgrv1.AddRepositoryRequest{Name: "a", Url: f.stable.url + "/absent"}, kdu.InvalidRepository, "url"},
	} {
		_, err := f.For("").Add(t.Context(), test.request)
		requireError(t, err, test.reason, test.field, "")
	}
}

func TestListIsSortedPagedAndScopedToTheCluster(t *testing.T) {
	f := newFixture(t)
	f.addRepository("", "global", f.stable)
	f.addRepository("edge1", "own", f.stable)
	f.addRepository("edge2", "other", f.stable)
	f.writeFile(edge1OSMFile, "repositories: [{name: osm, url: '"+f.stable.url+"'}, {name: plugin, url: 's3://charts'}]")
	keys := func(cluster kdu.ClusterID, page store.Page) (keys []string) {
		repositories, err := f.For(cluster).Repositories(t.Context(), page)
		require.NoError(t, err)
		for _, repository := range repositories {
			keys = append(keys, store.RepositoryKey(repository))
		}
		return keys
	}
	require.Equal(t, []string{"/global", "/stable", "edge1/osm", "edge1/own"}, keys("edge1", store.Page{Limit: 10}))
	require.Equal(t, []string{"/global", "/stable", "edge1/own", "edge2/other"}, keys("", store.Page{Limit: 10}))
	require.Equal(t, []string{"/stable", "edge1/own"}, keys("", store.Page{After: "/global", Limit: 2}))
}

func TestRemoveSaysWhyARepositoryStays(t *testing.T) {
	f := newFixture(t)
	f.addRepository("", "site", f.stable)
	f.writeFile(edge1OSMFile, "repositories: [{name: osm, url: '"+f.stable.url+"'}]")
	for name, want := range map[string]string{"site": "is global", "osm": "OSM's list", "stable": "built in", "absent": `"absent"`} {
		err := f.For("edge1").Remove(t.Context(), name)
		require.ErrorContains(t, err, want)
		require.True(t, kdu.Is(err, kdu.RepositoryNotFound), err)
	}
	require.NoError(t, f.For("").Remove(t.Context(), "site"))
	requireError(t, f.chartError("", byRef("site/amf")), kdu.RepositoryNotFound, "chart.ref", "")
}

func TestUpdateContinuesPastFailuresAndSkipsTheBuiltInRepository(t *testing.T) {
	f, broken := newFixture(t), newChartServer(t, "")
	f.addRepository("", "a", broken)
	f.addRepository("", "b", newChartServer(t, ""))
	f.addRepository("", "c", broken)
	broken.put("/index.yaml", []byte("not an index"))
	updated, err := f.For("").Update(t.Context(), "")
	requireError(t, err, kdu.InvalidRepository, "", `"a"`)
	require.ErrorContains(t, err, `"c"`)
	require.Len(t, updated, 1)
	require.Equal(t, "b", updated[0].GetName())
	require.Zero(t, f.stable.requestsFor("/index.yaml"))
}
