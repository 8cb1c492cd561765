package health

import (
	"cmp"
	"context"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kdumgr/kdumgr/internal/connector/cluster"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// Mirror is a cluster.Reader that answers at once, from copies that it keeps by watch. It is read in
// rounds, and stops watching what a round has not asked for. It is safe for concurrent use.
type Mirror struct {
	ctx context.Context

	mu      sync.Mutex
	mirrors *mirrors
	// partial is whether this round has asked for something that has not come yet.
	partial bool
	fault   error
}

// NewMirror returns a mirror that watches under ctx, for the caller to close.
func NewMirror(ctx context.Context, client *cluster.Client) *Mirror {
	return &Mirror{ctx: ctx, mirrors: newMirrors(client)}
}

// Changed has a signal when another round may get other answers.
func (m *Mirror) Changed() <-chan struct{} { return m.mirrors.changed }

// Close ends the watches.
func (m *Mirror) Close() { m.mirrors.close() }

// EndRound reports whether all of the round's answers had come, and why any may be out of date.
func (m *Mirror) EndRound() (whole bool, fault error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if whole, fault = !m.partial, m.fault; whole {
		m.mirrors.sweep()
	}
	m.partial, m.fault = false, nil
	return whole, fault
}

// List implements cluster.Reader. Its only error is that of being forbidden.
func (m *Mirror) List(_ context.Context, q cluster.Query) (cluster.List, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	seen := m.mirrors.get(m.ctx, q)
	switch {
	case kdu.Is(seen.err, kdu.ClusterForbidden):
		return cluster.List{}, seen.err
	case apierrors.IsNotFound(seen.err):
		return cluster.List{}, nil
	}
	m.partial, m.fault = m.partial || !seen.listed, cmp.Or(m.fault, seen.err)
	return cluster.List{Objects: seen.objects}, nil
}

// Get implements cluster.Reader.
func (m *Mirror) Get(ctx context.Context, ref cluster.Ref) (*cluster.Object, error) {
	list, err := m.List(ctx, ref.Query())
	return cmp.Or(list.Objects...), err
}
