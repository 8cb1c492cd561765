package retry

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

// Backoff returns the pause after a number of failed attempts: from 50 ms up to 2 s, and spread so
// that callers which failed together do not come back together.
func Backoff(failures int) time.Duration {
	pause := min(50*time.Millisecond<<min(failures-1, 6), 2*time.Second)
	return pause/2 + rand.N(pause/2)
}

// Sleep reports whether the time passed before the context ended.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

// WhileStoreUnavailable calls do until it returns anything but StoreUnavailable, or ctx ends.
func WhileStoreUnavailable(ctx context.Context, do func(context.Context) error) error {
	for failures := 1; ; failures++ {
		err := do(ctx)
		switch {
		case !kdu.Is(err, kdu.StoreUnavailable):
			return err
		case Sleep(ctx, Backoff(failures)):
		case errors.Is(ctx.Err(), context.Canceled):
			// The cancellation is the cause, whatever the store has made of it.
			return ctx.Err()
		default:
			return err
		}
	}
}
