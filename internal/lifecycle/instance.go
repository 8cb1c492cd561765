package lifecycle

import (
	"cmp"
	"context"

	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	"github.com/kdumgr/kdumgr/internal/retry"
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
	if c.record.Instance == nil {
		c.record.Instance = &kdumgrv1.Instance{}
	}
	c.record.Instance.Labels = labels
}

func (c *change) setResult(instance *kdumgrv1.Instance) {
	c.run.Record.Result = &recordv1.Operation_Instance{Instance: instance}
}

// saveInstance makes the record say what the release does, and gives the operation that result. A
// foreign release becomes an instance only once it is written to.
func (c *change) saveInstance(ctx context.Context) error {
	records, revisions := c.service.store, c.release.Revisions()
	if len(revisions) == 0 {
		return retry.WhileStoreUnavailable(ctx, func(ctx context.Context) error { return records.DeleteInstance(ctx, c.run.Target()) })
	}
	if pass := c.journal.GetChange(); pass.GetPhase() < phaseBegin || pass.GetSecretUid() == "" {
		return nil
	}
	instance, err := c.release.Instance()
	if err != nil {
		return err
	}
	c.noteRecipes(revisions)
	c.record.SensitiveKeys = c.release.Sensitive()
	decorate(instance, c.record, revisions[len(revisions)-1])
	c.record.Instance, instance.Foreign = instance, false
	instance.Stack = cmp.Or(c.member.GetStack(), instance.GetStack())
	c.setResult(instance)
	return retry.WhileStoreUnavailable(ctx, func(ctx context.Context) error { return records.PutInstance(ctx, c.record) })
}

// decorate adds to what a revision says of an instance what only the instance's record knows.
func decorate(instance *kdumgrv1.Instance, record *recordv1.Instance, revision connector.RevisionID) *kdumgrv1.Instance {
	instance.Labels, instance.ChartDigest = record.GetInstance().GetLabels(), recipeOf(record, revision).GetChartDigest()
	instance.Foreign, instance.Stack = record.GetInstance() == nil, record.GetInstance().GetStack()
	return instance
}

// instanceAt describes an instance that has no revision.
func instanceAt(target kdu.Target, state kdumgrv1.InstanceState) *kdumgrv1.Instance {
	return &kdumgrv1.Instance{ClusterId: string(target.Cluster), Namespace: target.Namespace, Name: target.Name, State: state}
}
