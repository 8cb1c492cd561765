package monitor

import (
	"cmp"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// state is the part of an instance's record that observations read and change. Its messages are never changed in place.
type state struct {
	// instance has the observed condition. Its other fields are as the last operation left them.
	instance *kdumgrv1.Instance
	reported *recordv1.Reported
}

func stateOf(record *recordv1.Instance) state {
	return state{record.GetInstance(), record.GetReported()}
}

func (s state) writeTo(record *recordv1.Instance) {
	record.Instance, record.Reported = s.instance, s.reported
}

func (s state) target() kdu.Target { return kdu.TargetOf(s.instance) }

// sameAs reports whether two states of an instance differ in nothing but the time of the check.
func (s state) sameAs(other state) bool {
	timeless := func(s state) *kdumgrv1.Observed {
		observed := proto.CloneOf(s.instance.GetObserved())
		if observed != nil {
			observed.CheckTime = nil
		}
		return observed
	}
	return proto.Equal(timeless(s), timeless(other)) && proto.Equal(s.reported, other.reported)
}

// next returns the state after an observation, and the events of the change. A change that raises or ends an alarm waits until
// the damping confirms it.
func (s state) next(seen connector.Observation, confirm damping) (state, []*recordv1.Event) {
	after := state{instance: proto.CloneOf(s.instance)}
	if seen.Condition == missing && s.instance.GetState() == kdumgrv1.InstanceState_INSTANCE_STATE_UNINSTALLED {
		// The release is meant to be gone.
		after.instance.Observed = nil
		return after, nil
	}
	t := transition{
		target: s.target(), seen: seen,
		observed: cmp.Or(after.instance.GetObserved(), unchecked(s.instance)),
		reported: proto.CloneOf(cmp.Or(s.reported, &recordv1.Reported{})),
	}
	t.observed.CheckTime = timestamppb.Now()
	t.updateRevision(s.instance.GetRevision())
	t.updateDrift(confirm)
	t.updateCondition(confirm)
	t.reportAlarms()
	for _, event := range t.events {
		event.Event.Fleet = s.instance.GetFleet()
	}
	after.instance.Observed, after.reported = t.observed, t.reported
	return after, t.events
}

// unchecked returns what is known of an instance that has had no check.
func unchecked(instance *kdumgrv1.Instance) *kdumgrv1.Observed {
	return &kdumgrv1.Observed{Revision: instance.GetRevision(), ChartVersion: instance.GetChartVersion()}
}

// transition applies one observation to copies of an instance's observed and reported state.
type transition struct {
	target   kdu.Target
	seen     connector.Observation
	observed *kdumgrv1.Observed
	reported *recordv1.Reported
	events   []*recordv1.Event
}

func (t *transition) report(kind kdu.EventType, message string) {
	t.events = append(t.events, &recordv1.Event{Event: kdu.NewEvent(kind, t.target, message)})
}

// updateRevision takes the revision that the instance's last operation has left, for a record that has had no check.
func (t *transition) updateRevision(lastOwnRevision int32) {
	if t.seen.Revision != 0 || t.seen.Condition == missing {
		if t.seen.Revision != t.observed.GetRevision() {
			t.observed.RestoredRevision = 0
		}
		t.observed.Revision, t.observed.ChartVersion = t.seen.Revision, t.seen.ChartVersion
	}
	newest := t.seen.Newest
	if newest.UID == "" || newest.UID == t.reported.GetRevisionUid() {
		return
	}
	isNew := t.reported.GetRevisionUid() != "" || newest.Number != lastOwnRevision
	// The return of a missing release has its own event.
	if isNew && t.seen.ByOtherTool != "" && t.reported.GetCondition() != missing {
		t.report(kdu.InstanceChanged, "another tool wrote "+t.seen.ByOtherTool)
	}
	t.reported.RevisionUid, t.reported.WasHealthy = newest.UID, false
}

func (t *transition) updateDrift(confirm damping) {
	if t.seen.Condition == missing {
		t.observed.Drifted, t.reported.Drifted = false, false
	}
	drifted := t.seen.Drift != ""
	if confirm.drift(t.seen.DriftKnown && drifted != t.observed.GetDrifted(), drifted) {
		t.observed.Drifted = drifted
	}
}

func (t *transition) updateCondition(confirm damping) {
	current, wanted := t.observed.GetCondition(), t.seen.Condition
	isAlarmed := t.reported.GetCondition() == degraded
	if wanted == degraded && t.seen.MayBeStarting && !t.reported.GetWasHealthy() && !isAlarmed {
		wanted = progressing
	}
	if wanted == healthy && t.seen.MayCrashAgain && isAlarmed {
		wanted, t.seen.Message = degraded, "a container has crashed repeatedly, and has only just started again"
	}
	needsDamping := wanted == degraded && !isAlarmed ||
		isAlarmed && (wanted == healthy || wanted == progressing && current == degraded) ||
		wanted == unknown && current != unknown && current != unset
	pending := unset
	if needsDamping {
		pending = wanted
	}
	confirmed := confirm.condition(pending, t.seen.Uncertain)
	switch {
	case confirmed || !needsDamping:
		t.observed.Condition, t.observed.Message = wanted, t.seen.Message
	case wanted != unknown && current != healthy && current != degraded:
		// The earlier condition is certainly over, and the next one is not certain yet.
		t.observed.Condition, t.observed.Message = progressing, t.seen.Message
	}
	if wanted == healthy {
		t.reported.WasHealthy = true
	}
	if t.observed.GetCondition() == healthy && !t.observed.GetDrifted() {
		t.observed.Message = ""
	} else if t.observed.GetCondition() == healthy && t.seen.Drift != "" {
		t.observed.Message = "drifted: " + t.seen.Drift
	}
}

// reportAlarms compares the new state with what the events have said, so that a detour through another condition repeats no event.
func (t *transition) reportAlarms() {
	condition, drifted := t.observed.GetCondition(), t.observed.GetDrifted()
	switch {
	case condition == missing && t.reported.GetCondition() != missing:
		t.report(kdu.InstanceMissing, t.seen.Summary)
		t.reported.Condition = missing
	case condition == degraded && t.reported.GetCondition() != degraded:
		t.report(kdu.InstanceDegraded, "not ready: "+t.seen.Summary)
		t.reported.Condition = degraded
	case condition == healthy && drifted && t.reported.GetCondition() != unset:
		t.report(kdu.InstanceHealthy, "all objects are ready again, but some still differ from the manifest")
		t.reported.Condition = unset
	case condition == healthy && !drifted && (t.reported.GetCondition() != unset || t.reported.GetDrifted()):
		t.report(kdu.InstanceHealthy, "all objects are ready, and match the manifest")
		t.reported.Condition, t.reported.Drifted = unset, false
	}
	if drifted && t.seen.Drift != "" && !t.seen.OnlyScaledToZero && !t.reported.GetDrifted() {
		t.report(kdu.InstanceDrifted, "differs from the manifest: "+t.seen.Drift)
		t.reported.Drifted = true
	}
}
