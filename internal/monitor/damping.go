package monitor

import (
	"cmp"
	"time"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/lru"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

const (
	// maxDampingDelay also applies if there is no interval.
	maxDampingDelay = 30 * time.Second
	// unconfirmedBytes is enough for about 20,000 instances.
	unconfirmedBytes = 8 * kdu.MiB
)

// damper remembers the changes that this server has seen once, until it sees them again. Losing that memory only delays a change by
// one interval. It is safe for concurrent use.
type damper struct {
	// delay is the least time between the two sightings of a change. After forgetAfter, the first one no longer counts.
	delay, forgetAfter time.Duration
	unconfirmed        *lru.Cache[dampedField, unconfirmedChange]
}

// dampedField names one instance's condition, or its drift.
type dampedField struct {
	target  kdu.Target
	isDrift bool
}

// change is the new value of a dampedField.
type change struct {
	condition kdumgrv1.Condition
	drifted   bool
}

// unconfirmedChange is a change that has been seen, and is not confirmed yet.
type unconfirmedChange struct {
	to change
	// revisionUID is the newest revision when the change was seen. What was seen of an earlier revision says nothing about a later one.
	revisionUID string
	since       time.Time
}

func newDamper(interval time.Duration) *damper {
	delay := min(cmp.Or(interval/2, maxDampingDelay), maxDampingDelay)
	return &damper{delay: delay, forgetAfter: 3 * max(interval, 2*delay), unconfirmed: lru.New[dampedField, unconfirmedChange](unconfirmedBytes)}
}

// damping is a damper's answers for one observation of one instance.
type damping struct {
	damper      *damper
	target      kdu.Target
	revisionUID string
	now         time.Time
	// confirmsAtOnce lets a change pass at once, unless the observation itself is uncertain.
	confirmsAtOnce bool
}

// forCheck returns the damping for a round, which will look again anyway.
func (d *damper) forCheck(s state) damping {
	return damping{damper: d, target: s.target(), revisionUID: s.reported.GetRevisionUid(), now: time.Now()}
}

// forCaller returns the damping for Status and for operations, whose callers expect a clear result to count at once.
func (d *damper) forCaller(s state) damping {
	result := d.forCheck(s)
	result.confirmsAtOnce = true
	return result
}

// condition reports whether a change to the pending condition is confirmed. pending is unset if no change waits for that.
func (d damping) condition(pending kdumgrv1.Condition, uncertain bool) bool {
	return d.confirm(dampedField{target: d.target}, pending != unset, change{condition: pending}, uncertain)
}

// drift reports whether a change to drifted is confirmed. differs is whether that would be a change.
func (d damping) drift(differs, drifted bool) bool {
	return d.confirm(dampedField{target: d.target, isDrift: true}, differs, change{drifted: drifted}, false)
}

func (d damping) confirm(key dampedField, isSeen bool, to change, uncertain bool) bool {
	unconfirmed := d.damper.unconfirmed
	if !isSeen || d.confirmsAtOnce && !uncertain {
		unconfirmed.Remove(key)
		return isSeen
	}
	first, found := unconfirmed.Get(key)
	isSameRevision := first.revisionUID == d.revisionUID || first.revisionUID == ""
	if !found || first.to != to || !isSameRevision || d.now.Sub(first.since) > d.damper.forgetAfter {
		unconfirmed.Put(key, unconfirmedChange{to, d.revisionUID, d.now}, kdu.Bytes(len(d.target.Key())+len(d.revisionUID)))
		return false
	}
	return d.now.Sub(first.since) >= d.damper.delay
}

// forget drops what was seen of an instance while an operation was changing it.
func (d *damper) forget(target kdu.Target) {
	d.unconfirmed.Remove(dampedField{target: target})
	d.unconfirmed.Remove(dampedField{target: target, isDrift: true})
}
