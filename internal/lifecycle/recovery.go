package lifecycle

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	"github.com/kdumgr/kdumgr/internal/store"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// maxRecoveringClusters is how many clusters RecoverPendingReleases contacts at a time. Most of them are dead.
const maxRecoveringClusters = 1024

// recoveryTimeout keeps a cluster that stalls from delaying the next call for the others.
const recoveryTimeout = 15 * time.Second

// RecoverPendingReleases cleans up after operations that ended while their cluster did not answer. If
// the cluster is back, it marks their pending revisions as failed, so that they do not lock the release
// for `helm`. Every server calls it regularly, and none needs a lock for it.
func (s *Service) RecoverPendingReleases(ctx context.Context) error {
	records, err := s.store.AllOperations(ctx, store.OperationFilter{NeedsRecovery: true})
	if err != nil {
		return err
	}
	byCluster := map[string][]*recordv1.Operation{}
	for _, record := range records {
		if op := record.GetOperation(); op.GetEndTime() != nil {
			byCluster[op.GetClusterId()] = append(byCluster[op.GetClusterId()], record)
		}
	}
	var clusters errgroup.Group
	clusters.SetLimit(maxRecoveringClusters)
	for _, ops := range byCluster {
		clusters.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, recoveryTimeout)
			defer cancel()
			for _, record := range ops {
				err := s.recoverOperation(ctx, record)
				if err == nil || errors.Is(err, context.Canceled) {
					continue
				}
				s.operations.ReportRecoveryFailure(record.GetOperation(), kdu.FromContextError(ctx, err, ""))
				// Any other error concerns only this operation, which is tried again on the next call.
				if kdu.Is(err, kdu.ClusterUnreachable) || ctx.Err() != nil {
					break
				}
			}
			return nil
		})
	}
	return clusters.Wait()
}

func (s *Service) recoverOperation(ctx context.Context, ended *recordv1.Operation) error {
	id, target := kdu.OperationID(ended.GetOperation().GetId()), kdu.TargetOf(ended.GetOperation())
	cluster, err := s.connector.Cluster(ctx, target.Cluster, kdu.CredentialsID(ended.GetCredentialsId()))
	if kdu.Is(err, kdu.ClusterNotFound) || kdu.Is(err, kdu.CredentialsNotFound) {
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
		if err := s.setOwner(ctx, recovered, before.GetInstance(), ended.GetMember()); err != nil {
			return err
		}
		if err := s.saveRecovered(ctx, target, before, recovered); err != nil {
			return err
		}
	}
	return s.store.MarkRecovered(ctx, id)
}

// setOwner gives a recovered instance the stack or the fleet of its record, which may be nil. An install that never learnt that its
// revision was written has left no record, and so gets the owner that asked for it, unless that is a fleet which has been deleted.
func (s *Service) setOwner(ctx context.Context, recovered, recorded *kdumgrv1.Instance, member *recordv1.Member) error {
	recovered.Stack, recovered.Fleet = recorded.GetStack(), recorded.GetFleet()
	wasInstall := recorded == nil && recovered.GetRevision() == 1 || recorded.GetState() == kdumgrv1.InstanceState_INSTANCE_STATE_UNINSTALLED
	if !wasInstall || member == nil {
		return nil
	}
	if member.GetFleet() != "" {
		_, err := s.store.Fleet(ctx, member.GetFleet())
		if kdu.Is(err, kdu.FleetNotFound) {
			return nil
		}
		if err != nil {
			return err
		}
	}
	recovered.Stack, recovered.Fleet = member.GetStack(), member.GetFleet()
	return nil
}

// saveRecovered updates the instance's record, unless a later operation has written it since before was read.
func (s *Service) saveRecovered(ctx context.Context, target kdu.Target, before *recordv1.Instance, recovered *kdumgrv1.Instance) error {
	recorded := before.GetInstance()
	recovered.Labels = recorded.GetLabels()
	if recovered.GetRevision() == recorded.GetRevision() {
		recovered.ChartDigest, recovered.Caller = recorded.GetChartDigest(), recorded.GetCaller()
	}
	return s.store.UpdateInstance(ctx, target, func(record *recordv1.Instance) ([]*recordv1.Event, bool) {
		// Checks write the record too.
		recovered.Observed = record.GetInstance().GetObserved()
		if !proto.Equal(withoutChecks(record), withoutChecks(before)) {
			return nil, false
		}
		record.Instance = recovered
		return nil, true
	})
}

// withoutChecks returns a copy of the record that has only what operations write.
func withoutChecks(record *recordv1.Instance) *recordv1.Instance {
	record = proto.CloneOf(record)
	record.Reported = nil
	if record.Instance != nil {
		record.Instance.Observed = nil
	}
	return record
}
