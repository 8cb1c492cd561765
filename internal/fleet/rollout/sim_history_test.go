package rollout_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/kdumgr/kdumgr/internal/fleet/rollout"
	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// This file draws what happens in a history: the steps of the clock, the clusters' faults, and the operator's commands.

const (
	stepsWithFaults = 80
	maxStepsToRest  = 1500
)

var (
	operator = &recordv1.Identity{Name: "ann"}
	// On the day after each of these, one of the zones moves its clocks.
	firstDays = []string{"2027-03-13", "2027-03-27", "2027-04-02", "2027-04-03", "2027-09-04", "2027-10-02", "2027-10-30", "2027-11-06"}
)

// history is the life of one fleet. It depends only on its seed and its decider.
type history struct {
	server
	random   *rand.Rand
	now      time.Time
	clusters []*cluster
	checker  *checker
	versions int
	// faultFactor multiplies the chance of each fault. It is 0 once the faults have stopped.
	faultFactor int
	// focus is the cluster that most faults hit, so that they meet each other.
	focus *cluster
	lines []line
}

// line is formatted only if the history is printed.
type line struct {
	time   time.Time
	format string
	args   []any
}

func (h *history) log(format string, args ...any) {
	h.lines = append(h.lines, line{h.now, format, args})
}

func (h *history) String() string {
	var text strings.Builder
	for _, l := range h.lines {
		fmt.Fprintf(&text, "%s %s\n", l.time.Format("Mon 01-02 15:04:05"), fmt.Sprintf(l.format, l.args...))
	}
	return text.String()
}

// simulate runs a history until it breaks a rule, or has converged.
func simulate(seed uint64, decide decider) *history {
	h := simulateFaults(seed, decide)
	h.converge()
	return h
}

// simulateFaults runs a history up to the moment at which its faults stop.
func simulateFaults(seed uint64, decide decider) *history {
	h := &history{random: rand.New(rand.NewPCG(seed, 0)), server: server{
		decide: decide, fleet: &recordv1.Fleet{Uid: "uid", Fleet: &kdumgrv1.Fleet{Name: "upf"}}, sites: map[kdu.ClusterID]*recordv1.Site{},
		operations: map[int64]*operation{}, followed: map[int64]bool{}, checks: map[kdu.ClusterID]*rollout.Check{},
	}}
	h.checker, h.faultFactor = newChecker(h), pick(h.random, 1, 1, 2, 4)
	h.now, _ = time.Parse(time.DateOnly, pick(h.random, firstDays...))
	h.now = h.now.Add(time.Duration(12+h.random.IntN(14)) * time.Hour)
	for range 2 + h.random.IntN(7) {
		h.register()
	}
	h.focus = h.clusters[0]
	h.apply(randomFile(h.random, h.newContent(noFlaw)), false)
	for step := 0; step < stepsWithFaults && h.checker.violation == nil; step++ {
		if step == stepsWithFaults-10 && h.chance(10) {
			h.deleteFleet(h.chance(80))
		}
		h.advanceClock()
		h.disturbClusters()
		h.giveRandomCommand()
		h.tick()
	}
	return h
}

func (h *history) converge() {
	h.stopFaults()
	for step := 0; step < maxStepsToRest && h.checker.violation == nil && !h.isAtRest(); step++ {
		h.advanceClock()
		h.followStatus()
		h.tick()
	}
	h.checker.ended()
}

func (h *history) chance(percent int) bool { return h.random.IntN(100) < percent }

func (h *history) hasFault(percent int) bool { return h.chance(percent * h.faultFactor) }

func (h *history) cluster(id string) *cluster {
	return h.clusters[slices.IndexFunc(h.clusters, func(c *cluster) bool { return string(c.id) == id })]
}

func (h *history) advanceClock() {
	step := pick(h.random, time.Second, 5*time.Second, 40*time.Second, 4*time.Minute)
	if len(h.fleet.GetChanges()) == 0 && h.checker.newest().window.duration > 0 && h.chance(60) {
		step = time.Duration(1+h.random.IntN(150)) * time.Minute
	}
	h.now = h.now.Add(step)
	if h.faultFactor == 0 && h.fleet.GetFleet().GetWaitingFor() == kdumgrv1.WaitReason_WAIT_REASON_WINDOW {
		h.skipToWindow()
	}
}

// skipToWindow moves the clock on until some cluster's window is open, so that a weekly window takes few steps.
func (h *history) skipToWindow() {
	window := h.checker.newest().window
	for !slices.ContainsFunc(h.clusters, func(c *cluster) bool { return window.isOpen(h.now, c.labels) }) {
		h.now = h.now.Add(30 * time.Minute)
	}
}

func (h *history) register() {
	c := &cluster{id: kdu.ClusterID(fmt.Sprintf("s%02d", len(h.clusters))), registered: true, online: true, labels: labels{"tier": "edge", "n3": "a"}}
	c.setLabel("region", pick(h.random, "", "east", "north", "north", "south"))
	c.setLabel("canary", pick(h.random, "", "", "true"))
	c.setLabel("tz", pick(h.random, "", pick(h.random, zoneNames...)))
	h.clusters = append(h.clusters, c)
	h.log("%s registers with %v", c.id, c.labels)
}

func (h *history) disturbClusters() {
	for _, c := range h.clusters {
		if !c.online && h.chance(15) {
			c.online = true
			h.log("%s is back", c.id)
		}
		if c.release.flaw == crashes && h.chance(20) {
			h.restartContainer(c)
		}
		if c.online == (c.connection.GetState() == offline) && h.chance(40) {
			c.probe(h.now)
			h.log("the monitor sees %s as %s", c.id, c.connection.GetState())
		}
	}
	if !h.hasFault(15) {
		return
	}
	c := pick(h.random, h.focus, pick(h.random, h.clusters...))
	switch n := h.random.IntN(100); {
	case n < 25:
		c.online = false
		h.log("%s goes offline", c.id)
	case n < 33:
		h.restartContainer(c)
	case n < 41:
		c.degraded = !c.degraded
		h.log("%s is degraded: %t", c.id, c.degraded)
	case n < 48:
		c.observed = &kdumgrv1.Observed{Drifted: true, CheckTime: timestamppb.New(h.now)}
		h.log("%s drifts", c.id)
	case n < 55:
		h.register()
	case n < 58:
		c.registered = false
		h.log("%s is unregistered", c.id)
	default:
		h.relabel(c)
	}
}

func (h *history) restartContainer(c *cluster) {
	c.restarts = append(c.restarts, h.now)
	h.log("a container restarts on %s", c.id)
}

func (h *history) relabel(c *cluster) {
	choices := map[string][]string{"tier": {"edge", "core"}, "region": regions, "canary": {"", "true"}, "n3": {"", "a", "a", "b", "b"}, "tz": zoneNames}
	key := pick(h.random, "tier", "tier", "region", "canary", "n3", "n3", "tz")
	c.setLabel(key, pick(h.random, choices[key]...))
	h.log("%s now has %v", c.id, c.labels)
}

func (h *history) newContent(f flaw) content {
	h.versions++
	return content{version: h.versions, flaw: f, perSite: h.chance(50)}
}

func (h *history) giveRandomCommand() {
	newest := h.checker.newest()
	switch n := h.random.IntN(200); {
	case n < 5:
		h.apply(randomFile(h.random, h.newContent(pick(h.random, noFlaw, noFlaw, noFlaw, neverReady, failsTests, crashes, cutsOff))), h.chance(40))
	case n < 6:
		h.apply(randomFile(h.random, newest.content), h.chance(40))
	case n < 11:
		h.apply(newest.fleetFile, h.chance(60))
	case n < 14:
		h.rollBack(pick(h.random, 0, h.random.Int32N(newest.number+1)))
	case n < 16:
		if h.run(rollout.Pause("ann"), "pause") {
			h.checker.paused = true
		}
	case n < 22:
		h.resume()
	case n < 28:
		c := pick(h.random, h.clusters...)
		h.hold(c, !h.checker.site(c).held)
	case n < 34:
		h.approve(pick(h.random, newest.waveNames()...), pick(h.random, newest.number, newest.number-1))
	case n < 70:
		h.followStatus()
	}
}

// followStatus does what the fleet's status asks the operator for.
func (h *history) followStatus() {
	fleet, newest := h.fleet.GetFleet(), h.checker.newest()
	switch {
	case fleet.GetState() == kdumgrv1.FleetState_FLEET_STATE_AWAITING_APPROVAL:
		h.approve(fleet.GetWave(), fleet.GetRevision())
	case fleet.GetState() == kdumgrv1.FleetState_FLEET_STATE_PAUSED:
		h.resume()
	case h.checker.deleting && fleet.GetWaitingFor() == kdumgrv1.WaitReason_WAIT_REASON_OPERATOR:
		h.deleteFleet(true)
	case h.faultFactor > 0:
	case newest.flaw != noFlaw:
		file := newest.fleetFile
		file.content = h.newContent(noFlaw)
		h.apply(file, false)
	case fleet.GetState() == kdumgrv1.FleetState_FLEET_STATE_HALTED,
		fleet.GetState() == kdumgrv1.FleetState_FLEET_STATE_COMPLETE && fleet.GetSitesByState()["SITE_STATE_FAILED"] > 0,
		fleet.GetWaitingFor() == kdumgrv1.WaitReason_WAIT_REASON_OPERATOR:
		h.apply(newest.fleetFile, false)
	}
}

// stopFaults repairs every cluster, and releases the holds. The monitor is off from now on, so the
// controller learns of a cluster's return only if it asks.
func (h *history) stopFaults() {
	if h.checker.violation != nil {
		return
	}
	h.log("the faults stop")
	h.faultFactor = 0
	for _, c := range h.clusters {
		c.online, c.degraded = true, false
		if c.labels["n3"] == "" {
			c.setLabel("n3", "a")
		}
		if h.checker.site(c).held {
			h.hold(c, false)
		}
	}
	h.advanceClock()
	h.tick()
}

// isAtRest reports whether the fleet says that nothing is left to do.
func (h *history) isAtRest() bool {
	if h.checker.deleting {
		return h.deleted
	}
	fleet := h.fleet.GetFleet()
	if fleet.GetState() != kdumgrv1.FleetState_FLEET_STATE_COMPLETE || h.checker.newest().flaw != noFlaw || len(h.fleet.GetChanges()) > 0 {
		return false
	}
	for _, state := range []string{"SITE_STATE_WAITING", "SITE_STATE_UPDATING", "SITE_STATE_FAILED"} {
		if fleet.GetSitesByState()[state] > 0 {
			return false
		}
	}
	return len(h.awaited) == 0
}

// run reports whether the fleet has accepted a command.
func (h *history) run(command rollout.Command, format string, args ...any) bool {
	edit, err := rollout.Run(h.world(), command)
	if err != nil {
		return false
	}
	h.log("operator: "+format, args...)
	h.fleet, h.specs = edit.World.Fleet, edit.World.Specs
	return true
}

func mustCompile(req *kdumgrv1.ApplyFleetRequest) *rollout.Spec {
	spec, err := rollout.Compile(req)
	if err != nil {
		panic(err)
	}
	return spec
}

func (h *history) apply(file fleetFile, prune bool) {
	applied := rollout.Applied{
		Spec: mustCompile(file.request()), SpecKey: fmt.Sprint(len(h.lines)), Revision: &kdumgrv1.FleetRevision{}, Caller: operator, Prune: prune,
	}
	if h.run(rollout.Apply(applied), "apply %+v, prune: %t", file, prune) {
		h.checker.applied(file, prune)
	}
}

func (h *history) rollBack(target int32) {
	if h.run(rollout.Rollback(&kdumgrv1.RollbackFleetRequest{Revision: target}, operator), "roll back to %d", target) {
		h.checker.paused = false
		newest := h.checker.newest()
		hasSites := slices.ContainsFunc(h.clusters, func(c *cluster) bool { return c.registered && newest.selects(c.labels) })
		h.checker.rolledBack(func(r *revisionFacts) bool {
			return r.number == target || target == 0 && r != newest && (r.passed || !hasSites)
		})
	}
}

func (h *history) approve(wave string, revision int32) {
	if h.run(rollout.Approve(&kdumgrv1.ApproveWaveRequest{Wave: wave, Revision: revision}, "bob"), "approve %s of %d", wave, revision) {
		h.checker.revision(revision).approved[wave] = true
	}
}

func (h *history) resume() {
	if h.run(rollout.Resume("ann"), "resume") {
		h.checker.resumed()
	}
}

func (h *history) deleteFleet(uninstalls bool) {
	if h.run(rollout.Delete(uninstalls, operator), "delete, uninstall: %t", uninstalls) {
		h.checker.deleting, h.checker.uninstalls = true, uninstalls
	}
}

func (h *history) hold(c *cluster, held bool) {
	if h.run(rollout.Hold(c.id, held), "hold %s: %t", c.id, held) {
		h.checker.site(c).held = held
	}
}
