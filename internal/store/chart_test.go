package store

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func holdChart(t *testing.T, s *Store, digest kdu.Digest, hold string, readers ...Reader) {
	t.Helper()
	require.NoError(t, errOf(s.HoldChart(t.Context(), digest, hold, readers, time.Now())))
}

func keepChart(t *testing.T, s *Store, digest kdu.Digest, readers ...Reader) {
	t.Helper()
	holdChart(t, s, digest, "hold", readers...)
	require.NoError(t, s.KeepChart(t.Context(), digest, "hold"))
}

// removedFiles records the calls of a RemoveFunc.
type removedFiles []kdu.Digest

func (r *removedFiles) remove(_ context.Context, digest kdu.Digest) error {
	*r = append(*r, digest)
	return nil
}

// ageChart makes a chart's last use two days old.
func ageChart(t *testing.T, s *Store, digest kdu.Digest) {
	t.Helper()
	require.NoError(t, s.changeChart(t.Context(), digest, func(rec *recordv1.Chart) error {
		rec.UseTime = timestamppb.New(time.Now().Add(-48 * time.Hour))
		return nil
	}))
}

func chartGoesWithItsLastHold(t *testing.T, open opener) {
	ctx, s := t.Context(), open()
	var removed removedFiles
	for _, digest := range []kdu.Digest{"refused", "kept"} {
		holdChart(t, s, digest, "first", "a")
		holdChart(t, s, digest, "second", "b")
		require.NoError(t, s.DropChartHold(ctx, digest, "first", removed.remove))
	}
	require.Empty(t, removed)
	require.NoError(t, s.KeepChart(ctx, "kept", "second"))
	require.NoError(t, s.DropChartHold(ctx, "kept", "second", removed.remove))
	require.NoError(t, s.DropChartHold(ctx, "refused", "second", removed.remove))
	require.Equal(t, removedFiles{"refused"}, removed)
	requireRecord(t, []Reader{"a", "b"})(s.ChartReaders(ctx, "kept"))
	requireRecord(t, false)(s.HoldChart(ctx, "kept", "third", []Reader{"c"}, time.Now()))
	requireRecord(t, []Reader(nil))(s.ChartReaders(ctx, "refused"))

	holdChart(t, s, "left behind", "dead server's", "a")
	holdChart(t, s, "recent", "live server's", "a")
	holdChart(t, s, "half dropped", "dead server's", "a")
	require.NoError(t, s.deleteHold(ctx, "half dropped", "dead server's"))
	stale := &recordv1.ChartHold{Name: "dead server's", Digest: "left behind", CreateTime: timestamppb.New(time.Now().Add(-2 * time.Hour))}
	require.NoError(t, s.put(ctx, chartHolds, holdKey("left behind", "dead server's"), tags{heldTag, "chart=left behind"}, stale))
	for _, digest := range []kdu.Digest{"kept", "recent", "half dropped"} {
		ageChart(t, s, digest)
	}
	require.NoError(t, s.SweepCharts(ctx, 0, removed.remove))
	require.Equal(t, removedFiles{"refused", "left behind", "half dropped"}, removed)
}

func readRestartsRetentionButHoldsNothing(t *testing.T, open opener) {
	ctx, s := t.Context(), open()
	keepChart(t, s, "kept", "a")
	ageChart(t, s, "kept")
	holdChart(t, s, "refused", "request", "a")
	for _, digest := range []kdu.Digest{"kept", "refused", "unknown"} {
		require.NoError(t, s.NoteChartUse(ctx, digest, time.Now()))
	}
	var removed removedFiles
	require.NoError(t, s.DropChartHold(ctx, "refused", "request", removed.remove))
	require.NoError(t, s.SweepCharts(ctx, 24*time.Hour, removed.remove))
	require.Equal(t, removedFiles{"refused"}, removed)
}

func retentionSparesChartsInUse(t *testing.T, open opener) {
	ctx, s := t.Context(), open()
	for _, digest := range []kdu.Digest{"revision", "stack", "fleet", "operation", "applying", "named again", "first release", "unused"} {
		keepChart(t, s, digest, "a")
		ageChart(t, s, digest)
	}
	keepChart(t, s, "recent", "a")
	holdChart(t, s, "named again", "request", "a")
	require.NoError(t, s.changeChart(ctx, "first release", func(rec *recordv1.Chart) error {
		rec.UseTime = nil
		return nil
	}))
	amf := instance("edge1", "core", "amf", nil)
	amf.Revisions = []*recordv1.Revision{{Recipe: &recordv1.Recipe{ChartDigest: "revision"}}}
	require.NoError(t, s.PutInstance(ctx, amf))
	require.NoError(t, s.PutStack(ctx, &recordv1.Stack{Stack: &kdumgrv1.Stack{ClusterId: "edge1", Name: "core"}, ChartDigests: []string{"stack"}}))
	require.NoError(t, s.PutFleetSpec(ctx, &recordv1.FleetSpec{Key: "key", ChartDigest: "fleet"}))
	install, apply := operation("1", "smf"), operation("2", "upf")
	install.ChartDigest = "operation"
	var err error
	apply.Request, err = anypb.New(&kdumgrv1.ApplyStackRequest{Apps: []*kdumgrv1.App{
		{Chart: &kdumgrv1.Chart{Source: &kdumgrv1.Chart_Digest{Digest: "applying"}}},
	}})
	require.NoError(t, errors.Join(err, holder(s).Accept(ctx, install, ""), holder(s).Accept(ctx, apply, "")))

	var removed removedFiles
	for range 2 {
		require.NoError(t, s.SweepCharts(ctx, 24*time.Hour, removed.remove))
	}
	require.Equal(t, removedFiles{"unused"}, removed)
}

func chartIsNotHeldWhileItGoes(t *testing.T, open opener) {
	s := open()
	keepChart(t, s, "old", "a")
	ageChart(t, s, "old")
	var meanwhile error
	require.NoError(t, s.SweepCharts(t.Context(), time.Hour, func(ctx context.Context, digest kdu.Digest) error {
		requireRecord(t, []Reader(nil))(s.ChartReaders(ctx, digest))
		ctx, cancel := context.WithTimeout(ctx, 200*time.Millisecond)
		defer cancel()
		meanwhile = errOf(s.HoldChart(ctx, digest, "install", []Reader{"a"}, time.Now()))
		return nil
	}))
	require.Error(t, meanwhile, "the install would have found the file, which was about to go")
	requireRecord(t, true)(s.HoldChart(t.Context(), "old", "install", []Reader{"a"}, time.Now()))
}

// Each request finds the file or writes it, and then needs it until its hold ends.
func concurrentRequestsNeverLoseTheirChart(t *testing.T, open opener) {
	s := open()
	var stored atomic.Bool
	remove := RemoveFunc(func(context.Context, kdu.Digest) error {
		stored.Store(false)
		return nil
	})
	var requests errgroup.Group
	for caller := range 4 {
		requests.Go(func() error {
			for i := range 25 {
				hold := fmt.Sprint(caller, "-", i)
				if _, err := s.HoldChart(t.Context(), "shared", hold, []Reader{"a"}, time.Time{}); err != nil {
					return err
				}
				stored.Store(true)
				time.Sleep(time.Millisecond)
				if !stored.Load() {
					return errors.New("the file was removed while it was held")
				}
				if err := s.DropChartHold(t.Context(), "shared", hold, remove); err != nil {
					return err
				}
				time.Sleep(time.Duration(caller*i%7) * time.Millisecond)
			}
			return nil
		})
	}
	require.NoError(t, requests.Wait())
	require.False(t, stored.Load())
}
