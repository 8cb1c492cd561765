package fleet

import (
	"crypto/sha256"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func upgradeWithDiff(namespace string, lines ...string) *kdumgrv1.SiteGroup {
	diff := "--- " + namespace + "\n+++ " + namespace + "\n" + strings.Join(lines, "\n") + "\n"
	return &kdumgrv1.SiteGroup{Action: kdumgrv1.SiteAction_SITE_ACTION_UPGRADE, Changes: []*kdumgrv1.Change{
		{Action: kdumgrv1.ChangeAction_CHANGE_ACTION_UPDATE, Kind: "ConfigMap", Namespace: namespace, Name: "upf", Diff: diff},
	}}
}

func TestSitesShareAGroupIfTheyChangeTheSameLines(t *testing.T) {
	first := upgradeWithDiff("a", " mtu: 1400", "-v: 1", "+v: 2", "+n3: 10.0.0.1", "+namespace: a")
	losing := upgradeWithDiff("a", " mtu: 1400", "-v: 1", "+v: 2", "+n3: 10.0.0.1", "+namespace: a")
	losing.LostValues = []string{"debug"}
	for name, other := range map[string]struct {
		plan   *kdumgrv1.SiteGroup
		label  string
		isSame bool
	}{
		"another context":            {upgradeWithDiff("a", " mtu: 9000", "-v: 1", "+v: 2", "+n3: 10.0.0.1", "+namespace: a"), "10.0.0.1", true},
		"its own namespace":          {upgradeWithDiff("b", "-v: 1", "+v: 2", "+n3: 10.0.0.1", "+namespace: b"), "10.0.0.1", true},
		"its own label":              {upgradeWithDiff("a", "-v: 1", "+v: 2", "+n3: 10.0.0.2", "+namespace: a"), "10.0.0.2", true},
		"a value that is no label":   {upgradeWithDiff("a", "-v: 1", "+v: 2", "+n3: 10.0.0.2", "+namespace: a"), "10.0.0.3", false},
		"another site's namespace":   {upgradeWithDiff("b", "-v: 1", "+v: 2", "+n3: 10.0.0.1", "+namespace: a"), "10.0.0.1", false},
		"another earlier value":      {upgradeWithDiff("a", "-v: 0", "+v: 2", "+n3: 10.0.0.1", "+namespace: a"), "10.0.0.1", false},
		"a value that would be lost": {losing, "10.0.0.1", false},
	} {
		t.Run(name, func(t *testing.T) {
			require.Equal(t, other.isSame, groupKey(first, []labelValue{{"n3", "10.0.0.1"}}) == groupKey(other.plan, []labelValue{{"n3", other.label}}))
		})
	}
}

func TestChecksumsAndShortLabelsSplitNoGroupButAnImagesDigestDoes(t *testing.T) {
	keyOf := func(line, mnc string) [sha256.Size]byte {
		return groupKey(upgradeWithDiff("core", strings.ReplaceAll(line, "HASH", strings.Repeat(mnc, 32))), []labelValue{{"plmn.mnc", mnc}})
	}
	require.Equal(t, keyOf("+  checksum/config: HASH", "01"), keyOf("+  checksum/config: HASH", "02"))
	require.Equal(t, keyOf(`+  mnc: "01"`, "01"), keyOf(`+  mnc: "02"`, "02"))
	require.NotEqual(t, keyOf("+  image: upf@sha256:HASH", "01"), keyOf("+  image: upf@sha256:HASH", "02"))
	require.NotEqual(t, keyOf("+  replicas: 1", "1"), keyOf("+  replicas: 2", "2"))
}

func TestGroupsComeLargestFirstAndShowTheDiffOfTheirFirstSite(t *testing.T) {
	var g grouper
	for _, site := range []struct{ id, line string }{{"s3", "+v: 2"}, {"s0", "+v: 3"}, {"s1", "+v: 2"}, {"s2", "+v: 2"}} {
		own := upgradeWithDiff(site.id, site.line)
		g.add(groupKey(own, nil), site.id, own)
	}
	groups := g.sorted()
	require.Len(t, groups, 2)
	require.Equal(t, []string{"s1", "s2", "s3"}, groups[0].GetClusterIds())
	require.Equal(t, "s1", groups[0].GetChanges()[0].GetNamespace())
	require.Equal(t, []string{"s0"}, groups[1].GetClusterIds())
}

func TestGroupsPastTheLimitKeepTheirSitesButNotTheirDiffs(t *testing.T) {
	var g grouper
	for _, id := range []string{"s1", "s2"} {
		g.add(sha256.Sum256([]byte(id)), id, upgradeWithDiff("core", "+"+strings.Repeat(id, int(maxDiffBytes)/3)))
	}
	groups := g.sorted()
	require.False(t, groups[0].GetDiffsOmitted())
	require.Len(t, groups[0].GetChanges(), 1)
	require.True(t, groups[1].GetDiffsOmitted())
	require.Empty(t, groups[1].GetChanges())
	require.Equal(t, []string{"s2"}, groups[1].GetClusterIds())
}
