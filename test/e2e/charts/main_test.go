// Package charts tests where charts and values come from, and how they are rendered.
package charts

import (
	"flag"
	"fmt"
	"testing"

	. "github.com/kdumgr/kdumgr/test/harness"
)

func TestMain(m *testing.M) {
	// Each check of a property runs the Helm CLI.
	checks := "40"
	if Full() {
		checks = "150"
	}
	_ = flag.Set("rapid.checks", checks)
	_ = flag.Set("rapid.seed", fmt.Sprint(Seed()))
	_ = flag.Set("rapid.nofailfile", "true")
	MainForLargeInput(m, 3)
}
