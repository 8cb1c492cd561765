// Package kube is the client for Kubernetes API servers. It knows nothing of Helm. Each cluster has one Client,
// which picks up a replaced kubeconfig, retries temporary errors, and returns errors with a kdu.Reason.
package kube

import (
	"context"
	"sync/atomic"
	"time"

	utilnet "k8s.io/apimachinery/pkg/util/net"

	"github.com/kdumgr/kdumgr/internal/connector/kube/execplugin"
	"github.com/kdumgr/kdumgr/internal/connector/kube/kubeconfig"
	"github.com/kdumgr/kdumgr/internal/egress"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// kubeconfigMaxAge is how long a client uses a kubeconfig before it reads its source again.
const kubeconfigMaxAge = 2 * time.Second

// Source returns a cluster's current kubeconfig and overrides.
type Source func(context.Context) (kubeconfig.Access, error)

// KubeconfigPolicy is what the operator allows kubeconfigs to do.
type KubeconfigPolicy struct {
	Egress      egress.Policy
	ExecPlugins execplugin.Allowlist
}

// Client sends requests to one cluster. It is safe for concurrent use.
type Client struct {
	*connection
	// retryPolicy is nil except in an operation's client.
	retryPolicy *RetryPolicy
	// givesUp, if set, can end the retries of a temporary error early.
	givesUp GiveUpFunc
}

// connection is what all the clients of one cluster share.
type connection struct {
	id     kdu.ClusterID
	source Source
	policy KubeconfigPolicy
	// Contacted, if set, is called after each request with whether the cluster answered. Set it before using the client.
	Contacted func(answered bool)
	// HasCallersCredentials is set if the kubeconfig is not the one that was registered. Set it before using the client.
	HasCallersCredentials bool

	session  atomic.Pointer[session]
	lastLoad atomic.Pointer[loadResult]
	// loadLock and discoveryLock are mutexes that a caller can stop waiting for when its context ends.
	loadLock, discoveryLock chan struct{}
}

// loadResult is the result of reading the source.
type loadResult struct {
	at  time.Time
	err error
}

// New returns a client that has not read its source yet. Call Refresh before any other method.
func New(id kdu.ClusterID, source Source, policy KubeconfigPolicy) *Client {
	return &Client{connection: &connection{
		id: id, source: source, policy: policy, loadLock: make(chan struct{}, 1), discoveryLock: make(chan struct{}, 1),
	}}
}

// Refresh reads the kubeconfig, unless a recent read succeeded. It fails if the kubeconfig is gone or unusable.
func (c *Client) Refresh(ctx context.Context) error {
	cutoff := time.Now()
	if last := c.lastLoad.Load(); last != nil && last.err == nil {
		cutoff = cutoff.Add(-kubeconfigMaxAge)
	}
	return c.reloadUnlessLoadedAfter(ctx, cutoff)
}

// Reload reads the kubeconfig now.
func (c *Client) Reload(ctx context.Context) error { return c.reloadUnlessLoadedAfter(ctx, time.Now()) }

// reloadUnlessLoadedAfter reads the source, or returns the result of a read that is newer than cutoff.
func (c *Client) reloadUnlessLoadedAfter(ctx context.Context, cutoff time.Time) error {
	if last := c.lastLoad.Load(); last != nil && last.at.After(cutoff) {
		return last.err
	}
	select {
	case c.loadLock <- struct{}{}:
		defer func() { <-c.loadLock }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if last := c.lastLoad.Load(); last != nil && last.at.After(cutoff) {
		return last.err
	}
	at := time.Now()
	err := c.loadKubeconfig(ctx)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if err != nil {
		// A failure is dated at its end. Otherwise every request would wait again for a file store that is slow to fail.
		at = time.Now()
	}
	c.lastLoad.Store(&loadResult{at: at, err: err})
	return err
}

// loadKubeconfig reads the source, and replaces the session if the kubeconfig has changed.
func (c *Client) loadKubeconfig(ctx context.Context) error {
	access, err := c.source(ctx)
	if err != nil {
		return err
	}
	if current := c.session.Load(); current != nil && current.access == access {
		return nil
	}
	replacement, err := newSession(access, c.policy)
	if err != nil {
		return err
	}
	c.Close()
	c.session.Store(replacement)
	return nil
}

// LoadTime returns when the client last read its source, which a client in use does every few seconds.
func (c *Client) LoadTime() time.Time { return c.lastLoad.Load().at }

// Config returns the kubeconfig in use.
func (c *Client) Config() *kubeconfig.Config { return c.session.Load().config }

// Close closes the client's idle connections. The client stays usable.
func (c *Client) Close() {
	if s := c.session.Load(); s != nil {
		utilnet.CloseIdleConnectionsFor(s.http.Transport)
	}
}
