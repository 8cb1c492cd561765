package connector

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/retry"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// follow sends the logs of each run of each chosen container, until the release is gone. Those of
// first begin at the request's tail, and later ones at their start.
func (l *logs) follow(ctx context.Context, c *Cluster, target kdu.Target, first []container) error {
	if len(first) > maxFollowed {
		return kdu.Errorf(kdu.LimitExceeded, "%s has %d containers, and a call follows %d at most: name a pod or a container", target, len(first), maxFollowed)
	}
	var streams sync.WaitGroup
	defer streams.Wait()
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	watch := c.Watch(ctx, target)
	defer watch.Close()

	// running has each run that was begun, and whether it may write more.
	running := map[string]*atomic.Bool{}
	begin := func(chosen []container, tail *int32) {
		present := map[string]*atomic.Bool{}
		for _, c := range chosen {
			alive := running[c.run()]
			if c.silence(false) != "" || alive == nil && len(present) >= maxFollowed {
				continue
			}
			if alive != nil {
				alive.Store(c.status.State.Running != nil)
			} else {
				alive = &atomic.Bool{}
				alive.Store(c.status.State.Running != nil)
				streams.Go(func() {
					if err := l.keepUp(ctx, c, tail, alive); err != nil {
						fail(err)
					}
				})
			}
			present[c.run()] = alive
		}
		for run, alive := range running {
			if present[run] == nil {
				alive.Store(false)
			}
		}
		running = present
	}
	for begin(first, l.req.Tail); ; retry.Sleep(ctx, 100*time.Millisecond) {
		var all []container
		exists := false
		whole, stale, err := watch.round(ctx, func(r *Release, seen sighting) (err error) {
			all, err = r.containers(ctx, seen)
			exists = !r.Absent()
			l.masker.Store(&r.masker)
			return err
		})
		if ctx.Err() == nil && (err != nil || whole && !exists) {
			return err
		}
		if whole {
			begin(l.choose(all), nil)
		}
		var again <-chan time.Time
		if stale != nil {
			again = time.After(time.Second)
		}
		select {
		case <-watch.Changed():
		case <-again:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// keepUp follows one run. A stream also ends when an API server restarts or a kubelet finds it idle,
// so it is opened again for as long as the container runs.
func (l *logs) keepUp(ctx context.Context, c container, tail *int32, alive *atomic.Bool) error {
	q, told := c.query(), false
	q.Follow, q.Tail = true, tail
	for {
		opened := time.Now()
		fault, err := l.stream(ctx, c, &q)
		if err == nil && fault != nil && !told {
			err = l.tell(c, &kdumgrv1.GetLogsResponse{Unavailable: fault.Error()})
		}
		if told = fault != nil; err != nil || !retry.Sleep(ctx, time.Second) || !alive.Load() {
			return err
		}
		if q.After.IsZero() && fault == nil && tail != nil {
			q.After = opened
		}
		if !q.After.IsZero() {
			q.Tail = nil
		}
	}
}
