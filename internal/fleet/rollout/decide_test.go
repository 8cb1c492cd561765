package rollout_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/fleet/rollout"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// succeed returns the world after a decision whose changes have all succeeded.
func succeed(w rollout.World) rollout.World {
	d := rollout.Decide(w)
	w.Fleet, w.Outcomes = d.Fleet, map[int64]rollout.Outcome{}
	for _, site := range d.Sites {
		i := slices.IndexFunc(w.Clusters, func(c rollout.Cluster) bool { return c.ID == kdu.ClusterID(site.GetClusterId()) })
		w.Clusters[i].Site = site
	}
	for _, change := range d.Fleet.GetChanges() {
		w.Outcomes[change.GetSerial()] = rollout.Outcome{Result: rollout.Succeeded, Wrote: true, Changed: true}
	}
	return w
}

func BenchmarkDecideWith1000Sites(b *testing.B) {
	const fields = `label_values {key: "region" value: "region"} rollout {
		waves {name: "regions" group_by: "region" max_parallel: 50}
		window {start: "01:00" duration {seconds: 14400} time_zone_label: "tz"}}`
	for _, bc := range []struct {
		name            string
		hour, decisions int
		waitingFor      kdumgrv1.WaitReason
	}{
		{"window closed", 12, 1, kdumgrv1.WaitReason_WAIT_REASON_WINDOW},
		{"halfway", 1, 12, kdumgrv1.WaitReason_WAIT_REASON_SITES},
		{"complete", 1, 30, kdumgrv1.WaitReason_WAIT_REASON_UNSPECIFIED},
	} {
		b.Run(bc.name, func(b *testing.B) {
			w := applyTo(b, 1000, fields).World
			w.Now = time.Date(2027, time.January, 5, bc.hour, 0, 0, 0, time.UTC)
			for range bc.decisions {
				w = succeed(w)
			}
			require.Equal(b, bc.waitingFor, w.Fleet.GetFleet().GetWaitingFor())
			for b.Loop() {
				rollout.Decide(w)
			}
		})
	}
}
