package rollout_test

import (
	"os"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/fleet/rollout"
)

// firstSeed is KDUMGR_TEST_SEED, or else 1. Package harness reads the same variable, but would link the whole server into this test.
func firstSeed(t *testing.T) uint64 {
	t.Helper()
	text := os.Getenv("KDUMGR_TEST_SEED")
	if text == "" {
		return 1
	}
	seed, err := strconv.ParseUint(text, 10, 64)
	require.NoError(t, err, "invalid KDUMGR_TEST_SEED: use a whole number from 1 up")
	return seed
}

func TestRolloutsKeepEveryRule(t *testing.T) {
	first, histories := firstSeed(t), uint64(300)
	if os.Getenv("KDUMGR_TEST_FULL") != "" {
		histories = 2000
	}
	for i := range histories {
		// The stride keeps the runs of neighbouring seeds from sharing histories.
		const stride = 1_000_003
		seed := first + i*stride
		h := simulate(seed, rollout.Decide)
		require.Nil(t, h.checker.violation, "KDUMGR_TEST_SEED=%d begins with this history:\n%s", seed, h)
	}
}

func TestHistoryDependsOnlyOnItsSeed(t *testing.T) {
	seed := firstSeed(t)
	history := simulate(seed, rollout.Decide).String()
	require.Equal(t, history, simulate(seed, rollout.Decide).String())
	require.NotEqual(t, history, simulate(seed+1, rollout.Decide).String())
}
