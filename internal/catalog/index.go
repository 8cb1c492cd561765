package catalog

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"google.golang.org/protobuf/proto"

	"github.com/kdumgr/kdumgr/internal/catalog/remote"
	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

const (
	maxIndexes = 256
	// maxIndexAge is how long an index that has what is wanted is used without asking its repository.
	maxIndexAge = time.Minute
	// smallIndex is the size up to which an index is asked for whenever a newer version would be taken.
	smallIndex = 4 * kdu.MiB
)

type hash = [sha256.Size]byte

// index is what a repository offered at one time. It does not change.
type index struct {
	charts map[string]remote.Versions[connector.IndexEntry]
	// size and hash are those of its text.
	size kdu.Bytes
	hash hash
	etag string
	// asked is when the last request that brought or confirmed it was sent.
	asked time.Time
}

func sortEntries(entries map[string][]connector.IndexEntry) map[string]remote.Versions[connector.IndexEntry] {
	charts := make(map[string]remote.Versions[connector.IndexEntry], len(entries))
	for name, all := range entries {
		all = slices.DeleteFunc(all, func(entry connector.IndexEntry) bool { return len(entry.URLs) == 0 })
		charts[name] = remote.SortVersions(all, func(entry connector.IndexEntry) string { return entry.Version })
	}
	return charts
}

// pick finds a chart. repository is for the errors.
func (x *index) pick(repository, name string, wish remote.Wish) (connector.IndexEntry, error) {
	if len(x.charts[name]) > 0 {
		version, err := x.charts[name].Pick(fmt.Sprintf("chart %q in %s", name, repository), wish)
		return version.Place, err
	}
	wanted, hint := strings.ToLower(name), ""
	alike := slices.DeleteFunc(slices.Sorted(maps.Keys(x.charts)), func(other string) bool {
		return other == name || !strings.Contains(strings.ToLower(other), wanted) && !strings.Contains(wanted, strings.ToLower(other))
	})
	if len(alike) > 0 {
		hint = ": it has " + kdu.Enumerate(alike, ", ")
	}
	return connector.IndexEntry{}, kdu.Errorf(kdu.ChartNotFound, "%s has no chart %.140q%s", repository, name, hint)
}

// indexes keeps those that were used last, by their address and credentials. Together their texts
// were no larger than twice the limit for one.
type indexes struct {
	client *remote.Client
	limit  kdu.Limit[kdu.Bytes]

	mu    sync.Mutex
	slots *simplelru.LRU[hash, *slot]
}

// slot is one repository's place among the indexes.
type slot struct {
	current atomic.Pointer[index]
	// turn is held while the repository is asked, and guards the rest.
	turn    chan struct{}
	failure error
	failed  time.Time
}

func newIndexes(client *remote.Client, limits kdu.Limits) *indexes {
	// The only error is for a size below one.
	slots, _ := simplelru.NewLRU[hash, *slot](maxIndexes, nil)
	return &indexes{client: client, limit: limits.Index, slots: slots}
}

func (c *indexes) slot(repository remote.Address) *slot {
	// Only text that is no UTF-8 can fail this, and the rest is encoded even then.
	credentials, _ := proto.MarshalOptions{Deterministic: true}.Marshal(repository.Credentials())
	key := sha256.Sum256(fmt.Appendf(nil, "%q %t %s", repository.Below("").URL(), repository.AtHome(), credentials))
	c.mu.Lock()
	defer c.mu.Unlock()
	s, known := c.slots.Get(key)
	if !known {
		s = &slot{turn: make(chan struct{}, 1)}
		c.slots.Add(key, s)
	}
	return s
}

// last returns the index that a repository had when it last answered, or nil.
func (c *indexes) last(repository remote.Address) *index { return c.slot(repository).current.Load() }

// since returns a repository's index as it was at the time or later. Callers who wait together share
// one request, and its failure.
func (c *indexes) since(ctx context.Context, workshop connector.Renderer, repository remote.Address, since time.Time) (*index, error) {
	s, arrived := c.slot(repository), time.Now()
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	old := s.current.Load()
	switch {
	case old != nil && !old.asked.Before(since):
		return old, nil
	case s.failed.After(arrived):
		return nil, s.failure
	}
	fresh, err := c.read(ctx, workshop, repository.Below("index.yaml"), old)
	if err == nil {
		s.current.Store(fresh)
		c.trim()
	} else if ctx.Err() == nil {
		s.failure, s.failed = err, time.Now()
	}
	return fresh, err
}

// read parses an index only if it has changed. A file's time does not tell: it has whole seconds.
func (c *indexes) read(ctx context.Context, workshop connector.Renderer, address remote.Address, old *index) (*index, error) {
	var fresh index
	if old != nil {
		fresh = *old
	}
	fresh.asked = time.Now()
	file, err := c.client.Fetch(ctx, remote.Want{Address: address, Limit: c.limit, Absent: kdu.InvalidRepository, ETag: fresh.etag})
	if err != nil {
		return nil, err
	}
	fresh.etag = file.ETag
	if sum := sha256.Sum256(file.Content); !file.Unchanged && sum != fresh.hash {
		entries, err := workshop.ParseIndex(ctx, file.Content)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", address, err)
		}
		fresh.charts, fresh.size, fresh.hash = sortEntries(entries), kdu.Bytes(len(file.Content)), sum
	}
	return &fresh, nil
}

func (c *indexes) trim() {
	c.mu.Lock()
	defer c.mu.Unlock()
	room := 2 * c.limit.Max
	for _, s := range slices.Backward(c.slots.Values()) {
		if kept := s.current.Load(); kept != nil {
			if room -= kept.size; room < 0 {
				s.current.Store(nil)
			}
		}
	}
}
