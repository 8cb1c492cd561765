package events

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

	. "github.com/kdumgr/kdumgr/test/harness"
)

// write is a command that changes a collection.
type write struct {
	collection string
	// text has the command's bytes, in which its keys and strings can be found.
	text string
}

// trap is a fault at the first write that matches.
type trap struct {
	// matches is called for one write at a time.
	matches func(write) bool
	// after is whether the write takes effect. Its sender gets no reply in either case.
	after bool
	fault func()
}

// mongoProxy is a TCP proxy in front of the sandbox's MongoDB.
type mongoProxy struct {
	// uri ends before the database's name.
	uri string
	// down makes the proxy close each connection that is used.
	down atomic.Bool

	mu   sync.Mutex
	trap *trap
}

func newMongoProxy(f *Fixture) *mongoProxy {
	target, err := url.Parse(Env.MongoURI)
	require.NoError(f, err)
	p := &mongoProxy{}
	p.uri = "mongodb://" + f.ListenTCP(func(client net.Conn) {
		if mongod, err := net.Dial("tcp", target.Host); err == nil {
			p.forward(client, mongod)
		}
	}) + "/"
	return p
}

func (p *mongoProxy) arm(next *trap) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.trap = next
}

// takeTrap returns the trap, and removes it, if a request matches it.
func (p *mongoProxy) takeTrap(request []byte) (matched *trap) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if w, isWrite := parseWrite(request); isWrite && p.trap != nil && p.trap.matches(w) {
		matched, p.trap = p.trap, nil
	}
	return matched
}

func (p *mongoProxy) forward(client, mongod net.Conn) {
	// The driver's monitor gets many replies to one request, so replies have their own goroutine.
	var atNextReply atomic.Pointer[trap]
	var replies sync.WaitGroup
	replies.Go(func() {
		defer func() { _ = client.Close() }()
		p.copyMessages(mongod, client, func([]byte) *trap { return atNextReply.Load() })
	})
	p.copyMessages(client, mongod, func(request []byte) *trap {
		matched := p.takeTrap(request)
		if matched == nil || !matched.after {
			return matched
		}
		atNextReply.Store(matched)
		return nil
	})
	_ = mongod.Close()
	replies.Wait()
}

// copyMessages ends at the first message for which trapOf returns a trap. That message is dropped.
func (p *mongoProxy) copyMessages(from, to net.Conn, trapOf func(message []byte) *trap) {
	for {
		message, err := readMessage(from)
		if err != nil || p.down.Load() {
			return
		}
		if matched := trapOf(message); matched != nil {
			matched.fault()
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
func parseWrite(message []byte) (_ write, isWrite bool) {
	const opCodeAt, documentAt, opMsg = 12, 21, 2013
	if binary.LittleEndian.Uint32(message[opCodeAt:]) != opMsg {
		return write{}, false
	}
	command := bson.Raw(message[documentAt:]).Index(0)
	if !slices.Contains([]string{"insert", "update", "findAndModify", "delete"}, command.Key()) {
		return write{}, false
	}
	return write{collection: command.Value().StringValue(), text: string(message)}, true
}
