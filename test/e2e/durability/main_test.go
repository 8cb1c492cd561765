// Package durability tests that an accepted operation finishes, and runs only once, despite crashes, retries and faults.
package durability

import (
	"testing"

	. "github.com/kdumgr/kdumgr/test/harness"
)

func TestMain(m *testing.M) { Main(m, 3) }
