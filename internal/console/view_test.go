package console

import (
	"encoding/json"
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func formAt(t *testing.T, address string) *form {
	parsed, err := url.Parse(address)
	require.NoError(t, err)
	f := &form{values: parsed.Query(), Path: parsed.Path}
	f.search("")
	return f
}

func TestPagerGoesBackAndForthAndKeepsItsURLShort(t *testing.T) {
	const first = "/clusters?q=a%26b"
	require.Equal(t, pager{}, formAt(t, first).pagerFor(""))
	address := first
	for i := range 50 {
		next := formAt(t, address).pagerFor(fmt.Sprint("t", i)).Next
		f := formAt(t, next)
		require.Equal(t, fmt.Sprint("t", i), f.pageToken())
		require.Equal(t, first, f.pagerFor("").First)
		require.Equal(t, formAt(t, address).pageToken(), formAt(t, f.pagerFor("").Previous).pageToken())
		require.LessOrEqual(t, strings.Count(next, "page="), maxPagesBack+1)
		address = next
	}
}

func TestSitesDifferByMoreThanColour(t *testing.T) {
	sites := []*kdumgrv1.Site{
		{State: siteCurrent, Observed: &kdumgrv1.Observed{Condition: kdumgrv1.Condition_CONDITION_DEGRADED}},
		{State: siteCurrent, Observed: &kdumgrv1.Observed{Drifted: true}},
	}
	for _, state := range valuesOf[kdumgrv1.SiteState]() {
		sites = append(sites, &kdumgrv1.Site{State: state})
	}
	symbols := map[string]bool{}
	for _, site := range sites {
		shown := siteTile(nil, site).Badge
		require.NotEmpty(t, shown.Word, site)
		symbols[shown.Symbol] = true
	}
	require.Len(t, symbols, len(sites))
}

func TestFailedSitesComeFirstAndNoSiteIsLeftOut(t *testing.T) {
	view := &fleetView{Filters: &form{}, Fleet: &kdumgrv1.Fleet{Waves: []*kdumgrv1.WaveStatus{{Name: "canary"}}}}
	var sites []*kdumgrv1.Site
	for i := range 200 {
		sites = append(sites, &kdumgrv1.Site{ClusterId: fmt.Sprint(i), Wave: "canary", State: siteOffline})
	}
	view.placeSites(append(sites, &kdumgrv1.Site{ClusterId: "failed", Wave: "unlisted", State: siteFailed}, &kdumgrv1.Site{ClusterId: "left"}), false)
	require.True(t, view.Compact)
	require.Equal(t, "failed", view.Troubled[0].ID)
	require.Equal(t, 201, len(view.Troubled)+view.MoreTroubled)
	var waves []string
	for _, wave := range view.Waves {
		waves = append(waves, fmt.Sprint(wave.Name, " ", len(wave.Sites)))
	}
	require.Equal(t, []string{"canary 200", "unlisted 1", "No longer selected 1"}, waves)
}

func TestRolloutsThatWaitForAPerson(t *testing.T) {
	require.True(t, waitsForPerson(&kdumgrv1.Fleet{State: fleetComplete, WaitingFor: kdumgrv1.WaitReason_WAIT_REASON_OPERATOR}))
	require.True(t, waitsForPerson(&kdumgrv1.Fleet{State: fleetRollingOut, WaitingFor: kdumgrv1.WaitReason_WAIT_REASON_OFFLINE_SITES}))
	require.True(t, waitsForPerson(&kdumgrv1.Fleet{State: fleetHalted}))
	require.False(t, waitsForPerson(&kdumgrv1.Fleet{State: fleetRollingOut, WaitingFor: kdumgrv1.WaitReason_WAIT_REASON_SOAK}))
}

func TestDiffKeepsLinesThatLookLikeItsHeader(t *testing.T) {
	require.Empty(t, diffLines(""))
	require.Equal(t, []diffLine{{placeLine, "@@ -1 +1 @@"}, {removedLine, "--- a"}, {sameLine, ""}, {addedLine, "+b"}},
		diffLines("--- old\n+++ new\n@@ -1 +1 @@\n--- a\n\n+b\n"))
}

func TestReplicaCountsAreFoundInTheValues(t *testing.T) {
	values := `{"replicaCount": 0, "replicas": 9, "amf": {"replicas": 2}, "db": {"replicas": null, "list": [{"replicas": 1}]}}`
	require.Equal(t, []string{"The count at the top level is now 0.", "The count at amf is now 2."}, replicaCounts(json.RawMessage(values), nil))
}

func TestBriefCutsBetweenWordsIfItCan(t *testing.T) {
	require.Regexp(t, `^(ImagePullBackOff )+… (ImagePullBackOff )+$`, brief(strings.Repeat("ImagePullBackOff ", 50)))
	require.Equal(t, strings.Repeat("é", 140)+" … "+strings.Repeat("é", 100), brief(strings.Repeat("é", 500)))
}

func TestVersionsListATargetThatNoSiteRuns(t *testing.T) {
	fleet := &kdumgrv1.Fleet{ChartVersion: "2", SitesByChartVersion: map[string]int32{"1": 3}}
	require.Equal(t, []versionShare{{Version: "1", Sites: 3, Total: 3}, {Version: "2", Total: 3, IsTarget: true}}, versionShares(fleet))
}

func TestCompleteFleetThatWaitsForAnOperatorIsNotShownAsFine(t *testing.T) {
	require.Equal(t, good, rolloutBadge(&kdumgrv1.Fleet{State: fleetComplete}).Tone)
	require.Equal(t, warn, rolloutBadge(&kdumgrv1.Fleet{State: fleetComplete, WaitingFor: kdumgrv1.WaitReason_WAIT_REASON_OPERATOR}).Tone)
}
