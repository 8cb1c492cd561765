package rollout_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/fleet/rollout"
	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func mustRun(t *testing.T, w rollout.World, command rollout.Command) rollout.World {
	t.Helper()
	edit, err := rollout.Run(w, command)
	require.NoError(t, err)
	return edit.World
}

func TestCommandsAreRefused(t *testing.T) {
	w := applyTo(t, 1, `rollout {waves {name: "all" approval_by_other: true}}`).World
	approve := func(wave string, revision int32, caller string) rollout.Command {
		return rollout.Approve(&kdumgrv1.ApproveWaveRequest{Wave: wave, Revision: revision}, caller)
	}
	for _, tc := range []struct {
		name    string
		command rollout.Command
		reason  kdu.Reason
		field   string
	}{
		{"own approval", approve("all", 1, "ann"), kdu.Forbidden, ""},
		{"approval without a revision", approve("all", 0, "bob"), kdu.InvalidArgument, "revision"},
		{"approval of another revision", approve("all", 2, "bob"), kdu.RevisionMismatch, "revision"},
		{"approval of an unknown wave", approve("canary", 1, "bob"), kdu.InvalidArgument, "wave"},
		{"new release name", rollout.Apply(appliedWith(t, `release_name: "smf"`, false)), kdu.InvalidArgument, "release_name"},
		{"new namespace", rollout.Apply(appliedWith(t, `namespace: "core"`, false)), kdu.InvalidArgument, "namespace"},
		{"rollback before any completion", rollout.Rollback(&kdumgrv1.RollbackFleetRequest{}, operator), kdu.RevisionNotFound, "revision"},
		{"hold of an unknown cluster", rollout.Hold("s7", true), kdu.ClusterNotFound, "cluster_id"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			_, err := rollout.Run(w, tc.command)
			require.Error(t, err)
			require.Equal(t, tc.reason, kdu.AsError(err).Reason)
			require.Equal(t, tc.field, kdu.AsError(err).Field)
		})
	}
}

func TestRollbackWithoutARevisionGoesToTheLastThatCompleted(t *testing.T) {
	w := succeed(succeed(applyTo(t, 1, "").World))
	w = succeed(succeed(mustRun(t, w, rollout.Apply(appliedWith(t, `values {set: "a=1"}`, false)))))
	for _, target := range []int32{1, 2} {
		w = succeed(succeed(mustRun(t, w, rollout.Rollback(&kdumgrv1.RollbackFleetRequest{}, operator))))
		require.Equal(t, target, newestOf(w.Fleet).GetRevision().GetRollbackTo())
	}
}

func TestLastCompleteRevisionIsKeptBeyondTheLimit(t *testing.T) {
	w := succeed(succeed(applyTo(t, 1, "").World))
	for i := range 25 {
		w = mustRun(t, w, rollout.Apply(appliedWith(t, fmt.Sprintf(`values {set: "a=%d"}`, i), false)))
	}
	require.Len(t, w.Fleet.GetRevisions(), 21)
	w = mustRun(t, w, rollout.Rollback(&kdumgrv1.RollbackFleetRequest{}, operator))
	require.Equal(t, int32(1), newestOf(w.Fleet).GetRevision().GetRollbackTo())
}

func TestApplyTellsValuesApartAlthoughTheFleetKeepsNoneInMemory(t *testing.T) {
	const applied = `values {set: "a=1"} overrides {selector: "a" values {set: "b=1"}}`
	w := applyTo(t, 1, applied).World
	w.Specs[1] = w.Specs[1].WithoutValues()
	require.Empty(t, w.Specs[1].Layers(&recordv1.SiteInputs{Overrides: []int32{0}}))
	for fields, revision := range map[string]int32{
		applied: 1, strings.Replace(applied, "a=1", "a=2", 1): 2, strings.Replace(applied, "b=1", "b=2", 1): 2, applied + " adopt: true": 2,
	} {
		require.Equal(t, revision, mustRun(t, w, rollout.Apply(appliedWith(t, fields, false))).Fleet.GetFleet().GetRevision(), fields)
	}
}

func TestRollbackPassesOverARevisionThatCompletedOnNoSite(t *testing.T) {
	const bad, policy = `values {set: "bad=true"} `, `rollout {on_failure: FAILURE_POLICY_ROLLBACK}`
	w := settle(applyTo(t, 1, "").World)
	w = settle(mustRun(t, w, rollout.Apply(appliedWith(t, bad+`selector: "tier=egde"`, false))))
	require.Equal(t, kdumgrv1.FleetState_FLEET_STATE_COMPLETE, w.Fleet.GetFleet().GetState())
	w = succeed(mustRun(t, w, rollout.Apply(appliedWith(t, bad+policy, false))))

	byHand := mustRun(t, w, rollout.Rollback(&kdumgrv1.RollbackFleetRequest{}, operator))
	require.Equal(t, int32(1), byHand.Fleet.GetFleet().GetRollbackTo())
	require.Equal(t, int32(1), fail(w).Fleet.GetFleet().GetRollbackTo())
}

func TestPruneIsRefusedIfANewSelectorMatchesNothing(t *testing.T) {
	w := settle(applyTo(t, 2, "").World)
	_, err := rollout.Run(w, rollout.Apply(appliedWith(t, `selector: "tier=egde"`, true)))
	require.ErrorContains(t, err, "would uninstall the release from every site")
	edit, err := rollout.Run(w, rollout.Apply(appliedWith(t, `selector: "region=east"`, true)))
	require.NoError(t, err)
	require.Equal(t, []string{"prune uninstalls the release from 1 site (s0001)"}, edit.Warnings)
}
