package fleet

import (
	"context"
	"errors"
	"maps"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	"github.com/kdumgr/kdumgr/internal/fleet/rollout"
	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	"github.com/kdumgr/kdumgr/internal/retry"
	"github.com/kdumgr/kdumgr/internal/store"
	"github.com/kdumgr/kdumgr/internal/wakeup"
)

const (
	// tickInterval is how often a controller decides while nothing wakes it.
	tickInterval = 500 * time.Millisecond
	// A controller reads the clusters again after minRefreshInterval, or after refreshCostFactor times as long as that last took.
	minRefreshInterval = time.Second
	refreshCostFactor  = 40
	// After a decision, a controller pauses for pauseFactor times as long as the decision took.
	pauseFactor = 2
	// maxSiteWrites is how many sites' records are written at a time.
	maxSiteWrites = 16
)

// controller rolls one fleet out: it decides, stores the decision, and then starts what was decided. If two servers run a fleet's
// controller at once, the version of the fleet's record lets only one of their decisions count.
type controller struct {
	*Service
	name string
	// wake gets a signal when an operation or a check has ended, or a caller has given a command.
	wake wakeup.Signal
	work *work

	// record is the fleet as this controller last read or wrote it, and sites goes with that version. It is nil after an error.
	record      *recordv1.Fleet
	sites       siteRecords
	around      surroundings
	nextRefresh time.Time
}

func newController(s *Service, name string) *controller {
	return &controller{Service: s, name: name, wake: wakeup.New()}
}

func (c *controller) run(ctx context.Context) {
	defer func() { c.work.stop() }()
	for wasFailing := false; ctx.Err() == nil; {
		start := time.Now()
		err := c.tick(ctx)
		if err != nil {
			c.record = nil
		}
		isFailing := err != nil && !errors.Is(err, store.ErrStale) && !kdu.Is(err, kdu.FleetNotFound) && ctx.Err() == nil
		if isFailing && !wasFailing {
			c.Log.WarnContext(ctx, "a fleet cannot go on", "fleet", c.name, "error", err)
		}
		wasFailing = isFailing
		// The pause lets the outcomes of a wide rollout gather, so that decisions take a small share of a core.
		retry.Sleep(ctx, min(pauseFactor*time.Since(start), tickInterval))
		select {
		case <-c.wake:
		case <-time.After(tickInterval):
		case <-ctx.Done():
		}
	}
}

func (c *controller) tick(ctx context.Context) error {
	if err := c.read(ctx); err != nil {
		return err
	}
	specs, err := c.specsOf(ctx, c.record)
	if err != nil {
		return err
	}
	results := c.work.results()
	maps.Copy(c.around.observed, results.observed)
	w := c.newWorld(c.record, specs, c.sites, c.around)
	w.Outcomes = results.outcomes
	for i := range w.Clusters {
		w.Clusters[i].Check = results.checks[w.Clusters[i].ID]
	}

	decision := rollout.Decide(w)
	if err := c.write(ctx, decision); err != nil {
		return err
	}
	if decision.Deleted {
		return c.removeRecords(ctx, c.record)
	}
	// The decision may have added a rollback.
	if specs, err = c.specsOf(ctx, c.record); err != nil {
		return err
	}
	c.work.start(decision, specs, c.sites)
	return nil
}

// read reads the fleet, and then whatever else may be out of date. If somebody else has written the fleet, that is everything: a
// caller may have labelled a cluster just before a command, and another server may have written sites.
func (c *controller) read(ctx context.Context) error {
	record, err := c.Store.Fleet(ctx, c.name)
	if err != nil {
		return err
	}
	if c.work == nil || c.work.fleetUID != record.GetUid() {
		c.work.stop()
		c.work = newWork(ctx, c.Service, record.GetUid(), c.wake)
	}
	if c.record.GetUid() != record.GetUid() || c.record.GetVersion() != record.GetVersion() {
		if c.sites, err = c.loadSites(ctx, record); err != nil {
			return err
		}
		c.nextRefresh = time.Time{}
	}
	c.record = record
	if start := time.Now(); start.After(c.nextRefresh) {
		if c.around, err = c.loadSurroundings(ctx, c.name); err != nil {
			return err
		}
		c.nextRefresh = time.Now().Add(max(minRefreshInterval, refreshCostFactor*time.Since(start)))
	}
	return nil
}

// write stores a decision: the sites first, and then the fleet.
func (c *controller) write(ctx context.Context, decision rollout.Decision) error {
	var writes errgroup.Group
	writes.SetLimit(maxSiteWrites)
	for _, site := range decision.Sites {
		c.sites[kdu.ClusterID(site.GetClusterId())] = site
		writes.Go(func() error { return c.Store.SwapSite(ctx, site) })
	}
	for _, id := range decision.Forgotten {
		delete(c.sites, id)
		delete(c.around.observed, id)
		writes.Go(func() error { return c.Store.DeleteSite(ctx, c.record.GetUid(), id) })
	}
	if err := writes.Wait(); err != nil || proto.Equal(decision.Fleet, c.record) {
		return err
	}
	err := c.Store.UpdateFleet(ctx, c.name, func(stored *recordv1.Fleet) (*recordv1.Fleet, []*recordv1.Event, error) {
		if stored.GetUid() != c.record.GetUid() || stored.GetVersion() != c.record.GetVersion() {
			return nil, nil, store.ErrStale
		}
		return decision.Fleet, decision.Events, nil
	})
	c.record = decision.Fleet
	return err
}
