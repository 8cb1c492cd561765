// Package events tests the event log, its watchers and its webhooks, also while servers and MongoDB fail.
package events

import (
	"testing"

	. "github.com/kdumgr/kdumgr/test/harness"
)

func TestMain(m *testing.M) { Main(m, 6) }
