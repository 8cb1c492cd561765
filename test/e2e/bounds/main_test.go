// Package bounds tests that no upload, chart, dead cluster or long history hurts another caller. It asserts counts, bytes and
// order. The benchmark has the times.
package bounds

import (
	"testing"

	. "github.com/kdumgr/kdumgr/test/harness"
)

func TestMain(m *testing.M) { Main(m, 4) }

// ownServer starts a server with the embedded store, and registers the shared cluster with it.
func ownServer(f *Fixture, args ...string) *Fixture {
	f.Helper()
	return f.OnServer(f.StartServer(args...)).WithOwnClusterID()
}
