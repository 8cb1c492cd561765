package operation

import (
	"fmt"
	"slices"
	"strings"

	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// NoteNothingChanged says that the operation has found nothing to do. If it then succeeds, its end is no event.
func (r *Run) NoteNothingChanged() { r.changedNothing = true }

// endEvents returns the event of an operation that has ended, or none if the operation has succeeded without changing anything.
// The event does not quote the error's message, which may quote values.
func (r *Run) endEvents() []*recordv1.Event {
	op := r.Record.GetOperation()
	subject := strings.ReplaceAll(enumLabel(op.GetKind().String(), "OPERATION_KIND_"), "_", " ")
	var event *kdumgrv1.ActivityEvent
	switch op.GetState() {
	case kdumgrv1.OperationState_OPERATION_STATE_SUCCEEDED:
		if r.changedNothing {
			return nil
		}
		event = kdu.NewEvent(kdu.OperationSucceeded, r.target, subject+" succeeded"+describeResult(r.Record.GetInstance()))
	case kdumgrv1.OperationState_OPERATION_STATE_CANCELLED:
		event = kdu.NewEvent(kdu.OperationCancelled, r.target, subject+" was cancelled"+describeUndo(op))
	default:
		message := subject + " failed with " + op.GetError().GetReason()
		if len(op.GetDiagnosis()) > 0 {
			message += ": " + kdu.ListReasons(op.GetDiagnosis())
		}
		event = kdu.NewEvent(kdu.OperationFailed, r.target, message+describeUndo(op))
	}
	event.OperationId, event.Caller, event.Fleet = op.GetId(), op.GetCaller(), op.GetFleet()
	return []*recordv1.Event{{Event: event, OtherClusterIds: otherClusters(r.Record)}}
}

func describeResult(instance *kdumgrv1.Instance) string {
	if instance.GetState() != kdumgrv1.InstanceState_INSTANCE_STATE_DEPLOYED {
		return ""
	}
	return fmt.Sprintf(": revision %d has the chart %s %s", instance.GetRevision(), instance.GetChartName(), instance.GetChartVersion())
}

func describeUndo(op *kdumgrv1.Operation) string {
	switch op.GetUndo() {
	case kdumgrv1.UndoState_UNDO_STATE_SUCCEEDED:
		return "; the change was undone"
	case kdumgrv1.UndoState_UNDO_STATE_FAILED:
		return "; the undo failed too"
	default:
		return ""
	}
}

// otherClusters returns the clusters of a stack's apps, other than the operation's own.
func otherClusters(record *recordv1.Operation) (ids []string) {
	for _, app := range record.GetStack().GetApps() {
		if id := app.GetClusterId(); id != record.GetOperation().GetClusterId() {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}
