// Package console tests the web console of a real server, mostly in Chromium.
package console

import (
	"testing"

	. "github.com/kdumgr/kdumgr/test/harness"
)

func TestMain(m *testing.M) { Main(m, 3) }
