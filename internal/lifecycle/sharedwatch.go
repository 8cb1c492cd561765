package lifecycle

import (
	"context"
	"fmt"
	"maps"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	"github.com/kdumgr/kdumgr/internal/retry"
	"github.com/kdumgr/kdumgr/internal/wakeup"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

const (
	// storePollInterval is how often a watch looks in the store for a new operation. The cluster is not polled.
	storePollInterval = 500 * time.Millisecond
	// minUpdateInterval keeps a watch to a small share of a core, however fast pods come and go.
	minUpdateInterval = 100 * time.Millisecond
)

// statusView is what a stream wants its status to include.
type statusView struct{ includeManifest, checkDrift, revealSecrets bool }

func (v statusView) GetIncludeManifest() bool { return v.includeManifest }
func (v statusView) GetCheckDrift() bool      { return v.checkDrift }
func (v statusView) GetRevealSecrets() bool   { return v.revealSecrets }

// statusUpdate is what a shared watch tells a stream. Its status is shared, and must not be changed.
type statusUpdate struct {
	// status is nil if stale or err is set.
	status *kdumgrv1.StatusResponse
	stale  string
	// gone is whether the release is gone for good.
	gone bool
	err  error
}

// sharedWatches has one watch for each instance that any stream watches.
type sharedWatches struct {
	// mu also guards the streams of each watch.
	mu       sync.Mutex
	byTarget map[kdu.Target]*sharedWatch
}

// sharedWatch follows one instance for all the streams that watch it.
type sharedWatch struct {
	service *Service
	located
	streams map[chan statusUpdate]statusView
	// joined gets a signal when a stream has subscribed.
	joined  wakeup.Signal
	stop    context.CancelFunc
	running sync.WaitGroup

	// The rest belongs to the goroutine of run.
	watch    *connector.Watch
	snapshot connector.Snapshot
	last     map[statusView]*kdumgrv1.StatusResponse
}

// subscribe returns a channel that always has the latest update that the stream has not taken.
func (s *Service) subscribe(found located, view statusView) (_ <-chan statusUpdate, unsubscribe func()) {
	all := &s.watches
	all.mu.Lock()
	defer all.mu.Unlock()
	w := all.byTarget[found.target]
	if w == nil {
		ctx, stop := context.WithCancel(context.Background())
		w = &sharedWatch{service: s, located: found, streams: map[chan statusUpdate]statusView{}, joined: wakeup.New(), stop: stop}
		all.byTarget[found.target] = w
		w.running.Go(func() { w.run(ctx) })
	}
	updates := make(chan statusUpdate, 1)
	w.streams[updates] = view
	w.joined.Send()
	return updates, func() {
		if w.remove(updates) {
			w.stop()
			w.running.Wait()
		}
	}
}

// remove reports whether the stream was the last.
func (w *sharedWatch) remove(stream chan statusUpdate) bool {
	all := &w.service.watches
	all.mu.Lock()
	defer all.mu.Unlock()
	delete(w.streams, stream)
	if len(w.streams) > 0 {
		return false
	}
	delete(all.byTarget, w.target)
	return true
}

func (w *sharedWatch) currentStreams() map[chan statusUpdate]statusView {
	w.service.watches.mu.Lock()
	defer w.service.watches.mu.Unlock()
	return maps.Clone(w.streams)
}

// run works in rounds until ctx ends. A stream gets the updates of the rounds that begin after it has subscribed.
func (w *sharedWatch) run(ctx context.Context) {
	w.watch = w.cluster.Watch(ctx, w.target)
	defer w.watch.Close()
	for mayHaveChanged := true; ctx.Err() == nil; {
		streams := w.currentStreams()
		updates := w.safeRound(ctx, slices.Collect(maps.Values(streams)), mayHaveChanged)
		for stream, view := range streams {
			if update, found := updates[view]; found {
				select {
				case <-stream:
				default:
				}
				stream <- update
			}
		}

		retry.Sleep(ctx, minUpdateInterval)
		mayHaveChanged = true
		select {
		case <-w.watch.Changed():
		case <-w.joined:
		case <-time.After(storePollInterval - minUpdateInterval):
			// Only the store may have changed.
			mayHaveChanged = w.snapshot.Stale != nil
		case <-ctx.Done():
		}
	}
}

// safeRound fails the streams, and not the server, if a round panics. No gRPC interceptor is there to do that.
func (w *sharedWatch) safeRound(ctx context.Context, views []statusView, mayHaveChanged bool) (updates map[statusView]statusUpdate) {
	defer func() {
		if recovered := recover(); recovered != nil {
			updates = forAll(views, statusUpdate{err: fmt.Errorf("panic: %v\n%s", recovered, debug.Stack())})
		}
	}()
	return w.round(ctx, views, mayHaveChanged)
}

func forAll(views []statusView, update statusUpdate) map[statusView]statusUpdate {
	updates := map[statusView]statusUpdate{}
	for _, view := range views {
		updates[view] = update
	}
	return updates
}

// round returns an update for each view, or none while the status is not known.
func (w *sharedWatch) round(ctx context.Context, views []statusView, mayHaveChanged bool) map[statusView]statusUpdate {
	var requests []connector.StatusRequest
	for _, view := range views {
		if !slices.Contains(requests, connector.StatusRequest(view)) {
			requests = append(requests, view)
		}
		mayHaveChanged = mayHaveChanged || w.snapshot.Statuses != nil && w.snapshot.Statuses[view] == nil
	}

	record, active, storeErr := w.readStore(ctx)
	if kdu.Is(storeErr, kdu.ClusterNotFound) {
		return forAll(views, statusUpdate{err: storeErr})
	}
	newKeys := storeErr == nil && w.watch.SetSensitiveKeys(record.GetSensitiveKeys())
	if mayHaveChanged || newKeys {
		var err error
		if w.snapshot, err = w.watch.Snapshot(ctx, requests); err != nil {
			w.snapshot = connector.Snapshot{}
			return forAll(views, statusUpdate{err: err})
		}
	}
	for _, stale := range []error{storeErr, w.snapshot.Stale} {
		if stale != nil {
			return forAll(views, statusUpdate{stale: kdu.Shorten(stale.Error(), kdu.MaxMessageBytes)})
		}
	}
	switch {
	case !w.snapshot.Synced:
		return nil
	case w.snapshot.Statuses != nil:
		return w.completeStatuses(record, active)
	case active != nil:
		// An install has not written its revision yet, or an uninstall has not ended yet.
		return nil
	}
	// The watch may be behind an install that has just ended, so ask the cluster directly.
	if _, err := w.cluster.History(ctx, w.target); !kdu.Is(err, kdu.InstanceNotFound) {
		return nil
	}
	uninstalled := instanceWithoutRevision(w.target, kdumgrv1.InstanceState_INSTANCE_STATE_UNINSTALLED)
	return forAll(views, statusUpdate{status: &kdumgrv1.StatusResponse{Instance: uninstalled}, gone: true})
}

// completeStatuses combines the snapshot with the store's records.
func (w *sharedWatch) completeStatuses(record *recordv1.Instance, active *recordv1.Operation) map[statusView]statusUpdate {
	updates, statuses := map[statusView]statusUpdate{}, map[statusView]*kdumgrv1.StatusResponse{}
	for request, status := range w.snapshot.Statuses {
		view, _ := request.(statusView)
		status = proto.CloneOf(status)
		addStoredState(status, w.snapshot.Newest, record, active)
		if proto.Equal(status, w.last[view]) {
			// Each stream can then tell at a glance that nothing has changed.
			status = w.last[view]
		}
		gone := active == nil && status.GetInstance().GetState() == kdumgrv1.InstanceState_INSTANCE_STATE_UNINSTALLED
		updates[view], statuses[view] = statusUpdate{status: status, gone: gone}, status
	}
	w.last = statuses
	return updates
}

// readStore returns the instance's record and its active operation, if the cluster is still registered.
func (w *sharedWatch) readStore(ctx context.Context) (*recordv1.Instance, *recordv1.Operation, error) {
	if _, err := w.service.connector.Cluster(ctx, w.target.Cluster, kdu.ClusterCredentials); err != nil {
		return nil, nil, err
	}
	active, err := w.service.activeOperation(ctx, w.target)
	if err != nil {
		return nil, nil, err
	}
	record, err := w.service.recordOf(ctx, w.target)
	return record, active, err
}
