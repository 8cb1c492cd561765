package connector

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/kdumgr/kdumgr/internal/connector/apply"
	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/connector/storage"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// aheadMaxAge is how long objects that were read ahead stand for the cluster's. It covers a usual
// rendering, and is about what a far cluster puts between a read and the last write anyway.
const aheadMaxAge = 500 * time.Millisecond

// Ahead is what a change's first plan is likely to need. It is read together with the history, which
// saves a round trip. What fails or turns out wrong, the plan reads again.
type Ahead struct {
	// Namespace is the release's. An absent one has no objects to read.
	Namespace bool
	// Objects are those of the history that this server remembers.
	Objects bool
}

// Change opens a release for an operation to change.
func (c *Cluster) Change(ctx context.Context, target kdu.Target, op Operation, options kdu.Options, ahead Ahead) (*Release, error) {
	var home *namespace
	var remembered *storage.History
	var objects map[kube.Ref]*kube.Object
	var looking sync.WaitGroup
	asked := time.Now()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if ahead.Namespace {
		looking.Go(func() { home, _ = findNamespace(ctx, c.client, target.Namespace) })
	}
	if guess := c.remembered(target); ahead.Objects && guess != nil {
		remembered = guess.history
		looking.Go(func() { objects = guess.readInForce(ctx) })
	}
	r, err := c.open(ctx, target, nil)
	if err != nil {
		cancel()
	}
	if looking.Wait(); err != nil {
		return nil, err
	}
	r.readAheadAt = asked
	// If another tool has written since, its objects may have come after they were looked for.
	if remembered != nil && remembered.Equal(r.history) {
		r.namespace, r.readAhead = home, objects
	}
	if !r.Exists() {
		r.namespace = home
	}
	r.join(op, options)
	return r, nil
}

// readInForce returns the objects of the revisions in force, with nil for an absent one, or none at a fault.
func (r *Release) readInForce(ctx context.Context) map[kube.Ref]*kube.Object {
	items, err := r.recorded(r.history.SinceLastDeployed())
	// A fault is the plan's to outlast.
	if err != nil || apply.Read(kube.WithPersistence(ctx, nil), r.client, items) != nil {
		return nil
	}
	objects := make(map[kube.Ref]*kube.Object, len(items))
	for _, item := range items {
		objects[item.Ref] = item.Live
	}
	return objects
}

// dropStale forgets what was read ahead, if that is too long ago.
func (r *Release) dropStale() {
	if time.Since(r.readAheadAt) > aheadMaxAge {
		r.namespace, r.readAhead = nil, nil
	}
}

// readForPlan reads those of the items that were not read ahead. A later plan reads them all.
func (r *Release) readForPlan(ctx context.Context, items []*apply.Item) error {
	unread := slices.DeleteFunc(slices.Clone(items), func(item *apply.Item) (read bool) {
		item.Live, read = r.readAhead[item.Ref]
		return read
	})
	r.readAhead = nil
	return apply.Read(ctx, r.client, unread)
}
