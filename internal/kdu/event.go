package kdu

import (
	"fmt"
	"slices"
	"strings"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// EventType says what an event reports.
type EventType string

// The types of events. docs/events.md says when each is recorded.
const (
	OperationSucceeded EventType = "operation.succeeded"
	OperationFailed    EventType = "operation.failed"
	OperationCancelled EventType = "operation.cancelled"

	InstanceDegraded EventType = "instance.degraded"
	InstanceHealthy  EventType = "instance.healthy"
	InstanceMissing  EventType = "instance.missing"
	InstanceDrifted  EventType = "instance.drifted"
	InstanceChanged  EventType = "instance.changed"

	ClusterOffline      EventType = "cluster.offline"
	ClusterOnline       EventType = "cluster.online"
	CredentialsExpiring EventType = "cluster.credentials_expiring"

	FleetStarted          EventType = "fleet.started"
	FleetWaveSucceeded    EventType = "fleet.wave_succeeded"
	FleetAwaitingApproval EventType = "fleet.awaiting_approval"
	FleetApproved         EventType = "fleet.approved"
	FleetPaused           EventType = "fleet.paused"
	FleetResumed          EventType = "fleet.resumed"
	FleetHalted           EventType = "fleet.halted"
	FleetCompleted        EventType = "fleet.completed"
)

var eventTypes = []EventType{
	OperationSucceeded, OperationFailed, OperationCancelled,
	InstanceDegraded, InstanceHealthy, InstanceMissing, InstanceDrifted, InstanceChanged,
	ClusterOffline, ClusterOnline, CredentialsExpiring,
	FleetStarted, FleetWaveSucceeded, FleetAwaitingApproval, FleetApproved, FleetPaused, FleetResumed, FleetHalted, FleetCompleted,
}

// Matches reports whether a pattern is the type's name, or names the type's group as "instance.*" does.
func (t EventType) Matches(pattern string) bool {
	group, _, _ := strings.Cut(string(t), ".")
	return pattern == string(t) || pattern == group+".*"
}

// ParseEventTypes returns the types that a request's field "types" names, sorted and each of them once. A pattern such as
// "instance.*" names all the types of its group.
func ParseEventTypes(patterns []string) ([]EventType, error) {
	const maxPatterns = 100
	if len(patterns) > maxPatterns {
		return nil, FieldErrorf(InvalidArgument, "types", "has %d entries, and the limit is %d", len(patterns), maxPatterns)
	}
	var types []EventType
	for _, pattern := range patterns {
		named := slices.DeleteFunc(slices.Clone(eventTypes), func(known EventType) bool { return !known.Matches(pattern) })
		if len(named) == 0 {
			return nil, FieldErrorf(InvalidArgument, "types", `unknown event type %.80q: use %s, or a pattern such as "instance.*"`,
				pattern, strings.Join(ConvertStrings[string](eventTypes), ", "))
		}
		types = append(types, named...)
	}
	slices.Sort(types)
	return slices.Compact(types), nil
}

// maxEventMessageBytes keeps an event small, since a dead receiver's backlog may have many.
const maxEventMessageBytes = 1000

// NewEvent returns an event about a target. The store gives it its id, its time and its cursor.
func NewEvent(kind EventType, target Target, message string) *kdumgrv1.ActivityEvent {
	return &kdumgrv1.ActivityEvent{
		Type: string(kind), ClusterId: string(target.Cluster), Namespace: target.Namespace, Name: target.Name,
		Message: Shorten(message, maxEventMessageBytes),
	}
}

// ListReasons names objects that are not ready, each with its one-word reason. It is for events, so it leaves their messages out.
func ListReasons(resources []*kdumgrv1.Resource) string {
	var reasons []string
	for _, resource := range resources {
		reasons = append(reasons, fmt.Sprintf("%s %s (%s)", resource.GetKind(), resource.GetName(), resource.GetReason()))
	}
	return Enumerate(reasons, ", ")
}
