package kdu

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestLimitsThatCannotWorkNameTheirFlags(t *testing.T) {
	limits := DefaultLimits()
	require.NoError(t, limits.Check())

	limits.Files.Max, limits.RenderTime.Max = 0, -1
	require.ErrorContains(t, limits.Check(), "--max-chart-files")
	require.ErrorContains(t, limits.Check(), "--max-render-time")

	limits = DefaultLimits()
	require.NoError(t, limits.Values.Max.Set("8MiB"))
	require.NoError(t, limits.Check())
	limits.Values.Max++
	require.ErrorContains(t, limits.Check(), "--max-values-size")
}

func TestExceededLimitNamesItsValueAndFlag(t *testing.T) {
	err := DefaultLimits().Archive.Exceeded("the archive is larger than")
	require.Equal(t, LimitExceeded, err.Reason)
	require.Regexp(t, "^the archive is larger than .*64MiB.*--max-archive-size", err.Message)
}
