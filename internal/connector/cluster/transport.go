package cluster

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"time"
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

// silenceError says that a request got no answer in time.
type silenceError time.Duration

func (e silenceError) Error() string { return fmt.Sprintf("no answer within %s", time.Duration(e)) }

// transport is under every request to a cluster.
type transport struct {
	next  http.RoundTripper
	slots chan struct{}
}

func newTransport(next http.RoundTripper) http.RoundTripper {
	return &transport{next: next, slots: make(chan struct{}, maxInFlight)}
}

// RoundTrip limits the wait for the response's header only: a long body on a slow link is no fault.
func (t *transport) RoundTrip(req *http.Request) (*http.Response, error) {
	patience := writePatience
	if req.Method == http.MethodGet {
		patience = readPatience
	}
	ctx, cancel := context.WithCancelCause(req.Context())
	timer := time.AfterFunc(patience, func() { cancel(silenceError(patience)) })
	defer timer.Stop()

	resp, err := t.send(req.WithContext(ctx))
	if err != nil {
		if ctx.Err() != nil {
			err = context.Cause(ctx)
		}
		cancel(nil)
		return nil, err
	}
	resp.Body = cancelOnClose{resp.Body, cancel}
	return resp, nil
}

func (t *transport) send(req *http.Request) (*http.Response, error) {
	select {
	case t.slots <- struct{}{}:
		defer func() { <-t.slots }()
		return t.next.RoundTrip(req)
	case <-req.Context().Done():
		return nil, req.Context().Err()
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
