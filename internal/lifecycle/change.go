package lifecycle

import (
	"context"
	"slices"

	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/operation"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// change is one operation's work on one instance.
type change struct {
	service *Service
	run     *operation.Run
	options kdu.Options
	release *connector.Release
	// record is the instance's record, and empty if there is none.
	record *recordv1.Instance
	// chart is the archive of the revision to deploy, if kdumgr has it.
	chart kdu.Digest
	// touched is whether the release was written to. Only then does a foreign one become an instance.
	touched bool
}

// change decodes the operation's request into req and opens its release for work, which has the
// request's timeout. Then it records the instance as the work left it, and masks what callers will read.
func (s *Service) change(ctx context.Context, run *operation.Run, req changeRequest, work func(context.Context, *change) error) error {
	if err := run.Record.GetRequest().UnmarshalTo(req); err != nil {
		return err
	}
	c := &change{service: s, run: run, options: optionsOf(req), chart: kdu.Digest(run.Record.GetChartDigest())}
	ctx, cancel := context.WithTimeout(ctx, c.options.Timeout())
	defer cancel()
	if err := c.open(ctx); err != nil {
		return timedOut(err, "reading the release")
	}

	err := work(ctx, c)
	if kdu.Is(err, kdu.ReleaseChanged) {
		if unread := settling(c.release.Reread)(ctx); unread != nil {
			c.release.Warn(unread.Error())
		}
	}
	if unsaved := settling(c.saveInstance)(ctx); err == nil {
		err = unsaved
	} else if unsaved != nil {
		c.release.Warn("the instance's record is out of date: " + unsaved.Error())
	}
	run.Warn(c.release.Warnings()...)
	if err != nil {
		return c.release.Mask(err)
	}
	return nil
}

func (c *change) open(ctx context.Context) (err error) {
	target := c.run.Target()
	if c.record, err = c.service.recordOf(ctx, target); err != nil {
		return err
	}
	cluster, err := c.service.connector.Cluster(ctx, target.Cluster)
	if err != nil {
		return err
	}
	c.release, err = cluster.Change(ctx, target, c.run.ID(), c.options)
	return err
}

// recordOf returns an instance's record, which is empty if there is none.
func (s *Service) recordOf(ctx context.Context, target kdu.Target) (*recordv1.Instance, error) {
	record, err := s.store.Instance(ctx, target)
	if kdu.Is(err, kdu.InstanceNotFound) {
		return &recordv1.Instance{}, nil
	}
	return record, err
}

// wanted returns what the request asks for, with the change's chart.
func (c *change) wanted(ctx context.Context, req contentRequest) (wanted connector.Wanted, err error) {
	wanted = connector.Wanted{Values: req.GetValues(), NamespaceLabels: req.GetNamespaceLabels()}
	if c.chart != "" {
		wanted.Archive, err = c.service.files.Chart(ctx, c.chart)
	}
	return wanted, err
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

// saveInstance makes the record say what the release does, and gives the operation that result.
func (c *change) saveInstance(ctx context.Context) error {
	records, revisions := c.service.store, c.release.Revisions()
	switch {
	case len(revisions) == 0:
		return records.DeleteInstance(ctx, c.run.Target())
	case !c.touched:
		return nil
	}
	instance, err := c.release.Instance()
	if err != nil {
		return err
	}
	decorate(instance, c.record, revisions[len(revisions)-1])
	c.record.Instance = instance
	c.record.Revisions = slices.DeleteFunc(c.record.Revisions, func(kept *recordv1.Revision) bool {
		return !slices.Contains(revisions, idOf(kept))
	})
	c.run.Record.Result = &recordv1.Operation_Instance{Instance: instance}
	return records.PutInstance(ctx, c.record)
}

// decorate adds to what a revision says of an instance what only the instance's record knows.
func decorate(instance *kdumgrv1.Instance, record *recordv1.Instance, revision connector.RevisionID) {
	instance.Labels, instance.ChartDigest = record.GetInstance().GetLabels(), string(chartOf(record, revision))
}

func idOf(kept *recordv1.Revision) connector.RevisionID {
	return connector.RevisionID{Number: kept.GetNumber(), UID: kept.GetSecretUid()}
}

// chartOf returns a revision's archive, or nothing if kdumgr did not write that revision from one.
func chartOf(record *recordv1.Instance, revision connector.RevisionID) kdu.Digest {
	for _, kept := range record.GetRevisions() {
		if idOf(kept) == revision {
			return kdu.Digest(kept.GetChartDigest())
		}
	}
	return ""
}
