package kube

import (
	"context"
	"errors"
	"net"
	"sync"
	"time"
)

// dialGate keeps a client to one connection. While there is none, Go would dial once for each concurrent request, and close all
// but one of the connections afterwards. It is safe for concurrent use.
type dialGate struct {
	mu   sync.Mutex
	open int
	// dialing is closed when the request that dials has its connection, or has failed. It is nil if no request dials.
	dialing chan struct{}
}

// enter waits until there is a connection, or until this request is the one to dial. The caller must call leave once it has its
// connection or has failed. It may call leave more than once.
func (g *dialGate) enter(ctx context.Context, deadline time.Time) (leave func(), err error) {
	for {
		g.mu.Lock()
		dialing, connected := g.dialing, g.open > 0
		if dialing == nil && !connected {
			g.dialing = make(chan struct{})
		}
		g.mu.Unlock()
		switch {
		case dialing == nil && connected:
			return func() {}, nil
		case dialing == nil:
			return sync.OnceFunc(g.endDial), nil
		}
		select {
		case <-dialing:
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(time.Until(deadline)):
			return nil, errNoResponse
		}
	}
}

func (g *dialGate) endDial() {
	g.mu.Lock()
	defer g.mu.Unlock()
	close(g.dialing)
	g.dialing = nil
}

func isDialError(err error) bool {
	netErr, ok := errors.AsType[*net.OpError](err)
	return ok && netErr.Op == "dial"
}

type dialFunc = func(ctx context.Context, network, address string) (net.Conn, error)

// counting returns a dial function whose connections the gate counts.
func (g *dialGate) counting(dial dialFunc) dialFunc {
	add := func(n int) {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.open += n
	}
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		add(1)
		return &countedConn{conn, sync.OnceFunc(func() { add(-1) })}, nil
	}
}

type countedConn struct {
	net.Conn
	closed func()
}

func (c *countedConn) Close() error {
	c.closed()
	return c.Conn.Close()
}
