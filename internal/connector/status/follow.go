package status

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kdumgr/kdumgr/internal/connector/release"
	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/retry"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

const (
	// maxFollowed is how many containers one call follows at a time.
	maxFollowed = 200
	// minRescanInterval is the least time between two looks for new containers.
	minRescanInterval = 100 * time.Millisecond
	// reconnectInterval is the pause before a broken stream or watch is tried again.
	reconnectInterval = time.Second
)

// follow streams the logs of the selected containers, and of those that start later, until the release
// is gone. The request's tail applies only to the initial containers.
func (l *logSender) follow(ctx context.Context, c release.Cluster, target kdu.Target, initial []container) error {
	if len(initial) > maxFollowed {
		return kdu.Errorf(kdu.LimitExceeded, "%s has %d containers, and a call follows %d at most: name a pod or a container",
			target, len(initial), maxFollowed)
	}
	streams := &logStreams{sender: l}
	defer streams.running.Wait()
	ctx, streams.fail = context.WithCancelCause(ctx)
	defer streams.fail(nil)
	watch := NewWatch(ctx, c, target)
	defer watch.Close()

	streams.update(ctx, initial, l.req.Tail)
	for {
		var all []container
		installed := false
		synced, stale, err := watch.withLiveState(ctx, func(live liveState) (err error) {
			all, err = releaseContainers(ctx, live)
			installed = live.release.Installed()
			l.masker.Store(&live.release.Masker)
			return err
		})
		if ctx.Err() == nil && (err != nil || synced && !installed) {
			return err
		}
		if synced {
			streams.update(ctx, selectContainers(all, l.req), nil)
		}
		var reconnect <-chan time.Time
		if stale != nil {
			reconnect = time.After(reconnectInterval)
		}
		select {
		case <-watch.Changed():
		case <-reconnect:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		retry.Sleep(ctx, minRescanInterval)
	}
}

// logStreams has one goroutine for each container run that is followed.
type logStreams struct {
	sender  *logSender
	running sync.WaitGroup
	// fail ends the whole call.
	fail context.CancelCauseFunc
	// alive has each run that is followed, and whether its container may still write to its log.
	alive map[runID]*atomic.Bool
}

// update starts a stream for each container that has a log and no stream yet. It lets the streams of
// all other containers end.
func (s *logStreams) update(ctx context.Context, containers []container, tail *int32) {
	current := map[runID]*atomic.Bool{}
	for _, c := range containers {
		alive, followed := s.alive[c.runID()]
		if c.whyNoLog(false) != "" || !followed && len(current) >= maxFollowed {
			continue
		}
		if !followed {
			alive = &atomic.Bool{}
		}
		alive.Store(c.running())
		current[c.runID()] = alive
		if !followed {
			s.running.Go(func() {
				if err := s.sender.followContainer(ctx, c, tail, alive); err != nil {
					s.fail(err)
				}
			})
		}
	}
	for id, alive := range s.alive {
		if current[id] == nil {
			alive.Store(false)
		}
	}
	s.alive = current
}

// followContainer streams one container run's log. A stream also ends when the API server restarts or
// the kubelet finds it idle, so it is opened again for as long as the container is alive.
func (l *logSender) followContainer(ctx context.Context, c container, tail *int32, alive *atomic.Bool) error {
	query := l.firstQuery(c, tail)
	query.Follow = true
	start := query.After
	reportedUnavailable := false
	for {
		opened := time.Now()
		unavailable, err := l.stream(ctx, c, &query)
		if err != nil {
			return err
		}
		if unavailable != nil && !reportedUnavailable {
			if err := l.sendResponse(c, &kdumgrv1.GetLogsResponse{Unavailable: unavailable.Error()}); err != nil {
				return err
			}
		}
		reportedUnavailable = unavailable != nil
		if !retry.Sleep(ctx, reconnectInterval) || !alive.Load() {
			return nil
		}
		// The next stream goes on from where this one ended, even if this one had no lines.
		if query.After.Equal(start) && opened.After(start) && unavailable == nil && query.Tail != nil {
			query.After = opened
		}
		if !query.After.Equal(start) {
			query.Tail = nil
		}
	}
}
