package rollout_test

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// This file has the simulation's fleet files, and its own reading of their selectors, waves and windows.

type labels map[string]string

var (
	regions = []string{"east", "north", "south"}
	// Lord Howe Island moves its clocks by 30 minutes, and Santiago moves them at midnight.
	zoneNames = []string{"UTC", "Europe/Berlin", "America/New_York", "Australia/Lord_Howe", "America/Santiago"}
	zones     = map[string]*time.Location{}
)

func zoneNamed(name string) *time.Location {
	if zones[name] == nil {
		zone, err := time.LoadLocation(name)
		if err != nil {
			panic(err)
		}
		zones[name] = zone
	}
	return zones[name]
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// flaw is what is wrong with a chart version.
type flaw string

const (
	noFlaw     flaw = "good"
	neverReady flaw = "never-ready"
	failsTests flaw = "fails-tests"
	crashes    flaw = "crashes"
	cutsOff    flaw = "cuts-off"
)

// content is the part of a fleet file that a rollback restores.
type content struct {
	version int
	flaw    flaw
	// perSite adds an override for the region "north", and takes a value from the label "n3".
	perSite bool
}

// fleetFile is what an operator applies.
type fleetFile struct {
	content
	withoutSouth                   bool
	waves                          []wavePlan
	maxFailures, maxOfflinePercent int
	rollsBack, healsDrift          bool
	window                         windowPlan
}

// wavePlan is a wave. The wave "canary" has the sites with the label canary=true, and "regions" has one group for each region.
type wavePlan struct {
	name           string
	order          []string
	maxParallel    int
	soak           time.Duration
	test, approval bool
}

// windowPlan is a maintenance window. Without a duration there is no window.
type windowPlan struct {
	days []time.Weekday
	// start is the time of day, in whole half hours.
	start, duration time.Duration
	zone            string
}

func randomFile(random *rand.Rand, c content) fleetFile {
	file := fleetFile{
		content: c, withoutSouth: random.IntN(5) == 0, rollsBack: random.IntN(4) == 0, healsDrift: random.IntN(3) == 0,
		maxFailures: pick(random, 1, 1, 2, 3), maxOfflinePercent: pick(random, 0, 20, 50, 100),
	}
	for _, name := range []string{"canary", "regions", "rest"} {
		if random.IntN(2) == 0 {
			continue
		}
		wave := wavePlan{
			name: name, maxParallel: pick(random, 1, 2, 3), soak: pick(random, 0, time.Minute, 10*time.Minute),
			test: random.IntN(3) == 0, approval: random.IntN(3) == 0,
		}
		if name == "regions" {
			wave.order = pick(random, nil, []string{"south"}, []string{"north", "west", "east"})
		}
		file.waves = append(file.waves, wave)
	}
	if random.IntN(3) == 0 {
		file.window = windowPlan{
			days:     pick(random, nil, nil, []time.Weekday{time.Saturday, time.Sunday}),
			start:    pick[time.Duration](random, 0, 60, 90, 120, 150, 1410) * time.Minute,
			duration: pick[time.Duration](random, 1, 4, 30) * time.Hour, zone: pick(random, zoneNames...),
		}
	}
	return file
}

func (f fleetFile) request() *kdumgrv1.ApplyFleetRequest {
	req := &kdumgrv1.ApplyFleetRequest{
		Name: "upf", ReleaseName: "upf", Selector: "tier=edge", Clusters: []string{"*"}, HealDrift: f.healsDrift,
		Chart:   &kdumgrv1.Chart{Source: &kdumgrv1.Chart_Digest{Digest: fmt.Sprint(f.version)}},
		Rollout: &kdumgrv1.Rollout{MaxFailures: int32(f.maxFailures), MaxOfflinePercent: new(int32(f.maxOfflinePercent))},
	}
	if f.withoutSouth {
		req.Selector += ",region!=south"
	}
	if f.perSite {
		req.LabelValues = map[string]string{"n3.address": "n3"}
		req.Overrides = []*kdumgrv1.Override{{Selector: "region=north", Values: []*kdumgrv1.ValuesLayer{{}}}}
	}
	if f.rollsBack {
		req.Rollout.OnFailure = kdumgrv1.FailurePolicy_FAILURE_POLICY_ROLLBACK
	}
	for _, w := range f.waves {
		wave := &kdumgrv1.Wave{
			Name: w.name, Order: w.order, MaxParallel: int32(w.maxParallel), Soak: durationpb.New(w.soak), Test: w.test, Approval: w.approval,
		}
		switch w.name {
		case "canary":
			wave.Selector = "canary=true"
		case "regions":
			wave.GroupBy = "region"
		}
		req.Rollout.Waves = append(req.Rollout.Waves, wave)
	}
	if w := f.window; w.duration > 0 {
		req.Rollout.Window = &kdumgrv1.Window{
			Start: time.Time{}.Add(w.start).Format("15:04"), Duration: durationpb.New(w.duration), TimeZone: w.zone, TimeZoneLabel: "tz",
		}
		for _, day := range w.days {
			req.Rollout.Window.Days = append(req.Rollout.Window.Days, strings.ToUpper(day.String()[:3]))
		}
	}
	return req
}

func (f fleetFile) selects(l labels) bool {
	return l["tier"] == "edge" && (!f.withoutSouth || l["region"] != "south")
}

// waveOf returns a site's wave. The name includes the site's group.
func (f fleetFile) waveOf(l labels) wavePlan {
	for _, w := range f.waves {
		switch {
		case w.name == "regions" && l["region"] != "":
			w.name += "/" + l["region"]
			return w
		case w.name == "canary" && l["canary"] == "true", w.name == "rest":
			return w
		}
	}
	return wavePlan{name: "rest", maxParallel: 10}
}

// waveNames returns the name of each wave that can have a site, in the order of the rollout.
func (f fleetFile) waveNames() (names []string) {
	for _, w := range f.waves {
		if w.name == "canary" {
			names = append(names, w.name)
		}
		if w.name != "regions" {
			continue
		}
		for _, region := range slices.Concat(w.order, regions) {
			if !slices.Contains(names, "regions/"+region) {
				names = append(names, "regions/"+region)
			}
		}
	}
	return append(names, "rest")
}

// release is what a cluster runs. The zero value is no release.
type release struct {
	content
	hasOverride bool
	n3          string
}

func (c content) releaseFor(l labels) release {
	if !c.perSite {
		return release{content: c}
	}
	return release{c, l["region"] == "north", l["n3"]}
}

func (c content) lacksLabel(l labels) bool { return c.perSite && l["n3"] == "" }

// isOpen looks back over each half hour of the window's duration for a moment at which the window opened.
func (w windowPlan) isOpen(now time.Time, l labels) bool {
	zone := zoneNamed(cmp.Or(l["tz"], w.zone))
	for at := now.Truncate(30 * time.Minute); now.Sub(at) < w.duration; at = at.Add(-30 * time.Minute) {
		if w.opensAt(at, zone) {
			return true
		}
	}
	return w.duration == 0
}

func (w windowPlan) opensAt(at time.Time, zone *time.Location) bool {
	offsetAt := func(at time.Time) time.Duration {
		_, seconds := at.In(zone).Zone()
		return time.Duration(seconds) * time.Second
	}
	isStart := func(offset time.Duration) bool {
		clock := at.UTC().Add(offset)
		return clock.Sub(clock.Truncate(24*time.Hour)) == w.start && (len(w.days) == 0 || slices.Contains(w.days, clock.Weekday()))
	}
	offset, earlier := offsetAt(at), offsetAt(at.Add(-2*time.Hour))
	if shift := offset - earlier; shift != 0 && offsetAt(at.Add(-shift.Abs())) == earlier {
		// The clocks have just moved. A time that they repeat has had its opening, and a time that they skipped has its opening now.
		return shift > 0 && (isStart(earlier) || isStart(offset))
	}
	return isStart(offset)
}
