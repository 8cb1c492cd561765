package store

import (
	"context"
	"fmt"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// staleHoldAge is when a hold counts as left behind by a server that has died.
const staleHoldAge = time.Hour

// SweepCharts ends the holds that dead servers have left. If retention is not zero, it also removes the charts that nothing needs
// and that no request has named for that long. Any number of servers may call it at once.
func (s *Store) SweepCharts(ctx context.Context, retention time.Duration, removeFile RemoveFunc) error {
	// A request that names a chart after this moment updates its use_time or holds it, so the chart is no longer a candidate.
	sweep := chartSweep{store: s, started: time.Now(), retention: retention, removeFile: removeFile}
	sweep.inUse = sync.OnceValues(func() (map[kdu.Digest]bool, error) { return s.chartsInUse(ctx) })
	if err := sweep.endStaleHolds(ctx); err != nil {
		return err
	}
	candidates := query{Tags: tags{heldTag}}
	if retention > 0 {
		candidates = query{}
	}
	for doc, err := range s.allDocuments(ctx, charts, candidates) {
		if err != nil {
			return err
		}
		rec := &recordv1.Chart{}
		if s.decodeInto(rec, doc, refusingUnknown) != nil {
			// What a newer server has added may say that the chart is needed.
			continue
		}
		if err := sweep.visit(ctx, rec); err != nil {
			return err
		}
	}
	return nil
}

type chartSweep struct {
	store      *Store
	started    time.Time
	retention  time.Duration
	removeFile RemoveFunc
	// inUse reads all instances, so it is called only if there is a candidate.
	inUse func() (map[kdu.Digest]bool, error)
}

func (w chartSweep) visit(ctx context.Context, rec *recordv1.Chart) error {
	digest := kdu.Digest(rec.GetDigest())
	if !w.isExpired(rec) {
		return nil
	}
	inUse, err := w.inUse()
	if err != nil {
		return err
	}
	return w.store.removeChartIf(ctx, digest, w.removeFile, func(rec *recordv1.Chart) bool {
		if !w.isExpired(rec) {
			return false
		}
		// The first release of kdumgr does not note when it uses a chart, so the retention of such a chart begins now.
		if rec.RemovalTime == nil && (inUse[digest] || rec.UseTime == nil) {
			rec.Readers, rec.HeldReaders, rec.UseTime = union(rec.GetReaders(), rec.GetHeldReaders()), nil, timestamppb.Now()
			return false
		}
		return true
	})
}

// isExpired reports whether a chart's retention is over, or a server has died while it dropped or removed the chart.
func (w chartSweep) isExpired(rec *recordv1.Chart) bool {
	if rec.RemovalTime != nil {
		return w.started.Sub(rec.GetRemovalTime().AsTime()) > removalTimeout
	}
	unusedFor := w.started.Sub(rec.GetUseTime().AsTime())
	if isOnlyHeld(rec) {
		return unusedFor > 2*staleHoldAge
	}
	return w.retention > 0 && unusedFor > w.retention
}

func (w chartSweep) endStaleHolds(ctx context.Context) error {
	for doc, err := range w.store.allDocuments(ctx, chartHolds, query{Tags: tags{heldTag}}) {
		if err != nil {
			return err
		}
		hold := &recordv1.ChartHold{}
		if w.store.decodeInto(hold, doc, refusingUnknown) != nil || w.started.Sub(hold.GetCreateTime().AsTime()) <= staleHoldAge {
			continue
		}
		if err := w.endHold(ctx, kdu.Digest(hold.GetDigest()), hold.GetName()); err != nil {
			return err
		}
	}
	return nil
}

func (w chartSweep) endHold(ctx context.Context, digest kdu.Digest, hold string) error {
	inUse, err := w.inUse()
	if err != nil {
		return err
	}
	if inUse[digest] {
		return w.store.KeepChart(ctx, digest, hold)
	}
	return w.store.DropChartHold(ctx, digest, hold, w.removeFile)
}

// chartsInUse returns the charts that an unfinished operation, a stack, a fleet or a kept revision needs. It reads the operations first,
// because an operation writes its instance or its stack before it ends.
func (s *Store) chartsInUse(ctx context.Context) (map[kdu.Digest]bool, error) {
	inUse := map[kdu.Digest]bool{}
	for _, source := range []struct {
		in collection
		q  query
	}{
		{operations, query{Tags: OperationFilter{State: kdumgrv1.OperationState_OPERATION_STATE_PENDING}.tags()}},
		{operations, query{Tags: OperationFilter{State: kdumgrv1.OperationState_OPERATION_STATE_RUNNING}.tags()}},
		{operations, query{Tags: OperationFilter{NeedsRecovery: true}.tags()}},
		{stacks, query{}}, {fleetSpecs, query{}}, {instances, query{}},
	} {
		for doc, err := range s.allDocuments(ctx, source.in, source.q) {
			if err != nil {
				return nil, err
			}
			rec := emptyRecord(source.in)
			if s.decodeInto(rec, doc, refusingUnknown) != nil {
				return nil, fmt.Errorf("this server removes no charts, because it cannot read all of the record %q in %s", doc.Key, source.in)
			}
			for _, digest := range chartsOf(rec) {
				inUse[kdu.Digest(digest)] = true
			}
		}
	}
	return inUse, nil
}

func chartsOf(rec proto.Message) (digests []string) {
	switch rec := rec.(type) {
	case *recordv1.Operation:
		if apply := (&kdumgrv1.ApplyStackRequest{}); rec.GetRequest().UnmarshalTo(apply) == nil {
			return kdu.ChartsOfStack(apply)
		}
		// An operation without a chart of its own takes one from its instance's record.
		return []string{rec.GetChartDigest()}
	case *recordv1.Stack:
		return rec.GetChartDigests()
	case *recordv1.FleetSpec:
		return []string{rec.GetChartDigest()}
	case *recordv1.Instance:
		for _, revision := range rec.GetRevisions() {
			digests = append(digests, revision.GetRecipe().GetChartDigest())
		}
	}
	return digests
}
