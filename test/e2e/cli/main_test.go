// Package cli tests the kdumgr command line, and the commands that the README and the manual give.
package cli

import (
	"testing"

	. "github.com/kdumgr/kdumgr/test/harness"
)

func TestMain(m *testing.M) { Main(m, 3) }
