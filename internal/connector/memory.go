package connector

import (
	"context"
	"sync"

	"github.com/kdumgr/kdumgr/internal/connector/manifest"
	"github.com/kdumgr/kdumgr/internal/connector/storage"
	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/lru"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// memory is what calls leave for later ones. Nothing in it is taken for the cluster's present state.
type memory struct {
	parser   manifest.Parser
	outlines *lru.Cache[kdu.Target, storage.CachedHistory]
}

func newMemory() memory {
	return memory{parser: manifest.NewParser(6 * kdu.MiB), outlines: lru.New[kdu.Target, storage.CachedHistory](24 * kdu.MiB)}
}

// remember keeps the history for the next call. All changes to it must have been written.
func (r *Release) remember() {
	if outline, err := r.history.ForCache(); err == nil {
		r.memory.outlines.Put(r.target, outline, outline.Size)
	}
}

// remembered returns a release, only to be read, with the history and the APIs of earlier calls, or nil.
func (c *Cluster) remembered(target kdu.Target) *Release {
	outline, ok := c.memory.outlines.Get(target)
	r := c.release(target)
	if r.apis = c.client.CachedAPIs(); !ok || r.apis == nil {
		return nil
	}
	r.history = outline.History(c.client, target.Namespace, target.Name)
	return r
}

// statusAsRemembered takes one round trip: it reads the objects of the history that it remembers, and
// meanwhile checks that history. It returns nil if that does not settle the matter.
func (c *Cluster) statusAsRemembered(ctx context.Context, target kdu.Target, req StatusRequest) (*kdumgrv1.StatusResponse, RevisionID, error) {
	r := c.remembered(target)
	if r == nil {
		return nil, RevisionID{}, nil
	}
	reading, stop := context.WithCancel(ctx)
	defer stop()
	var unchanged bool
	var unread error
	var checking sync.WaitGroup
	checking.Go(func() {
		if unchanged, unread = r.history.Unchanged(ctx); !unchanged {
			stop()
		}
	})
	status, err := r.readStatus(reading, req, true)
	if checking.Wait(); !unchanged {
		if unread == nil {
			c.memory.outlines.Remove(target)
		}
		return nil, RevisionID{}, unread
	}
	return status, idOf(r.history.Newest()), err
}
