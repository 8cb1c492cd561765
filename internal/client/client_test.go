package client

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTokenLeavesTheMachineOnlyOverTLS(t *testing.T) {
	for flags, want := range map[*Settings]bool{
		{Server: "kdumgr.test:50051"}:                 false,
		{Server: "kdumgr.test:50051", TokenFile: "t"}: true,
		{Server: "127.0.0.1:50051", TokenFile: "t"}:   false,
		{Server: "localhost:50051", TokenFile: "t"}:   false,
		{Server: "[::1]:50051", TokenFile: "t"}:       false,
		{Server: "localhost:50051", TLS: true}:        true,
		{Server: "localhost:50051", CAFile: "ca"}:     true,
		{Server: "localhost:50051", CertFile: "c"}:    true,
	} {
		require.Equal(t, want, flags.needsTLS(), "%+v", flags)
	}
}
