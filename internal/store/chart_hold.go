package store

import (
	"context"
	"errors"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	"github.com/kdumgr/kdumgr/internal/retry"
)

// A request writes its hold, and then looks for a mark on the chart's record. A server that removes the chart writes the mark, and
// then looks for holds. So at least one of the two sees the other.

// removalTimeout is how long a server may take to remove an archive's file. After that, others assume that it has died.
const removalTimeout = time.Minute

// heldTag marks all holds, and the charts that are only held or that are being removed.
const heldTag tag = "held"

// errBeingRemoved is temporary, like an outage of the store.
var errBeingRemoved = kdu.Errorf(kdu.StoreUnavailable, "the chart's archive is being removed from the file store: send the chart again")

func holdKey(digest kdu.Digest, hold string) string { return string(digest) + "/" + hold }

// HoldChart must be called before an archive is written to the file store or is used by a change. It adds the readers, and keeps
// the archive from being removed. If an earlier request has kept the chart, held is false, and HoldChart notes the use unless the
// chart's last use was after recently. Otherwise the caller must later call KeepChart or DropChartHold.
func (s *Store) HoldChart(ctx context.Context, digest kdu.Digest, hold string, readers []Reader, recently time.Time) (held bool, _ error) {
	var names []string
	for _, reader := range readers {
		names = append(names, string(reader))
	}
	var isKept bool
	use := func(rec *recordv1.Chart) error {
		isKept = len(rec.GetReaders()) > 0
		switch {
		case !isKept && !held:
			return nil
		case rec.RemovalTime != nil && time.Since(rec.GetRemovalTime().AsTime()) < removalTimeout:
			return errBeingRemoved
		case isKept:
			rec.Readers = union(rec.GetReaders(), names)
		default:
			rec.HeldReaders = union(rec.GetHeldReaders(), names)
		}
		rec.RemovalTime = nil
		noteUse(rec, recently)
		return nil
	}
	if err := s.changeChart(ctx, digest, use); err != nil || isKept {
		return false, err
	}

	held = true
	rec := &recordv1.ChartHold{Name: hold, Digest: string(digest), CreateTime: timestamppb.Now()}
	if err := s.put(ctx, chartHolds, holdKey(digest, hold), tags{heldTag}.text("chart", string(digest)), rec); err != nil {
		return held, err
	}
	beingRemoved := func(err error) bool { return errors.Is(err, errBeingRemoved) }
	return held, retry.While(ctx, beingRemoved, func(ctx context.Context) error { return s.changeChart(ctx, digest, use) })
}

// NoteChartUse restarts the retention of a kept chart, unless the chart's last use was after recently.
func (s *Store) NoteChartUse(ctx context.Context, digest kdu.Digest, recently time.Time) error {
	return s.changeChart(ctx, digest, func(rec *recordv1.Chart) error {
		if len(rec.GetReaders()) > 0 {
			noteUse(rec, recently)
		}
		return nil
	})
}

func noteUse(rec *recordv1.Chart, recently time.Time) {
	if rec.GetUseTime().AsTime().Before(recently) {
		rec.UseTime = timestamppb.Now()
	}
}

// KeepChart ends a hold of a request that needs the chart. Only --chart-retention removes a chart that was kept.
func (s *Store) KeepChart(ctx context.Context, digest kdu.Digest, hold string) error {
	err := s.changeChart(ctx, digest, func(rec *recordv1.Chart) error {
		if len(rec.GetHeldReaders()) > 0 {
			rec.Readers, rec.UseTime = union(rec.GetReaders(), rec.GetHeldReaders()), timestamppb.Now()
			rec.HeldReaders, rec.RemovalTime = nil, nil
		}
		return nil
	})
	if err != nil {
		return err
	}
	return s.deleteHold(ctx, digest, hold)
}

// deleteHold differs from delete in that it writes nothing if the hold does not exist.
func (s *Store) deleteHold(ctx context.Context, digest kdu.Digest, hold string) error {
	return s.update(ctx, chartHolds, holdKey(digest, hold), func(stored document) (*document, error) {
		if !stored.exists() {
			return nil, nil
		}
		return tombstone(stored.Key), nil
	})
}

func (s *Store) isHeld(ctx context.Context, digest kdu.Digest) (bool, error) {
	holds, err := s.db.find(ctx, chartHolds, query{Tags: tags{}.text("chart", string(digest)), Page: Page{Limit: 1}})
	return len(holds) > 0, unavailable(err)
}

// DropChartHold ends a hold of a request that does not need the chart. If nobody else does, it calls removeFile.
func (s *Store) DropChartHold(ctx context.Context, digest kdu.Digest, hold string, removeFile RemoveFunc) error {
	ctx, cancel := context.WithTimeout(ctx, removalTimeout/4)
	defer cancel()
	if err := s.deleteHold(ctx, digest, hold); err != nil {
		return err
	}
	if held, err := s.isHeld(ctx, digest); held || err != nil {
		return err
	}
	return s.removeChartIf(ctx, digest, removeFile, isOnlyHeld)
}

func isOnlyHeld(rec *recordv1.Chart) bool {
	return len(rec.GetHeldReaders()) > 0 && len(rec.GetReaders()) == 0 && rec.RemovalTime == nil
}

// RemoveFunc removes an archive from the file store.
type RemoveFunc func(context.Context, kdu.Digest) error

// removeChartIf removes a chart's file and its record if unused, which may change the record, returns true and the chart has no hold.
func (s *Store) removeChartIf(ctx context.Context, digest kdu.Digest, removeFile RemoveFunc, unused func(*recordv1.Chart) bool) error {
	ctx, cancel := context.WithTimeout(ctx, removalTimeout/4)
	defer cancel()
	mark, marked := timestamppb.Now(), false
	err := s.changeChart(ctx, digest, func(rec *recordv1.Chart) error {
		if marked = unused(rec); marked {
			rec.Readers, rec.HeldReaders, rec.RemovalTime = nil, union(rec.GetHeldReaders(), rec.GetReaders()), mark
		}
		return nil
	})
	if err != nil || !marked {
		return err
	}
	held, err := s.isHeld(ctx, digest)
	if err != nil {
		return err
	}
	// A request may have kept the chart and ended its hold since the mark was written. KeepChart has then cleared the mark.
	err = s.changeChart(ctx, digest, func(rec *recordv1.Chart) error {
		if marked = proto.Equal(rec.GetRemovalTime(), mark); marked && held {
			rec.RemovalTime = nil
		}
		return nil
	})
	if err != nil || !marked || held {
		return err
	}
	if err := removeFile(ctx, digest); err != nil {
		return err
	}
	return s.update(ctx, charts, string(digest), func(stored document) (*document, error) {
		rec, err := decode[recordv1.Chart](s, stored)
		if err != nil || !proto.Equal(rec.GetRemovalTime(), mark) {
			return nil, err
		}
		return tombstone(stored.Key), nil
	})
}
