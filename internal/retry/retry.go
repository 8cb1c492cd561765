// Package retry repeats calls that fail temporarily.
package retry

import (
	"context"
	"errors"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

// NewBackoff returns the server's backoff. The upper bound of its pauses doubles from 50 ms to 2 s. Each pause is random
// between half of the bound and the bound, so that callers which failed together do not retry together.
func NewBackoff() *backoff.ExponentialBackOff {
	return &backoff.ExponentialBackOff{
		InitialInterval: 37500 * time.Microsecond, MaxInterval: 1500 * time.Millisecond, Multiplier: 2, RandomizationFactor: 1.0 / 3,
	}
}

// Sleep waits for d and returns true, or returns false as soon as ctx ends.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

// While calls do until it succeeds, its error is not temporary, or ctx ends. It calls do at least once.
// After a deadline it returns do's last error, and after a cancellation ctx's error.
func While(ctx context.Context, temporary func(error) bool, do func(context.Context) error, options ...backoff.RetryOption) error {
	var last error
	attempt := func() (struct{}, error) {
		last = do(ctx)
		if last != nil && !temporary(last) {
			return struct{}{}, backoff.Permanent(last)
		}
		return struct{}{}, last
	}
	defaults := []backoff.RetryOption{backoff.WithBackOff(NewBackoff()), backoff.WithMaxElapsedTime(0)}
	// Retry's own error would be the context's cause, which says less than the last attempt's.
	_, _ = backoff.Retry(ctx, attempt, append(defaults, options...)...)
	if last != nil && temporary(last) && errors.Is(ctx.Err(), context.Canceled) {
		return ctx.Err()
	}
	return last
}

// WhileStoreUnavailable calls do until it returns anything but a passing StoreUnavailable, or ctx ends.
func WhileStoreUnavailable(ctx context.Context, do func(context.Context) error) error {
	return While(ctx, func(err error) bool { return kdu.Is(err, kdu.StoreUnavailable) && !kdu.AsError(err).Lasting }, do)
}

// Immediately calls do again without a pause for as long as it loses a race with another writer, up to maxTries
// times in all. A maxTries of 0 is no limit. It returns do's last error.
func Immediately(maxTries uint, lostRace func(error) bool, do func() error) error {
	attempt := func(context.Context) error { return do() }
	return While(context.Background(), lostRace, attempt, backoff.WithBackOff(&backoff.ZeroBackOff{}), backoff.WithMaxTries(maxTries))
}
