package sandbox

import (
	"bytes"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// Link is a long way to a loopback address. It delays bytes, so handshakes take their round trips too.
type Link struct {
	listener net.Listener
	target   string
	oneWay   time.Duration
	// Open counts its connections.
	Open atomic.Int32
}

// NewLink returns a way to the address that adds so much to each round trip. It lasts as long as the sandbox.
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
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			s.running.Go(func() { l.connect(near) })
		}
	})
	return l, nil
}

// Address is where to connect.
func (l *Link) Address() string { return l.listener.Addr().String() }

func (l *Link) connect(near net.Conn) {
	l.Open.Add(1)
	defer l.Open.Add(-1)
	// TCP's own handshake.
	time.Sleep(2 * l.oneWay)
	far, err := net.Dial("tcp", l.target)
	if err != nil {
		_ = near.Close()
		return
	}
	var both sync.WaitGroup
	both.Go(func() { l.carry(near, far) })
	l.carry(far, near)
	both.Wait()
}

// carry copies until from ends, and then closes to.
func (l *Link) carry(from, to net.Conn) {
	type packet struct {
		data []byte
		due  time.Time
	}
	underWay := make(chan packet, 1024)
	go func() {
		defer close(underWay)
		for buffer := make([]byte, 64<<10); ; {
			n, err := from.Read(buffer)
			if err != nil {
				return
			}
			underWay <- packet{bytes.Clone(buffer[:n]), time.Now().Add(l.oneWay)}
		}
	}()
	for p := range underWay {
		time.Sleep(time.Until(p.due))
		// If this fails, the other direction ends too, and closes from.
		_, _ = to.Write(p.data)
	}
	_ = to.Close()
}
