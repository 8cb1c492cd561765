package connector

import (
	"context"
	"slices"

	"github.com/kdumgr/kdumgr/internal/connector/health"
	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/connector/storage"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Watch follows a release by watch. It holds only the latest state, however slowly it is read, and
// serves one goroutine.
type Watch struct {
	cluster *Cluster
	target  kdu.Target
	mirror  *health.WatchCache
	// release is as records has it.
	release *Release
	records []*kube.Object
}

// Watch begins to follow a release under ctx, for the caller to close.
func (c *Cluster) Watch(ctx context.Context, target kdu.Target) *Watch {
	return &Watch{cluster: c, target: target, mirror: health.NewWatchCache(ctx, c.client)}
}

// Close ends the watches.
func (w *Watch) Close() { w.mirror.Close() }

// Changed has a signal when it is worth looking again.
func (w *Watch) Changed() <-chan struct{} { return w.mirror.Changed() }

// Glimpse is what a watch knows.
type Glimpse struct {
	// Whole is whether all has come that it takes to tell. Without it, only Stale is set.
	Whole bool
	// Stale is why the cluster cannot be seen for now.
	Stale error
	// Status is nil if there is no such release.
	Status *kdumgrv1.StatusResponse
	Newest RevisionID
}

// Status returns the release's status, and asks the cluster nothing but what it serves.
func (w *Watch) Status(ctx context.Context, req StatusRequest) (glimpse Glimpse, err error) {
	glimpse.Whole, glimpse.Stale, err = w.round(ctx, func(r *Release, seen sighting) (err error) {
		glimpse.Newest = idOf(r.history.Newest())
		glimpse.Status, err = r.status(ctx, seen, req)
		return err
	})
	return glimpse, err
}

// round calls use if the release exists. Unless the round is whole, what that has seen does not count.
func (w *Watch) round(ctx context.Context, use func(*Release, sighting) error) (whole bool, stale, err error) {
	r, err := w.current(ctx)
	if err == nil && r.Exists() {
		var seen sighting
		if seen, err = r.look(ctx, w.mirror); err == nil {
			err = use(r, seen)
		}
	}
	whole, stale = w.mirror.EndRound()
	if kdu.Is(err, kdu.ClusterUnreachable) || kdu.Is(err, kdu.ClusterError) {
		w.release = nil
		return false, err, nil
	}
	return whole && stale == nil, stale, err
}

// current decodes the release's records again only when they have changed.
func (w *Watch) current(ctx context.Context) (*Release, error) {
	list, err := w.mirror.List(ctx, storage.Query(w.target.Namespace, w.target.Name))
	if err != nil {
		return nil, err
	}
	if w.release != nil && slices.Equal(list.Objects, w.records) {
		return w.release, nil
	}
	r := w.cluster.release(w.target)
	r.history, r.apis = storage.FromList(r.client, w.target.Namespace, w.target.Name, list), r.client.CachedAPIs()
	// A new revision may have brought new kinds.
	if r.Exists() && (r.apis == nil || w.release == nil || idOf(r.history.Newest()) != idOf(w.release.history.Newest())) {
		if err := r.rediscover(ctx); err != nil {
			return nil, err
		}
	}
	w.release, w.records = r, list.Objects
	return r, nil
}
