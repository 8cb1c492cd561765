package cli

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/timestamppb"
)

func TestTimeFlagTakesATimeOrADurationBeforeNow(t *testing.T) {
	var value *timestamppb.Timestamp
	afternoon := time.Date(2026, 3, 1, 14, 30, 0, 0, time.Local)
	for text, want := range map[string]time.Time{
		"2026-03-01":                  time.Date(2026, 3, 1, 0, 0, 0, 0, time.Local),
		"2026-03-01 14:30":            afternoon,
		"2026-03-01 14:30:00":         afternoon,
		"2026-03-01T14:30":            afternoon,
		"2026-03-01T14:30:00.5+02:00": time.Date(2026, 3, 1, 12, 30, 0, 5e8, time.UTC),
	} {
		require.NoError(t, timeFlag{&value}.Set(text))
		require.Equal(t, want.UTC(), value.AsTime(), text)
	}
	require.NoError(t, timeFlag{&value}.Set("90m"))
	require.WithinDuration(t, time.Now().Add(-90*time.Minute), value.AsTime(), time.Minute)
}
