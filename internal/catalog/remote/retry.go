package remote

import (
	"context"
	"errors"
	"net/http"
	"strconv"
	"time"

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
	deadline, _ := fetchCtx.Deadline()
	isTemporary := func(err error) bool {
		if status, ok := errors.AsType[statusError](err); ok && status.retryAfter >= time.Until(deadline) {
			// No time would be left after the pause, so the caller learns of the pause at once.
			return false
		}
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

// retryAfter returns the pause that a 429 or a 503 asks for in its Retry-After header, or else 0.
func retryAfter(resp *http.Response) time.Duration {
	if resp.StatusCode != http.StatusTooManyRequests && resp.StatusCode != http.StatusServiceUnavailable {
		return 0
	}
	header := resp.Header.Get("Retry-After")
	// For a number that is too large, ParseUint returns the largest. 32 bits of seconds fit into a Duration.
	if seconds, err := strconv.ParseUint(header, 10, 32); err == nil || errors.Is(err, strconv.ErrRange) {
		return time.Duration(seconds) * time.Second
	}
	until, err := http.ParseTime(header)
	if err != nil {
		return 0
	}
	// The host's clock may differ from this server's.
	now, err := http.ParseTime(resp.Header.Get("Date"))
	if err != nil {
		now = time.Now().Truncate(time.Second)
	}
	return max(until.Sub(now), 0)
}
