// Package helmcompat compares kdumgr with the Helm 3 and Helm 4 CLIs, and runs the charts that reproduce reported faults of Helm's.
package helmcompat

import (
	"testing"

	. "github.com/kdumgr/kdumgr/test/harness"
)

func TestMain(m *testing.M) { MainForLargeInput(m, 3) }
