package health

import (
	"cmp"
	"context"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// WatchCache is a cluster.Reader that answers at once, from copies that it keeps by watch. It is read in
// rounds, and stops watching what a round has not asked for. It is safe for concurrent use.
type WatchCache struct {
	ctx context.Context

	mu      sync.Mutex
	mirrors *mirrors
	// partial is whether this round has asked for something that has not come yet.
	partial bool
	fault   error
}

// NewWatchCache returns a mirror that watches under ctx, for the caller to close.
func NewWatchCache(ctx context.Context, client *kube.Client) *WatchCache {
	return &WatchCache{ctx: ctx, mirrors: newMirrors(client)}
}

// Changed has a signal when another round may get other answers.
func (m *WatchCache) Changed() <-chan struct{} { return m.mirrors.changed }

// Close ends the watches.
func (m *WatchCache) Close() { m.mirrors.close() }

// EndRound reports whether all of the round's answers had come, and why any may be out of date.
func (m *WatchCache) EndRound() (whole bool, fault error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if whole, fault = !m.partial, m.fault; whole {
		m.mirrors.sweep()
	}
	m.partial, m.fault = false, nil
	return whole, fault
}

// List implements cluster.Reader. Its only error is that of being forbidden.
func (m *WatchCache) List(_ context.Context, q kube.Query) (kube.List, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	seen := m.mirrors.get(m.ctx, q)
	switch {
	case kdu.Is(seen.err, kdu.ClusterForbidden):
		return kube.List{}, seen.err
	case apierrors.IsNotFound(seen.err):
		return kube.List{}, nil
	}
	m.partial, m.fault = m.partial || !seen.listed, cmp.Or(m.fault, seen.err)
	return kube.List{Objects: seen.objects}, nil
}

// Get implements cluster.Reader.
func (m *WatchCache) Get(ctx context.Context, ref kube.Ref) (*kube.Object, error) {
	list, err := m.List(ctx, ref.Query())
	return cmp.Or(list.Objects...), err
}
