package lifecycle

import (
	"cmp"
	"context"

	"google.golang.org/protobuf/proto"

	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// recordOf returns an instance's record, which is empty if there is none.
func (s *Service) recordOf(ctx context.Context, target kdu.Target) (*recordv1.Instance, error) {
	record, err := s.store.Instance(ctx, target)
	if kdu.Is(err, kdu.InstanceNotFound) {
		return &recordv1.Instance{}, nil
	}
	return record, err
}

// setLabels replaces the instance's labels, if any are given.
func (c *change) setLabels(labels map[string]string) {
	if len(labels) == 0 {
		return
	}
	if c.instanceRecord.Instance == nil {
		c.instanceRecord.Instance = &kdumgrv1.Instance{}
	}
	c.instanceRecord.Instance.Labels = labels
}

// setResult sets the instance that the operation's response returns.
func (c *change) setResult(instance *kdumgrv1.Instance) {
	c.run.Record.Result = &recordv1.Operation_Instance{Instance: instance}
}

// saveInstance is saveInstanceAs for an operation that goes on.
func (c *change) saveInstance(ctx context.Context) error {
	return c.saveInstanceAs(ctx, c.inProgress, false)
}

// saveFinalInstance is saveInstanceAs for an operation that ends. An operation that has failed on a missing release keeps the
// record. Otherwise a failed repair would take a broken instance off the lists.
func (c *change) saveFinalInstance(ctx context.Context, verbErr error) error {
	observe := func() connector.Observation { return c.finalObservation(ctx, verbErr) }
	recorded := c.instanceRecord.GetInstance()
	shouldExist := recorded != nil && recorded.GetState() != kdumgrv1.InstanceState_INSTANCE_STATE_UNINSTALLED &&
		c.run.Record.GetOperation().GetKind() != kdumgrv1.OperationKind_OPERATION_KIND_UNINSTALL
	switch {
	case verbErr == nil || !shouldExist || c.release.Exists():
	case !c.forward().started():
		return c.retryStore(ctx, func(ctx context.Context) error { return c.saveObservation(ctx, observe()) })
	case c.instanceRecord.GetReported().GetCondition() == kdumgrv1.Condition_CONDITION_MISSING:
		// An install was undone. The record has that install's pending revision by now.
		recorded.State = kdumgrv1.InstanceState_INSTANCE_STATE_FAILED
		return c.retryStore(ctx, func(ctx context.Context) error { return c.putInstance(ctx, observe()) })
	}
	return c.saveInstanceAs(ctx, observe, verbErr == nil)
}

// saveInstanceAs makes the instance's record match the release, and deletes it if the release is gone. A
// release that another tool installed gets a record only once kdumgr has changed or adopted it.
func (c *change) saveInstanceAs(ctx context.Context, observe func() connector.Observation, hasSucceeded bool) error {
	records := c.service.store
	if !c.release.Exists() {
		return c.retryStore(ctx, func(ctx context.Context) error { return records.DeleteInstance(ctx, c.target) })
	}
	if p := c.forward(); !p.started() || !p.revisionWritten() {
		return nil
	}
	if err := c.keepChart(ctx); err != nil {
		return err
	}
	c.run.Record.Installed = c.journal.GetInstalls()
	instance, err := c.release.Instance()
	if err != nil {
		return err
	}
	updateInputs(c.instanceRecord, c.journal, c.release.Revisions())
	c.noteCaller()
	addRecordFields(instance, c.instanceRecord, c.release.Newest())
	instance.Foreign = false
	// A stack or a fleet owns what it installs at once, but a release that exists only once its upgrade has succeeded.
	if c.member != nil && (hasSucceeded || c.journal.GetInstalls()) {
		instance.Stack, instance.Fleet = c.member.GetStack(), c.member.GetFleet()
	}
	c.instanceRecord.Instance = instance
	c.instanceRecord.SensitiveKeys = c.release.SensitiveKeys()
	seen := observe()
	defer func() { c.setResult(c.instanceRecord.GetInstance()) }()
	return c.retryStore(ctx, func(ctx context.Context) error { return c.putInstance(ctx, seen) })
}

// putInstance stores the instance's record with an observation. A check may have written the record since the operation read it, so
// what was observed before is taken from the store.
func (c *change) putInstance(ctx context.Context, seen connector.Observation) error {
	record := c.instanceRecord
	return c.service.store.UpdateInstance(ctx, c.target, func(stored *recordv1.Instance) ([]*recordv1.Event, bool) {
		// A fleet that is deleted without an uninstall lets go of its instances without their locks.
		if c.member == nil && stored.GetInstance() != nil {
			record.Instance.Fleet = stored.GetInstance().GetFleet()
		}
		record.Instance.Observed, record.Reported = stored.GetInstance().GetObserved(), stored.GetReported()
		events := c.service.monitor.Apply(record, seen, c.run.Record.GetOperation())
		c.noteRestoredRevision(stored.GetInstance().GetObserved(), record.GetInstance().GetObserved())
		proto.Reset(stored)
		proto.Merge(stored, record)
		return events, true
	})
}

// noteRestoredRevision completes the observation of a revision that this operation wrote to restore an earlier one.
func (c *change) noteRestoredRevision(before, after *kdumgrv1.Observed) {
	if after == nil || after.GetRevision() == before.GetRevision() {
		return
	}
	for _, pass := range []*recordv1.Pass{c.journal.GetChange(), c.journal.GetUndo()} {
		if pass.GetRevision() != after.GetRevision() {
			continue
		}
		after.RestoredRevision = pass.GetRestores()
		if pass.GetRestores() == before.GetRevision() {
			after.RestoredRevision = cmp.Or(before.GetRestoredRevision(), pass.GetRestores())
		}
	}
}

// noteCaller names the operation's caller in the record of each revision that the operation has written.
func (c *change) noteCaller() {
	for _, revision := range c.instanceRecord.GetRevisions() {
		if c.release.OwnRevision(revision.GetNumber()) == idOf(revision) {
			revision.Caller = c.run.Record.GetOperation().GetCaller()
		}
	}
}

// addRecordFields completes an instance that was read from a revision with the fields that only kdumgr's
// record has, and returns it.
func addRecordFields(instance *kdumgrv1.Instance, record *recordv1.Instance, revision connector.RevisionID) *kdumgrv1.Instance {
	instance.Labels = record.GetInstance().GetLabels()
	instance.Stack, instance.Fleet = record.GetInstance().GetStack(), record.GetInstance().GetFleet()
	instance.ChartDigest = inputsOf(record, revision).GetChartDigest()
	instance.Caller = recordedRevision(record, revision).GetCaller()
	instance.Foreign = record.GetInstance() == nil
	return instance
}

func instanceWithoutRevision(target kdu.Target, state kdumgrv1.InstanceState) *kdumgrv1.Instance {
	return &kdumgrv1.Instance{ClusterId: string(target.Cluster), Namespace: target.Namespace, Name: target.Name, State: state}
}
