package lease

import (
	"context"
	"sync"
	"time"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

// Lease is one server's right to work on one operation, as far as that server can tell. Once it has
// run out or was given up, it never comes back.
type Lease struct {
	// Token tells this lease from all others, in what is written under it.
	Token string

	ctx    context.Context
	cancel context.CancelCauseFunc

	mu    sync.Mutex
	until time.Time
	timer *time.Timer
}

type leaseKey struct{}

// New returns a lease, and the context for work under it, which ends with it. until should come
// from time.Now, so that it is on the monotonic clock.
func New(ctx context.Context, token string, until time.Time) (context.Context, *Lease) {
	l := &Lease{Token: token, until: until}
	l.ctx, l.cancel = context.WithCancelCause(context.WithValue(ctx, leaseKey{}, l))
	l.timer = time.AfterFunc(time.Until(until), func() { _ = l.Check() })
	return l.ctx, l
}

// FromContext returns the lease that work under ctx needs, or nil.
func FromContext(ctx context.Context) *Lease {
	lease, _ := ctx.Value(leaseKey{}).(*Lease)
	return lease
}

// Check returns ErrSuspended unless the lease holds or is nil. It reads the clock itself: in a process
// that was frozen, a goroutine may wake before the timer does.
func (l *Lease) Check() error {
	if l == nil {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if !time.Now().Before(l.until) {
		l.cancel(kdu.ErrSuspended)
	}
	if l.ctx.Err() != nil {
		return kdu.ErrSuspended
	}
	return nil
}

// Extend moves the end of a lease that still holds.
func (l *Lease) Extend(until time.Time) {
	if l.Check() == nil {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.until = until
		l.timer.Reset(time.Until(until))
	}
}

// GiveUp ends the lease.
func (l *Lease) GiveUp() {
	l.cancel(kdu.ErrSuspended)
	l.timer.Stop()
}

// Detach returns a context that outlives ctx's deadline and cancellation until the given time, or
// for ever if that is zero, but not ctx's lease.
func Detach(ctx context.Context, until time.Time) (context.Context, context.CancelFunc) {
	detached, cancel := context.WithCancel(context.WithoutCancel(ctx))
	if !until.IsZero() {
		cancel()
		detached, cancel = context.WithDeadline(context.WithoutCancel(ctx), until)
	}
	lease := FromContext(ctx)
	if lease == nil {
		return detached, cancel
	}
	stop := context.AfterFunc(lease.ctx, cancel)
	return detached, func() {
		stop()
		cancel()
	}
}
