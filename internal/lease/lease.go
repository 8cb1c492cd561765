// Package lease is a server's local view of its right to work on an operation. The lease travels in the context, and
// is checked before every write to a cluster or a store, so that a server which has lost an operation cannot disturb
// the server that took the operation over. Package operation takes and renews leases in the store.
package lease

import (
	"context"
	"sync"
	"time"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

// Lease is one server's right to work on one operation, until a time on that server's clock. A lease that has expired or
// was given up never becomes valid again.
type Lease struct {
	// Token is unique to this lease. It marks the records that are written under the lease.
	Token string

	ctx    context.Context
	cancel context.CancelCauseFunc

	mu    sync.Mutex
	until time.Time
	timer *time.Timer
}

type leaseKey struct{}

// New returns a lease, and a context that carries the lease and ends when the lease does. until should be derived from
// time.Now, so that it is on the monotonic clock.
func New(ctx context.Context, token string, until time.Time) (context.Context, *Lease) {
	l := &Lease{Token: token, until: until}
	l.ctx, l.cancel = context.WithCancelCause(context.WithValue(ctx, leaseKey{}, l))
	l.timer = time.AfterFunc(time.Until(until), func() { _ = l.Check() })
	return l.ctx, l
}

// FromContext returns the lease that ctx carries, or nil for work outside an operation.
func FromContext(ctx context.Context) *Lease {
	lease, _ := ctx.Value(leaseKey{}).(*Lease)
	return lease
}

// Check returns kdu.ErrSuspended if the lease has ended. A nil lease passes. Check reads the clock itself, because in a
// process that was frozen, a goroutine may run before the lease's timer does.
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

// Extend sets a new end for the lease, unless the lease has already ended.
func (l *Lease) Extend(until time.Time) {
	if err := l.Check(); err != nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.until = until
	l.timer.Reset(time.Until(until))
}

// GiveUp ends the lease locally, and cancels its context. It does not change the store.
func (l *Lease) GiveUp() {
	l.cancel(kdu.ErrSuspended)
	l.timer.Stop()
}

// Detach returns a context for work that must continue after ctx has timed out or was cancelled, such as an undo.
// The new context still ends when ctx's lease does, and also at deadline, unless deadline is zero.
func Detach(ctx context.Context, deadline time.Time) (context.Context, context.CancelFunc) {
	detached, cancel := withOptionalDeadline(context.WithoutCancel(ctx), deadline)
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

func withOptionalDeadline(ctx context.Context, deadline time.Time) (context.Context, context.CancelFunc) {
	if deadline.IsZero() {
		return context.WithCancel(ctx)
	}
	return context.WithDeadline(ctx, deadline)
}
