package harness

import (
	"hash/fnv"
	"log"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"testing"
)

// Full reports whether the exhaustive tests run all their cases, as under `make test-full`. Otherwise they run a sample.
func Full() bool { return os.Getenv("KDUMGR_TEST_FULL") != "" }

// Seed is KDUMGR_TEST_SEED, or else 1. It chooses the samples, and the inputs of the tests that draw them at random.
func Seed() uint64 {
	text := os.Getenv("KDUMGR_TEST_SEED")
	if text == "" {
		return 1
	}
	seed, err := strconv.ParseUint(text, 10, 64)
	if err != nil || seed == 0 {
		log.Fatalf("invalid KDUMGR_TEST_SEED %q: use a whole number from 1 up", text)
	}
	return seed
}

// Sample returns all the cases if Full is true. Otherwise it returns n of them, which depend only on Seed, the test's
// name and the order of the cases.
func Sample[T any](tb testing.TB, n int, cases []T) []T {
	tb.Helper()
	if Full() || n >= len(cases) {
		return cases
	}
	tb.Logf("running %d of %d cases, chosen by seed %d", n, len(cases), Seed())
	name := fnv.New64a()
	_, _ = name.Write([]byte(tb.Name()))
	chosen := rand.New(rand.NewPCG(Seed(), name.Sum64())).Perm(len(cases))[:n]
	slices.Sort(chosen)
	sample := make([]T, n)
	for i, index := range chosen {
		sample[i] = cases[index]
	}
	return sample
}
