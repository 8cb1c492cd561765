package remote

import (
	"context"

	"github.com/cenkalti/backoff/v5"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/retry"
)

const maxAttempts = 3

// withRetry calls request, and repeats it after a temporary failure. All attempts together get the server's
// fetch time. It returns an error for the caller, with the reason notFound if the address does not exist.
func (c *Client) withRetry(ctx context.Context, address Address, notFound kdu.Reason, request func(context.Context) error) error {
	fetchCtx, cancel := context.WithTimeout(ctx, c.limits.FetchTime.Max)
	defer cancel()
	isTemporary := func(err error) bool {
		_, temporary := classify(address, notFound, err)
		return temporary
	}
	// There are only two pauses, so they start at twice the usual length.
	pauses := retry.NewBackoff()
	pauses.InitialInterval *= 2
	err := retry.While(fetchCtx, isTemporary, request, backoff.WithBackOff(pauses), backoff.WithMaxTries(maxAttempts))
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	case fetchCtx.Err() != nil:
		return kdu.Errorf(kdu.SourceUnreachable, "%v", c.limits.FetchTime.Exceeded("fetching "+address.String()+" takes more time than"))
	}
	apiErr, _ := classify(address, notFound, err)
	return apiErr
}
