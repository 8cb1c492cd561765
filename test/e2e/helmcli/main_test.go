// Package helmcli tests kdumgr-helm, mostly by running the same command lines through it and through Helm 3.
// It also tests both command lines behind nginx.
package helmcli

import (
	"testing"

	. "github.com/kdumgr/kdumgr/test/harness"
)

func TestMain(m *testing.M) { Main(m, 8) }
