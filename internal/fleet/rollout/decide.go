// Package rollout decides what happens next in a fleet. It reads no store, no cluster and no clock: Decide takes a World, and returns
// what to write and what to start. Package fleet acts on that, and the simulation in this package's tests drives the same code.
//
// Decide goes through these files in order:
//
//   - outcome.go and check.go note in the sites' records what operations and health checks have found.
//   - wave.go halts the rollout, or ends a wave and starts the next.
//   - start.go chooses the sites to change now.
//   - describe.go sums the fleet up for those who read it.
//
// command.go has what callers ask for, and spec.go places a site in a revision.
package rollout

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// World is all that a decision depends on. Nothing in it is changed.
type World struct {
	Fleet *recordv1.Fleet
	// Specs has the spec of each of the fleet's revisions. They need no values.
	Specs map[int32]*Spec
	// Clusters has every registered cluster, and each other one that has a site's record, in the order of their ids.
	Clusters []Cluster
	// Outcomes has the outcome of each of the fleet's changes that has ended, by its serial number.
	Outcomes map[int64]Outcome
	// MayOperate reports whether the present policy lets a caller change a cluster.
	MayOperate func(*recordv1.Identity, kdu.ClusterID) bool
	Now        time.Time
}

// Cluster is a cluster that may be a site.
type Cluster struct {
	ID           kdu.ClusterID
	Unregistered bool
	Labels       map[string]string
	// CreateTime is when the cluster was first registered, or zero if that is not known.
	CreateTime time.Time
	// Connection, Site, Observed and Check are nil if there is none.
	Connection *kdumgrv1.Connection
	Site       *recordv1.Site
	Observed   *kdumgrv1.Observed
	// Check is the last health check that a Decision has asked for.
	Check *Check
}

// Decision is what to write. The sites' records must be written before the fleet's, and a change may start only after that. If the
// writes stop halfway, the next decision completes them.
type Decision struct {
	Fleet *recordv1.Fleet
	// Events are stored with the fleet's record.
	Events []*recordv1.Event
	// Sites has the records that have changed, and Forgotten the sites whose records are to be deleted.
	Sites     []*recordv1.Site
	Forgotten []kdu.ClusterID
	// Checks has the sites whose health is to be checked now. Awaited has the offline sites that have something to do, or that a
	// wave waits for. Offline has the other offline sites.
	Checks, Awaited, Offline []kdu.ClusterID
	// Deleted is set once a fleet that is being deleted has nothing left to uninstall.
	Deleted bool
}

// Decide returns the next step of a fleet.
func Decide(w World) Decision {
	s := newState(w)
	s.applyOutcomes()
	s.applyChecks()
	s.notePasses()
	s.forgetSites()
	s.forgetEndedFailures()
	if s.fleet.Deletion == nil {
		s.updateHalt()
		s.advanceWaves()
	}
	s.startChanges()
	return s.decision()
}

// state is a World during a decision or a command, with its own copy of the fleet's record.
type state struct {
	World
	fleet *recordv1.Fleet
	sites []*site
	byID  map[string]*site
	// waves are those of the newest revision.
	waves  []*wave
	events []*recordv1.Event
}

func newState(w World) *state {
	s := &state{World: w, fleet: proto.CloneOf(w.Fleet), byID: map[string]*site{}}
	s.Specs = maps.Clone(w.Specs)
	for _, cluster := range w.Clusters {
		site := &site{Cluster: cluster}
		s.sites, s.byID[string(cluster.ID)] = append(s.sites, site), site
	}
	for _, change := range s.fleet.GetChanges() {
		if s.byID[change.GetClusterId()] == nil {
			// The cluster was unregistered during the change.
			site := &site{Cluster: Cluster{ID: kdu.ClusterID(change.GetClusterId()), Unregistered: true}}
			s.sites, s.byID[change.GetClusterId()] = append(s.sites, site), site
		}
		if site := s.byID[change.GetClusterId()]; !site.hasOutcomeOf(change) {
			site.change = change
		}
	}
	if len(s.fleet.GetRevisions()) > 0 {
		s.placeSites()
	}
	return s
}

func (s *state) decision() Decision {
	s.describeFleet()
	d := Decision{Fleet: s.fleet, Events: s.events, Deleted: s.isDeleted()}
	for _, site := range s.sites {
		switch {
		case site.forgotten:
			d.Forgotten = append(d.Forgotten, site.ID)
			continue
		case site.edited:
			d.Sites = append(d.Sites, site.Site)
		}
		if s.isCheckDue(site) {
			d.Checks = append(d.Checks, site.ID)
		}
		if site.isOffline() && s.isAwaited(site) {
			d.Awaited = append(d.Awaited, site.ID)
		} else if site.isOffline() && s.isSite(site) {
			d.Offline = append(d.Offline, site.ID)
		}
	}
	return d
}

// newest returns the fleet's newest revision, and spec that revision's spec.
func (s *state) newest() *recordv1.FleetRevision { return s.fleet.Revisions[len(s.fleet.Revisions)-1] }

func (s *state) spec() *Spec { return s.Specs[numberOf(s.newest())] }

func numberOf(revision *recordv1.FleetRevision) int32 { return revision.GetRevision().GetRevision() }

func isRollback(revision *recordv1.FleetRevision) bool {
	return revision.GetRevision().GetRollbackTo() != 0
}

// Short names for the outcomes of a rollout.
const (
	inProgress = kdumgrv1.RolloutOutcome_ROLLOUT_OUTCOME_IN_PROGRESS
	complete   = kdumgrv1.RolloutOutcome_ROLLOUT_OUTCOME_COMPLETE
	halted     = kdumgrv1.RolloutOutcome_ROLLOUT_OUTCOME_HALTED
	superseded = kdumgrv1.RolloutOutcome_ROLLOUT_OUTCOME_SUPERSEDED
)

func outcomeOf(revision *recordv1.FleetRevision) kdumgrv1.RolloutOutcome {
	return revision.GetRevision().GetOutcome()
}

// report adds an event. caller is empty unless a command has caused it.
func (s *state) report(kind kdu.EventType, caller, format string, args ...any) {
	event := kdu.NewEvent(kind, kdu.Target{}, fmt.Sprintf("revision %d: ", numberOf(s.newest()))+fmt.Sprintf(format, args...))
	event.Fleet, event.Caller = s.fleet.GetFleet().GetName(), caller
	s.events = append(s.events, &recordv1.Event{Event: event, OtherClusterIds: Scope(s.fleet)})
}

// Scope returns the patterns of all the cluster ids that a fleet's revisions may select. A caller needs its role on each of them.
func Scope(fleet *recordv1.Fleet) (patterns []string) {
	for _, revision := range fleet.GetRevisions() {
		patterns = append(patterns, revision.GetClusters()...)
	}
	slices.Sort(patterns)
	return slices.Compact(patterns)
}
