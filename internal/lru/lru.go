package lru

import (
	"math"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

// Cache keeps the values that were used last, within a budget of memory. It is safe for concurrent use.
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
	// The only error is for a size below one.
	c.entries, _ = simplelru.NewLRU(math.MaxInt, func(_ K, entry sized[V]) { c.used -= entry.size })
	return c
}

// Get returns a key's value, if it is kept.
func (c *Cache[K, V]) Get(key K) (V, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	entry, ok := c.entries.Get(key)
	return entry.value, ok
}

// Put replaces a key's value. One that would take over half the budget is not kept.
func (c *Cache[K, V]) Put(key K, value V, size kdu.Bytes) {
	const bookkeeping = 256
	c.mu.Lock()
	defer c.mu.Unlock()
	c.entries.Remove(key)
	if size += bookkeeping; size > c.budget/2 {
		return
	}
	c.entries.Add(key, sized[V]{value, size})
	for c.used += size; c.used > c.budget; {
		c.entries.RemoveOldest()
	}
}

// Remove forgets a key's value.
func (c *Cache[K, V]) Remove(key K) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.entries.Remove(key)
}
