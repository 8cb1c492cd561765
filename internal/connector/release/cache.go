package release

import (
	"github.com/kdumgr/kdumgr/internal/connector/manifest"
	"github.com/kdumgr/kdumgr/internal/connector/storage"
	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/lru"
)

const (
	parsedManifestBytes = 6 * kdu.MiB
	cachedHistoryBytes  = 24 * kdu.MiB
	listedReleaseBytes  = 4 * kdu.MiB
)

// Cache holds parsed manifests and recent histories between calls. A cached history is only a guess:
// whoever uses it must compare it with the cluster's. It is safe for concurrent use.
type Cache struct {
	parser    manifest.Parser
	histories *lru.Cache[kdu.Target, storage.CachedHistory]
	listed    *lru.Cache[kdu.Target, listedRelease]
	packed    *lru.Cache[kdu.Target, packedHistory]
	matching  *lru.Cache[kdu.Target, ObjectVersions]
}

// NewCache returns an empty cache.
func NewCache() Cache {
	return Cache{
		parser:    manifest.NewParser(parsedManifestBytes),
		histories: lru.New[kdu.Target, storage.CachedHistory](cachedHistoryBytes),
		listed:    lru.New[kdu.Target, listedRelease](listedReleaseBytes),
		packed:    lru.New[kdu.Target, packedHistory](packedHistoryBytes),
		matching:  lru.New[kdu.Target, ObjectVersions](matchingObjectBytes),
	}
}

// Cached returns a read-only state with the history and the APIs that earlier calls saw. It returns
// nil if either is not cached.
func (c Cluster) Cached(target kdu.Target) *State {
	cached, ok := c.Cache.histories.Get(target)
	apis := c.Client.CachedAPIs()
	if !ok || apis == nil {
		return nil
	}
	s := c.NewState(target)
	s.APIs = apis
	s.Storage = cached.History(c.Client, target.Namespace, target.Name)
	return s
}

// AddToCache caches the history for later calls. Every change to its revisions must have been written.
func (s *State) AddToCache() {
	// A history that cannot be decoded is not cached, so the next call reports its error.
	if cached, err := s.Storage.ForCache(); err == nil {
		s.Cache.histories.Put(s.Target, cached, cached.Size)
	}
}

// RemoveFromCache drops the release's cached history.
func (s *State) RemoveFromCache() { s.Cache.histories.Remove(s.Target) }
