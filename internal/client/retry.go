package client

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

const (
	// connectTimeout is how long a command retries a server that has never answered. Its address may be wrong.
	connectTimeout = 5 * time.Second
	// restartTimeout is how long a command retries a server that has answered before. It is probably restarting.
	restartTimeout = 2 * time.Minute
	// memoryTimeout is how long a command retries a server that is busy with other large charts.
	memoryTimeout = 10 * time.Minute
	retryInterval = 250 * time.Millisecond
)

var connectParams = grpc.ConnectParams{
	Backoff:           backoff.Config{BaseDelay: retryInterval, Multiplier: 1.5, Jitter: 0.2, MaxDelay: 2 * time.Second},
	MinConnectTimeout: connectTimeout,
}

// NoAnswerError says that the kdumgr server itself could not be reached. It does not say what to do about that, because each
// program takes the address in its own way.
type NoAnswerError struct{ Server, Cause string }

func (e *NoAnswerError) Error() string {
	return fmt.Sprintf("the server at %s does not answer: %s", e.Server, e.Cause)
}

// isServerUnavailable reports whether the kdumgr server itself is down for now, as opposed to a cluster or a repository.
func isServerUnavailable(err error) bool {
	if status.Code(err) != codes.Unavailable {
		return false
	}
	info := ErrorInfo(err)
	switch {
	case info == nil:
		// The error is gRPC's own, so the call did not get an answer.
		return true
	case info.GetReason() == "STORE_UNAVAILABLE":
		// With an operation id, the error is the final outcome of that operation. A lasting cause is a full disk.
		return info.GetMetadata()["operation_id"] == "" && info.GetMetadata()["lasting"] == ""
	default:
		return info.GetReason() == "SHUTTING_DOWN"
	}
}

// proxyMessages begin the statuses of calls that a proxy has ended. The codes of those statuses do not tell them from real
// failures. Timeouts that come as UNAVAILABLE, such as nginx's 504, need no entry.
var proxyMessages = []string{
	// gRPC's words for a response that breaks off. nginx resets with INTERNAL_ERROR, and Envoy with NO_ERROR.
	"stream terminated by RST_STREAM", "server closed the stream without sending trailers", "unexpected EOF",
	// Envoy's words for a timeout before the response has begun.
	"stream timeout", "downstream duration timeout", "upstream max stream duration reached",
}

// isEndedByProxy reports whether something between the client and the server has ended a call.
func isEndedByProxy(err error) bool {
	ended, isStatus := status.FromError(err)
	return isStatus && ErrorInfo(err) == nil &&
		slices.ContainsFunc(proxyMessages, func(start string) bool { return strings.HasPrefix(ended.Message(), start) })
}

// retryDelay returns when to repeat a call for which the server has no memory, and false for any other outcome.
func retryDelay(err error) (time.Duration, bool) {
	for _, detail := range status.Convert(err).Details() {
		if retry, ok := detail.(*errdetails.RetryInfo); ok && ErrorInfo(err).GetReason() == "MEMORY_FULL" {
			return retry.GetRetryDelay().AsDuration(), true
		}
	}
	return 0, false
}

// untilThereIsMemory repeats an attempt for as long as the server asks for that, up to memoryTimeout.
func untilThereIsMemory(ctx context.Context, attempt func() error) error {
	deadline := time.Now().Add(memoryTimeout)
	for {
		err := attempt()
		delay, retry := retryDelay(err)
		if !retry || time.Now().After(deadline) {
			return err
		}
		select {
		case <-time.After(delay):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Retry repeats an attempt while the server is unavailable or has no memory for it, or a proxy ends it, up to a timeout.
// An attempt that reads a stream calls answered for each response, which restarts the timeout.
func (c *Client) Retry(ctx context.Context, attempt func(answered func()) error) error {
	var unavailableSince time.Time
	answered := func() {
		c.serverAnswered.Store(true)
		unavailableSince = time.Time{}
	}
	for {
		err := withoutErrorPage(untilThereIsMemory(ctx, func() error { return attempt(answered) }))
		if !isServerUnavailable(err) && !isEndedByProxy(err) {
			answered()
			return err
		}
		if unavailableSince.IsZero() {
			unavailableSince = time.Now()
		}
		timeout := connectTimeout
		if c.serverAnswered.Load() {
			timeout = restartTimeout
		}
		if time.Since(unavailableSince) > timeout {
			return &NoAnswerError{Server: c.settings.Server, Cause: status.Convert(err).Message()}
		}
		select {
		case <-time.After(retryInterval):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// retryInterceptor retries every unary call. That is safe for a change too, because the server deduplicates by its request id.
func (c *Client) retryInterceptor(
	ctx context.Context, method string, req, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption,
) error {
	err := c.Retry(ctx, func(func()) error { return invoke(ctx, method, req, reply, conn, options...) })
	return c.withWholeMessage(ctx, err)
}
