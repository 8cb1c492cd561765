// Package lifecycle tests each call on one release: install, upgrade, rollback, scale, heal, uninstall, plans, status and logs.
package lifecycle

import (
	"testing"

	. "github.com/kdumgr/kdumgr/test/harness"
)

func TestMain(m *testing.M) { Main(m, 3) }
