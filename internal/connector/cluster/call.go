package cluster

import (
	"context"
	"errors"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	utilnet "k8s.io/apimachinery/pkg/util/net"
)

const maxAttempts = 3

// call runs one request with the current credentials. After a 401 it reads the kubeconfig again
// and, if that was replaced, repeats the request.
func (c *Client) call(ctx context.Context, method string, request func(*session) error) error {
	for attempt := 1; ; attempt++ {
		// Work under way keeps the last good kubeconfig while the file store is down, or while OSM
		// has half written the file. Refresh reports such faults to new work.
		_ = c.checkSince(ctx, time.Now().Add(-accessMaxAge))
		s := c.session.Load()
		err := request(s)
		if err == nil {
			return nil
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if attempt < maxAttempts && c.mayRepeat(ctx, s, method, err) {
			continue
		}
		return c.classify(s, err)
	}
}

// mayRepeat waits as long as the fault asks for, and reports whether another attempt may do better.
func (c *Client) mayRepeat(ctx context.Context, s *session, method string, err error) bool {
	switch {
	case apierrors.IsUnauthorized(err):
		return c.Reload(ctx) == nil && c.session.Load() != s
	case apierrors.IsTooManyRequests(err):
		seconds, _ := apierrors.SuggestsClientDelay(err)
		return sleep(ctx, time.Duration(min(max(seconds, 1), 3))*time.Second)
	}
	// A kept connection may have been closed since it was last used.
	_, silent := errors.AsType[silenceError](err)
	return method == http.MethodGet && !silent && (utilnet.IsProbableEOF(err) || utilnet.IsHTTP2ConnectionLost(err))
}

// sleep reports whether the time passed before the context ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
