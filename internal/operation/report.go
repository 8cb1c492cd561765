package operation

import (
	"slices"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// These limits on what an operation reports to its callers keep its record small.
const (
	maxTextBytes        = 1000
	maxWarnings         = 100
	maxDiagnosedObjects = 100
	maxEvents           = 200
	maxAwaitedObjects   = 8
)

// Warn adds warnings to the operation, skipping duplicates. The next Checkpoint stores them.
func (r *Run) Warn(warnings ...string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	op := r.Record.GetOperation()
	for _, warning := range warnings {
		warning = kdu.Shorten(warning, maxTextBytes)
		if len(op.Warnings) == maxWarnings {
			warning = "there are more warnings, which are not shown"
		}
		if len(op.Warnings) <= maxWarnings && !slices.Contains(op.Warnings, warning) {
			op.Warnings = append(op.Warnings, warning)
		}
	}
}

// SetDiagnosis reports which objects were not ready. The first diagnosis is kept, so that a failed undo does not
// hide the original failure.
func (r *Run) SetDiagnosis(diagnosis []*kdumgrv1.Resource) {
	if op := r.Record.GetOperation(); len(op.Diagnosis) == 0 {
		op.Diagnosis = truncateResources(diagnosis, maxDiagnosedObjects)
	}
}

// LastEvent returns a copy of the latest event other than "resumed", or nil if there is none.
func (r *Run) LastEvent() *kdumgrv1.OperationEvent {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, event := range slices.Backward(r.Record.GetEvents()) {
		if event.GetMessage() != eventResumed {
			return proto.CloneOf(event)
		}
	}
	return nil
}

// addEvent appends an event, unless the latest event has the same message. Past maxEvents, it drops the oldest.
func addEvent(record *recordv1.Operation, message string, awaited []*kdumgrv1.Resource) {
	event := &kdumgrv1.OperationEvent{
		Number:  1,
		Time:    timestamppb.Now(),
		Message: kdu.Shorten(message, maxTextBytes),
		Awaited: truncateResources(awaited, maxAwaitedObjects),
	}
	if events := record.GetEvents(); len(events) > 0 {
		last := events[len(events)-1]
		if last.GetMessage() == event.GetMessage() {
			return
		}
		event.Number = last.GetNumber() + 1
	}
	record.Events = append(record.Events[max(0, len(record.Events)+1-maxEvents):], event)
}

// truncateResources returns at most limit resources, and shortens their messages in place.
func truncateResources(resources []*kdumgrv1.Resource, limit int) []*kdumgrv1.Resource {
	resources = resources[:min(len(resources), limit)]
	for _, resource := range resources {
		resource.Message = kdu.Shorten(resource.Message, maxTextBytes)
	}
	return resources
}
