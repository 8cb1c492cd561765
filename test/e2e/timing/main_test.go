// Package timing tests the promises that name a time, and the behaviour that takes long to show.
// A busy machine would fail these tests, so `make test` runs no other package beside this one.
package timing

import (
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/semaphore"

	. "github.com/kdumgr/kdumgr/test/harness"
)

// All the parallel tests start at once. reserveCores decides which of them may work.
func TestMain(m *testing.M) { Main(m, 100) }

// allCores is the number of cores that these tests assume.
const allCores = 2

var cores = semaphore.NewWeighted(allCores)

// reserveCores waits until so many cores are free. The test holds them until it ends, or until it calls release.
// A test that measures a time holds one core, a test that keeps the machine busy holds all, and a test that only waits holds none.
func reserveCores(t *testing.T, n int64) (release func()) {
	t.Helper()
	require.NoError(t, cores.Acquire(t.Context(), n))
	release = sync.OnceFunc(func() { cores.Release(n) })
	t.Cleanup(release)
	return release
}

// newTimedFixture is NewFixture for a test that measures a time.
func newTimedFixture(t *testing.T) *Fixture {
	t.Helper()
	f := NewFixture(t)
	reserveCores(t, 1)
	return f
}
