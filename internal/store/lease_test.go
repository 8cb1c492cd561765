package store

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/lease"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
)

func endedOperationStaysEnded(t *testing.T, open opener) {
	ctx, s := t.Context(), open()
	h := holder(s)
	first, second := ended(operation("1", "amf")), operation("2", "amf")
	first.Unsettled = true
	require.NoError(t, h.Accept(ctx, operation("1", "amf"), ""))
	require.NoError(t, h.End(ctx, first, FirstEpoch, time.Now().Add(time.Hour)))
	require.NoError(t, h.Accept(ctx, second, ""))

	require.ErrorIs(t, h.Save(ctx, operation("1", "amf"), FirstEpoch), kdu.ErrSuspended)
	require.NoError(t, h.Release(ctx, "1", FirstEpoch))
	require.NoError(t, s.CancelOperation(ctx, "1", CancelAndUndo))
	requireReason(t, kdu.OperationNotFound, errOf(h.Claim(ctx, nil)))
	requireRecord(t, []*recordv1.Operation{first})(s.Operations(ctx, OperationFilter{NeedsRecovery: true}, Page{Limit: 9}))
	requireRecord(t, second)(s.ActiveOperation(ctx, kdu.TargetOf(second.GetOperation())))

	require.NoError(t, s.MarkRecovered(ctx, "1"))
	requireRecord(t, []*recordv1.Operation{})(s.Operations(ctx, OperationFilter{NeedsRecovery: true}, Page{Limit: 9}))
}

func requestKeyIsUsedOnce(t *testing.T, open opener) {
	ctx, s := t.Context(), open()
	h := holder(s)
	for key, expires := range map[RequestKey]time.Time{"kept": time.Now().Add(time.Hour), "expired": time.Now().Add(-time.Second)} {
		require.NoError(t, h.Accept(ctx, operation(string(key), "amf"), key))
		require.NoError(t, h.End(ctx, ended(operation(string(key), "amf")), FirstEpoch, expires))
		requireReason(t, kdu.Busy, h.Accept(ctx, operation("again", "smf"), key))
	}
	require.NoError(t, h.Accept(ctx, operation("running", "upf"), ""))
	require.NoError(t, s.Expire(ctx))

	require.NoError(t, errOf(s.OperationFor(ctx, "kept")))
	require.NoError(t, errOf(s.Operation(ctx, "running")))
	requireReason(t, kdu.OperationNotFound, errOf(s.Operation(ctx, "expired")))
	require.NoError(t, h.Accept(ctx, operation("again", "smf"), "expired"))
}

func expiredLeaseGoesToOneClaimant(t *testing.T, open opener) {
	ctx, s := t.Context(), open()
	op, ids := operation("1", "amf"), []kdu.OperationID{"1"}
	expiring := s.LeaseHolder("first", -time.Second)
	require.NoError(t, expiring.Accept(ctx, op, ""))
	requireReason(t, kdu.OperationNotFound, errOf(s.LeaseHolder("other", time.Hour).Claim(ctx, ids)))
	require.NoError(t, holder(s).Renew(ctx, ids))
	requireReason(t, kdu.OperationNotFound, errOf(s.LeaseHolder("other", time.Hour).Claim(ctx, nil)))
	require.NoError(t, expiring.Renew(ctx, ids))
	require.NoError(t, s.CancelOperation(ctx, "1", CancelWithoutUndo))
	require.NoError(t, s.CancelOperation(ctx, "1", CancelAndUndo))

	winners := make(chan *LeaseHolder, 10)
	var claimants sync.WaitGroup
	for i := range cap(winners) {
		claimants.Go(func() {
			h := s.LeaseHolder(fmt.Sprint("$", i), time.Hour)
			if claimed, err := h.Claim(ctx, nil); err == nil && claimed.Orphaned {
				winners <- h
			}
		})
	}
	claimants.Wait()
	require.Len(t, winners, 1)
	winner := <-winners

	require.ErrorIs(t, expiring.Save(ctx, op, FirstEpoch), kdu.ErrSuspended)
	require.NoError(t, expiring.Renew(ctx, ids))
	require.NoError(t, expiring.Release(ctx, "1", FirstEpoch))
	requireReason(t, kdu.OperationNotFound, errOf(expiring.Claim(ctx, nil)))
	requireRecord(t, map[kdu.OperationID]Held{})(expiring.Held(ctx))
	op.Sequence = 1
	require.NoError(t, winner.Save(ctx, op, 2))
	require.ErrorIs(t, winner.Save(ctx, operation("1", "amf"), 2), kdu.ErrSuspended, "an earlier save arrives late")
	requireRecord(t, map[kdu.OperationID]Held{"1": {Epoch: 2, Cancel: CancelWithoutUndo}})(winner.Held(ctx))

	require.NoError(t, winner.Release(ctx, "1", 2))
	op.Operation.CancelRequested = true
	want := Claimed{Held: Held{Epoch: 3, Cancel: CancelWithoutUndo}, Record: op, Released: []Epoch{1, 2}}
	requireRecord(t, want)(holder(s).Claim(ctx, nil))
}

// delayedWrites calls meanwhile after a write has been sent and before it reaches the database.
type delayedWrites struct {
	database
	meanwhile func()
}

func (d delayedWrites) compareAndSwap(ctx context.Context, in collection, doc document, writer string) error {
	d.meanwhile()
	return d.database.compareAndSwap(context.WithoutCancel(ctx), in, doc, writer)
}

func (d delayedWrites) get(ctx context.Context, in collection, key string) (document, error) {
	return d.database.get(context.WithoutCancel(ctx), in, key)
}

func delayedInstanceWriteIsRefused(t *testing.T, open opener) {
	s := open()
	amf := instance("edge1", "core", "amf", nil)
	target := kdu.TargetOf(amf.GetInstance())
	ctx, held := lease.New(t.Context(), "1/1", time.Now().Add(time.Hour))
	frozen := &Store{db: delayedWrites{s.db, func() {
		held.GiveUp()
		require.NoError(t, s.PutInstance(t.Context(), amf))
		require.NoError(t, s.DeleteInstance(t.Context(), target))
	}}}
	require.ErrorIs(t, frozen.PutInstance(ctx, amf), kdu.ErrSuspended)
	requireReason(t, kdu.InstanceNotFound, errOf(s.Instance(t.Context(), target)))
	requireRecord(t, []*recordv1.Instance{})(s.Instances(t.Context(), InstanceFilter{}, Page{Limit: 1}))
}
