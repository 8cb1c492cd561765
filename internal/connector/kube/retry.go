package kube

import (
	"crypto/tls"
	"errors"
	"net/http"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	utilnet "k8s.io/apimachinery/pkg/util/net"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

// RetryPolicy makes an operation's requests retry temporary errors until their context ends. The exception is a
// cluster that does not answer before the operation's first write, which gets only readTimeout.
// A client without a policy retries for at most readTimeout.
type RetryPolicy struct {
	// Wrote is whether the operation has sent a write.
	Wrote atomic.Bool
	// OnRequest, if set, is called before each request, and the function that it returns after the request and its retries.
	OnRequest func() (done func())
	// OnRetry is called before a request's first retry. The function that it returns is called when the request has ended.
	OnRetry func(cause error) (done func())
}

func (p *RetryPolicy) beginRequest() (done func()) {
	if p == nil || p.OnRequest == nil {
		return func() {}
	}
	return p.OnRequest()
}

// WithRetry returns a client that shares this client's connection, and retries as the policy says. The
// policy may be nil.
func (c *Client) WithRetry(policy *RetryPolicy) *Client {
	return &Client{connection: c.connection, retryPolicy: policy}
}

// GiveUpFunc reports whether a request is not to be tried again after an error. elapsed is the time since its first attempt.
type GiveUpFunc func(err error, elapsed time.Duration) bool

// GivingUp returns a client that retries as this one does, except when givesUp returns true.
func (c *Client) GivingUp(givesUp GiveUpFunc) *Client {
	return &Client{connection: c.connection, retryPolicy: c.retryPolicy, givesUp: givesUp}
}

// retryState is what the attempts of one request share with the transport. It travels in the request's context,
// because client-go passes nothing else down to a RoundTripper.
type retryState struct {
	// deadline is when a retried read times out.
	deadline time.Time
	retrying bool
	// retryAfter is the Retry-After header of the last response, as a time.Duration.
	retryAfter atomic.Int64
}

type retryStateKey struct{}

func (s *retryState) takeRetryAfter() time.Duration { return time.Duration(s.retryAfter.Swap(0)) }

// shouldRetry reports whether an error may be temporary, and there is time for another attempt after the pause.
// If the policy allows retries without limit, it also moves the deadline.
func (s *retryState) shouldRetry(method string, err error, policy *RetryPolicy, pause time.Duration) bool {
	status, answered := errors.AsType[*apierrors.StatusError](err)
	if answered && !isTemporary(method, status) || kdu.Is(err, kdu.AddressDenied) {
		return false
	}
	nextAttempt := time.Now().Add(pause)
	if policy != nil && (answered || policy.Wrote.Load()) {
		s.deadline = nextAttempt.Add(readTimeout)
		return true
	}
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	if untrusted || kdu.Is(err, kdu.CredentialsUnavailable) {
		return false
	}
	connectionLost := utilnet.IsProbableEOF(err) || utilnet.IsHTTP2ConnectionLost(err)
	if policy == nil && !answered && !connectionLost {
		// A user who mistyped an address should get the error at once.
		return false
	}
	return s.deadline.Sub(nextAttempt) > time.Second
}

// isTemporary reports whether the same request may get another response. A create conflicts when other clients
// use the same quota at that moment. After a conflict of any other write, the caller has to read the object again.
func isTemporary(method string, status *apierrors.StatusError) bool {
	code := status.Status().Code
	return code == http.StatusTooManyRequests ||
		code >= http.StatusInternalServerError && code != http.StatusNotImplemented && !IsSchemaMismatch(status) ||
		method == http.MethodPost && apierrors.IsConflict(status)
}
