// Package memory shares a server's memory budget among the calls that bring large input. docs/limits.md has the rules.
package memory

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

const (
	// Small is the size up to which a reservation is not counted, so that ordinary calls never wait for large ones.
	Small = kdu.MiB
	// stallTimeout is how long a call waits while no memory is freed before it is refused.
	stallTimeout = 10 * time.Second
	// collectFrom is the size from which a reservation that has had to wait first collects the garbage of earlier ones.
	collectFrom = 16 * kdu.MiB
)

// Budget is divided into pools, so that a call which has memory from one pool can always get memory from the next. The zero value
// has no limits.
type Budget struct {
	// Requests is for the messages of calls, until they are answered or accepted as operations.
	Requests *Pool
	// Files is for downloaded values and unpacked charts.
	Files *Pool
	// Lookups is for what the templates' lookup calls return.
	Lookups *Pool
	// Renders is for the worker processes that load a large chart or index.
	Renders *Pool
	// Operations is for the values of unfinished operations.
	Operations *Pool
}

// NewBudget returns a budget of a size.
func NewBudget(size kdu.Bytes) Budget {
	eighths := func(n kdu.Bytes) *Pool { return NewPool(size * n / 8) }
	return Budget{Requests: eighths(2), Files: eighths(1), Lookups: eighths(1), Renders: eighths(3), Operations: eighths(1)}
}

// Pool is an amount of memory that is reserved in the order of asking. A nil pool has no limit. It is safe for concurrent use.
type Pool struct {
	size kdu.Bytes
	free *semaphore.Weighted
	// excess lets one reservation at a time grow beyond the pool. Reservations that waited for the pool while they had a part
	// of it would wait for each other.
	excess *semaphore.Weighted
	// releases counts the times that memory was given back.
	releases atomic.Int64
}

// NewPool returns a pool of a size.
func NewPool(size kdu.Bytes) *Pool {
	return &Pool{size: size, free: semaphore.NewWeighted(int64(size)), excess: semaphore.NewWeighted(1)}
}

// Reservation is one user's part of a pool. A user that needs more than the pool has gets the whole pool. It is safe for
// concurrent use.
type Reservation struct {
	pool *Pool

	mu           sync.Mutex
	wanted, held kdu.Bytes
	hasExcess    bool
}

// NewReservation returns an empty reservation. The caller must release it.
func (p *Pool) NewReservation() *Reservation { return &Reservation{pool: p} }

// Add makes the reservation larger. It waits its turn for as long as others give memory back, and otherwise returns MemoryFull.
func (r *Reservation) Add(ctx context.Context, size kdu.Bytes) error {
	const mayRefuse = true
	return r.add(ctx, size, mayRefuse)
}

// AddWhenFree is like Add, but waits until ctx ends. It is for work that has been accepted.
func (r *Reservation) AddWhenFree(ctx context.Context, size kdu.Bytes) error {
	const mayRefuse = false
	return r.add(ctx, size, mayRefuse)
}

func (r *Reservation) add(ctx context.Context, size kdu.Bytes, mayRefuse bool) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch missing := r.pool.counted(r.wanted+size) - r.held; {
	case missing <= 0 || r.hasExcess:
	case r.pool.free.TryAcquire(int64(missing)):
		r.held += missing
	case r.held > 0:
		if err := r.pool.waitFor(ctx, r.pool.excess, 1, mayRefuse); err != nil {
			return err
		}
		r.hasExcess = true
	default:
		if err := r.pool.waitFor(ctx, r.pool.free, int64(missing), mayRefuse); err != nil {
			return err
		}
		r.held += missing
		if missing >= collectFrom {
			runtime.GC()
		}
	}
	r.wanted += size
	return nil
}

// Shrink gives back what the reservation has beyond a size.
func (r *Reservation) Shrink(size kdu.Bytes) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.wanted = min(r.wanted, size)
	if r.hasExcess && r.pool.counted(r.wanted) <= r.held {
		r.hasExcess = false
		r.pool.excess.Release(1)
	}
	if spare := r.held - r.pool.counted(r.wanted); spare > 0 {
		r.held -= spare
		r.pool.releases.Add(1)
		r.pool.free.Release(int64(spare))
	}
}

// Release gives everything back. The reservation can be used again.
func (r *Reservation) Release() { r.Shrink(0) }

// counted returns how much of the pool a reservation of a size takes.
func (p *Pool) counted(size kdu.Bytes) kdu.Bytes {
	if p == nil || size <= Small {
		return 0
	}
	return min(size, p.size)
}

// waitFor acquires a weight from one of the pool's semaphores.
func (p *Pool) waitFor(ctx context.Context, from *semaphore.Weighted, weight int64, mayRefuse bool) error {
	var watching sync.WaitGroup
	defer watching.Wait()
	waitCtx, giveUp := context.WithCancel(ctx)
	defer giveUp()
	if mayRefuse {
		watching.Go(func() {
			p.waitForStall(waitCtx)
			giveUp()
		})
	}
	err := from.Acquire(waitCtx, weight)
	if err != nil && ctx.Err() == nil {
		return kdu.Errorf(kdu.MemoryFull, "other calls with large charts or values are using the server's --memory-budget: try again shortly")
	}
	return err
}

// waitForStall returns once no memory has been given back for stallTimeout, or when ctx ends.
func (p *Pool) waitForStall(ctx context.Context) {
	for before := int64(-1); before != p.releases.Load(); {
		before = p.releases.Load()
		select {
		case <-time.After(stallTimeout):
		case <-ctx.Done():
			return
		}
	}
}
