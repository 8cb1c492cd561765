// Package webhook keeps subscriptions, and POSTs each one's events to its URL, in order and at least once.
//
//   - create.go checks and stores a subscription.
//   - assign.go decides which subscriptions this replica delivers, and runs a deliverer for each.
//   - deliver.go follows the event log for one subscription, and progress.go saves how far it has come.
//   - message.go makes and signs the request, and endpoint.go sends it.
//   - backlog.go counts the events that wait.
package webhook

import (
	"context"
	"sync"

	"github.com/kdumgr/kdumgr/internal/auth"
	"github.com/kdumgr/kdumgr/internal/egress"
	"github.com/kdumgr/kdumgr/internal/events"
	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/lru"
	"github.com/kdumgr/kdumgr/internal/store"
	"github.com/kdumgr/kdumgr/internal/wakeup"
)

// Replicas is the part of replica.Set that says who may deliver.
type Replicas interface {
	ID() string
	IsMember() bool
	IsRunning(id string) bool
}

// limits are fixed, except in tests.
type limits struct {
	// total and perCaller limit the subscriptions.
	total, perCaller int
	// blocks is how many blocks of events one count of backlogs may read, for all its subscriptions together.
	blocks int
}

var defaultLimits = limits{total: 1000, perCaller: 200, blocks: 40}

// Service manages subscriptions and delivers their events. It is safe for concurrent use.
type Service struct {
	store     *store.Store
	log       *events.Log
	replicas  Replicas
	directory auth.Directory
	egress    egress.Policy
	limits    limits

	// creating keeps concurrent calls of Create within the limits.
	creating sync.Mutex
	// changed gets a signal when this server has created or deleted a subscription.
	changed wakeup.Signal
	// running belongs to the goroutine that calls Assign and then Close.
	running map[store.SubscriptionID]*delivery
	tallies *lru.Cache[store.SubscriptionID, tally]
}

// New returns a service. The server must keep calling Assign, and call Close in the end.
func New(records *store.Store, log *events.Log, replicas Replicas, directory auth.Directory, policy egress.Policy) *Service {
	return &Service{
		store: records, log: log, replicas: replicas, directory: directory, egress: policy, limits: defaultLimits,
		changed: wakeup.New(),
		running: map[store.SubscriptionID]*delivery{},
		tallies: lru.New[store.SubscriptionID, tally](2 * kdu.Bytes(defaultLimits.total) * tallyBytes),
	}
}

// Owner returns the caller whose subscriptions a caller may list and delete. It is empty for one who may do so with everybody's.
func Owner(caller auth.Caller) string {
	if caller.HasRole(auth.Admin, auth.AllClusters) {
		return ""
	}
	return caller.Name
}

// Delete deletes a subscription, with its backlog.
func (s *Service) Delete(ctx context.Context, caller auth.Caller, name string) error {
	if err := checkName(name); err != nil {
		return err
	}
	defer s.changed.Send()
	return s.store.DeleteSubscription(ctx, name, Owner(caller))
}

func checkName(name string) error {
	if name == "" {
		return kdu.FieldErrorf(kdu.InvalidArgument, "name", "is required")
	}
	if kdu.CheckName(name) != nil {
		return kdu.FieldErrorf(kdu.InvalidArgument, "name",
			"invalid subscription name %.80q: use up to 53 lower-case letters, digits, '-' and '.', with a letter or digit at each end", name)
	}
	return nil
}
