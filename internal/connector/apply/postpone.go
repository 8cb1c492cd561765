package apply

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/retry"
)

// The functions in this file keep one object from stopping the others. A write that fails is postponed, and is tried again
// after the other objects, one of which may remove the cause.

const (
	// firstAttemptTime is how long an undo or an uninstall insists on one object before it goes on with the others.
	firstAttemptTime = 3 * time.Second
	// refusalRetryTime is how long a refused write is repeated. The API server needs a moment to notice that a webhook or a
	// policy is gone.
	refusalRetryTime = 2 * time.Second
)

// writeFunc creates, patches or deletes one item's object.
type writeFunc func(*Applier, context.Context, *Item) error

// postponedWrite is a write that has failed, and is to be tried again.
type postponedWrite struct {
	write writeFunc
	err   error
}

// Postponed returns the items whose write has failed so far.
func Postponed(items []*Item) []*Item {
	return slices.DeleteFunc(slices.Clone(items), func(item *Item) bool { return item.postponed == nil })
}

// DeniedByWebhook reports whether the item is postponed because an admission webhook has denied its write.
func (i *Item) DeniedByWebhook() bool {
	return i.postponed != nil && kube.IsWebhookDenial(i.postponed.err)
}

// attempt writes the items concurrently. It postpones a write for which a webhook cannot be called. If the mode is to go on
// after failures, it postpones every write that fails.
func (a *Applier) attempt(ctx context.Context, items []*Item, write writeFunc) error {
	first := *a
	first.isFirstAttempt = true
	first.Client = a.Client.GivingUp(func(err error, elapsed time.Duration) bool {
		return kube.IsWebhookFailure(err) || a.Mode.goesOn() && kdu.Is(err, kdu.ClusterError) && elapsed > firstAttemptTime
	})
	return a.forEach(ctx, items, func(ctx context.Context, i int) error {
		item := items[i]
		item.postponed = nil
		err := write(&first, ctx, item)
		if err == nil || ctx.Err() != nil || errors.Is(err, kdu.ErrSuspended) {
			return err
		}
		if !kube.IsWebhookFailure(err) && !a.Mode.goesOn() {
			return err
		}
		item.postponed = &postponedWrite{write, err}
		return nil
	})
}

// RetryPostponed repeats the postponed writes among the items. It gives a refused write up after refusalRetryTime, and repeats
// the others until ctx ends. Use PostponedError for the outcome: an error from RetryPostponed means that the caller must stop.
func (a *Applier) RetryPostponed(ctx context.Context, items []*Item) error {
	postponed := Postponed(items)
	return a.forEach(ctx, postponed, func(ctx context.Context, i int) error {
		item := postponed[i]
		mayPass := func(err error) bool { return kube.IsRefusal(err) || kube.IsWebhookFailure(err) }
		err := retry.While(ctx, mayPass, func(ctx context.Context) error { return item.postponed.write(a, ctx, item) },
			backoff.WithMaxElapsedTime(refusalRetryTime))
		switch {
		case err == nil:
			item.postponed = nil
		case errors.Is(err, kdu.ErrSuspended), errors.Is(err, context.Canceled):
			return err
		case !errors.Is(err, context.DeadlineExceeded):
			// A timeout says less than the earlier error does.
			item.postponed.err = err
		}
		return nil
	})
}

// retryBriefly is like RetryPostponed, but does not wait until ctx ends for a webhook that cannot be called.
func (a *Applier) retryBriefly(ctx context.Context, items []*Item) error {
	brief := *a
	brief.Client = a.Client.GivingUp(func(err error, _ time.Duration) bool { return kube.IsWebhookFailure(err) })
	return brief.RetryPostponed(ctx, items)
}

// PostponedError returns an error that names the items whose writes are still postponed, or nil if there are none. notDone
// completes "could not be ...". An error has room for only a few causes, so each of several items gets a warning too.
func (a *Applier) PostponedError(items []*Item, notDone string) error {
	postponed := Postponed(items)
	switch len(postponed) {
	case 0:
		return nil
	case 1:
		return postponed[0].postponed.err
	}
	var names []string
	for _, item := range postponed {
		names = append(names, item.String())
		a.Warn(fmt.Sprintf("%s could not be %s: %v", item, notDone, item.postponed.err))
	}
	return fmt.Errorf("%d objects could not be %s: %s. The warnings have each cause, and the first is: %w",
		len(postponed), notDone, kdu.Enumerate(names, ", "), postponed[0].postponed.err)
}
