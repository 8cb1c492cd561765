// Package status reports on a running release: the health of its objects, their drift from the
// manifest, and their containers' logs. It writes nothing.
package status

import (
	"context"
	"sync"

	"github.com/kdumgr/kdumgr/internal/connector/release"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Request says what a status should include.
type Request interface {
	GetIncludeManifest() bool
	GetCheckDrift() bool
	GetRevealSecrets() bool
}

// Get reads a release and its objects. It also returns the id of the newest revision.
func Get(ctx context.Context, c release.Cluster, target kdu.Target, req Request) (*kdumgrv1.StatusResponse, release.RevisionID, error) {
	if cached := c.Cached(target); cached != nil {
		status, upToDate, err := getFromCached(ctx, cached, req)
		if upToDate || err != nil {
			return status, cached.History().Newest(), err
		}
		cached.RemoveFromCache()
	}
	cachedAPIs := c.Client.CachedAPIs()
	s, err := c.Load(ctx, target, cachedAPIs)
	if err != nil {
		return nil, release.RevisionID{}, err
	}
	if !s.Exists() {
		return nil, release.RevisionID{}, s.ErrNotFound()
	}
	s.AddToCache()
	status, err := read(ctx, s, req, cachedAPIs != nil)
	return status, s.History().Newest(), err
}

// getFromCached takes one round trip instead of two: it reads the objects that the cached history
// lists, and at the same time checks that the history is up to date.
func getFromCached(ctx context.Context, cached *release.State, req Request) (_ *kdumgrv1.StatusResponse, upToDate bool, _ error) {
	readCtx, stopReading := context.WithCancel(ctx)
	defer stopReading()
	var checkErr error
	var checking sync.WaitGroup
	checking.Go(func() {
		upToDate, checkErr = cached.Storage.Unchanged(ctx)
		if !upToDate {
			stopReading()
		}
	})
	status, err := read(readCtx, cached, req, true)
	checking.Wait()
	if !upToDate {
		return nil, false, checkErr
	}
	return status, true, err
}

// read reads the release's objects and describes them. apisAreCached is whether the state's APIs come
// from an earlier call's discovery.
func read(ctx context.Context, s *release.State, req Request, apisAreCached bool) (*kdumgrv1.StatusResponse, error) {
	live, err := getLiveState(ctx, s, s.Client.NewBatch())
	if apisAreCached && (live.suggestsStaleAPIs() || kdu.Is(err, kdu.ClusterError)) {
		if err := s.Discover(ctx); err != nil {
			return nil, err
		}
		live, err = getLiveState(ctx, s, s.Client.NewBatch())
	}
	if err != nil {
		return nil, err
	}
	return describe(ctx, live, req)
}
