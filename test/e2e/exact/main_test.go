// Package exact tests that a successful change leaves the cluster with what the chart says, that a change does no harm, and
// that an undo and an uninstall go as far as they can.
package exact

import (
	"testing"

	. "github.com/kdumgr/kdumgr/test/harness"
)

func TestMain(m *testing.M) { Main(m, 8) }
