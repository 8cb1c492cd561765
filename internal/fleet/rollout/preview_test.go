package rollout_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/fleet/rollout"
	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func appliedWith(t testing.TB, fields string, prune bool) rollout.Applied {
	t.Helper()
	return rollout.Applied{
		Spec: mustCompile(requestWith(t, fields)), SpecKey: "key " + fields, Revision: &kdumgrv1.FleetRevision{}, Caller: operator, Prune: prune,
	}
}

// applyTo applies requestWith(fields) to a new fleet. Its clusters are s0000 and so on, and have the three regions in turn.
func applyTo(t testing.TB, clusters int, fields string) rollout.Edit {
	t.Helper()
	w := rollout.World{
		Fleet:      &recordv1.Fleet{Fleet: &kdumgrv1.Fleet{Name: "upf"}},
		Now:        time.Date(2027, time.January, 5, 12, 0, 0, 0, time.UTC),
		MayOperate: func(*recordv1.Identity, kdu.ClusterID) bool { return true },
	}
	for i := range clusters {
		w.Clusters = append(w.Clusters, rollout.Cluster{
			ID: kdu.ClusterID(fmt.Sprintf("s%04d", i)), Labels: labels{"tier": "edge", "region": regions[i%len(regions)], "tz": "Europe/Berlin"},
		})
	}
	edit, err := rollout.Run(w, rollout.Apply(appliedWith(t, fields, false)))
	require.NoError(t, err)
	return edit
}

func TestApplyWarnsOfWhatMatchesNothing(t *testing.T) {
	const value, passedOver = ` values {set: "a=1"}`, " is passed over, because it has no sites, or only held ones"
	for fields, warnings := range map[string][]string{
		`overrides {selector: "region=east"` + value + `} rollout {waves {name: "all"}}`: nil,

		`selector: "tier=core"`: {`selector: no registered cluster among * matches "tier=core"`},

		`overrides {selector: "region=west"` + value + `}`: {"overrides[0] matches no site"},

		`overrides {cluster_ids: ["s0000", "s7"]` + value + `}`: {"overrides[0] names clusters that are not sites: s7"},

		`rollout {waves {name: "canary" selector: "canary"}}`: {"rollout.waves[0]: the wave canary" + passedOver},

		`rollout {waves {name: "zones" group_by: "zone"}}`: {
			`rollout.waves[0].group_by: the label "zone" is missing on 1 site (s0000), so the wave's approval, test and soak do not apply there`,
			"rollout.waves[0]: the wave zones" + passedOver,
		},

		`rollout {window {start: "01:00" duration {seconds: 60} time_zone_label: "zone"}}`: {
			`rollout.window.time_zone_label: no site has the label "zone", so all use the window's time_zone`,
		},

		`rollout {waves {name: "regions" group_by: "region" order: ["west", "east"]}}`: {"rollout.waves[0]: the wave regions/west" + passedOver},

		`label_values {key: "n3.address" value: "n3"}`: {
			`1 site (s0000) will fail: the cluster has no label "n3", from which label_values takes n3.address: call LabelCluster`,
		},

		`rollout {window {start: "01:00" duration {seconds: 60} time_zone_label: "region"}}`: {
			`1 site (s0000) will fail: the cluster's label "region" is not a time zone such as "Europe/Berlin": call LabelCluster`,
		},
	} {
		t.Run(fields, func(t *testing.T) { require.Equal(t, warnings, applyTo(t, 1, fields).Warnings) })
	}
}

func TestCommandsWarnOfAHeldWaveAndAPause(t *testing.T) {
	edit := applyTo(t, 2, `rollout {waves {name: "canary" selector: "region=east"}}`)
	edit, err := rollout.Run(edit.World, rollout.Hold("s0000", true))
	require.NoError(t, err)
	edit, err = rollout.Run(edit.World, rollout.Pause("ann"))
	require.NoError(t, err)
	require.Equal(t, []string{
		"the fleet is paused, so no site starts until it is resumed",
		"rollout.waves[0]: the wave canary is passed over, because it has no sites, or only held ones",
	}, edit.Warnings)
}

func TestWarningsAreLimited(t *testing.T) {
	warnings := applyTo(t, 1, strings.Repeat(`overrides {selector: "absent" values {set: "a=1"}} `, 60)).Warnings
	require.Len(t, warnings, 51)
	require.Equal(t, "there are 10 more warnings", warnings[50])
}

func TestPreviewSaysWhatEachSiteGets(t *testing.T) {
	w := succeed(succeed(succeed(applyTo(t, 4, "").World)))
	w.Clusters[0].Labels["n3"] = "10.0.0.1"
	w = mustRun(t, w, rollout.Hold("s0001", true))
	const fields = `selector: "region!=south" values {set: "a=1"} overrides {selector: "region=east" values {set: "a=2"}}
		label_values {key: "n3.address" value: "n3"}`
	w = mustRun(t, w, rollout.Apply(appliedWith(t, fields, true)))

	waves, sites := rollout.Preview(w)
	require.Len(t, waves, 1)
	require.Equal(t, []string{"s0000", "s0001", "s0003"}, waves[0].GetClusterIds())
	var intents []rollout.Intent
	for _, site := range sites {
		intents = append(intents, site.Intent)
	}
	require.Equal(t, []rollout.Intent{rollout.ToDeploy, rollout.IsHeld, rollout.ToUninstall, rollout.IsBlocked}, intents)
	var values []string
	for _, layer := range w.Specs[2].Layers(sites[0].Inputs) {
		values = append(values, layer.GetSet()+layer.GetSetLiteral())
	}
	require.Equal(t, []string{"a=1", "a=2", "n3.address=10.0.0.1"}, values)
}

func TestPreviewPromisesNoUninstallThatTheCallerMayNotMake(t *testing.T) {
	w := mustRun(t, settle(applyTo(t, 2, "").World), rollout.Delete(true, operator))
	w.MayOperate = func(_ *recordv1.Identity, id kdu.ClusterID) bool { return id != "s0000" }
	_, sites := rollout.Preview(w)
	require.Equal(t, []rollout.Intent{rollout.IsBlocked, rollout.ToUninstall}, []rollout.Intent{sites[0].Intent, sites[1].Intent})
}
