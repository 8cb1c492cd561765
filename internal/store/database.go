package store

import (
	"context"
	"encoding/json"
	"errors"
	"time"
)

type collection string

const (
	clusters     collection = "clusters"
	instances    collection = "instances"
	operations   collection = "operations"
	repositories collection = "repositories"
	stacks       collection = "stacks"
	charts       collection = "charts"
	sealingKeys  collection = "keys"
)

// index is a field of operations whose values are unique.
type index string

const (
	byLock    index = "lock"
	byRequest index = "request"
)

// document is a record with what a database needs to find and to guard it.
type document struct {
	Key    string          `json:"-" bson:"_id"`
	Format int             `json:"format" bson:"format"`
	Tags   []tag           `json:"tags" bson:"tags"`
	Record json.RawMessage `json:"record" bson:"-"`
	// Sealed has the record's secret fields, if the server has a key.
	Sealed []byte `json:"sealed,omitempty" bson:"sealed,omitempty"`
	// Writer differs between any two writes that must not overtake each other.
	Writer string `json:"writer" bson:"writer"`
	// Deleted marks what is left of a deleted record, so that a late write cannot bring it back.
	Deleted bool `json:"deleted,omitempty" bson:"deleted,omitempty"`
	// Expires is when the document may be removed, if ever.
	Expires time.Time `json:"expires,omitzero" bson:"expires,omitempty"`

	// The rest is for operations. Lock and Lease go when one ends.
	Request string     `json:"request,omitempty" bson:"request,omitempty"`
	Lock    string     `json:"lock,omitempty" bson:"lock,omitempty"`
	Lease   leaseState `json:"lease,omitzero" bson:"lease,omitempty"`
	Cancel  Cancel     `json:"cancel,omitempty" bson:"cancel,omitempty"`
	// Sequence is the record's.
	Sequence int64 `json:"sequence,omitempty" bson:"sequence,omitempty"`
	// Released has the epochs whose owners have said that they stopped.
	Released []Epoch `json:"released,omitempty" bson:"released,omitempty"`
}

// exists reports whether the document was stored, and holds a record.
func (d document) exists() bool { return d.Writer != "" && !d.Deleted }

// tombstoneTime is how long a deleted record is guarded against late writes.
const tombstoneTime = 7 * 24 * time.Hour

func tombstone(key string) *document {
	return &document{Key: key, Format: format, Record: []byte("{}"), Deleted: true, Expires: time.Now().Add(tombstoneTime)}
}

type leaseState struct {
	// Owner is empty once the lease was handed over.
	Owner string `json:"owner" bson:"owner"`
	Epoch int64  `json:"epoch" bson:"epoch"`
	// Until is on the database's clock.
	Until time.Time `json:"until" bson:"until"`
}

func (l leaseState) IsZero() bool { return l.Epoch == 0 }

// query selects the documents that have all its tags and are not deleted, in the order of their keys.
type query struct {
	Page
	Tags       []tag
	Descending bool
}

var (
	errAbsent   = errors.New("no such document")
	errConflict = errors.New("another write came first")
)

// database is what MongoDB and bbolt each provide. Every write is atomic and durable.
type database interface {
	// get returns errAbsent if there is no such document.
	get(ctx context.Context, in collection, key string) (document, error)
	find(ctx context.Context, in collection, q query) ([]document, error)
	// swap replaces the document that writer wrote, or with no writer creates it, or returns errConflict.
	swap(ctx context.Context, in collection, doc document, writer string) error
	// expire removes the documents that expire before the time.
	expire(ctx context.Context, in collection, before time.Time) error
	ping(ctx context.Context) error
	close() error

	// lookUp returns the operation that has a value, or errAbsent.
	lookUp(ctx context.Context, by index, value string) (document, error)
	// accept creates an operation with a lease of ttl, or returns errConflict for a value that is not unique.
	accept(ctx context.Context, doc document, ttl time.Duration) error
	// save writes an operation's record and tags, or returns errConflict unless its lease has the epoch
	// and it has no later sequence. With an expiry it also removes the lock and the lease.
	save(ctx context.Context, doc document, epoch int64) error
	// renew extends by ttl those of the operations' leases that the owner has.
	renew(ctx context.Context, owner string, keys []string, ttl time.Duration) error
	// held returns the key, lease and cancel of each operation whose lease the owner has.
	held(ctx context.Context, owner string) ([]document, error)
	// claim gives the owner the next epoch of one lapsed lease, and returns its operation as it was
	// before, or errAbsent.
	claim(ctx context.Context, owner string, except []string, ttl time.Duration) (document, error)
	// release notes the epoch in an operation with a lock and, if that is its lease's, makes the lease
	// lapse with no owner.
	release(ctx context.Context, key string, epoch int64) error
	// cancel marks an operation, if it has a lock and no mark yet.
	cancel(ctx context.Context, key string, how Cancel) error
}
