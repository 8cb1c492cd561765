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

// settleAll looks after the operations that ended unable to reach their cluster: once that is back,
// their pending revisions are marked failed. Every replica does this, and none needs a lock for it.
func (s *Service) settleAll(ctx context.Context) error {
	byCluster := map[string][]*kdumgrv1.Operation{}
	for page := (store.Page{Limit: 500}); ; {
		records, err := s.store.Operations(ctx, store.OperationFilter{NeedsRecovery: true}, page)
		if err != nil {
			return err
		}
		for _, record := range records {
			op := record.GetOperation()
			byCluster[op.GetClusterId()], page.After = append(byCluster[op.GetClusterId()], op), op.GetId()
		}
		if len(records) < page.Limit {
			break
		}
	}
	var clusters errgroup.Group
	clusters.SetLimit(32)
	for _, ops := range byCluster {
		clusters.Go(func() error {
			for _, op := range ops {
				// Any other fault is one operation's alone, and it is tried again next time.
				if kdu.Is(s.settle(ctx, op), kdu.ClusterUnreachable) {
					break
				}
			}
			return nil
		})
	}
	return clusters.Wait()
}

func (s *Service) settle(ctx context.Context, op *kdumgrv1.Operation) error {
	if op.GetEndTime() == nil {
		return nil
	}
	target := kdu.TargetOf(op)
	cluster, err := s.connector.Cluster(ctx, target.Cluster)
	if kdu.Is(err, kdu.ClusterNotFound) {
		return s.store.MarkRecovered(ctx, kdu.OperationID(op.GetId()))
	}
	if err != nil {
		return err
	}
	before, err := s.recordOf(ctx, target)
	if err != nil {
		return err
	}
	live, err := cluster.Settle(ctx, op)
	if err == nil && live != nil {
		err = s.store.UpdateInstance(ctx, target, func(record *recordv1.Instance) bool {
			// If a later operation has written the record meanwhile, it knows better.
			if !proto.Equal(record, before) {
				return false
			}
			live.Labels, live.Stack, live.ChartDigest = record.GetInstance().GetLabels(), record.GetInstance().GetStack(), ""
			if live.GetRevision() == record.GetInstance().GetRevision() {
				live.ChartDigest = record.GetInstance().GetChartDigest()
			}
			record.Instance = live
			return true
		})
	}
	if err != nil {
		return err
	}
	return s.store.MarkRecovered(ctx, kdu.OperationID(op.GetId()))
}
