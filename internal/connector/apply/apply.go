// Package apply creates, patches, applies and deletes a release's objects, checks who owns them, and finds their drift.
// It writes one kind after another, and the objects of one kind concurrently.
package apply

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/kdumgr/kdumgr/internal/connector/health"
	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// Applier writes the objects of one release.
type Applier struct {
	Client     *kube.Client
	Owner      Owner
	Validation kube.FieldValidation
	Waiter     health.Waiter
	// TakeOwnership and RecreateImmutable are the request's options take_ownership and recreate_immutable.
	TakeOwnership, RecreateImmutable bool
	// Replace makes an update send the whole object, and not a patch.
	Replace bool
	Mode    Mode
	Method  Method
	// FailOnConflict refuses to overwrite a field that another manager has set. Otherwise that gives a warning.
	FailOnConflict bool
	// Warn reports a warning to the caller. It may be called from several goroutines at once.
	Warn func(string)

	// isFirstAttempt is set in the copy of an applier whose failed writes will be postponed.
	isFirstAttempt bool
}

// Mode is the purpose of an applier's writes. It decides what becomes of an object that the API server refuses.
type Mode int

const (
	// Forward is for an install, an upgrade or a scale. The first refusal stops it.
	Forward Mode = iota
	// Rollback is like Forward, but an object that holds data may keep the fields that cannot go back.
	Rollback
	// Heal goes on after a refusal. It replaces an object that a manual edit has made impossible to patch.
	Heal
	// Undo goes on after a refusal, and any object may keep the fields that cannot go back.
	Undo
	// Removal is for deleting objects that no revision needs any more. It goes on after a refusal.
	Removal
)

func (m Mode) goesOn() bool { return m == Heal || m == Undo || m == Removal }

// Wait waits until all the items meet the condition.
func (a *Applier) Wait(ctx context.Context, condition health.Condition, items ...*Item) error {
	states := make([]health.ObjectState, len(items))
	for i, item := range items {
		states[i] = item.State()
	}
	return a.Waiter.Wait(ctx, condition, states)
}

// forEachByKind calls do for each item. Consecutive items of one kind run concurrently. After a failure the rest of that kind
// still finish, so that the outcome of every write is known, but no later kind starts.
func (a *Applier) forEachByKind(ctx context.Context, items []*Item, do func(context.Context, *Item) error) error {
	for sameKind := range byKind(items) {
		err := a.forEach(ctx, sameKind, func(ctx context.Context, i int) error { return do(ctx, sameKind[i]) })
		if err != nil {
			return err
		}
	}
	return nil
}

// byKind yields each run of consecutive items of one kind.
func byKind(items []*Item) iter.Seq[[]*Item] {
	return func(yield func([]*Item) bool) {
		for len(items) > 0 {
			end := slices.IndexFunc(items, func(item *Item) bool { return item.Resource.Kind != items[0].Resource.Kind })
			if end < 0 {
				end = len(items)
			}
			if !yield(items[:end]) {
				return
			}
			items = items[end:]
		}
	}
}

// forEach calls do concurrently with the index of each item, and waits for all the calls. It passes the API server's warnings
// on to Warn, each with the name of its item.
func (a *Applier) forEach(ctx context.Context, items []*Item, do func(ctx context.Context, i int) error) error {
	errs := make([]error, len(items))
	var group errgroup.Group
	group.SetLimit(kube.Concurrency)
	for i, item := range items {
		group.Go(func() error {
			warn := func(text string) {
				item.noteWarning(text)
				a.Warn(item.String() + ": " + text)
			}
			errs[i] = do(kube.WithWarnings(ctx, warn), i)
			return nil
		})
	}
	_ = group.Wait()
	return JoinErrors(errs)
}

// JoinErrors returns an error that wraps the first non-nil error, and so has its reason, and that quotes a few of the others.
// If the first error is a timeout or a cancellation, the others are left out.
func JoinErrors(errs []error) error {
	errs = slices.DeleteFunc(errs, func(err error) bool { return err == nil })
	if len(errs) == 0 {
		return nil
	}
	first := errs[0]
	if len(errs) == 1 || errors.Is(first, context.DeadlineExceeded) || errors.Is(first, context.Canceled) {
		return first
	}
	var others []string
	for _, err := range errs[1:] {
		others = append(others, err.Error())
	}
	return fmt.Errorf("%w; %s", first, kdu.Enumerate(others, "; "))
}
