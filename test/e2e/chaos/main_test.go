// Package chaos runs random operations on three replicas while it injects faults, and then checks the outcome.
// It keeps the machine busy, so `make test` runs no other package beside it.
package chaos

import (
	"testing"

	. "github.com/kdumgr/kdumgr/test/harness"
)

func TestMain(m *testing.M) { Main(m, 3) }
