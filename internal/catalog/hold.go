package catalog

import (
	"context"
	"crypto/rand"
	"slices"
	"sync"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

// Hold keeps one request's archives in the file store until it is known whether the request needs them. It must end with Keep or
// with Drop. It is safe for concurrent use.
type Hold struct {
	catalog *Catalog
	name    string

	mu sync.Mutex
	// digests leaves out the archives that earlier requests have kept already.
	digests []kdu.Digest
}

// NewHold returns a hold without archives.
func (c *Catalog) NewHold() *Hold { return &Hold{catalog: c, name: rand.Text()} }

// FindHold returns the hold with a name from Hold.Name, which may have any of the digests.
func (c *Catalog) FindHold(name string, digests ...string) *Hold {
	hold := &Hold{catalog: c, name: name}
	for _, digest := range digests {
		if name != "" {
			hold.add(kdu.Digest(digest))
		}
	}
	return hold
}

func (h *Hold) add(digest kdu.Digest) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !slices.Contains(h.digests, digest) {
		h.digests = append(h.digests, digest)
	}
}

func (h *Hold) held() []kdu.Digest {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.digests)
}

// Name returns the name by which an operation finds the hold again, or "" if nothing is held.
func (h *Hold) Name() string {
	if len(h.held()) == 0 {
		return ""
	}
	return h.name
}

// Keep leaves the archives in the file store. It can be repeated.
func (h *Hold) Keep(ctx context.Context) error {
	for _, digest := range h.held() {
		if err := h.catalog.store.KeepChart(ctx, digest, h.name); err != nil {
			return err
		}
	}
	return nil
}

// Drop removes the archives that no other request needs, even if ctx has ended. What it cannot remove is left to SweepCharts.
func (h *Hold) Drop(ctx context.Context) {
	for _, digest := range h.held() {
		if h.catalog.store.DropChartHold(context.WithoutCancel(ctx), digest, h.name, h.catalog.files.RemoveChart) != nil {
			return
		}
	}
}
