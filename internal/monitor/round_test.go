package monitor

import (
	"log/slog"
	"testing"

	"github.com/stretchr/testify/require"

	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
)

func TestCheckThatPanicsMakesItsInstanceUnknown(t *testing.T) {
	m := New(Settings{}, nil, nil, nil, slog.New(slog.DiscardHandler))
	// A check of no cluster panics.
	_, err := m.safeCheck(t.Context(), nil, &recordv1.Instance{})
	require.ErrorContains(t, err, "panic")
	seen := ObservationOf(err)
	require.Equal(t, unknown, seen.Condition)
	require.NotContains(t, seen.Message, "panic")
}
