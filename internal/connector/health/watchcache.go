package health

import (
	"context"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// WatchCache is a kube.MergingReader that never blocks. The first read of a query starts a watch and returns nothing, and
// later reads return what the watch has delivered. It is safe for concurrent use.
//
// Read it in rounds: make all reads, call EndRound, wait for Changed, and repeat.
type WatchCache struct {
	ctx context.Context

	mu        sync.Mutex
	informers *informerSet
	// unsynced is whether this round has read a query whose first list has not arrived.
	unsynced bool
	// listErr is the first list error among this round's queries.
	listErr error
}

// NewWatchCache returns a cache whose watches run under ctx. The caller must close it.
func NewWatchCache(ctx context.Context, client *kube.Client) *WatchCache {
	return &WatchCache{ctx: ctx, informers: newInformerSet(client)}
}

// Changed receives a value when another round may get different results.
func (c *WatchCache) Changed() <-chan struct{} { return c.informers.changed }

// Close stops the watches, and waits for them.
func (c *WatchCache) Close() { c.informers.close() }

// EndRound reports whether every query of the round had been listed. If so, it stops the watches that the round
// did not use. listErr is set if any of the round's results may be out of date.
func (c *WatchCache) EndRound() (synced bool, listErr error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	synced, listErr = !c.unsynced, c.listErr
	if synced {
		c.informers.stopUnused()
	}
	c.unsynced, c.listErr, c.informers.merger = false, nil, kube.Merger{}
	return synced, listErr
}

// Expect announces reads of this round.
func (c *WatchCache) Expect(queries ...kube.Query) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.informers.merger.Expect(queries...)
}

// List implements kube.Reader. It fails only if the list is forbidden. EndRound reports other errors.
func (c *WatchCache) List(_ context.Context, q kube.Query) (kube.List, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	snapshot := c.informers.snapshot(c.ctx, q)
	if kdu.Is(snapshot.Err, kdu.ClusterForbidden) {
		return kube.List{}, snapshot.Err
	}
	if apierrors.IsNotFound(snapshot.Err) {
		// The cluster does not serve the kind, so it has no such objects.
		return kube.List{}, nil
	}
	if !snapshot.Synced {
		c.unsynced = true
	}
	if c.listErr == nil {
		c.listErr = snapshot.Err
	}
	return kube.List{Objects: snapshot.Objects}, nil
}

// Get implements kube.Reader.
func (c *WatchCache) Get(ctx context.Context, ref kube.Ref) (*kube.Object, error) {
	list, err := c.List(ctx, ref.Query())
	if err != nil || len(list.Objects) == 0 {
		return nil, err
	}
	return list.Objects[0], nil
}
