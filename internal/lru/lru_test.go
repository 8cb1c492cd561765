package lru

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

func TestCacheKeepsRecentlyUsedValuesWithinItsBudget(t *testing.T) {
	cache := New[string, int](10 * kdu.MiB)
	kept := func() (keys string) {
		for _, key := range cache.entries.Keys() {
			keys += key
		}
		return keys
	}
	for i, key := range []string{"a", "b", "c"} {
		cache.Put(key, i, 3*kdu.MiB)
	}
	_, _ = cache.Get("a")
	cache.Put("d", 3, 3*kdu.MiB)
	require.Equal(t, "cad", kept())

	cache.Put("c", 4, 3*kdu.MiB)
	require.Equal(t, "adc", kept(), "a replaced value frees its memory")
	value, ok := cache.Get("c")
	require.True(t, ok)
	require.Equal(t, 4, value)

	cache.Put("c", 5, 6*kdu.MiB)
	require.Equal(t, "ad", kept(), "a value that is too large removes its key's old value, and evicts no other")
	cache.Remove("a")
	cache.Remove("d")
	require.Zero(t, cache.used)
}
