package rollout_test

import (
	"maps"
	"slices"
	"time"

	"github.com/kdumgr/kdumgr/internal/fleet/rollout"
	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
)

// This file acts on decisions as the controller in package fleet does.

// decider is rollout.Decide, or a version of it with a planted fault.
type decider func(rollout.World) rollout.Decision

// server has the store, and the memory of the server that runs the fleet's controller.
type server struct {
	decide     decider
	fleet      *recordv1.Fleet
	specs      map[int32]*rollout.Spec
	sites      map[kdu.ClusterID]*recordv1.Site
	operations map[int64]*operation
	// followed and checks are lost when the server dies.
	followed map[int64]bool
	checks   map[kdu.ClusterID]*rollout.Check
	// awaited has the offline sites that the last decision has asked to probe.
	awaited []kdu.ClusterID
	deleted bool
}

func (h *history) world() rollout.World {
	w := rollout.World{
		Fleet: h.fleet, Specs: h.specs, Now: h.now, Clusters: make([]rollout.Cluster, 0, len(h.clusters)),
		MayOperate: func(*recordv1.Identity, kdu.ClusterID) bool { return true },
	}
	for _, c := range h.clusters {
		if c.registered {
			w.Clusters = append(w.Clusters, rollout.Cluster{
				ID: c.id, Labels: c.labels, Connection: c.connection, Observed: c.observed, Site: h.sites[c.id], Check: h.checks[c.id],
			})
		} else if h.sites[c.id] != nil {
			w.Clusters = append(w.Clusters, rollout.Cluster{ID: c.id, Unregistered: true, Site: h.sites[c.id], Check: h.checks[c.id]})
		}
	}
	return w
}

// tick makes one decision, stores it, and starts its work.
func (h *history) tick() {
	if h.deleted {
		return
	}
	outcomes := map[int64]rollout.Outcome{}
	for _, change := range h.fleet.GetChanges() {
		op := h.operations[change.GetSerial()]
		if op != nil && op.outcome.Result == 0 && !op.ends.After(h.now) {
			op.outcome = h.endOperation(change)
		}
		if h.followed[change.GetSerial()] && op.outcome.Result != 0 {
			outcomes[change.GetSerial()] = op.outcome
		}
	}
	w := h.world()
	w.Outcomes = outcomes
	d := h.decide(w)
	if len(d.Sites)+len(d.Forgotten) > 0 && h.hasFault(8) {
		h.dieWhileWriting(d, outcomes)
		return
	}
	for _, c := range h.clusters {
		h.checker.learn(c, outcomes, h.checks[c.id])
	}
	h.writeSites(d.Sites, d.Forgotten)
	h.fleet, h.deleted = d.Fleet, d.Deleted
	for _, event := range d.Events {
		h.log("event: %s", event.GetEvent().GetMessage())
	}
	h.checker.decided(d)
	h.addRollbackSpec()
	h.startWork(d)
}

func (h *history) writeSites(sites []*recordv1.Site, forgotten []kdu.ClusterID) {
	for _, site := range sites {
		h.sites[kdu.ClusterID(site.GetClusterId())] = site
		h.checker.recorded(site)
	}
	for _, id := range forgotten {
		delete(h.sites, id)
	}
}

// dieWhileWriting stores some of a decision's sites, and not the fleet.
func (h *history) dieWhileWriting(d rollout.Decision, outcomes map[int64]rollout.Outcome) {
	written := slices.DeleteFunc(d.Sites, func(*recordv1.Site) bool { return h.random.IntN(3) == 0 })
	for _, site := range written {
		c := h.cluster(site.GetClusterId())
		h.checker.learn(c, outcomes, h.checks[c.id])
	}
	forgotten := d.Forgotten[:h.random.IntN(len(d.Forgotten)+1)]
	for _, id := range forgotten {
		// A site's failure goes with its record, although its uninstall is still among the fleet's changes.
		h.checker.site(h.cluster(string(id))).attempt = attempt{}
	}
	h.writeSites(written, forgotten)
	h.log("the server dies after writing %d sites", len(written))
	clear(h.followed)
	clear(h.checks)
	maps.DeleteFunc(h.operations, func(_ int64, op *operation) bool { return op.refused })
}

func newestOf(fleet *recordv1.Fleet) *recordv1.FleetRevision {
	return fleet.GetRevisions()[len(fleet.GetRevisions())-1]
}

// addRollbackSpec compiles the spec of a rollback that a decision has added.
func (h *history) addRollbackSpec() {
	if number := h.fleet.GetFleet().GetRevision(); h.specs[number] == nil {
		target := newestOf(h.fleet).GetRevision().GetRollbackTo()
		h.specs[number] = mustCompile(rollout.WithContentOf(h.specs[number-1].Request, h.specs[target].Request))
	}
}

func (h *history) startWork(d rollout.Decision) {
	h.now = h.now.Add(time.Millisecond)
	for _, change := range d.Fleet.GetChanges() {
		if h.operations[change.GetSerial()] == nil {
			h.operations[change.GetSerial()] = h.startOperation(change)
		}
		h.followed[change.GetSerial()] = true
	}
	for _, id := range d.Checks {
		// A check that is left out has met an error of the store.
		if !h.hasFault(10) {
			h.checks[id] = h.cluster(string(id)).check(h.now)
		}
	}
	h.awaited = d.Awaited
	for _, id := range d.Awaited {
		h.cluster(string(id)).probe(h.now)
	}
}
