package lifecycle

import (
	"context"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	"github.com/kdumgr/kdumgr/internal/store"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// maxRecoveringClusters is how many clusters RecoverPendingReleases contacts at a time.
const maxRecoveringClusters = 32

// RecoverPendingReleases cleans up after operations that ended while their cluster did not answer. If
// the cluster is back, it marks their pending revisions as failed, so that they do not lock the release
// for `helm`. Every server calls it regularly, and none needs a lock for it.
func (s *Service) RecoverPendingReleases(ctx context.Context) error {
	records, err := s.store.AllOperations(ctx, store.OperationFilter{NeedsRecovery: true})
	if err != nil {
		return err
	}
	byCluster := map[string][]*kdumgrv1.Operation{}
	for _, record := range records {
		if op := record.GetOperation(); op.GetEndTime() != nil {
			byCluster[op.GetClusterId()] = append(byCluster[op.GetClusterId()], op)
		}
	}
	var clusters errgroup.Group
	clusters.SetLimit(maxRecoveringClusters)
	for _, ops := range byCluster {
		clusters.Go(func() error {
			for _, op := range ops {
				// Any other error concerns only this operation, which is tried again on the next call.
				if kdu.Is(s.recoverOperation(ctx, op), kdu.ClusterUnreachable) {
					break
				}
			}
			return nil
		})
	}
	return clusters.Wait()
}

func (s *Service) recoverOperation(ctx context.Context, op *kdumgrv1.Operation) error {
	id, target := kdu.OperationID(op.GetId()), kdu.TargetOf(op)
	cluster, err := s.connector.Cluster(ctx, target.Cluster)
	if kdu.Is(err, kdu.ClusterNotFound) {
		return s.store.MarkRecovered(ctx, id)
	}
	if err != nil {
		return err
	}
	before, err := s.recordOf(ctx, target)
	if err != nil {
		return err
	}
	recovered, err := cluster.RecoverPending(ctx, target, id)
	if err != nil {
		return err
	}
	if recovered != nil {
		if err := s.saveRecovered(ctx, target, before, recovered); err != nil {
			return err
		}
	}
	return s.store.MarkRecovered(ctx, id)
}

// saveRecovered updates the instance's record, unless a later operation has written it since before was read.
func (s *Service) saveRecovered(ctx context.Context, target kdu.Target, before *recordv1.Instance, recovered *kdumgrv1.Instance) error {
	recorded := before.GetInstance()
	recovered.Labels, recovered.Stack = recorded.GetLabels(), recorded.GetStack()
	if recovered.GetRevision() == recorded.GetRevision() {
		recovered.ChartDigest = recorded.GetChartDigest()
	}
	return s.store.UpdateInstance(ctx, target, func(record *recordv1.Instance) bool {
		if !proto.Equal(record, before) {
			return false
		}
		record.Instance = recovered
		return true
	})
}
