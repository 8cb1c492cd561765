package main

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestSamplesShowTheirMedianAndQuartiles(t *testing.T) {
	const ms = time.Millisecond
	for want, times := range map[string]samples{
		"50 (50–50)":    {50 * ms},
		"60 (50–80)":    {100 * ms, 40 * ms, 60 * ms},
		"350 (225–475)": {600 * ms, 100 * ms, 500 * ms, 200 * ms, 400 * ms, 300 * ms},
	} {
		require.Equal(t, want, times.String())
	}
}

func TestMissNeverReadsAsItsGoal(t *testing.T) {
	require.Equal(t, "3.9× | 4×, **missed**", atLeast(3.98, 4))
	require.Equal(t, "4.0× | 4×", atLeast(4, 4))
}
