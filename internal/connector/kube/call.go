package kube

import (
	"context"
	"errors"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/lease"
	"github.com/kdumgr/kdumgr/internal/retry"
)

// writeGracePeriod is how long a write in flight may go on after its context has ended. A write that was
// cut off could still take effect after the undo has looked for its object.
const writeGracePeriod = 5 * time.Second

// sendFunc sends one attempt of a request.
type sendFunc func(context.Context, *session) error

// call sends a request with the current credentials, and retries it after temporary errors.
// A retried write may have taken effect already. Its preconditions then cause a conflict, which the caller resolves.
func (c *Client) call(ctx context.Context, method string, send sendFunc) error {
	if method != http.MethodGet {
		send = c.asWrite(send)
	}
	defer c.retryPolicy.beginRequest()()
	start := time.Now()
	state := &retryState{deadline: start.Add(readTimeout)}
	ctx = context.WithValue(ctx, retryStateKey{}, state)
	backoff := retry.NewBackoff()
	var lastErr error
	var reauthenticated bool
	for ctx.Err() == nil {
		used, err := c.sendOnce(ctx, send)
		if err == nil || errors.Is(err, kdu.ErrSuspended) {
			return err
		}
		if apierrors.IsUnauthorized(err) && c.renewCredentials(ctx, used, reauthenticated) {
			reauthenticated = true
			continue
		}
		if ctx.Err() != nil && !IsRefusal(err) {
			break
		}
		lastErr = c.classify(used, err)
		if isDialError(err) {
			// A server that takes no connections is not back within milliseconds, and hundreds of clusters may be in that state.
			backoff.InitialInterval = backoff.MaxInterval
			backoff.Reset()
		}
		pause := max(backoff.NextBackOff(), state.takeRetryAfter())
		if c.givesUp != nil && c.givesUp(lastErr, time.Since(start)) || !state.shouldRetry(method, err, c.retryPolicy, pause) {
			return lastErr
		}
		if c.retryPolicy != nil && !state.retrying {
			done := c.retryPolicy.OnRetry(lastErr)
			defer done()
		}
		state.retrying = true
		retry.Sleep(ctx, pause)
	}
	if lastErr != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return lastErr
	}
	return ctx.Err()
}

// sendOnce makes one attempt with the current credentials. It returns the session that it used, and send's own error.
func (c *Client) sendOnce(ctx context.Context, send sendFunc) (*session, error) {
	// Running work keeps the last good kubeconfig while the file store is down, or while OSM has
	// half written the file. Refresh reports such errors to new work.
	_ = c.reloadUnlessLoadedAfter(ctx, time.Now().Add(-kubeconfigMaxAge))
	used := c.session.Load()
	err := send(ctx, used)
	if !errors.Is(err, kdu.ErrSuspended) {
		c.reportContact(ctx, err)
	}
	return used, err
}

// asWrite returns a sendFunc that records the write in the retry policy, and that has writeGracePeriod to finish.
func (c *Client) asWrite(send sendFunc) sendFunc {
	return func(ctx context.Context, s *session) error {
		if c.retryPolicy != nil {
			c.retryPolicy.Wrote.Store(true)
		}
		detached, cancel := lease.Detach(ctx, time.Now().Add(2*writeTimeout))
		defer cancel()
		stop := context.AfterFunc(ctx, func() { time.AfterFunc(writeGracePeriod, cancel) })
		defer stop()
		return send(detached, s)
	}
}

// renewCredentials reloads the kubeconfig after a 401, and reports whether the next attempt will have other credentials.
func (c *Client) renewCredentials(ctx context.Context, rejected *session, renewedBefore bool) bool {
	if err := c.Reload(ctx); err != nil {
		return false
	}
	// pluginTransport drops a plugin's credential at a 401, so the plugin runs again. That is worth one try.
	return c.session.Load() != rejected || rejected.config.ExecPlugin != nil && !renewedBefore
}

// reportContact calls Contacted, except for a request that ended only because its context did.
func (c *Client) reportContact(ctx context.Context, err error) {
	_, isStatus := errors.AsType[*apierrors.StatusError](err)
	answered := err == nil || isStatus
	if c.Contacted != nil && (answered || ctx.Err() == nil) {
		c.Contacted(answered)
	}
}
