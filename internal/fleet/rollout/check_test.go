package rollout_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/fleet/rollout"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// checkAfter returns the world after a pause, a check of its first site, and the decision that follows.
func checkAfter(w rollout.World, pause time.Duration, condition kdumgrv1.Condition, restarts int32) rollout.World {
	w.Now = w.Now.Add(pause)
	w.Clusters[0].Check = &rollout.Check{Time: w.Now, Reachable: true, Condition: condition, Restarts: restarts, Message: "the cause"}
	return succeed(w)
}

func soakingSite(t *testing.T) rollout.World {
	t.Helper()
	return succeed(succeed(applyTo(t, 1, `rollout {waves {name: "all" soak {seconds: 600}}}`).World))
}

func TestCheckThatReadsNothingIsNoBaselineForRestarts(t *testing.T) {
	w := checkAfter(soakingSite(t), time.Second, kdumgrv1.Condition_CONDITION_UNKNOWN, 0)
	w = checkAfter(w, time.Second, healthy, 3)
	w = checkAfter(w, 9*time.Minute, kdumgrv1.Condition_CONDITION_UNKNOWN, 0)
	w = checkAfter(w, time.Minute, healthy, 3)
	require.Equal(t, kdumgrv1.FleetState_FLEET_STATE_COMPLETE, w.Fleet.GetFleet().GetState())
}

func TestSoakFailsIfTheReleaseStaysUnreadable(t *testing.T) {
	w := checkAfter(soakingSite(t), time.Second, kdumgrv1.Condition_CONDITION_UNKNOWN, 0)
	w = checkAfter(w, 4*time.Minute, kdumgrv1.Condition_CONDITION_UNKNOWN, 0)
	require.Equal(t, kdumgrv1.WaitReason_WAIT_REASON_SOAK, w.Fleet.GetFleet().GetWaitingFor())
	w = checkAfter(w, time.Minute, kdumgrv1.Condition_CONDITION_UNKNOWN, 0)
	require.Equal(t, "site s0000 has failed: the release could not be read during the soak: the cause", w.Fleet.GetFleet().GetMessage())
}
