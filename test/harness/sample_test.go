package harness

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
)

var letters = []string{"a", "b", "c", "d", "e", "f", "g", "h"}

func TestSampleDependsOnlyOnTheSeed(t *testing.T) {
	t.Setenv("KDUMGR_TEST_FULL", "")
	var seen []string
	for seed := 1; seed <= 30; seed++ {
		t.Setenv("KDUMGR_TEST_SEED", fmt.Sprint(seed))
		sample := Sample(t, 3, letters)
		require.Len(t, sample, 3)
		require.IsIncreasing(t, sample)
		require.Equal(t, sample, Sample(t, 3, letters))
		seen = append(seen, sample...)
	}
	require.Subset(t, seen, letters, "some seed chooses each case")
}

func TestFullRunHasEveryCase(t *testing.T) {
	t.Setenv("KDUMGR_TEST_FULL", "1")
	require.Equal(t, letters, Sample(t, 3, letters))
}
