package status

import (
	"context"
	"slices"

	"github.com/kdumgr/kdumgr/internal/connector/health"
	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/connector/release"
	"github.com/kdumgr/kdumgr/internal/connector/storage"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Watch follows a release and its objects. It holds only their latest state, however slowly it is read.
// It is for one goroutine.
type Watch struct {
	cluster release.Cluster
	target  kdu.Target
	cache   *health.WatchCache
	// release was decoded from secrets, the release Secrets that the cache had last.
	release *release.State
	secrets []*kube.Object
}

// NewWatch starts to watch a release until ctx ends. The caller must close the watch.
func NewWatch(ctx context.Context, c release.Cluster, target kdu.Target) *Watch {
	return &Watch{cluster: c, target: target, cache: health.NewWatchCache(ctx, c.Client)}
}

// SetSensitiveKeys replaces the keys whose values are masked, and reports whether they differ.
func (w *Watch) SetSensitiveKeys(keys []string) (changed bool) {
	if slices.Equal(keys, w.cluster.KnownSensitiveKeys) {
		return false
	}
	w.cluster.KnownSensitiveKeys, w.release = keys, nil
	return true
}

// Close stops the watch.
func (w *Watch) Close() { w.cache.Close() }

// Changed gets a signal when Snapshot may return something new.
func (w *Watch) Changed() <-chan struct{} { return w.cache.Changed() }

// Snapshot is what a watch knows at one moment.
type Snapshot struct {
	// Synced is whether everything that the status needs has been listed. If not, only Stale counts.
	Synced bool
	// Stale is why the cluster cannot be watched at the moment, or nil.
	Stale error
	// Statuses has a status for each request. It is nil if the release does not exist.
	Statuses map[Request]*kdumgrv1.StatusResponse
	Newest   release.RevisionID
}

// Snapshot returns the release's status from the watched objects. The only request that it may send is discovery.
func (w *Watch) Snapshot(ctx context.Context, requests []Request) (Snapshot, error) {
	var snapshot Snapshot
	var err error
	snapshot.Synced, snapshot.Stale, err = w.withLiveState(ctx, func(live liveState) (err error) {
		snapshot.Newest = live.release.History().Newest()
		snapshot.Statuses = map[Request]*kdumgrv1.StatusResponse{}
		for _, req := range requests {
			snapshot.Statuses[req], err = describe(ctx, live, req)
			if err != nil {
				return err
			}
		}
		return nil
	})
	return snapshot, err
}

// withLiveState calls use if the release exists. Afterwards it stops watching whatever use did not read.
// If synced is false, use has seen incomplete lists, and the caller must discard its result.
func (w *Watch) withLiveState(ctx context.Context, use func(liveState) error) (synced bool, stale, err error) {
	err = w.callIfExists(ctx, use)
	synced, stale = w.cache.EndRound()
	if kdu.Is(err, kdu.ClusterUnreachable) || kdu.Is(err, kdu.ClusterError) {
		w.release = nil
		return false, err, nil
	}
	return synced && stale == nil, stale, err
}

func (w *Watch) callIfExists(ctx context.Context, use func(liveState) error) error {
	s, err := w.currentRelease(ctx)
	if err != nil || !s.Exists() {
		return err
	}
	live, err := getLiveState(ctx, s, w.cache, true)
	if err != nil {
		return err
	}
	return use(live)
}

// currentRelease returns the release. It decodes the release Secrets again only if they have changed.
func (w *Watch) currentRelease(ctx context.Context) (*release.State, error) {
	list, err := w.cache.List(ctx, storage.Query(w.target.Namespace, w.target.Name))
	if err != nil {
		return nil, err
	}
	if w.release != nil && slices.Equal(list.Objects, w.secrets) {
		return w.release, nil
	}
	s := w.cluster.NewState(w.target)
	s.Storage = storage.FromList(s.Client, w.target.Namespace, w.target.Name, list)
	s.APIs = s.Client.CachedAPIs()
	// A new revision may have created CRDs.
	newRevision := w.release == nil || s.History().Newest() != w.release.History().Newest()
	if s.Exists() && (s.APIs == nil || newRevision) {
		if err := s.Discover(ctx); err != nil {
			return nil, err
		}
	}
	w.release, w.secrets = s, list.Objects
	return s, nil
}
