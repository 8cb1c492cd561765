// Package operation runs changes as durable operations: one at a time for each target, once for each
// request id, and to their end whatever happens to their caller or their server. It knows nothing of
// what they change. docs/durability.md has the protocol.
package operation

import (
	"context"
	"crypto/rand"
	"log/slog"
	"sync"
	"time"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/quota"
	"github.com/kdumgr/kdumgr/internal/retry"
	"github.com/kdumgr/kdumgr/internal/store"
	"github.com/kdumgr/kdumgr/internal/telemetry"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Handler carries out one kind of operation, from its record alone and from wherever its journal
// says that it had come. Its context ends at the operation's deadline, when it is cancelled, and when
// its lease is lost; kdu.Detach outlives the first two.
type Handler func(context.Context, *Run) error

// Handlers has the handler of each kind.
type Handlers map[kdumgrv1.OperationKind]Handler

// Settings are a runner's times and limits.
type Settings struct {
	// LeaseTTL is how long a silent server keeps its operations.
	LeaseTTL time.Duration
	// Retention is how long an ended operation is kept.
	Retention time.Duration
	// Queue bounds the operations that this server has accepted and not ended.
	Queue quota.Quota
	// Workers bounds those of them that are neither queued nor waiting.
	Workers quota.Quota
}

// Runner accepts, runs and resumes operations. It is safe for concurrent use.
type Runner struct {
	settings Settings
	store    *store.Store
	leases   *store.LeaseHolder
	handlers Handlers
	log      *slog.Logger
	metrics  *telemetry.Metrics
	queue    *quota.Limiter
	workers  *quota.Limiter

	// ctx ends when the runner is closed, and with it every lease.
	ctx  context.Context
	stop context.CancelFunc

	mu sync.Mutex
	// runs has the operations whose lease this server holds.
	runs map[kdu.OperationID]*Run
	// busy counts all the runner's goroutines. It is added to only under mu, while ctx lasts.
	busy sync.WaitGroup
}

// New returns a runner that has not started.
func New(settings Settings, records *store.Store, handlers Handlers, log *slog.Logger, metrics *telemetry.Metrics) *Runner {
	r := &Runner{
		settings: settings, store: records, leases: records.LeaseHolder(rand.Text(), settings.LeaseTTL), handlers: handlers, log: log, metrics: metrics,
		queue: quota.NewLimiter(settings.Queue), workers: quota.NewLimiter(settings.Workers), runs: map[kdu.OperationID]*Run{},
	}
	r.ctx, r.stop = context.WithCancel(context.Background())
	return r
}

// Handle adds the handler of a kind, before Start.
func (r *Runner) Handle(kind kdumgrv1.OperationKind, handler Handler) { r.handlers[kind] = handler }

// Start begins to keep leases, to resume what other servers have left, and to expire old operations.
func (r *Runner) Start() {
	beat := min(r.settings.LeaseTTL/8, 500*time.Millisecond)
	r.Every(beat, r.newHeartbeat())
	r.Every(beat, r.claimAll)
	r.Every(min(max(r.settings.Retention/4, time.Second), time.Hour), r.store.Expire)
}

// Every calls do at once and then after each interval, until the runner is closed. A run of errors
// is logged once.
func (r *Runner) Every(interval time.Duration, do func(context.Context) error) {
	r.spawn(func() {
		for failing := false; ; {
			err := do(r.ctx)
			if err != nil && !failing && r.ctx.Err() == nil {
				r.log.WarnContext(r.ctx, "background work is failing", "error", err)
			}
			if failing = err != nil; !retry.Sleep(r.ctx, interval) {
				return
			}
		}
	})
}

// spawn runs work for Close to wait for. It reports false if the runner is closed.
func (r *Runner) spawn(work func()) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	open := r.ctx.Err() == nil
	if open {
		r.busy.Go(work)
	}
	return open
}

// Close refuses new operations, and hands the running ones over to whichever server comes next.
func (r *Runner) Close() {
	r.mu.Lock()
	r.stop()
	r.mu.Unlock()
	r.busy.Wait()
}

// local returns the operation's run, if this server has it.
func (r *Runner) local(id kdu.OperationID) *Run {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.runs[id]
}
