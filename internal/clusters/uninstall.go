package clusters

import (
	"context"
	"errors"
	"fmt"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/lifecycle"
	"github.com/kdumgr/kdumgr/internal/operation"
	"github.com/kdumgr/kdumgr/internal/operation/group"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// maxParallelUninstalls is how many instances a reset uninstalls at a time.
const maxParallelUninstalls = 8

// uninstallAll uninstalls each recorded instance of the cluster that run resets.
func (s *Service) uninstallAll(ctx context.Context, run *operation.Run) error {
	id := run.Target().Cluster
	instances, err := s.instancesOn(ctx, id)
	if err != nil {
		return err
	}
	if len(instances) == 0 {
		return nil
	}
	// If the cluster is gone, one probe finds that out. Otherwise each uninstall would wait for the cluster in turn.
	answered := run.AwaitCluster()
	err = s.probe(ctx, id)
	answered()
	if err != nil {
		return fmt.Errorf("no instance was uninstalled (a reset with force unregisters the cluster anyway): %w", err)
	}
	if err := run.Checkpoint(fmt.Sprintf("uninstalling %d instances", len(instances))); err != nil {
		return err
	}
	return s.runUninstalls(ctx, run, instances)
}

func (s *Service) probe(ctx context.Context, id kdu.ClusterID) error {
	cluster, err := s.connector.Cluster(ctx, id, kdu.ClusterCredentials)
	if err != nil {
		return err
	}
	_, err = cluster.Probe(ctx)
	return err
}

// runUninstalls runs a child operation for each instance. It goes on after a failure, and returns the error
// of the uninstall that failed first. A busy instance is not waited for, and counts as a failure.
func (s *Service) runUninstalls(ctx context.Context, run *operation.Run, instances []*kdumgrv1.Instance) error {
	var tasks []*group.Task
	for _, instance := range instances {
		target := kdu.TargetOf(instance)
		tasks = append(tasks, &group.Task{Name: target.String(), Submit: func(ctx context.Context) (kdu.OperationID, error) {
			return s.lifecycle.SubmitChildUninstall(ctx, lifecycle.Child{Parent: run.ID()}, target, nil)
		}})
	}
	var firstFailure error
	err := group.Group{
		Runner: s.operations, Parent: run, MaxParallel: maxParallelUninstalls, OnStop: group.LeaveChildren,
		OnProgress: func(progress group.Progress) error {
			if task := progress.Task; firstFailure == nil && task != nil && task.Unsuccessful() {
				firstFailure = fmt.Errorf("uninstall %s: %w", task.Name, task.Err)
			}
			return nil
		},
	}.Run(ctx, tasks)
	if firstFailure == nil || errors.Is(err, kdu.ErrSuspended) {
		return err
	}
	return firstFailure
}
