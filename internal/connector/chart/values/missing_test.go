package values

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestMissingKeysAreTheLeavesThatTheNewValuesLack(t *testing.T) {
	before := map[string]any{
		"mtu": 1400, "debug": true, "routes": []any{"a", "b"}, "empty": map[string]any{},
		"n3": map[string]any{"address": "10.0.0.1", "vlan": 7}, "n6": map[string]any{"gateway": map[string]any{"address": "10.0.1.1"}},
	}
	after := map[string]any{"mtu": 9000, "routes": []any{"a"}, "n3": map[string]any{"address": "10.0.0.2"}, "n6": "none", "added": 1}
	require.Equal(t, []string{"debug", "empty", "n3.vlan", "n6.gateway.address"}, MissingKeys(before, after))
	require.Empty(t, MissingKeys(before, before))
}
