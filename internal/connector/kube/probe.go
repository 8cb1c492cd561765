package kube

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"strings"
	"time"
)

// probeInterval is how long a list that may be slow waits before each probe. The probe has the rest of readTimeout.
const probeInterval = 3 * time.Second

// mayBeSlow reports whether a healthy cluster may take longer than readTimeout to begin its response. To apply a selector, the API
// server may read every object of the kind from etcd, even for one page, and it sends nothing meanwhile.
func (q Query) mayBeSlow() bool {
	isLarge := q.Resource == Secrets || q.Resource.Namespaced && q.Namespace == ""
	return isLarge && !strings.HasPrefix(q.Fields, byName)
}

// probeURL names a small object that is read from etcd. /version would be answered even if etcd were down.
func (s *session) probeURL(q Query) *url.URL {
	return s.request(http.MethodGet, Ref{Resource: Namespaces, Name: cmp.Or(q.Namespace, s.config.Namespace)}).URL()
}

// probeKey is the context key of a probe's URL. client-go passes nothing but the context down to a RoundTripper.
type probeKey struct{}

// withProbe returns a context whose request may wait for up to writeTimeout, as long as the cluster answers requests for the URL.
func withProbe(ctx context.Context, probe *url.URL) context.Context {
	return context.WithValue(ctx, probeKey{}, probe)
}

// prober tells a slow list from a dead cluster. It is safe for concurrent use.
type prober struct {
	// transport has no limit on the requests in flight, which slow lists may have reached.
	transport http.RoundTripper
	// lock allows one probe at a time, and guards answeredAt.
	lock       chan struct{}
	answeredAt time.Time
}

func newProber(transport http.RoundTripper) *prober {
	return &prober{transport: transport, lock: make(chan struct{}, 1)}
}

// extendWhileAnswering restarts a request's timeout whenever the cluster answers a probe, until stop is called. It does nothing
// for a request without a probe. No probe is sent while the request is still waiting for a connection.
func (p *prober) extendWhileAnswering(req *http.Request, timeout *time.Timer, hasConnection func() bool) (stop func()) {
	probe, ok := req.Context().Value(probeKey{}).(*url.URL)
	if !ok {
		return func() {}
	}
	limit := time.Now().Add(writeTimeout)
	ctx, cancel := context.WithCancel(req.Context())
	done := make(chan struct{})
	go func() {
		defer close(done)
		for {
			since := time.Now()
			select {
			case <-ctx.Done():
				return
			case <-time.After(probeInterval):
			}
			if hasConnection() && p.hasAnswered(ctx, req.Header, probe, since) {
				timeout.Reset(min(readTimeout, time.Until(limit)))
			}
		}
	}()
	return func() {
		cancel()
		<-done
	}
}

// hasAnswered reports whether the cluster has answered another request's probe since a time, or else answers one now.
// The header has the credentials.
func (p *prober) hasAnswered(ctx context.Context, header http.Header, probe *url.URL, since time.Time) bool {
	select {
	case p.lock <- struct{}{}:
		defer func() { <-p.lock }()
	case <-ctx.Done():
		return false
	}
	if p.answeredAt.After(since) {
		return true
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, probe.String(), nil)
	if err != nil {
		return false
	}
	req.Header = header.Clone()
	req.Header.Set("Accept", "application/json")
	resp, err := p.transport.RoundTrip(req)
	if err != nil {
		return false
	}
	_ = resp.Body.Close()
	// A load balancer answers with such a status for an API server that is down.
	if resp.StatusCode >= http.StatusInternalServerError {
		return false
	}
	p.answeredAt = time.Now()
	return true
}
