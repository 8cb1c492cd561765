// Package apply writes a release's objects: in Helm's order of kinds, and the
// objects of one kind concurrently.
package apply

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/kdumgr/kdumgr/internal/connector/health"
	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/connector/manifest"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// Applier writes for one release.
type Applier struct {
	Client     *kube.Client
	Owner      Owner
	Validation kube.FieldValidation
	Waiter     health.Waiter
	// TakeOwnership and RecreateImmutable are the options of those names.
	TakeOwnership, RecreateImmutable bool
	// ReplaceIfInvalid is whether an object that no valid patch can restore gets its body as a whole.
	ReplaceIfInvalid bool
	// Warn may be called from several goroutines.
	Warn func(string)
}

// Item is one object on its way into the cluster, or out of it.
type Item struct {
	manifest.Object
	// Originals is the object as the revisions in force have it, oldest first.
	Originals []*kube.Object
	// Reclaimable is whether the deployed revision has the object, so that it is the release's even if
	// somebody has stripped it of its owner.
	Reclaimable bool
	// Live is the object as last read or written, or nil if it is absent.
	Live *kube.Object
	// Written is whether a write to it has, or may have, taken effect.
	Written bool
	// ForbiddenErr is why Glance could not read it.
	ForbiddenErr error
}

// State returns the item for judging.
func (i *Item) State() health.ObjectState {
	if i.Live == nil {
		return health.ObjectState{Ref: i.Ref, Object: i.Body, Gone: true}
	}
	return health.ObjectState{Ref: i.Ref, Object: i.Live}
}

// Items returns an item for each object.
func Items(objects []manifest.Object) []*Item {
	items := make([]*Item, len(objects))
	for i, object := range objects {
		items[i] = &Item{Object: object}
	}
	return items
}

// Read reads all the items at once.
func Read(ctx context.Context, client *kube.Client, items []*Item) error {
	batch := client.NewBatch()
	for _, item := range items {
		batch.Expect(item.Resource, item.Namespace)
	}
	return read(ctx, batch, items, false)
}

// ReadIgnoringForbidden is Read for when an item that the credentials may not read is no fault. The reader bounds its own requests.
func ReadIgnoringForbidden(ctx context.Context, reader kube.Reader, items []*Item) error {
	return read(ctx, reader, items, true)
}

func read(ctx context.Context, reader kube.Reader, items []*Item, mayHide bool) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, item := range items {
		group.Go(func() (err error) {
			if item.Live, err = reader.Get(ctx, item.Ref); mayHide && kdu.Is(err, kdu.ClusterForbidden) {
				item.ForbiddenErr, err = err, nil
			}
			return err
		})
	}
	return group.Wait()
}

// Wait waits until the items meet the goal.
func (a *Applier) Wait(ctx context.Context, goal health.Condition, items ...*Item) error {
	subjects := make([]health.ObjectState, len(items))
	for i, item := range items {
		subjects[i] = item.State()
	}
	return a.Waiter.Wait(ctx, goal, subjects)
}

// warning returns a context under which the server's warnings are passed on as an item's.
func (a *Applier) warning(ctx context.Context, item *Item) context.Context {
	return kube.WithWarnings(ctx, func(text string) { a.Warn(item.String() + ": " + text) })
}

// byKind calls do for each item, concurrently within each run of one kind. A failure stops the later
// kinds but not its own, so that it is known of every write whether it took effect.
func (a *Applier) byKind(ctx context.Context, items []*Item, do func(context.Context, *Item) error) error {
	for len(items) > 0 {
		run := slices.IndexFunc(items, func(item *Item) bool { return item.Resource.Kind != items[0].Resource.Kind })
		if run < 0 {
			run = len(items)
		}
		errs := make([]error, run)
		var group errgroup.Group
		group.SetLimit(kube.Concurrency)
		for i, item := range items[:run] {
			group.Go(func() error {
				errs[i] = do(a.warning(ctx, item), item)
				return nil
			})
		}
		_ = group.Wait()
		if err := JoinErrors(errs); err != nil {
			return err
		}
		items = items[run:]
	}
	return nil
}

// JoinErrors returns one error with the first's reason and the messages of the first few.
func JoinErrors(errs []error) error {
	errs = slices.DeleteFunc(errs, func(err error) bool { return err == nil })
	if len(errs) < 2 || errors.Is(errs[0], context.DeadlineExceeded) || errors.Is(errs[0], context.Canceled) {
		return cmp.Or(errs...)
	}
	var others []string
	for _, err := range errs[1:] {
		others = append(others, err.Error())
	}
	return fmt.Errorf("%w; %s", errs[0], kdu.Enumerate(others, "; "))
}
