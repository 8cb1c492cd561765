package kube

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strconv"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp"
	"go.opentelemetry.io/otel/trace"

	"github.com/kdumgr/kdumgr/internal/lease"
)

const (
	// maxInFlight bounds one cluster's requests that await an answer. An open watch is not one.
	maxInFlight = 64
	// readPatience is how long a read may go unanswered. Every call starts with one, so a caller
	// learns within 10 s that a cluster is silent.
	readPatience = 8 * time.Second
	// writePatience allows for admission webhooks, and outlasts the API server's own limit.
	writePatience = 65 * time.Second
)

var errSilence = errors.New("it gives no answer")

// transport is under every request to a cluster.
type transport struct {
	// traced is next, with a span for each request that belongs to a trace.
	next, traced http.RoundTripper
	slots        chan struct{}
	// answers counts the responses, to tell a busy cluster from a silent one.
	answers atomic.Int64
}

func newTransport(next http.RoundTripper) http.RoundTripper {
	traced := otelhttp.NewTransport(next, otelhttp.WithFilter(func(req *http.Request) bool { return trace.SpanContextFromContext(req.Context()).IsSampled() }))
	return &transport{next: next, traced: traced, slots: make(chan struct{}, maxInFlight)}
}

// RoundTrip limits the wait for the response's header only: a long body on a slow link is no fault.
func (t *transport) RoundTrip(req *http.Request) (*http.Response, error) {
	try, _ := req.Context().Value(attemptKey{}).(*attempt)
	overdue := time.Now().Add(writePatience)
	if req.Method == http.MethodGet {
		overdue = time.Now().Add(readPatience)
		if try != nil && try.repeated {
			overdue = try.answerBy
		}
	}
	overdue, err := t.takeSlot(req.Context(), overdue)
	if err != nil {
		return nil, err
	}
	defer func() { <-t.slots }()

	// This is the last moment at which a request of an operation that has lost its lease can be stopped.
	if err := lease.FromContext(req.Context()).Check(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancelCause(req.Context())
	defer time.AfterFunc(time.Until(overdue), func() { cancel(errSilence) }).Stop()
	resp, err := t.traced.RoundTrip(req.WithContext(ctx))
	if err != nil {
		if ctx.Err() != nil {
			err = context.Cause(ctx)
		}
		cancel(nil)
		return nil, err
	}
	t.answers.Add(1)
	if seconds, err := strconv.ParseUint(resp.Header.Get("Retry-After"), 10, 16); err == nil && try != nil {
		try.pause.Store(int64(time.Duration(seconds) * time.Second))
	}
	resp.Body = cancelOnClose{resp.Body, cancel}
	return resp, nil
}

// takeSlot waits for the request's turn, and returns when its answer is then overdue. Time in the
// queue counts only while the cluster answers nobody.
func (t *transport) takeSlot(ctx context.Context, overdue time.Time) (time.Time, error) {
	patience := time.Until(overdue)
	for {
		before := t.answers.Load()
		select {
		case t.slots <- struct{}{}:
			if t.answers.Load() != before {
				overdue = time.Now().Add(patience)
			}
			return overdue, nil
		case <-ctx.Done():
			return overdue, ctx.Err()
		case <-time.After(time.Until(overdue)):
			if t.answers.Load() == before {
				return overdue, errSilence
			}
			overdue = time.Now().Add(patience)
		}
	}
}

// WrappedRoundTripper lets client-go reach the connections, to close them.
func (t *transport) WrappedRoundTripper() http.RoundTripper { return t.next }

type cancelOnClose struct {
	io.ReadCloser
	cancel context.CancelCauseFunc
}

func (b cancelOnClose) Close() error {
	defer b.cancel(nil)
	return b.ReadCloser.Close()
}
