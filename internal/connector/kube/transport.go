package kube

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptrace"
	"strconv"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp"
	"go.opentelemetry.io/otel/trace"

	"github.com/kdumgr/kdumgr/internal/lease"
)

const (
	// maxInFlight limits the requests to one cluster that are waiting for a response header. An open watch does not count.
	maxInFlight = 64
	// readTimeout is how long a read may wait for a response. Every RPC starts with a read, so a caller
	// learns within 10 s that a cluster does not answer.
	readTimeout = 8 * time.Second
	// writeTimeout allows for admission webhooks. It is longer than the API server's own timeout of 60 s.
	writeTimeout = 65 * time.Second
)

var errNoResponse = errors.New("the API server did not respond in time")

// transport is the http.RoundTripper under every request to a cluster. It limits the requests in flight,
// times them out, and stops those of an operation that has lost its lease.
type transport struct {
	next http.RoundTripper
	// traced is next, with a span for each request that belongs to a sampled trace.
	traced    http.RoundTripper
	semaphore chan struct{}
	// responses counts the responses, to tell a busy cluster from an unresponsive one.
	responses atomic.Int64
	link      *link
	prober    *prober
}

// link is what a session knows of the way to its cluster.
type link struct {
	dialGate
	// roundTrip is the shortest time that a response has taken, as a time.Duration. It is zero before the first.
	roundTrip atomic.Int64
}

// farRoundTrip is the round trip from which waiting for the cluster takes longer than a request that may be needless.
const farRoundTrip = 20 * time.Millisecond

// IsFar reports whether a round trip to the cluster is slow, as far as earlier requests have shown.
func (c *Client) IsFar() bool {
	return time.Duration(c.session.Load().link.roundTrip.Load()) >= farRoundTrip
}

func (l *link) newTransport(next http.RoundTripper) http.RoundTripper {
	sampled := func(req *http.Request) bool { return trace.SpanContextFromContext(req.Context()).IsSampled() }
	traced := otelhttp.NewTransport(next, otelhttp.WithFilter(sampled))
	return &transport{next: next, traced: traced, link: l, prober: newProber(next), semaphore: make(chan struct{}, maxInFlight)}
}

// RoundTrip times out only the wait for the response header. A large body on a slow link may take longer.
func (t *transport) RoundTrip(req *http.Request) (*http.Response, error) {
	state, _ := req.Context().Value(retryStateKey{}).(*retryState)
	deadline, err := t.acquire(req.Context(), responseDeadline(req.Method, state))
	if err != nil {
		return nil, err
	}
	defer func() { <-t.semaphore }()

	connected, err := t.link.enter(req.Context(), deadline)
	if err != nil {
		return nil, err
	}
	defer connected()

	// Check the lease after the queue, at the last moment at which the request can still be stopped.
	if err := lease.FromContext(req.Context()).Check(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancelCause(req.Context())
	timeout := time.AfterFunc(time.Until(deadline), func() { cancel(errNoResponse) })
	defer timeout.Stop()
	sent := time.Now()
	var hasConnection atomic.Bool
	onConnection := &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) {
		connected()
		hasConnection.Store(true)
	}}
	stopProbing := t.prober.extendWhileAnswering(req, timeout, hasConnection.Load)
	defer stopProbing()
	resp, err := t.traced.RoundTrip(req.WithContext(httptrace.WithClientTrace(ctx, onConnection)))
	if err != nil {
		if ctx.Err() != nil {
			err = context.Cause(ctx)
		}
		cancel(nil)
		return nil, err
	}
	t.responses.Add(1)
	if took, shortest := int64(time.Since(sent)), t.link.roundTrip.Load(); shortest == 0 || took < shortest {
		t.link.roundTrip.Store(took)
	}
	if seconds, err := strconv.ParseUint(resp.Header.Get("Retry-After"), 10, 16); err == nil && state != nil {
		state.retryAfter.Store(int64(time.Duration(seconds) * time.Second))
	}
	resp.Body = cancelOnClose{resp.Body, cancel}
	return resp, nil
}

// responseDeadline returns when an attempt that starts now times out. state may be nil.
func responseDeadline(method string, state *retryState) time.Time {
	switch {
	case method != http.MethodGet:
		return time.Now().Add(writeTimeout)
	case state != nil && state.retrying:
		return state.deadline
	default:
		return time.Now().Add(readTimeout)
	}
}

// acquire waits until fewer than maxInFlight requests are in flight, and returns the request's new deadline.
// Time in the queue counts against the deadline only while the cluster answers no request at all.
func (t *transport) acquire(ctx context.Context, deadline time.Time) (time.Time, error) {
	timeout := time.Until(deadline)
	for {
		responsesBefore := t.responses.Load()
		select {
		case t.semaphore <- struct{}{}:
			if t.responses.Load() != responsesBefore {
				deadline = time.Now().Add(timeout)
			}
			return deadline, nil
		case <-ctx.Done():
			return deadline, ctx.Err()
		case <-time.After(time.Until(deadline)):
			if t.responses.Load() == responsesBefore {
				return deadline, errNoResponse
			}
			deadline = time.Now().Add(timeout)
		}
	}
}

// WrappedRoundTripper lets client-go find the underlying transport, to close its idle connections.
func (t *transport) WrappedRoundTripper() http.RoundTripper { return t.next }

type cancelOnClose struct {
	io.ReadCloser
	cancel context.CancelCauseFunc
}

func (b cancelOnClose) Close() error {
	defer b.cancel(nil)
	return b.ReadCloser.Close()
}
