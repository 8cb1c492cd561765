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

// Report is the result of Get.
type Report struct {
	Status *kdumgrv1.StatusResponse
	Newest release.RevisionID
	// Observation is nil unless it was asked for and could be made.
	Observation *Observation
}

// Get reads a release and its objects.
func Get(ctx context.Context, c release.Cluster, target kdu.Target, req Request, withObservation bool) (Report, error) {
	var report Report
	use := func(ctx context.Context, live liveState) error {
		status, err := describe(ctx, live, req)
		if err != nil {
			return err
		}
		report = Report{Status: status, Newest: live.release.History().Newest()}
		if withObservation {
			o := observer{live: live, resources: status.GetResources(), withPods: true, knowsSecrets: !req.GetRevealSecrets()}
			// The caller has asked for the status, which is complete without the observation.
			if observation, err := o.observe(ctx); err == nil {
				report.Observation = &observation
			}
		}
		return nil
	}
	err := reading{cached: c.Cached(target), keep: (*release.State).AddToCache, withPods: true, use: use}.run(ctx, c, target)
	return report, err
}

// reading reads a release and its objects once.
type reading struct {
	// cached is the history that an earlier call has seen, or nil.
	cached *release.State
	// keep caches a history that had to be downloaded.
	keep func(*release.State)
	// withPods is whether use reads all the workloads' pods.
	withPods bool
	// use may be called with an outdated history first. Its last call counts.
	use func(context.Context, liveState) error
}

func (r reading) run(ctx context.Context, c release.Cluster, target kdu.Target) error {
	if r.cached != nil {
		upToDate, err := r.fromCached(ctx)
		if upToDate || err != nil {
			return err
		}
		r.cached.RemoveFromCache()
	}
	cachedAPIs := c.Client.CachedAPIs()
	s, err := c.Load(ctx, target, cachedAPIs)
	if err != nil {
		return err
	}
	if !s.Exists() {
		return s.ErrNotFound()
	}
	r.keep(s)
	return r.read(ctx, s, cachedAPIs != nil)
}

// fromCached takes one round trip instead of two: it reads the objects that the cached history
// lists, and at the same time checks that the history is up to date.
func (r reading) fromCached(ctx context.Context) (upToDate bool, _ error) {
	readCtx, stopReading := context.WithCancel(ctx)
	defer stopReading()
	var checkErr error
	var checking sync.WaitGroup
	checking.Go(func() {
		upToDate, checkErr = r.cached.Storage.Unchanged(ctx)
		if !upToDate {
			stopReading()
		}
	})
	err := r.read(readCtx, r.cached, true)
	checking.Wait()
	if !upToDate {
		return false, checkErr
	}
	return true, err
}

// read reads the release's objects and uses them. apisAreCached is whether the state's APIs come
// from an earlier call's discovery.
func (r reading) read(ctx context.Context, s *release.State, apisAreCached bool) error {
	live, err := getLiveState(ctx, s, s.Client.NewBatch(), r.withPods)
	if apisAreCached && (live.suggestsStaleAPIs() || kdu.Is(err, kdu.ClusterError)) {
		if err := s.Discover(ctx); err != nil {
			return err
		}
		live, err = getLiveState(ctx, s, s.Client.NewBatch(), r.withPods)
	}
	if err != nil {
		return err
	}
	return r.use(ctx, live)
}
