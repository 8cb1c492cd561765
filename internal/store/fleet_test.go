package store

import (
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"

	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
)

func onlyUnnamedSpecsAreSwept(t *testing.T, open opener) {
	ctx, s := t.Context(), open()
	old, recent := firstIDAt(time.Now().Add(-2*unusedSpecAge)), uuid.Must(uuid.NewV7()).String()
	for _, key := range []string{old + "-content", old + "-spec", old + "-unused", recent} {
		require.NoError(t, s.PutFleetSpec(ctx, &recordv1.FleetSpec{FleetUid: "uid", Key: key}))
	}
	require.NoError(t, s.UpdateFleet(ctx, "upf", func(*recordv1.Fleet) (*recordv1.Fleet, []*recordv1.Event, error) {
		return &recordv1.Fleet{Uid: "uid", Revisions: []*recordv1.FleetRevision{{SpecKey: old + "-spec", ContentKey: old + "-content"}}}, nil, nil
	}))
	require.NoError(t, s.SweepFleetSpecs(ctx))
	requireRecord(t, []string{old + "-content", old + "-spec", recent})(s.allKeys(ctx, fleetSpecs, nil))
}
