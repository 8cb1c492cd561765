// Package stack tests applying and deleting stacks of apps.
package stack

import (
	"testing"

	. "github.com/kdumgr/kdumgr/test/harness"
)

func TestMain(m *testing.M) { Main(m, 3) }
