package rollout

import (
	// A container's image may have no time zones.
	_ "time/tzdata"

	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/lru"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

const (
	day  = 24 * time.Hour
	week = 7 * day
)

// dayNames is in the order of time.Weekday.
var dayNames = []string{"SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT"}

// window is a compiled maintenance window.
type window struct {
	// days is empty for every day.
	days         []time.Weekday
	hour, minute int
	duration     time.Duration
	zone         *time.Location
	zoneLabel    string
}

func compileWindow(field string, spec *kdumgrv1.Window) (*window, error) {
	w := &window{duration: spec.GetDuration().AsDuration(), zoneLabel: spec.GetTimeZoneLabel()}
	for i, name := range spec.GetDays() {
		number := slices.Index(dayNames, strings.ToUpper(name))
		if number < 0 {
			return nil, invalid(fmt.Sprintf("%s.days[%d]", field, i), "unknown day %.40q: use MON, TUE, WED, THU, FRI, SAT or SUN", name)
		}
		if !slices.Contains(w.days, time.Weekday(number)) {
			w.days = append(w.days, time.Weekday(number))
		}
	}
	start, err := time.Parse("15:04", spec.GetStart())
	if err != nil {
		return nil, invalid(field+".start", `%.40q is not a time of day such as "01:30"`, spec.GetStart())
	}
	w.hour, w.minute = start.Hour(), start.Minute()
	if spec.GetDuration() == nil {
		return nil, invalid(field+".duration", "is required")
	}
	if w.duration <= 0 || w.duration > week {
		return nil, invalid(field+".duration", "is %s, and must be more than 0s and at most %s", w.duration, week)
	}
	var known bool
	if w.zone, known = loadZone(cmp.Or(spec.GetTimeZone(), "UTC")); !known {
		return nil, invalid(field+".time_zone", `unknown time zone %.80q: use an IANA name such as "Europe/Berlin"`, spec.GetTimeZone())
	}
	if w.zoneLabel != "" {
		return w, checkLabelKey(field+".time_zone_label", w.zoneLabel)
	}
	return w, nil
}

// zones saves reading a zone for each site in each decision. An unknown name has nil.
var zones = lru.New[string, *time.Location](2 * kdu.MiB)

func loadZone(name string) (_ *time.Location, known bool) {
	zone, cached := zones.Get(name)
	if !cached {
		// "Local" would be the zone of whichever server decides.
		if name != "Local" && name != "" {
			zone, _ = time.LoadLocation(name)
		}
		const bytesPerZone = 4 * kdu.KiB
		zones.Put(name, zone, bytesPerZone)
	}
	return zone, zone != nil
}

// zoneOf returns the time zone of a site with the labels. With an error it returns the window's own zone.
func (w *window) zoneOf(labels map[string]string) (*time.Location, error) {
	name, found := labels[w.zoneLabel]
	if !found {
		return w.zone, nil
	}
	if zone, known := loadZone(name); known {
		return zone, nil
	}
	return w.zone, fmt.Errorf(`the cluster's label %q is not a time zone such as "Europe/Berlin": call LabelCluster`, w.zoneLabel)
}

// nextOpen returns now if the window is open in a zone, and else when it next opens.
func (w *window) nextOpen(now time.Time, zone *time.Location) time.Time {
	// Noon exists on every day, so the loop visits each date once.
	year, month, today := now.In(zone).Date()
	for offset := -int(w.duration/day) - 2; ; offset++ {
		date := time.Date(year, month, today+offset, 12, 0, 0, 0, time.UTC)
		if len(w.days) > 0 && !slices.Contains(w.days, date.Weekday()) {
			continue
		}
		opens := w.opening(date, zone)
		if opens.After(now) {
			return opens
		}
		if now.Sub(opens) < w.duration {
			return now
		}
	}
}

// opening returns the first moment of a date at which a zone's clocks show the window's start. If they skip that time, the window
// opens as much after the skip as the start is after the skip's beginning. time.Date does not say which offset it uses on such days.
func (w *window) opening(date time.Time, zone *time.Location) time.Time {
	wall := time.Date(date.Year(), date.Month(), date.Day(), w.hour, w.minute, 0, 0, time.UTC)
	withOffsetAt := func(at time.Time) (_ time.Time, showsStart bool) {
		_, offset := at.In(zone).Zone()
		moment := wall.Add(-time.Duration(offset) * time.Second)
		_, actual := moment.In(zone).Zone()
		return moment, actual == offset
	}
	before, showsStart := withOffsetAt(wall.Add(-day))
	if after, showsStartAfter := withOffsetAt(wall.Add(day)); !showsStart && showsStartAfter {
		return after
	}
	return before
}
