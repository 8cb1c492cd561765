package lifecycle

import (
	"context"

	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// checkExpectedRevision refuses a release whose newest revision is not the one that the request expects.
func (c *change) checkExpectedRevision(req existingRequest) error {
	expected, newest := req.GetExpectedRevision(), c.release.Newest().Number
	if expected == 0 || !c.release.Exists() || newest == expected {
		return nil
	}
	return kdu.FieldErrorf(kdu.RevisionMismatch, "expected_revision", "%s is at revision %d, not %d", c.target, newest, expected)
}

// baseRevision returns the revision that the change starts from, or why the change cannot start.
func (c *change) baseRevision(req existingRequest) (connector.RevisionID, error) {
	base, err := c.release.Planner().Base()
	if err != nil {
		return connector.RevisionID{}, err
	}
	return base, c.checkExpectedRevision(req)
}

// deployedBaseRevision is like baseRevision, but needs a deployed revision. Scale and heal wait only for
// the objects that they change, so they must not mark a release as deployed that was never ready.
func (c *change) deployedBaseRevision(req existingRequest) (connector.RevisionID, error) {
	base, err := c.baseRevision(req)
	if err != nil {
		return connector.RevisionID{}, err
	}
	if base != c.release.Deployed() {
		return connector.RevisionID{}, kdu.Errorf(kdu.NeverDeployed,
			"no revision of %s is deployed: upgrade it, roll it back or uninstall it", c.target)
	}
	return base, nil
}

// CheckRegistered refuses to start an operation on a cluster that is being reset, or is no longer registered.
func (s *Service) CheckRegistered(ctx context.Context, op *kdumgrv1.Operation) error {
	cluster := kdu.Target{Cluster: kdu.ClusterID(op.GetClusterId())}
	record, err := s.activeOperation(ctx, cluster)
	if err != nil {
		return err
	}
	active := record.GetOperation()
	if active.GetKind() == kdumgrv1.OperationKind_OPERATION_KIND_RESET_CLUSTER && op.GetParentId() != active.GetId() {
		return kdu.Errorf(kdu.Busy, "%s is being reset by operation %s", cluster, active.GetId())
	}
	_, err = s.store.Cluster(ctx, cluster.Cluster)
	return err
}

// checkNoOtherOperation refuses a release whose pending revision belongs to another operation that is still running. The lock
// on an instance does not prevent that if one cluster has two records.
func (c *change) checkNoOtherOperation(ctx context.Context) error {
	id := c.release.PendingOperation()
	if id == "" || id == c.run.ID() {
		return nil
	}
	record, err := c.service.store.Operation(ctx, id)
	if kdu.Is(err, kdu.OperationNotFound) {
		return nil
	}
	if err != nil {
		return err
	}
	if record.GetOperation().GetEndTime() != nil {
		return nil
	}
	return kdu.Errorf(kdu.Busy, "%s is busy with operation %s, which reaches the same release through the cluster id %q: "+
		"wait for that operation or cancel it, and try again", c.target, id, record.GetOperation().GetClusterId())
}
