package harness

import (
	"encoding/binary"
	"io"
	"net"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
)

// MongoWrite is a command that changes a collection.
type MongoWrite struct {
	Collection string
	// Text has the command's bytes, in which its keys and strings can be found.
	Text string
}

// MongoTrap is a fault at the first write that matches.
type MongoTrap struct {
	// Matches is called for one write at a time.
	Matches func(MongoWrite) bool
	// After is whether the write takes effect. Its sender gets no reply in either case.
	After bool
	Fault func()
}

// MongoProxy is a TCP proxy in front of the sandbox's MongoDB.
type MongoProxy struct {
	// URI ends before the database's name.
	URI string
	// Down makes the proxy close each connection that is used.
	Down atomic.Bool

	mu   sync.Mutex
	trap *MongoTrap
}

// NewMongoProxy starts a proxy that forwards everything.
func (f *Fixture) NewMongoProxy() *MongoProxy {
	target, err := url.Parse(Env.MongoURI)
	require.NoError(f, err)
	p := &MongoProxy{}
	p.URI = "mongodb://" + f.ListenTCP(func(client net.Conn) {
		if mongod, err := net.Dial("tcp", target.Host); err == nil {
			p.forward(client, mongod)
		}
	}) + "/"
	return p
}

// Arm sets the trap for a later write.
func (p *MongoProxy) Arm(next *MongoTrap) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.trap = next
}

// takeTrap returns the trap, and removes it, if a request matches it.
func (p *MongoProxy) takeTrap(request []byte) (matched *MongoTrap) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if w, isWrite := parseWrite(request); isWrite && p.trap != nil && p.trap.Matches(w) {
		matched, p.trap = p.trap, nil
	}
	return matched
}

func (p *MongoProxy) forward(client, mongod net.Conn) {
	// The driver's monitor gets many replies to one request, so replies have their own goroutine.
	var atNextReply atomic.Pointer[MongoTrap]
	var replies sync.WaitGroup
	replies.Go(func() {
		defer func() { _ = client.Close() }()
		p.copyMessages(mongod, client, func([]byte) *MongoTrap { return atNextReply.Load() })
	})
	p.copyMessages(client, mongod, func(request []byte) *MongoTrap {
		matched := p.takeTrap(request)
		if matched == nil || !matched.After {
			return matched
		}
		atNextReply.Store(matched)
		return nil
	})
	_ = mongod.Close()
	replies.Wait()
}

// copyMessages ends at the first message for which trapOf returns a trap. That message is dropped.
func (p *MongoProxy) copyMessages(from, to net.Conn, trapOf func(message []byte) *MongoTrap) {
	for {
		message, err := readMessage(from)
		if err != nil || p.Down.Load() {
			return
		}
		if matched := trapOf(message); matched != nil {
			matched.Fault()
			return
		}
		if _, err := to.Write(message); err != nil {
			return
		}
	}
}

// readMessage reads one message of MongoDB's wire protocol, which begins with its length.
func readMessage(from io.Reader) ([]byte, error) {
	var length [4]byte
	if _, err := io.ReadFull(from, length[:]); err != nil {
		return nil, err
	}
	rest := make([]byte, binary.LittleEndian.Uint32(length[:])-uint32(len(length)))
	_, err := io.ReadFull(from, rest)
	return append(length[:], rest...), err
}

// parseWrite reads an OP_MSG. The first element of its document has the command's name and the collection.
func parseWrite(message []byte) (_ MongoWrite, isWrite bool) {
	const opCodeAt, documentAt, opMsg = 12, 21, 2013
	if binary.LittleEndian.Uint32(message[opCodeAt:]) != opMsg {
		return MongoWrite{}, false
	}
	command := bson.Raw(message[documentAt:]).Index(0)
	if !slices.Contains([]string{"insert", "update", "findAndModify", "delete"}, command.Key()) {
		return MongoWrite{}, false
	}
	return MongoWrite{Collection: command.Value().StringValue(), Text: string(message)}, true
}
