package monitor

import (
	"context"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// minRefreshAge is how old a check must be for a Status that finds nothing new to store its time.
const minRefreshAge = 5 * time.Second

// Refresh stores what a Status has seen of an instance, and returns the result. record must have been read before the release was.
func (m *Monitor) Refresh(ctx context.Context, record *recordv1.Instance, seen connector.Observation) *kdumgrv1.Observed {
	before := stateOf(record)
	after, events := before.next(seen, m.damper.forCaller(before))
	if !after.sameAs(before) || m.needsNewTime(ctx, before.instance) {
		// The caller gets its status even if the store cannot be written, and the next check sees the change again.
		_ = m.saveUnlessOperating(ctx, before, after, events)
	}
	return after.instance.GetObserved()
}

// needsNewTime reports whether a list would show an instance's check as older than it is worth a write to correct.
func (m *Monitor) needsNewTime(ctx context.Context, instance *kdumgrv1.Instance) bool {
	isOld := func(observed *kdumgrv1.Observed) bool {
		return observed != nil && time.Since(observed.GetCheckTime().AsTime()) > max(min(m.settings.Interval, time.Minute), minRefreshAge)
	}
	if !isOld(instance.GetObserved()) {
		return false
	}
	view, err := m.ViewOf(ctx, kdu.ClusterID(instance.GetClusterId()))
	return err == nil && isOld(view.Observed(instance))
}

// Apply updates the record that an operation is about to store with what the operation has seen, and returns the events to store
// with it. op is the operation.
func (m *Monitor) Apply(record *recordv1.Instance, seen connector.Observation, op *kdumgrv1.Operation) []*recordv1.Event {
	before := stateOf(record)
	m.damper.forget(before.target())
	after, events := before.next(seen, m.damper.forCaller(before))
	after.writeTo(record)
	for _, event := range events {
		event.Event.OperationId, event.Event.Caller = op.GetId(), op.GetCaller()
	}
	return events
}

// saveUnlessOperating stores a new state with its events, unless an operation may have been changing the release while it was read.
// Such an operation either is still active, or has written the record.
func (m *Monitor) saveUnlessOperating(ctx context.Context, before, after state, events []*recordv1.Event) error {
	target := before.target()
	if _, err := m.store.ActiveOperation(ctx, target); !kdu.Is(err, kdu.OperationNotFound) {
		m.damper.forget(target)
		return err
	}
	return m.store.UpdateInstance(ctx, target, func(record *recordv1.Instance) ([]*recordv1.Event, bool) {
		if !proto.Equal(record.GetInstance(), before.instance) || !proto.Equal(record.GetReported(), before.reported) {
			return nil, false
		}
		after.writeTo(record)
		return events, true
	})
}
