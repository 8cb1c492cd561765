// Package lru is a least-recently-used cache that is limited by the size of its values, not by their number.
package lru

import (
	"math"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

// Cache keeps the most recently used values within a memory budget. It is safe for concurrent use.
type Cache[K comparable, V any] struct {
	mu           sync.Mutex
	entries      *simplelru.LRU[K, sized[V]]
	used, budget kdu.Bytes
}

type sized[V any] struct {
	value V
	size  kdu.Bytes
}

// New returns an empty cache.
func New[K comparable, V any](budget kdu.Bytes) *Cache[K, V] {
	c := &Cache[K, V]{budget: budget}
	// NewLRU fails only for a capacity below one.
	c.entries, _ = simplelru.NewLRU(math.MaxInt, func(_ K, entry sized[V]) { c.used -= entry.size })
	return c
}

// Get returns a key's value, and whether the cache has one.
func (c *Cache[K, V]) Get(key K) (V, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	entry, ok := c.entries.Get(key)
	return entry.value, ok
}

// Put sets a key's value, and evicts the least recently used values to stay within the budget. A value that would take
// over half of the budget is not cached, but still removes the key's old value.
func (c *Cache[K, V]) Put(key K, value V, size kdu.Bytes) {
	const entryOverhead = 256
	size += entryOverhead
	c.mu.Lock()
	defer c.mu.Unlock()
	c.entries.Remove(key)
	if size > c.budget/2 {
		return
	}
	c.entries.Add(key, sized[V]{value, size})
	c.used += size
	for c.used > c.budget {
		c.entries.RemoveOldest()
	}
}

// Remove evicts a key's value.
func (c *Cache[K, V]) Remove(key K) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.entries.Remove(key)
}
