// Package security tests authentication, roles, egress rules, limits on charts, and that secrets are masked and encrypted.
package security

import (
	"testing"

	. "github.com/kdumgr/kdumgr/test/harness"
)

func TestMain(m *testing.M) { Main(m, 3) }
