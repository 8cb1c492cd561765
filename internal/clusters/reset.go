package clusters

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/lease"
	"github.com/kdumgr/kdumgr/internal/lifecycle"
	"github.com/kdumgr/kdumgr/internal/operation"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	"github.com/kdumgr/kdumgr/internal/retry"
	"github.com/kdumgr/kdumgr/internal/store"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

const (
	// resetTime allows for many uninstalls, each with its own timeout.
	resetTime = 24 * time.Hour
	// resetWidth is how many of them run at a time.
	resetWidth = 8
)

// ResetCluster forgets a cluster.
func (s *Service) ResetCluster(ctx context.Context, req *kdumgrv1.ResetClusterRequest) (*kdumgrv1.ResetClusterResponse, error) {
	id, err := kdu.ParseClusterID(req.GetClusterId())
	if err != nil {
		return nil, err
	}
	if req.GetValidateOnly() {
		return s.validateReset(ctx, id, req)
	}
	target := kdu.Target{Cluster: id}
	record, err := s.operations.Submit(ctx, req, target, func(ctx context.Context) (operation.Spec, error) {
		_, err := s.store.Cluster(ctx, id)
		return operation.Spec{Kind: kdumgrv1.OperationKind_OPERATION_KIND_RESET_CLUSTER, Target: target, Timeout: resetTime}, err
	})
	return &kdumgrv1.ResetClusterResponse{Operation: record.GetOperation(), Cluster: cmp.Or(record.GetCluster(), &kdumgrv1.Cluster{Id: string(id)})}, err
}

// All of it can be repeated, and the cluster's record goes last, so it needs no journal.
func (s *Service) resetCluster(ctx context.Context, run *operation.Run) error {
	req := &kdumgrv1.ResetClusterRequest{}
	if err := run.Record.GetRequest().UnmarshalTo(req); err != nil {
		return err
	}
	id := run.Target().Cluster
	return kdu.FromContextError(ctx, retry.WhileStoreUnavailable(ctx, func(ctx context.Context) error {
		record, err := s.store.Cluster(ctx, id)
		if kdu.Is(err, kdu.ClusterNotFound) {
			return nil
		}
		if err := cmp.Or(err, s.checkQuiet(ctx, run), s.checkOpens(ctx, id)); err != nil {
			return err
		}
		run.Record.Result = &recordv1.Operation_Cluster{Cluster: record.GetCluster()}
		if req.GetUninstallInstances() {
			if err := s.uninstallAll(ctx, run); err != nil && (!req.GetForce() || ctx.Err() != nil || kdu.Is(err, kdu.Interrupted)) {
				return err
			} else if err != nil {
				run.Warn(err.Error())
			}
		}
		return s.forget(ctx, run, record)
	}), "resetting the cluster")
}

// checkQuiet refuses a reset while one of the cluster's instances is being changed. A change that is
// accepted later finds the reset, so one of the two always gives way.
func (s *Service) checkQuiet(ctx context.Context, run *operation.Run) error {
	active, err := s.store.ActiveOperations(ctx, run.Target())
	for _, record := range active {
		if op := record.GetOperation(); op.GetId() != string(run.ID()) && op.GetParentId() != string(run.ID()) {
			return kdu.Errorf(kdu.Busy, "%s is busy with operation %s (%s): wait for that or cancel it, and try again", kdu.TargetOf(op), op.GetId(), op.GetKind())
		}
	}
	return err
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

// uninstallAll runs an uninstall for each recorded instance.
func (s *Service) uninstallAll(ctx context.Context, run *operation.Run) error {
	instances, err := s.instancesOn(ctx, run.Target().Cluster)
	if len(instances) == 0 || err != nil {
		return err
	}
	// A cluster that is gone would cost each uninstall its own wait.
	cluster, err := s.connector.Cluster(ctx, run.Target().Cluster)
	if err == nil {
		_, err = cluster.Probe(ctx)
	}
	if err != nil {
		return fmt.Errorf("no instance was uninstalled, and only force forgets the cluster all the same: %w", err)
	}
	if err := run.Checkpoint(fmt.Sprintf("uninstalling %d instances", len(instances))); err != nil {
		return err
	}
	defer run.ReleaseSlot()()
	var group errgroup.Group
	group.SetLimit(resetWidth)
	for _, instance := range instances {
		group.Go(func() error {
			id, err := s.lifecycle.SubmitChildUninstall(ctx, lifecycle.Child{Parent: run.ID()}, kdu.TargetOf(instance), nil)
			if err == nil {
				var ended *recordv1.Operation
				ended, err = s.operations.Wait(ctx, id)
				err = cmp.Or(err, kdu.OperationError(ended.GetOperation()))
			}
			if kdu.Is(err, kdu.ShuttingDown) {
				return kdu.ErrSuspended
			}
			if err != nil && ctx.Err() == nil {
				return fmt.Errorf("uninstall %s: %w", kdu.TargetOf(instance), err)
			}
			return ctx.Err()
		})
	}
	return group.Wait()
}

// forget removes all that kdumgr has of a cluster, but for its operations.
func (s *Service) forget(ctx context.Context, run *operation.Run, record *recordv1.Cluster) error {
	// Half a cluster is of no use, so a cancellation is too late from here on.
	ctx, cancel := lease.Detach(ctx, time.Time{})
	defer cancel()
	id := run.Target().Cluster
	instances, err := s.instancesOn(ctx, id)
	if err != nil {
		return err
	}
	run.Warn(releasesStay(instances)...)
	if err := run.Checkpoint("forgetting the cluster"); err != nil {
		return err
	}
	for _, instance := range instances {
		if err := s.store.DeleteInstance(ctx, kdu.TargetOf(instance)); err != nil {
			return err
		}
	}
	if err := s.forgetStacks(ctx, run); err != nil {
		return err
	}
	if err := s.catalog.RemoveCluster(ctx, id); err != nil {
		return err
	}
	if err := s.files.RemoveKubeconfig(ctx, id, kdu.Digest(record.GetOwnKubeconfigDigest())); err != nil {
		return err
	}
	defer s.connector.Disconnect(id)
	return s.store.DeleteCluster(ctx, id)
}

func (s *Service) forgetStacks(ctx context.Context, run *operation.Run) error {
	id := run.Target().Cluster
	records, err := s.store.StacksOn(ctx, id)
	for _, record := range records {
		stack := record.GetStack()
		if slices.ContainsFunc(stack.GetApps(), func(app *kdumgrv1.StackApp) bool { return app.GetClusterId() != string(id) }) {
			run.Warn(fmt.Sprintf("the stack %q is forgotten, and its apps on other clusters stay", stack.GetName()))
		}
		err = cmp.Or(err, s.store.DeleteStack(ctx, kdu.StackTarget(id, stack.GetName())))
	}
	return err
}

// checkOpens refuses a reset that a missing key would stop halfway.
func (s *Service) checkOpens(ctx context.Context, id kdu.ClusterID) error {
	_, err := s.store.RepositoriesOf(ctx, id)
	if _, unread := s.files.Kubeconfig(ctx, id); kdu.Is(unread, kdu.WrongKey) {
		return unread
	}
	return err
}

func releasesStay(instances []*kdumgrv1.Instance) []string {
	var names []string
	for _, instance := range instances {
		names = append(names, instance.GetNamespace()+"/"+instance.GetName())
	}
	if len(names) == 0 {
		return nil
	}
	return []string{"these releases stay in the cluster, with no record in kdumgr: " + kdu.Enumerate(names, ", ")}
}

func (s *Service) validateReset(ctx context.Context, id kdu.ClusterID, req *kdumgrv1.ResetClusterRequest) (*kdumgrv1.ResetClusterResponse, error) {
	record, err := s.store.Cluster(ctx, id)
	if err != nil {
		return nil, err
	}
	resp := &kdumgrv1.ResetClusterResponse{Cluster: record.GetCluster()}
	if resp.Instances, err = s.instancesOn(ctx, id); err != nil || !req.GetUninstallInstances() {
		resp.Warnings = releasesStay(resp.GetInstances())
		return resp, err
	}
	for i, instance := range resp.GetInstances() {
		changes, warnings, err := s.lifecycle.DryRunUninstall(ctx, nil, kdu.TargetOf(instance))
		if err != nil && req.GetForce() {
			resp.Warnings = slices.Concat(resp.Warnings, []string{err.Error()}, releasesStay(resp.GetInstances()[i:]))
			break
		}
		if err != nil {
			return nil, err
		}
		resp.Changes, resp.Warnings = append(resp.Changes, changes...), append(resp.Warnings, warnings...)
	}
	return resp, nil
}
