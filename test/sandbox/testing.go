package sandbox

import (
	"errors"
	"os"
	"testing"
)

// Require ends a test whose sandbox did not start. The test is skipped if the machine cannot install the programs or has no Chromium,
// except in CI. Any other error fails the test.
func Require(t testing.TB, err error) {
	t.Helper()
	if (errors.Is(err, ErrNoInstaller) || errors.Is(err, ErrNoChromium)) && os.Getenv("CI") == "" {
		t.Skip(err)
	}
	if err != nil {
		t.Fatal(err)
	}
}

// ForTest returns a sandbox that is closed when the test ends.
// With -short, which `make test-unit` uses, it skips the test.
func ForTest(t testing.TB) *Sandbox {
	t.Helper()
	if testing.Short() {
		t.Skip("this test needs the sandbox's programs, so -short leaves it out")
	}
	s, err := New()
	Require(t, err)
	t.Cleanup(func() { Require(t, s.Close()) })
	return s
}
