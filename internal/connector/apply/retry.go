package apply

import (
	"context"
	"fmt"

	"github.com/cenkalti/backoff/v5"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/retry"
)

// retryOnConflict calls write. If another client has changed, created or deleted the object since it was read, retryOnConflict
// reads the object and calls write again. The first retry is immediate, and the later ones back off.
func (a *Applier) retryOnConflict(ctx context.Context, item *Item, write func(context.Context, *Item) error) error {
	var conflict bool
	attempt := func(ctx context.Context) error {
		existed := item.Live != nil
		err := write(ctx, item)
		conflict = apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || existed && apierrors.IsNotFound(err)
		return err
	}
	readAndAttempt := func(ctx context.Context) error {
		conflict = false
		if err := a.readAgain(ctx, item); err != nil {
			return err
		}
		return attempt(ctx)
	}

	if err := attempt(ctx); !conflict {
		return err
	}
	err := retry.While(ctx, func(error) bool { return conflict }, readAndAttempt, backoff.WithMaxTries(kube.MaxConflictRetries))
	if conflict && ctx.Err() != nil {
		// The operation has timed out or was cancelled. The conflict is not its cause.
		return fmt.Errorf("write %s: %w", item, ctx.Err())
	}
	return err
}

func (a *Applier) readAgain(ctx context.Context, item *Item) error {
	live, err := a.Client.Get(ctx, item.Ref)
	item.Live = live
	return err
}
