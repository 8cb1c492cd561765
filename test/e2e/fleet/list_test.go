package fleet

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
)

func TestSitesAndFleetsAreFilteredAndPaged(t *testing.T) {
	e := newEdge(t, ConfigMap)
	e.addSite("a", "region=north")
	e.addSite("b", "region=south", "rack=1")
	e.addSite("c", "rack=1")
	e.apply("rollout: {waves: [{name: regions, group_by: region, approval: true}]}")
	e.hold("c", true)
	e.awaitState(awaitingApproval)

	for want, req := range map[string]*kdumgrv1.ListSitesRequest{
		"a b c": {},
		"a b":   {Wave: "regions"},
		"b":     {Wave: "regions/south"},
		"b c":   {Selector: "rack=1"},
		"c":     {States: []kdumgrv1.SiteState{kdumgrv1.SiteState_SITE_STATE_HELD, kdumgrv1.SiteState_SITE_STATE_FAILED}},
	} {
		var ids []string
		req.Name, req.PageSize = e.Release, 1
		for more := true; more; more = req.PageToken != "" {
			page, err := e.Server.ListSites(e.Ctx, req)
			require.NoError(t, err)
			require.Len(t, page.GetSites(), 1)
			ids, req.PageToken = append(ids, page.GetSites()[0].GetClusterId()), page.GetNextPageToken()
		}
		require.Equal(t, want, strings.Join(ids, " "))
	}
	for state, count := range map[kdumgrv1.FleetState]int{awaitingApproval: 1, halted: 0} {
		listed, err := e.Server.ListFleets(e.Ctx, &kdumgrv1.ListFleetsRequest{State: state})
		require.NoError(t, err)
		require.Len(t, listed.GetFleets(), count)
	}
}
