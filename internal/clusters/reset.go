package clusters

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/lease"
	"github.com/kdumgr/kdumgr/internal/operation"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	"github.com/kdumgr/kdumgr/internal/retry"
	"github.com/kdumgr/kdumgr/internal/store"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// resetTimeout allows for many uninstalls, each of which has its own timeout.
const resetTimeout = 24 * time.Hour

// ResetCluster unregisters a cluster, and first uninstalls its instances if the request says so.
// It accepts an operation, which runReset carries out.
func (s *Service) ResetCluster(ctx context.Context, req *kdumgrv1.ResetClusterRequest) (*kdumgrv1.ResetClusterResponse, error) {
	id, err := kdu.ParseClusterID(req.GetClusterId())
	if err != nil {
		return nil, err
	}
	if err := operation.CheckRequestID(req); err != nil {
		return nil, err
	}
	if req.GetValidateOnly() {
		return s.dryRunReset(ctx, id, req)
	}
	target := kdu.Target{Cluster: id}
	record, err := s.operations.Submit(ctx, req, target, func(ctx context.Context) (operation.Spec, error) {
		if _, err := s.store.Cluster(ctx, id); err != nil {
			return operation.Spec{}, err
		}
		return operation.Spec{Kind: kdumgrv1.OperationKind_OPERATION_KIND_RESET_CLUSTER, Target: target, Timeout: resetTimeout}, nil
	})
	if err != nil {
		return nil, err
	}
	return &kdumgrv1.ResetClusterResponse{Operation: record.GetOperation(), Cluster: resultOf(record)}, nil
}

// runReset is the handler of ResetCluster's operation. Each step of reset can be repeated, and the cluster's
// record is deleted last, so it needs no journal.
func (s *Service) runReset(ctx context.Context, run *operation.Run) error {
	req := &kdumgrv1.ResetClusterRequest{}
	if err := run.Record.GetRequest().UnmarshalTo(req); err != nil {
		return err
	}
	err := retry.WhileStoreUnavailable(ctx, func(ctx context.Context) error { return s.reset(ctx, run, req) })
	return kdu.FromContextError(ctx, err, "resetting the cluster")
}

func (s *Service) reset(ctx context.Context, run *operation.Run, req *kdumgrv1.ResetClusterRequest) error {
	id := run.Target().Cluster
	record, err := s.store.Cluster(ctx, id)
	if kdu.Is(err, kdu.ClusterNotFound) {
		// An earlier attempt of this operation has done everything.
		return nil
	}
	if err != nil {
		return err
	}
	if err := s.ensureNoActiveOperations(ctx, run); err != nil {
		return err
	}
	if err := s.ensureDecryptable(ctx, id); err != nil {
		return err
	}
	run.Record.Result = &recordv1.Operation_Cluster{Cluster: record.GetCluster()}

	if req.GetUninstallInstances() {
		if err := s.uninstallAll(ctx, run); err != nil {
			// force overrides a failed uninstall, but not a cancellation, a timeout or a lost lease.
			if !req.GetForce() || ctx.Err() != nil || kdu.Is(err, kdu.Interrupted) {
				return err
			}
			run.Warn(err.Error())
		}
	}
	return s.unregister(ctx, run, record)
}

// ensureNoActiveOperations refuses a reset while another operation is changing something on the cluster.
// An operation that is accepted later finds the reset, in lifecycle's CheckRegistered, and fails. So the two never overlap.
func (s *Service) ensureNoActiveOperations(ctx context.Context, run *operation.Run) error {
	active, err := s.store.ActiveOperations(ctx, run.Target())
	if err != nil {
		return err
	}
	for _, record := range active {
		op := record.GetOperation()
		if op.GetId() != string(run.ID()) && op.GetParentId() != string(run.ID()) {
			return kdu.Errorf(kdu.Busy, "%s is busy with operation %s (%s): wait for that operation or cancel it, and try again",
				kdu.TargetOf(op), op.GetId(), op.GetKind())
		}
	}
	return nil
}

// ensureDecryptable refuses a reset if the server lacks the key to the cluster's kubeconfig or repositories.
// The reset would otherwise fail halfway.
func (s *Service) ensureDecryptable(ctx context.Context, id kdu.ClusterID) error {
	// Any other error, such as a missing kubeconfig, must not keep a cluster from being unregistered.
	if _, err := s.files.Kubeconfig(ctx, id); kdu.Is(err, kdu.WrongKey) {
		return err
	}
	_, err := s.store.RepositoriesOf(ctx, id)
	return err
}

// unregister deletes all that kdumgr has stored about a cluster, except for its operations. It does not contact the cluster.
func (s *Service) unregister(ctx context.Context, run *operation.Run, record *recordv1.Cluster) error {
	// A cluster that is half unregistered is of no use, so a cancellation is ignored from here on.
	ctx, cancel := lease.Detach(ctx, time.Time{})
	defer cancel()
	id := run.Target().Cluster
	instances, err := s.instancesOn(ctx, id)
	if err != nil {
		return err
	}
	run.Warn(leftoverWarnings(instances)...)
	if err := run.Checkpoint("unregistering the cluster"); err != nil {
		return err
	}
	for _, instance := range instances {
		if err := s.store.DeleteInstance(ctx, kdu.TargetOf(instance)); err != nil {
			return err
		}
	}
	if err := s.deleteStackRecords(ctx, run); err != nil {
		return err
	}
	if err := s.deleteCredentialsOf(ctx, id); err != nil {
		return err
	}
	if err := s.catalog.RemoveCluster(ctx, id); err != nil {
		return err
	}
	if err := s.files.RemoveKubeconfig(ctx, id, kdu.Digest(record.GetOwnKubeconfigDigest())); err != nil {
		return err
	}
	if err := s.store.DeleteCheck(ctx, id); err != nil {
		return err
	}
	defer s.connector.Disconnect(id)
	return s.store.DeleteCluster(ctx, id)
}

// deleteStackRecords deletes the records of the stacks that were applied to the cluster.
func (s *Service) deleteStackRecords(ctx context.Context, run *operation.Run) error {
	id := run.Target().Cluster
	records, err := s.store.StacksOn(ctx, id)
	if err != nil {
		return err
	}
	for _, record := range records {
		stack := record.GetStack()
		if slices.ContainsFunc(stack.GetApps(), func(app *kdumgrv1.StackApp) bool { return app.GetClusterId() != string(id) }) {
			run.Warn(fmt.Sprintf("the record of stack %q is deleted, but its apps on other clusters stay installed", stack.GetName()))
		}
		if err := s.store.DeleteStack(ctx, kdu.StackTarget(id, stack.GetName())); err != nil {
			return err
		}
	}
	return nil
}

func (s *Service) instancesOn(ctx context.Context, id kdu.ClusterID) ([]*kdumgrv1.Instance, error) {
	records, err := s.store.AllInstances(ctx, store.InstanceFilter{Target: kdu.Target{Cluster: id}})
	if err != nil {
		return nil, err
	}
	var instances []*kdumgrv1.Instance
	for _, record := range records {
		instances = append(instances, record.GetInstance())
	}
	return instances, nil
}

// leftoverWarnings returns a warning that names the instances whose releases a reset leaves in the cluster, if there are any.
func leftoverWarnings(instances []*kdumgrv1.Instance) []string {
	if len(instances) == 0 {
		return nil
	}
	var names []string
	for _, instance := range instances {
		names = append(names, instance.GetNamespace()+"/"+instance.GetName())
	}
	return []string{"these releases stay in the cluster, with no record in kdumgr: " + kdu.Enumerate(names, ", ")}
}

// dryRunReset returns the instances that a reset would unregister and, with uninstall_instances, the objects that it would delete.
func (s *Service) dryRunReset(ctx context.Context, id kdu.ClusterID, req *kdumgrv1.ResetClusterRequest,
) (*kdumgrv1.ResetClusterResponse, error) {
	record, err := s.store.Cluster(ctx, id)
	if err != nil {
		return nil, err
	}
	instances, err := s.instancesOn(ctx, id)
	if err != nil {
		return nil, err
	}
	resp := &kdumgrv1.ResetClusterResponse{Cluster: record.GetCluster(), Instances: instances}
	if !req.GetUninstallInstances() {
		resp.Warnings = leftoverWarnings(instances)
		return resp, nil
	}
	for i, instance := range instances {
		changes, warnings, err := s.lifecycle.DryRunUninstall(ctx, nil, kdu.TargetOf(instance))
		if err != nil && req.GetForce() {
			resp.Warnings = slices.Concat(resp.Warnings, []string{err.Error()}, leftoverWarnings(instances[i:]))
			return resp, nil
		}
		if err != nil {
			return nil, err
		}
		resp.Changes, resp.Warnings = append(resp.Changes, changes...), append(resp.Warnings, warnings...)
	}
	return resp, nil
}
