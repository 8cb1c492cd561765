package cli

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTokenLeavesTheMachineOnlyOverTLS(t *testing.T) {
	t.Setenv("KDUMGR_TOKEN", "")
	for flags, want := range map[connectionFlags]bool{
		{server: "kdumgr.test:50051"}:                 false,
		{server: "kdumgr.test:50051", tokenFile: "t"}: true,
		{server: "127.0.0.1:50051", tokenFile: "t"}:   false,
		{server: "localhost:50051", tokenFile: "t"}:   false,
		{server: "[::1]:50051", tokenFile: "t"}:       false,
		{server: "localhost:50051", tls: true}:        true,
		{server: "localhost:50051", caFile: "ca"}:     true,
		{server: "localhost:50051", certFile: "c"}:    true,
	} {
		require.Equal(t, want, flags.needsTLS(), "%+v", flags)
	}
}
