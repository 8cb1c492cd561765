package sandbox

import (
	"errors"
	"os"
	"testing"
)

// Require ends a test whose sandbox did not start. Only a machine that cannot install the programs
// skips it, and CI never does.
func Require(t testing.TB, err error) {
	t.Helper()
	if errors.Is(err, ErrNoInstaller) && os.Getenv("CI") == "" {
		t.Skip(err)
	}
	if err != nil {
		t.Fatal(err)
	}
}

// ForTest returns a sandbox that is closed when the test ends.
func ForTest(t testing.TB) *Sandbox {
	t.Helper()
	s, err := New()
	Require(t, err)
	t.Cleanup(func() { Require(t, s.Close()) })
	return s
}
