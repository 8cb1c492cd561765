// Package fleet tests rollouts through the API. The rules of a rollout are also checked, in far more cases, by the simulation in
// internal/fleet/rollout.
package fleet

import (
	"testing"

	. "github.com/kdumgr/kdumgr/test/harness"
)

func TestMain(m *testing.M) { Main(m, 12) }
