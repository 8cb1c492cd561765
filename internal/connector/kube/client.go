// Package kube talks to Kubernetes API servers: one client for each cluster, which follows its
// kubeconfig as that is replaced, and whose errors have the domain's reasons.
package kube

import (
	"context"
	"net/http"
	"sync/atomic"
	"time"

	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	clienttransport "k8s.io/client-go/transport"

	"github.com/kdumgr/kdumgr/internal/connector/kube/execplugin"
	"github.com/kdumgr/kdumgr/internal/connector/kube/kubeconfig"
	"github.com/kdumgr/kdumgr/internal/egress"
	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/lru"
)

// accessMaxAge is how long a client trusts that its kubeconfig has not been replaced.
const accessMaxAge = 2 * time.Second

// Source returns a cluster's current kubeconfig and overrides.
type Source func(context.Context) (kubeconfig.Access, error)

// KubeconfigPolicy is what the operator lets kubeconfigs do.
type KubeconfigPolicy struct {
	Egress      egress.Policy
	ExecPlugins execplugin.Allowlist
}

// Client is the connection to one cluster. It is safe for concurrent use.
type Client struct {
	*connection
	// retryPolicy is nil except in an operation's client.
	retryPolicy *RetryPolicy
}

// connection is what all the clients of one cluster share.
type connection struct {
	id     kdu.ClusterID
	source Source
	reach  KubeconfigPolicy
	// Contacted is told whether each request was answered, if it is set before the client is used.
	Contacted func(answered bool)

	session atomic.Pointer[session]
	checked atomic.Pointer[check]
	// checking admits one check at a time, and discovering one discovery.
	checking, discovering chan struct{}
	// unlistable has the kinds and namespaces whose objects a Batch reads one by one, and since when.
	unlistable *lru.Cache[Query, time.Time]
}

// check is the outcome of comparing the session with the source.
type check struct {
	at  time.Time
	err error
}

// session is all that depends on one kubeconfig.
type session struct {
	access    kubeconfig.Access
	config    *kubeconfig.Config
	http      *http.Client
	rest      *rest.RESTClient
	discovery *discovery.DiscoveryClient
	apis      atomic.Pointer[APIs]
}

// New returns a client that has not read its source yet: call Refresh first.
func New(id kdu.ClusterID, source Source, reach KubeconfigPolicy) *Client {
	return &Client{connection: &connection{
		id: id, source: source, reach: reach, checking: make(chan struct{}, 1), discovering: make(chan struct{}, 1),
		unlistable: lru.New[Query, time.Time](64 * kdu.KiB),
	}}
}

// Refresh makes sure that the client's kubeconfig is recent, and reports one that is gone or unusable.
func (c *Client) Refresh(ctx context.Context) error {
	since := time.Now()
	if last := c.checked.Load(); last != nil && last.err == nil {
		since = since.Add(-accessMaxAge)
	}
	return c.checkSince(ctx, since)
}

// Reload reads the source now.
func (c *Client) Reload(ctx context.Context) error { return c.checkSince(ctx, time.Now()) }

// checkSince reads the source, unless that was done after the given time.
func (c *Client) checkSince(ctx context.Context, since time.Time) error {
	if last := c.checked.Load(); last != nil && last.at.After(since) {
		return last.err
	}
	select {
	case c.checking <- struct{}{}:
		defer func() { <-c.checking }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if last := c.checked.Load(); last != nil && last.at.After(since) {
		return last.err
	}
	outcome := check{at: time.Now()}
	if outcome.err = c.readSource(ctx); ctx.Err() != nil {
		return ctx.Err()
	}
	if outcome.err != nil {
		// A store that is slow to fail must not be asked again by every request.
		outcome.at = time.Now()
	}
	c.checked.Store(&outcome)
	return outcome.err
}

func (c *Client) readSource(ctx context.Context) error {
	access, err := c.source(ctx)
	if old := c.session.Load(); err != nil || old != nil && old.access == access {
		return err
	}
	fresh, err := newSession(access, c.reach)
	if err == nil {
		c.Close()
		c.session.Store(fresh)
	}
	return err
}

func newSession(access kubeconfig.Access, reach KubeconfigPolicy) (*session, error) {
	parsed, err := kubeconfig.Parse(access, reach.ExecPlugins)
	if err != nil {
		return nil, err
	}
	config := dynamic.ConfigFor(parsed.REST)
	config.UserAgent = "kdumgr"
	config.QPS = -1 // The transport bounds the requests in flight instead.
	config.WarningHandlerWithContext = warningRouter{}
	config.Wrap(newTransport)
	if parsed.ExecPlugin != nil {
		config.Wrap(clienttransport.ResettableTokenSourceWrapTransport(clienttransport.NewCachedTokenSource(parsed.ExecPlugin)))
	}
	// With a proxy function, client-go does not keep the transport in its global cache.
	if config.Proxy == nil {
		config.Proxy = utilnet.NewProxierWithNoProxyCIDR(http.ProxyFromEnvironment)
	}

	config.Proxy, config.Dial = reach.Egress.Proxy(config.Proxy), reach.Egress.Dial
	s := &session{access: access, config: parsed}
	if s.http, err = rest.HTTPClientFor(config); err != nil {
		return nil, err
	}
	// The credentials would follow a redirect to any host.
	s.http.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	if s.rest, err = rest.UnversionedRESTClientForConfigAndClient(config, s.http); err != nil {
		return nil, err
	}
	s.discovery, err = discovery.NewDiscoveryClientForConfigAndClient(config, s.http)
	return s, err
}

// Config returns the kubeconfig in use.
func (c *Client) Config() *kubeconfig.Config { return c.session.Load().config }

// Close drops the client's idle connections. Work that still holds the client can go on.
func (c *Client) Close() {
	if s := c.session.Load(); s != nil {
		utilnet.CloseIdleConnectionsFor(s.http.Transport)
	}
}
