package fleet

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/kdumgr/kdumgr/internal/fleet/rollout"
	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/retry"
	"github.com/kdumgr/kdumgr/internal/wakeup"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

const (
	// maxChecks is how many of a fleet's sites are checked at a time.
	maxChecks = 64
	// On a server that does not monitor, an offline site that has work to do is probed after probeInterval, and any other after
	// idleProbeInterval. With heal_drift, every site is checked after probeInterval, or after checkCostPerSite for each site if that is longer.
	idleProbeInterval = time.Minute
	probeInterval     = 3 * time.Second
	checkCostPerSite  = 60 * time.Millisecond
)

// work is a controller's goroutines, which wait for operations and check sites. It is safe for concurrent use.
type work struct {
	*Service
	fleetUID   string
	ctx        context.Context
	cancel     context.CancelFunc
	goroutines sync.WaitGroup
	wake       wakeup.Signal
	checking   chan struct{}

	mu    sync.Mutex
	found results
	// followed has the serial number of each change that has, or has had, a goroutine.
	followed map[int64]bool
	// inCheck has the sites that are being checked, and lastRound when each site's last round began.
	inCheck   map[kdu.ClusterID]bool
	lastRound map[kdu.ClusterID]time.Time
}

// results are what the goroutines have found.
type results struct {
	outcomes map[int64]rollout.Outcome
	checks   map[kdu.ClusterID]*rollout.Check
	// observed has what the operations have seen since the last call of work.results.
	observed map[kdu.ClusterID]*kdumgrv1.Observed
}

func newWork(ctx context.Context, s *Service, fleetUID string, wake wakeup.Signal) *work {
	ctx, cancel := context.WithCancel(ctx)
	return &work{
		Service: s, fleetUID: fleetUID, ctx: ctx, cancel: cancel, wake: wake, checking: make(chan struct{}, maxChecks),
		found:    results{map[int64]rollout.Outcome{}, map[kdu.ClusterID]*rollout.Check{}, map[kdu.ClusterID]*kdumgrv1.Observed{}},
		followed: map[int64]bool{}, inCheck: map[kdu.ClusterID]bool{}, lastRound: map[kdu.ClusterID]time.Time{},
	}
}

// stop ends the goroutines, but not the operations. w may be nil.
func (w *work) stop() {
	if w != nil {
		w.cancel()
		w.goroutines.Wait()
	}
}

func (w *work) results() results {
	w.mu.Lock()
	defer w.mu.Unlock()
	defer clear(w.found.observed)
	return results{maps.Clone(w.found.outcomes), maps.Clone(w.found.checks), maps.Clone(w.found.observed)}
}

// note records a goroutine's result, and wakes the controller.
func (w *work) note(record func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	record()
	w.wake.Send()
}

// start gives each change and each check of a stored decision a goroutine, unless it has one.
func (w *work) start(decision rollout.Decision, specs map[int32]*rollout.Spec, sites siteRecords) {
	w.mu.Lock()
	defer w.mu.Unlock()
	newest, followed := specs[decision.Fleet.GetFleet().GetRevision()], map[int64]bool{}
	for _, change := range decision.Fleet.GetChanges() {
		followed[change.GetSerial()] = true
		if !w.followed[change.GetSerial()] {
			keys, site := keysOfNumber(decision.Fleet, change.GetRevision()), sites[kdu.ClusterID(change.GetClusterId())]
			w.goroutines.Go(func() { w.follow(change, keys, site) })
		}
	}
	w.followed = followed
	maps.DeleteFunc(w.found.outcomes, func(serial int64, _ rollout.Outcome) bool { return !followed[serial] })
	maps.DeleteFunc(w.found.checks, func(id kdu.ClusterID, _ *rollout.Check) bool { return sites[id] == nil })

	for _, id := range decision.Checks {
		target := siteOf(newest.Request, id, sites[id]).Target
		w.startCheck(id, func() { w.check(target) })
	}
	if w.Monitor.IsOn() {
		return
	}
	w.startRounds(decision.Awaited, probeInterval)
	w.startRounds(decision.Offline, idleProbeInterval)
	if newest.Request.GetHealDrift() {
		w.startRounds(slices.Collect(maps.Keys(sites)), max(probeInterval, time.Duration(len(sites))*checkCostPerSite))
	}
}

// startRounds needs w.mu.
func (w *work) startRounds(ids []kdu.ClusterID, interval time.Duration) {
	for _, id := range ids {
		if time.Since(w.lastRound[id]) >= interval && !w.inCheck[id] {
			w.lastRound[id] = time.Now()
			w.startCheck(id, func() { w.Monitor.RoundNow(w.ctx, id) })
		}
	}
}

// startCheck needs w.mu.
func (w *work) startCheck(id kdu.ClusterID, check func()) {
	if w.inCheck[id] {
		return
	}
	w.inCheck[id] = true
	w.goroutines.Go(func() {
		defer w.note(func() { delete(w.inCheck, id) })
		select {
		case w.checking <- struct{}{}:
			defer func() { <-w.checking }()
			check()
		case <-w.ctx.Done():
		}
	})
}

func (w *work) check(target kdu.Target) {
	start := time.Now()
	seen, reachable, err := w.Monitor.Inspect(w.ctx, target)
	if err != nil {
		// The check is due again at once, so wait a little for the store.
		retry.Sleep(w.ctx, tickInterval)
		return
	}
	w.note(func() {
		w.found.checks[target.Cluster] = &rollout.Check{
			Time: start, Reachable: reachable, Condition: seen.Condition, NeverDeployed: seen.NeverDeployed, Restarts: seen.Restarts,
			Message: seen.Message, Summary: seen.Summary,
		}
	})
}
