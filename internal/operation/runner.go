// Package operation runs changes as durable operations. A target has one operation at a time, a request id
// starts at most one operation, and an accepted operation ends even if its caller disconnects or its server
// crashes. The package knows nothing of what an operation changes.
//
// An operation goes through these files in order:
//
//   - accept.go stores its record, which also locks its target and gives this server its lease.
//   - execute.go waits for a worker slot, calls its Handler, and stores the outcome.
//   - run.go is what the Handler uses meanwhile, above all Checkpoint, which saves its progress.
//   - lease.go renews the lease. If the server crashes, the lease expires, and another server claims the
//     operation and calls the Handler again with the record of the last Checkpoint.
//
// docs/durability.md has the protocol.
package operation

import (
	"context"
	"crypto/rand"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/lru"
	"github.com/kdumgr/kdumgr/internal/memory"
	"github.com/kdumgr/kdumgr/internal/quota"
	"github.com/kdumgr/kdumgr/internal/retry"
	"github.com/kdumgr/kdumgr/internal/store"
	"github.com/kdumgr/kdumgr/internal/telemetry"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Handler carries out one kind of operation. It may be called again on another server, so it must work from
// the operation's record alone, and continue from the progress that the journal shows.
//
// The context ends at the operation's deadline, when the operation is cancelled, and when the lease is lost.
// For an undo, lease.Detach gives a context that only the loss of the lease ends.
type Handler func(context.Context, *Run) error

// Handlers maps each kind of operation to its handler.
type Handlers map[kdumgrv1.OperationKind]Handler

// Settings configure a Runner.
type Settings struct {
	// LeaseTTL is how long a server that has stopped renewing its leases keeps its operations.
	LeaseTTL time.Duration
	// Retention is how long an operation's record is kept after the operation has ended.
	Retention time.Duration
	// Queue limits this server's unfinished operations. Past the limit, new requests are refused.
	Queue quota.Quota
	// Workers limits the worker slots. An operation needs one to run, but not while it waits for a cluster.
	Workers quota.Quota
	// Memory is for the requests of unfinished operations. It may be nil.
	Memory *memory.Pool
	// CheckRoom, if set, returns an error while a disk that operations write to is full.
	CheckRoom func() error
}

// Runner accepts, runs and resumes operations. It is safe for concurrent use.
type Runner struct {
	settings Settings
	store    *store.Store
	leases   *store.LeaseHolder
	handlers Handlers
	log      *slog.Logger
	metrics  *telemetry.Metrics
	queue    *quota.Queue
	workers  *quota.Limiter
	// turn lets one operation at a time run after repeated crashes.
	turn *quota.Limiter
	// parentKinds are the kinds of operations that have children.
	parentKinds []kdumgrv1.OperationKind
	// loggedFailures has the failed recoveries that are in the log already.
	loggedFailures *lru.Cache[string, bool]

	// ctx ends when the runner is closed. Every lease ends with ctx.
	ctx  context.Context
	stop context.CancelFunc

	mu sync.Mutex
	// runs has the operations whose lease this server holds.
	runs map[kdu.OperationID]*Run
	// goroutines is what Close waits for. It is added to only under mu, and only before ctx ends.
	goroutines sync.WaitGroup
}

// New returns a runner. Call Start once all handlers have been added.
func New(settings Settings, records *store.Store, log *slog.Logger, metrics *telemetry.Metrics) *Runner {
	ctx, stop := context.WithCancel(context.Background())
	settings.Workers.PerCluster = min(settings.Workers.PerCluster, settings.Workers.Total)
	r := &Runner{
		settings:       settings,
		store:          records,
		leases:         records.LeaseHolder(rand.Text(), settings.LeaseTTL),
		handlers:       Handlers{},
		log:            log,
		metrics:        metrics,
		queue:          quota.NewQueue(settings.Queue),
		turn:           quota.NewLimiter(quota.Quota{Total: 1, PerCluster: 1}),
		loggedFailures: lru.New[string, bool](kdu.MiB),
		workers:        quota.NewLimiter(settings.Workers),
		ctx:            ctx,
		stop:           stop,
		runs:           map[kdu.OperationID]*Run{},
	}
	r.workers.Load, r.turn.Load = r.Load, r.Load
	r.leases.OnSkip = func(id kdu.OperationID) {
		log.Warn("an operation waits for a newer server, because this server cannot read all of its record", "operation", id)
	}
	return r
}

// Load returns how many unfinished operations this server has for a cluster.
func (r *Runner) Load(cluster kdu.ClusterID) int { return r.queue.Load(cluster) }

// IsWorking reports whether any of this server's operations is doing more than waiting.
func (r *Runner) IsWorking() bool { return r.workers.IsInUse() }

// RegisterParents names kinds of operations that have children. It must be called before Start.
func (r *Runner) RegisterParents(kinds ...kdumgrv1.OperationKind) {
	r.parentKinds = append(r.parentKinds, kinds...)
}

// queueKey returns the name under which an operation counts in the queue. Parents count apart from their cluster's other
// operations, so that they never have a place that their children need.
func (r *Runner) queueKey(op *kdumgrv1.Operation) kdu.ClusterID {
	if slices.Contains(r.parentKinds, op.GetKind()) {
		return kdu.ClusterID("parents on " + op.GetClusterId())
	}
	return kdu.ClusterID(op.GetClusterId())
}

// Register adds handlers. It must be called before Start.
func (r *Runner) Register(handlers Handlers) { maps.Copy(r.handlers, handlers) }

// Start begins the background work: renewing this server's leases, resuming operations whose lease has
// expired, and deleting records whose retention is over.
func (r *Runner) Start() {
	leaseInterval := min(r.settings.LeaseTTL/8, 500*time.Millisecond)
	expiryInterval := min(max(r.settings.Retention/4, time.Second), time.Hour)
	r.Every(leaseInterval, r.lessOftenWhenBusy(r.newHeartbeat()))
	r.Every(leaseInterval, r.lessOftenWhenBusy(r.claimExpired))
	r.Every(expiryInterval, r.store.Expire)
}

// Every calls task in the background, at once and then after each interval, until the runner is closed.
// Of consecutive errors, only the first is logged.
func (r *Runner) Every(interval time.Duration, task func(context.Context) error) {
	r.spawn(func() {
		wasFailing := false
		for {
			err := task(r.ctx)
			if err != nil && !wasFailing && r.ctx.Err() == nil {
				r.log.WarnContext(r.ctx, "background work is failing", "error", err)
			}
			wasFailing = err != nil
			if !retry.Sleep(r.ctx, interval) {
				return
			}
		}
	})
}

// spawn runs work on a goroutine that Close waits for. If the runner is closed, it runs nothing and returns false.
func (r *Runner) spawn(work func()) (started bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ctx.Err() != nil {
		return false
	}
	r.goroutines.Go(work)
	return true
}

// Close refuses new operations, stops the unfinished ones, and releases their leases so that another server
// can resume them at once.
func (r *Runner) Close() {
	r.mu.Lock()
	r.stop()
	r.mu.Unlock()
	r.goroutines.Wait()
}

// shutdownGraceContext returns a context that ends handoverTimeout after the runner is closed. It is for writes
// that take a lease: if Close interrupted such a write, the server might hold a lease that it cannot know to release.
func (r *Runner) shutdownGraceContext() (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(context.Background())
	stop := context.AfterFunc(r.ctx, func() { time.AfterFunc(handoverTimeout, cancel) })
	return ctx, func() {
		stop()
		cancel()
	}
}

// localRun returns an operation's run, or nil if this server is not running the operation.
func (r *Runner) localRun(id kdu.OperationID) *Run {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.runs[id]
}
