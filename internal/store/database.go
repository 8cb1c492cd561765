package store

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
)

type collection string

const (
	clusters     collection = "clusters"
	instances    collection = "instances"
	operations   collection = "operations"
	repositories collection = "repositories"
	stacks       collection = "stacks"
	charts       collection = "charts"
	chartHolds   collection = "chart_holds"
	sealingKeys  collection = "keys"
	credentials  collection = "credentials"
	checks       collection = "checks"
	events       collection = "events"
	replicas     collection = "replicas"

	subscriptions collection = "subscriptions"
	fleets        collection = "fleets"
	fleetSpecs    collection = "fleet_specs"
	sites         collection = "sites"
)

var allCollections = []collection{
	clusters, instances, operations, repositories, stacks, charts, chartHolds, sealingKeys, credentials, checks, events, replicas,
	subscriptions, fleets, fleetSpecs, sites,
}

// index is a field of an operation's document that has a unique index.
type index string

const (
	byLock    index = "lock"
	byRequest index = "request"
)

// document is a record as it is stored. The names in the struct tags are part of the stored format.
type document struct {
	Key    string          `json:"-" bson:"_id"`
	Format int             `json:"format" bson:"format"`
	Tags   []tag           `json:"tags" bson:"tags"`
	Record json.RawMessage `json:"record" bson:"-"`
	// Sealed has the record's secret fields, encrypted, if the server has a key.
	Sealed []byte `json:"sealed,omitempty" bson:"sealed,omitempty"`
	// Writer is the version that compareAndSwap compares, like a resourceVersion. Store.update sets a new one each time.
	Writer string `json:"writer" bson:"writer"`
	// Deleted marks a tombstone. A tombstone has a Writer, so a delayed write cannot recreate the deleted record.
	Deleted bool `json:"deleted,omitempty" bson:"deleted,omitempty"`
	// Expires is when Store.Expire may delete the document. Zero means never.
	Expires time.Time `json:"expires,omitzero" bson:"expires,omitempty"`
	// Outbox has the events of the record's changes that have no cursor yet, oldest first. See outbox.go.
	Outbox []outboxEntry `json:"outbox,omitempty" bson:"outbox,omitempty"`

	// Only operations have the remaining fields.

	// Request is the operation's RequestKey. An event has its id here.
	Request string `json:"request,omitempty" bson:"request,omitempty"`
	// Lock is the key of the operation's target. Lock and Lease are removed when the operation ends.
	Lock   string     `json:"lock,omitempty" bson:"lock,omitempty"`
	Lease  leaseState `json:"lease,omitzero" bson:"lease,omitempty"`
	Cancel Cancel     `json:"cancel,omitempty" bson:"cancel,omitempty"`
	// Sequence is a copy of the record's sequence number, for the database to compare.
	Sequence int64 `json:"sequence,omitempty" bson:"sequence,omitempty"`
	// Released lists the epochs whose owners have released the lease, and so did not crash.
	Released []Epoch `json:"released,omitempty" bson:"released,omitempty"`
	// Newer is set if the first release of kdumgr must not claim the operation. See released.go.
	Newer bool `json:"newer,omitempty" bson:"newer,omitempty"`

	// unknown has the fields of a MongoDB document that only a newer server knows.
	unknown bson.M
}

// exists reports whether the document is stored and is not a tombstone.
func (d document) exists() bool { return d.Writer != "" && !d.Deleted }

// tombstoneRetention is how long a deleted record is protected against delayed writes.
const tombstoneRetention = 7 * 24 * time.Hour

func tombstone(key string) *document {
	return &document{Key: key, Format: format, Record: []byte("{}"), Deleted: true, Expires: time.Now().Add(tombstoneRetention)}
}

type leaseState struct {
	// Owner is empty once the lease has been released.
	Owner string `json:"owner" bson:"owner"`
	Epoch int64  `json:"epoch" bson:"epoch"`
	// Until is when the lease expires, on the database's clock. In MongoDB, it is far in the future if the operation is Newer.
	Until time.Time `json:"until" bson:"until"`
	// Ends is what Until would be if the operation were not Newer.
	Ends time.Time `json:"-" bson:"ends"`
}

// IsZero makes the JSON and BSON encoders leave out a lease that is not set.
func (l leaseState) IsZero() bool { return l.Epoch == 0 }

// query selects the documents that have all of Tags, in the order of their keys. It never selects a tombstone.
type query struct {
	Page
	Tags []tag
	// AnyOf has groups of tags. A document must have at least one tag of each group.
	AnyOf []tags
	// Keys, if set, has the only keys to select, in ascending order. It cannot be combined with tags or Descending.
	Keys []string
	// Until, if set, is the key before which the list ends.
	Until string
	// Caller, if set, selects the operations of one caller, including those that the first release wrote without that tag.
	Caller string
	// Unexpired leaves out the documents that Store.Expire may delete.
	Unexpired bool
	// TagsOnly lets the database return only each document's Key and Tags, and the field at ExtraPath if that is set.
	TagsOnly   bool
	ExtraPath  string
	Descending bool
}

var (
	errNotFound = errors.New("no such document")
	errConflict = errors.New("another write came first")
)

// database is the interface that MongoDB and bbolt each implement. Every write is atomic and durable.
type database interface {
	// get returns errNotFound if there is no such document.
	get(ctx context.Context, in collection, key string) (document, error)
	find(ctx context.Context, in collection, q query) ([]document, error)
	// compareAndSwap replaces a document if its stored Writer is oldWriter, or creates the document if oldWriter is empty.
	// Otherwise it returns errConflict.
	compareAndSwap(ctx context.Context, in collection, doc document, oldWriter string) error
	// expire deletes the documents whose Expires is before the given time.
	expire(ctx context.Context, in collection, before time.Time) error
	// findOutboxes returns up to limit documents whose outbox is not empty. Only Key and Outbox need to be set.
	findOutboxes(ctx context.Context, in collection, limit int) ([]document, error)
	// publish appends the events, in their order, except those that it has appended before. It takes them out of their outboxes.
	publish(ctx context.Context, pending []pendingEvent) error
	ping(ctx context.Context) error
	// checkRoom returns an error if the disk is full.
	checkRoom() error
	close() error

	// The remaining methods are for operations. An operation is active as long as it has a Lock.

	// lookUp returns the operation that has the value in an index, or errNotFound.
	lookUp(ctx context.Context, by index, value string) (document, error)
	// accept creates an operation with a lease of ttl. It returns errConflict if another operation has the same Lock
	// or Request.
	accept(ctx context.Context, doc document, ttl time.Duration) error
	// save writes an operation's record and tags. It returns errConflict if the stored lease has another epoch, or the
	// stored Sequence is higher. If doc.Expires is set, save also removes the lock and the lease, and writes the outbox.
	save(ctx context.Context, doc document, epoch int64) error
	// renew makes the given operations' leases last for ttl from now. It skips leases that have another owner.
	renew(ctx context.Context, owner string, keys []string, ttl time.Duration) error
	// held returns the operations whose lease the owner has. Only Key, Lease and Cancel need to be set.
	held(ctx context.Context, owner string) ([]document, error)
	// findExpired returns one operation whose lease has expired, other than those in except, or errNotFound.
	findExpired(ctx context.Context, except []string) (document, error)
	// claim gives an operation's lease to the owner, and raises its epoch. It returns the operation as it was before the
	// claim. It returns errNotFound unless the lease has expired and the operation still has the Sequence.
	claim(ctx context.Context, key string, sequence int64, owner string, ttl time.Duration) (document, error)
	// release adds the epoch to an active operation's Released. If the lease still has that epoch, release also makes
	// the lease expire and clears its owner.
	release(ctx context.Context, key string, epoch int64) error
	// cancel sets an active operation's Cancel, unless Cancel is already set.
	cancel(ctx context.Context, key string, how Cancel) error
}
