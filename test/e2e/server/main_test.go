// Package server tests what an operator does: flags, clusters, monitoring, deployment, backups and stores of earlier releases.
package server

import (
	"testing"

	. "github.com/kdumgr/kdumgr/test/harness"
)

func TestMain(m *testing.M) { Main(m, 3) }
