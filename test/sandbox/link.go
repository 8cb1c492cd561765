package sandbox

import (
	"bytes"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// Link is a TCP proxy that adds latency. It delays bytes and not requests, so TLS handshakes are slowed too.
type Link struct {
	listener net.Listener
	target   string
	oneWay   time.Duration
	// Open is the number of open connections.
	Open atomic.Int32
	// Accepted counts all connections so far. Sent and Received count their clients' bytes.
	Accepted, Sent, Received atomic.Int64
}

// NewLink returns a proxy to a loopback address that adds roundTrip to each round trip. The proxy lasts as long as the sandbox.
func (s *Sandbox) NewLink(address string, roundTrip time.Duration) (*Link, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	l := &Link{listener: listener, target: address, oneWay: roundTrip / 2}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cleanups = append(s.cleanups, listener.Close)
	s.running.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			s.running.Go(func() { l.connect(client) })
		}
	})
	return l, nil
}

// Address is the address on which the proxy listens.
func (l *Link) Address() string { return l.listener.Addr().String() }

func (l *Link) connect(client net.Conn) {
	l.Accepted.Add(1)
	l.Open.Add(1)
	defer l.Open.Add(-1)
	// The TCP handshake takes one round trip.
	time.Sleep(2 * l.oneWay)
	upstream, err := net.Dial("tcp", l.target)
	if err != nil {
		_ = client.Close()
		return
	}
	var both sync.WaitGroup
	both.Go(func() { l.copyDelayed(client, upstream, &l.Sent) })
	l.copyDelayed(upstream, client, &l.Received)
	both.Wait()
}

// copyDelayed copies bytes with a delay until the source ends, and then closes the destination.
func (l *Link) copyDelayed(from, to net.Conn, copied *atomic.Int64) {
	type packet struct {
		data []byte
		due  time.Time
	}
	inFlight := make(chan packet, 1024)
	go func() {
		defer close(inFlight)
		for buffer := make([]byte, 64<<10); ; {
			n, err := from.Read(buffer)
			if err != nil {
				return
			}
			copied.Add(int64(n))
			inFlight <- packet{bytes.Clone(buffer[:n]), time.Now().Add(l.oneWay)}
		}
	}()
	for p := range inFlight {
		time.Sleep(time.Until(p.due))
		// If this write fails, the copy in the other direction ends too, and closes the source.
		_, _ = to.Write(p.data)
	}
	_ = to.Close()
}
