package action

import (
	"context"
	"sync"
	"time"

	"github.com/kdumgr/kdumgr/internal/connector/apply"
	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/connector/namespace"
	"github.com/kdumgr/kdumgr/internal/connector/release"
	"github.com/kdumgr/kdumgr/internal/connector/storage"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// prefetchMaxAge is how long prefetched objects count as current. It covers a usual render, and is about
// the time that passes between a read and the last write on a distant cluster anyway.
const prefetchMaxAge = 500 * time.Millisecond

// PrefetchOptions says what to read together with the history, which saves the first plan a round trip.
// The plan reads again whatever could not be prefetched or turns out to be out of date.
type PrefetchOptions struct {
	// Namespace reads the release's namespace. If that is absent, the plan need not read the objects in it.
	Namespace bool
	// Objects reads the objects that the cached history lists.
	Objects bool
}

// prefetched is what was read for the first plan. Either part may be missing.
type prefetched struct {
	namespace *namespace.Namespace
	// objects has nil for an object that is absent.
	objects map[kube.Ref]*kube.Object
	started time.Time
}

// prefetch is the reading of a prefetched.
type prefetch struct {
	running sync.WaitGroup
	result  prefetched
	// cached is the history whose objects are read, or nil.
	cached *storage.History
}

func startPrefetch(ctx context.Context, c release.Cluster, target kdu.Target, options PrefetchOptions) *prefetch {
	p := &prefetch{result: prefetched{started: time.Now()}}
	if options.Namespace {
		// After an error the plan reads the namespace again, and reports the error.
		p.running.Go(func() { p.result.namespace, _ = namespace.Get(ctx, c.Client, target.Namespace) })
	}
	if cached := c.Cached(target); options.Objects && cached != nil {
		p.cached = cached.Storage
		p.running.Go(func() { p.result.objects = readCachedObjects(ctx, cached) })
	}
	return p
}

// readCachedObjects returns nil after any error. It does not retry, because the plan will.
func readCachedObjects(ctx context.Context, cached *release.State) map[kube.Ref]*kube.Object {
	items, err := cached.Items(cached.Storage.SinceLastDeployed())
	if err != nil {
		return nil
	}
	if err := apply.Read(ctx, cached.Client.WithRetry(nil), items); err != nil {
		return nil
	}
	objects := make(map[kube.Ref]*kube.Object, len(items))
	for _, item := range items {
		objects[item.Ref] = item.Live
	}
	return objects
}

// resultFor waits for the reads, and returns the part of them that is valid for the actual history.
func (p *prefetch) resultFor(actual *storage.History) prefetched {
	p.running.Wait()
	switch {
	case p.cached != nil && p.cached.Equal(actual):
		return p.result
	case actual.Newest() == nil:
		return prefetched{namespace: p.result.namespace, started: p.result.started}
	}
	// Another tool may have written a revision, and created its objects after they were read.
	return prefetched{}
}

// takePrefetched returns what was prefetched, unless it is too old. Later plans get nothing.
func (r *Release) takePrefetched() prefetched {
	taken := r.prefetched
	r.prefetched = prefetched{}
	if time.Since(taken.started) > prefetchMaxAge {
		return prefetched{}
	}
	return taken
}

// fillIn sets the live objects of the items that were prefetched, and returns the other items.
func (p prefetched) fillIn(items []*apply.Item) (unread []*apply.Item) {
	for _, item := range items {
		live, ok := p.objects[item.Ref]
		item.Live = live
		if !ok {
			unread = append(unread, item)
		}
	}
	return unread
}
