package main

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestComparisonShowsEachBuildAgainstHelmAndThisCheckout(t *testing.T) {
	const ms = time.Millisecond
	times := results{{100 * ms}, {125 * ms}, {80 * ms}, {500 * ms}, {400 * ms}}
	require.Equal(t, []string{
		"Install | this checkout | 100 (100–100) | 4.00× | ",
		"Install | slower | 125 (125–125) | 3.20× | +25.0%",
		"Install | faster | 80 (80–80) | 5.00× | -20.0%",
	}, times.comparison("Install").rows([]build{{name: ownBuild}, {name: "slower"}, {name: "faster"}}))
}
