package kube

import (
	"context"
	"crypto/tls"
	"errors"
	"net/http"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	utilnet "k8s.io/apimachinery/pkg/util/net"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/lease"
	"github.com/kdumgr/kdumgr/internal/retry"
)

// writeGrace is how long a write in flight outlives its context. Cut off, it could still land after
// the undo has looked for it.
const writeGrace = 5 * time.Second

// RetryPolicy makes an operation's requests outlast passing faults until their context ends. Only
// before the first write is a cluster that gives no answer given up. Without one, a request is tried
// for readPatience.
type RetryPolicy struct {
	// Wrote is whether the operation has sent a write.
	Wrote atomic.Bool
	// OnRetry is called when a request first has to be repeated. What it returns is called when
	// that request is over.
	OnRetry func(fault error) (over func())
}

// WithRetry returns a client that shares this client's connection, and retries as the policy says. The
// policy may be nil.
func (c *Client) WithRetry(policy *RetryPolicy) *Client {
	return &Client{connection: c.connection, retryPolicy: policy}
}

// sender sends one attempt of a request.
type sender func(context.Context, *session) error

// call sends a request with the current credentials, and again after a passing fault. A write that is
// repeated may have landed already: the callers' preconditions make that a conflict, which they resolve.
func (c *Client) call(ctx context.Context, method string, send sender) error {
	p := c.retryPolicy
	try := &attempt{answerBy: time.Now().Add(readPatience)}
	var fault error
	var renewed bool
	for failures := 1; ctx.Err() == nil; failures++ {
		// Work under way keeps the last good kubeconfig while the file store is down, or while OSM
		// has half written the file. Refresh reports such faults to new work.
		_ = c.checkSince(ctx, time.Now().Add(-accessMaxAge))
		s := c.session.Load()
		if p != nil && method != http.MethodGet {
			p.Wrote.Store(true)
		}
		err := try.send(ctx, s, method, send)
		if errors.Is(err, kdu.ErrSuspended) {
			return err
		}
		if c.noteContact(ctx, err); err == nil {
			return nil
		}
		if apierrors.IsUnauthorized(err) && c.Reload(ctx) == nil && (c.session.Load() != s || s.config.ExecPlugin != nil && !renewed) {
			// A program's token is dropped at a 401, so the next attempt has a new one.
			renewed = true
			continue
		}
		if ctx.Err() != nil && !IsRefusal(err) {
			break
		}
		fault = c.classify(s, err)
		pause := max(retry.Backoff(failures), try.retryAfter())
		if !try.mayRepeat(method, err, p, pause) {
			return fault
		}
		if p != nil && !try.repeated {
			defer p.OnRetry(fault)()
		}
		try.repeated = true
		retry.Sleep(ctx, pause)
	}
	if fault != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return fault
	}
	return ctx.Err()
}

func (c *Client) noteContact(ctx context.Context, err error) {
	_, answered := errors.AsType[*apierrors.StatusError](err)
	if answered = answered || err == nil; c.Contacted != nil && (answered || ctx.Err() == nil) {
		c.Contacted(answered)
	}
}

// attempt is what call and the transport tell each other.
type attempt struct {
	// answerBy is when the answer to a repeated read is overdue.
	answerBy time.Time
	repeated bool
	// pause is the last answer's Retry-After.
	pause atomic.Int64
}

type attemptKey struct{}

func (a *attempt) retryAfter() time.Duration { return time.Duration(a.pause.Swap(0)) }

func (a *attempt) send(ctx context.Context, s *session, method string, send sender) error {
	if method != http.MethodGet {
		lingering, cancel := lease.Detach(ctx, time.Now().Add(2*writePatience))
		defer cancel()
		defer context.AfterFunc(ctx, func() { time.AfterFunc(writeGrace, cancel) })()
		ctx = lingering
	}
	return send(context.WithValue(ctx, attemptKey{}, a), s)
}

// passing reports whether the same request may get another answer. A create conflicts when others
// use its quota at the same time; other writes need their object read again.
func passing(method string, answer *apierrors.StatusError) bool {
	code := answer.Status().Code
	return code == http.StatusTooManyRequests || code >= http.StatusInternalServerError && code != http.StatusNotImplemented ||
		method == http.MethodPost && apierrors.IsConflict(answer)
}

// mayRepeat reports whether a fault may pass, and whether there is patience left for it.
func (a *attempt) mayRepeat(method string, err error, p *RetryPolicy, pause time.Duration) bool {
	resume := time.Now().Add(pause)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	answer, answered := errors.AsType[*apierrors.StatusError](err)
	if answered && !passing(method, answer) || kdu.Is(err, kdu.AddressDenied) {
		return false
	}
	if p != nil && (answered || p.Wrote.Load()) {
		a.answerBy = resume.Add(readPatience)
		return true
	}
	// A person who mistyped an address should hear of it at once.
	hopeless := untrusted || kdu.Is(err, kdu.CredentialsUnavailable) || p == nil && !answered && !utilnet.IsProbableEOF(err) && !utilnet.IsHTTP2ConnectionLost(err)
	return !hopeless && a.answerBy.Sub(resume) > time.Second
}
