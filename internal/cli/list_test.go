package cli

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/timestamppb"
)

func TestListShowsWhatReallyRuns(t *testing.T) {
	f := newFixture(t)
	checked := fmt.Sprintf("check_time {seconds: %d}", time.Now().Add(-5*time.Minute).Unix())
	f.on("ListInstances", respond(`instances: [
		{name: "a" revision: 2 chart_name: "nrf" chart_version: "0.1.0" observed {condition: CONDITION_DEGRADED
			revision: 3 chart_version: "0.2.0" drifted: true message: "scaled\nto 0\033[2J" `+checked+`}},
		{name: "b" revision: 2 chart_name: "nrf" chart_version: "0.1.0" observed {condition: CONDITION_MISSING `+checked+`}},
		{name: "c" revision: 2 chart_name: "nrf" chart_version: "0.1.0" observed {condition: CONDITION_UNKNOWN}}]`))
	require.Equal(t, ""+
		"CLUSTER  NAMESPACE  NAME  REVISION  STATE  CHART      UPDATED  MANAGED-BY  CONDITION  DRIFTED  CHECKED  CAUSE\n"+
		"-        -          a     3         -      nrf-0.2.0  -        kdumgr      degraded   yes      5m       scaled to 0\ufffd[2J\n"+
		"-        -          b     2         -      nrf-0.1.0  -        kdumgr      missing    no       5m       -\n"+
		"-        -          c     2         -      nrf-0.1.0  -        kdumgr      unknown    -        -        -\n",
		f.succeeds("list"))
}

func TestLongCauseKeepsItsObjectAndItsReason(t *testing.T) {
	f := newFixture(t)
	cause := "Deployment core/nrf-north (" + strings.Repeat("é", 200) + ": ImagePullBackOff: no such image)"
	f.on("ListInstances", respond(`instances {observed {message: "`+cause+`"}}`))
	require.Regexp(t, `  Deployment core/nrf-north \(é{8}…é{10}: ImagePullBackOff: no such image\)\n$`, f.succeeds("list"))
	require.Contains(t, f.succeeds("list -o json"), cause)
}

func TestAgeHasOneUnit(t *testing.T) {
	for elapsed, want := range map[time.Duration]string{
		-time.Hour: "0s", 3 * time.Minute: "3m", 119 * time.Minute: "119m", 47 * time.Hour: "47h", 72 * time.Hour: "3d",
	} {
		require.Equal(t, want, age(timestamppb.New(time.Now().Add(-elapsed))))
	}
}

func TestClusterSelectorWinsOverTheVariableButNotOverTheFlag(t *testing.T) {
	f := newFixture(t)
	t.Setenv("KDUMGR_CLUSTER", "edge1")
	f.succeeds("list --cluster-selector tier=edge")
	f.succeeds("list --cluster-selector tier=edge -c edge2")
	requireMessage(t, `cluster_selector: "tier=edge"`, f.sent("ListInstances")[0])
	requireMessage(t, `cluster_selector: "tier=edge" cluster_id: "edge2"`, f.sent("ListInstances")[1])
}

func TestClusterListSaysSinceWhenAndWhyASiteIsOffline(t *testing.T) {
	f := newFixture(t)
	f.on("ListClusters", respond(`clusters: [
		{id: "a" connection {state: CONNECTION_STATE_OFFLINE message: "connection refused" last_seen_time `+noon+`}}, {id: "b"}]`))
	require.Equal(t, ""+
		"ID  KUBERNETES  CREDENTIALS-EXPIRE  LABELS  CONNECTION  LAST-SEEN            CAUSE\n"+
		"a   -           -                   -       offline     2026-03-01 12:00:00  connection refused\n"+
		"b   -           -                   -       -           -                    -\n",
		f.succeeds("cluster list"))
}
