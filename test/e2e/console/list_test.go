package console

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
)

func TestEmptyPagesSayWhatToDoAndBadRequestsSayWhatIsWrong(t *testing.T) {
	f := withConsole(NewFixture(t))
	b := f.NewBrowser()
	for path, advice := range map[string]string{
		"/": "kdumgr cluster add", "/clusters": "kdumgr cluster add", "/instances": "kdumgr install", "/fleets": "kdumgr fleet apply",
		"/operations": "registering a cluster", "/events": "registering a cluster", "/instances?q=amf": "Change the filters",
	} {
		require.Equal(t, http.StatusOK, b.Open(path), path)
		requireText(f, b, ".empty", advice)
	}

	v := newVisitor(f)
	for path, want := range map[string]struct {
		status int
		text   string
	}{
		"/clusters?selector=a+in+b":                 {http.StatusBadRequest, `value="a in b"`},
		"/clusters?page=nonsense":                   {http.StatusBadRequest, "page_token"},
		"/clusters?q=%ff":                           {http.StatusBadRequest, "not UTF-8"},
		"/clusters?q=" + strings.Repeat("x", 300):   {http.StatusBadRequest, "at most 256"},
		"/instances?condition=fine":                 {http.StatusBadRequest, "healthy, progressing"},
		"/events?type=nothing":                      {http.StatusBadRequest, "nothing"},
		"/clusters/%ff":                             {http.StatusBadRequest, "not UTF-8"},
		"/clusters/nowhere":                         {http.StatusNotFound, "CLUSTER_NOT_FOUND"},
		"/instances/nowhere/core/amf":               {http.StatusNotFound, "CLUSTER_NOT_FOUND"},
		"/instances/nowhere/core/amf/scale":         {http.StatusNotFound, "CLUSTER_NOT_FOUND"},
		"/instances/edge/core/Not%20A%20Name/scale": {http.StatusBadRequest, "Not A Name"},
		"/fleets/none":                              {http.StatusNotFound, "FLEET_NOT_FOUND"},
		"/fleets/none/pause":                        {http.StatusNotFound, "FLEET_NOT_FOUND"},
		"/elsewhere":                                {http.StatusNotFound, "no page /elsewhere"},
	} {
		page := v.get(path)
		require.Equal(t, want.status, page.StatusCode, "%s: %s", path, page.body)
		require.Contains(t, page.body, want.text, path)
	}
}

func TestListsHaveSearchFiltersAndPagingInTheURLAndAskNoCluster(t *testing.T) {
	f := withConsole(NewFixture(t))
	north, south := addSite(f, "north", "region=Oslo"), addSite(f, "south", "region=Rome")
	chart := f.ChartOf(ConfigMap)
	north.Named("amf").Install(chart)
	south.Named("smf").Install(chart)
	const spares = 105
	for i := range spares {
		f.InitCluster(&kdumgrv1.InitClusterRequest{ClusterId: fmt.Sprintf("spare-%03d", i), Kubeconfig: north.Recorder.Kubeconfig})
	}
	requests := north.Count() + south.Count()
	b := f.NewBrowser()
	names := func() []string { return textsOf(b, "#list .name") }

	b.Open("/clusters")
	b.Press(kb.Tab)
	require.True(t, b.Has(`a[href="#main"]:focus-visible`), "the first stop of the keyboard skips the navigation")
	b.Press("/")
	b.Type("input:focus", "SPARE"+kb.Enter)
	b.Await(`location.search.includes("q=SPARE")`)
	require.Len(t, names(), 100)
	b.Follow(Control("Next"))
	require.Equal(t, []string{"spare-100", "spare-101", "spare-102", "spare-103", "spare-104"}, names())
	require.False(t, b.Has(Control("Next")))
	b.Open(b.URL())
	require.Len(t, names(), spares-100)
	b.Follow(Control("Previous"))
	require.Equal(t, "/clusters?q=SPARE", b.URL())

	for path, want := range map[string][]string{
		"/clusters?q=region%3Doslo":                    {"north"},
		"/clusters?q=th&connection=online":             {"north", "south"},
		"/clusters?selector=region%3DRome":             {"south"},
		"/clusters?connection=offline,unauthorized":    {},
		"/instances?q=SMF+south":                       {south.Namespace + "/smf"},
		"/instances?q=smf+north":                       {},
		"/instances?selector=region%3DOslo&drifted=no": {north.Namespace + "/amf"},
		"/instances?condition=degraded,missing":        {},
		"/operations?kind=install&cluster=north":       {"Install " + north.Namespace + "/amf"},
		"/events?type=operation.*&name=smf":            {south.Namespace + "/smf on south"},
	} {
		require.Equal(t, http.StatusOK, b.Open(path), path)
		require.Equal(t, want, names(), path)
	}
	for _, path := range []string{"/", "/clusters/north", "/fleets"} {
		require.Equal(t, http.StatusOK, b.Open(path), path)
	}
	require.Equal(t, requests, north.Count()+south.Count())

	unset := &kdumgrv1.ListClustersRequest{ConnectionStates: []kdumgrv1.ConnectionState{0}}
	f.RequireError(ErrOf(f.Server.ListClusters(f.Ctx, unset)), codes.InvalidArgument, kdu.InvalidArgument, "leave the field out")
}
