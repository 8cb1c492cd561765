package catalog

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"google.golang.org/protobuf/proto"

	"github.com/kdumgr/kdumgr/internal/catalog/remote"
	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

const maxCachedIndexes = 256

// indexCache keeps the most recently used indexes. The key includes the credentials, so that a caller never
// sees an index that another caller's credentials fetched. Together, the cached indexes' files are at most
// twice the size limit for one index.
type indexCache struct {
	client *remote.Client
	limit  kdu.Limit[kdu.Bytes]

	mu      sync.Mutex
	entries *simplelru.LRU[sha256Sum, *indexCacheEntry]
}

type indexCacheEntry struct {
	index atomic.Pointer[repositoryIndex]
	// lock is held while the index is fetched, and guards the fields below. It is a channel so that waiting can be cancelled.
	lock        chan struct{}
	lastErr     error
	lastErrTime time.Time
}

func newIndexCache(client *remote.Client, limits kdu.Limits) *indexCache {
	// NewLRU fails only for a size below one.
	entries, _ := simplelru.NewLRU[sha256Sum, *indexCacheEntry](maxCachedIndexes, nil)
	return &indexCache{client: client, limit: limits.Index, entries: entries}
}

// entryFor returns a repository's entry, which it creates if necessary.
func (c *indexCache) entryFor(repository remote.Address) *indexCacheEntry {
	// Marshal fails only for a string that is not UTF-8, and even then it encodes the whole message.
	credentials, _ := proto.MarshalOptions{Deterministic: true}.Marshal(repository.Credentials())
	key := sha256.Sum256(fmt.Appendf(nil, "%q %t %s", repository.Join("").URL(), repository.CredentialsMatchHost(), credentials))
	c.mu.Lock()
	defer c.mu.Unlock()
	entry, ok := c.entries.Get(key)
	if !ok {
		entry = &indexCacheEntry{lock: make(chan struct{}, 1)}
		c.entries.Add(key, entry)
	}
	return entry
}

// get returns a repository's cached index of any age, or nil.
func (c *indexCache) get(repository remote.Address) *repositoryIndex {
	return c.entryFor(repository).index.Load()
}

// refresh returns an index that was current at notBefore or later. Concurrent callers share one request
// to the repository, and also its error.
func (c *indexCache) refresh(ctx context.Context, renderer connector.Renderer, spool remote.Spool, repository remote.Address,
	notBefore time.Time,
) (*repositoryIndex, error) {
	entry := c.entryFor(repository)
	waitStart := time.Now()
	select {
	case entry.lock <- struct{}{}:
		defer func() { <-entry.lock }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	cached := entry.index.Load()
	if cached != nil && !cached.checkTime.Before(notBefore) {
		return cached, nil
	}
	if entry.lastErrTime.After(waitStart) {
		return nil, entry.lastErr
	}
	index, err := c.fetch(ctx, renderer, spool, repository.Join("index.yaml"), cached)
	if err != nil {
		// This caller's cancellation is no reason for the waiting callers to fail.
		if ctx.Err() == nil {
			entry.lastErr, entry.lastErrTime = err, time.Now()
		}
		return nil, err
	}
	entry.index.Store(index)
	c.evictOverBudget()
	return index, nil
}

// fetch downloads an index, and parses it only if it differs from the cached index, which may be nil. It
// compares by ETag and by content. Last-Modified would miss a second change within the same second.
func (c *indexCache) fetch(ctx context.Context, renderer connector.Renderer, spool remote.Spool, address remote.Address,
	cached *repositoryIndex,
) (*repositoryIndex, error) {
	var index repositoryIndex
	if cached != nil {
		index = *cached
	}
	index.checkTime = time.Now()
	request := remote.FetchRequest{Address: address, Limit: c.limit, NotFound: kdu.InvalidRepository, ETag: index.etag}
	file, err := c.client.Fetch(ctx, request, spool)
	if err != nil {
		return nil, err
	}
	index.etag = file.ETag
	if file.NotModified || file.Content.Digest == index.digest {
		return &index, nil
	}
	entries, err := renderer.ParseIndex(ctx, file.Content)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", address, err)
	}
	index.charts = sortEntries(entries)
	index.size = file.Content.Size
	index.digest = file.Content.Digest
	return &index, nil
}

// evictOverBudget drops the least recently used indexes until the rest fit the cache's size.
func (c *indexCache) evictOverBudget() {
	c.mu.Lock()
	defer c.mu.Unlock()
	var total kdu.Bytes
	for _, entry := range slices.Backward(c.entries.Values()) {
		index := entry.index.Load()
		if index == nil {
			continue
		}
		total += index.size
		if total > 2*c.limit.Max {
			entry.index.Store(nil)
		}
	}
}
