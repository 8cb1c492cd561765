package webhook

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

const (
	postTimeout = 15 * time.Second
	// stopGrace lets a POST that is under way finish when its delivery is stopped, so that the event is not sent again.
	stopGrace = 500 * time.Millisecond
	// maxResponseBytes limits a response's header, and how much of its body is read to keep the connection open.
	maxResponseBytes = 64 << 10
	maxErrorBytes    = 500
)

// endpoint is a subscription's receiver. Each has a connection of its own, so that no receiver waits for another.
type endpoint struct {
	url string
	// signer is nil for a subscription without a secret.
	signer    *standardwebhooks.Webhook
	transport *http.Transport
	timeout   time.Duration
}

// network is egress.Policy, or a test's stand-in that opens no connection.
type network interface {
	Dial(ctx context.Context, network, address string) (net.Conn, error)
	Proxy(choose func(*http.Request) (*url.URL, error)) func(*http.Request) (*url.URL, error)
}

func newEndpoint(record *recordv1.Subscription, policy network) (*endpoint, error) {
	signer, err := parseSecret(record.GetSecret())
	if err != nil {
		return nil, err
	}
	return &endpoint{url: record.GetUrl(), signer: signer, timeout: postTimeout, transport: &http.Transport{
		Proxy: policy.Proxy(http.ProxyFromEnvironment), DialContext: policy.Dial, TLSHandshakeTimeout: postTimeout,
		IdleConnTimeout: time.Minute, MaxResponseHeaderBytes: maxResponseBytes, DisableCompression: true,
	}}, nil
}

func (e *endpoint) close() { e.transport.CloseIdleConnections() }

// post makes one attempt to deliver an event. Its error is fit for last_error.
func (e *endpoint) post(ctx context.Context, event *kdumgrv1.ActivityEvent) error {
	postCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), e.timeout)
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(stopGrace, cancel) })()

	req, err := e.newRequest(postCtx, event)
	if err != nil {
		return err
	}
	// Unlike an http.Client, a transport follows no redirect, and its errors do not quote the URL.
	resp, err := e.transport.RoundTrip(req)
	if errors.Is(postCtx.Err(), context.DeadlineExceeded) && err != nil {
		return fmt.Errorf("the receiver did not answer within %s", e.timeout)
	}
	if err != nil {
		return errors.New(kdu.Shorten(describeFailure(err), maxErrorBytes))
	}
	_, _ = io.CopyN(io.Discard, resp.Body, maxResponseBytes)
	_ = resp.Body.Close()
	return checkStatus(resp.StatusCode)
}

func (e *endpoint) newRequest(ctx context.Context, event *kdumgrv1.ActivityEvent) (*http.Request, error) {
	body, err := newBody(event)
	if err != nil {
		return nil, err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, e.url, bytes.NewReader(body))
	if err != nil {
		return nil, errors.New("the subscription's URL is not valid")
	}
	req.Header, err = newHeader(e.signer, event.GetId(), time.Now(), body)
	if err != nil {
		return nil, err
	}
	if login := req.URL.User; login != nil {
		password, _ := login.Password()
		req.SetBasicAuth(login.Username(), password)
		req.URL.User = nil
	}
	return req, nil
}

func checkStatus(code int) error {
	status := strings.TrimSpace(fmt.Sprint(code, " ", http.StatusText(code)))
	switch code / 100 {
	case 2:
		return nil
	case 3:
		return fmt.Errorf("the receiver answered %s, and redirects are not followed", status)
	default:
		return fmt.Errorf("the receiver answered %s", status)
	}
}

// describeFailure passes on only the errors that it knows. The others may quote what the host has sent, and a caller could then
// read from any port that the server can reach.
func describeFailure(err error) string {
	if denied, ok := errors.AsType[*kdu.Error](err); ok {
		return denied.Message
	}
	if untrusted, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return "the receiver's certificate is not trusted: " + untrusted.Err.Error()
	}
	if _, ok := errors.AsType[tls.RecordHeaderError](err); ok {
		return "the receiver does not speak TLS"
	}
	if unresolved, ok := errors.AsType[*net.DNSError](err); ok {
		return "cannot resolve the host " + unresolved.Name
	}
	if failed, ok := errors.AsType[*net.OpError](err); ok {
		// The whole error has the connection's local port, and so would be new at each attempt.
		return "cannot reach the receiver: " + failed.Err.Error()
	}
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return "the receiver closed the connection without an answer"
	}
	return "the receiver, or the proxy before it, gave no valid HTTP answer"
}
