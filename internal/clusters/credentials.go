package clusters

import (
	"context"
	"slices"
	"time"

	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	"github.com/kdumgr/kdumgr/internal/store"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// The functions in this file delete the credentials that callers have brought.

// maxCredentials is how many credentials one caller keeps for one cluster. Tacker brings a new token for each of its operations.
const maxCredentials = 128

// SweepCredentials deletes the credentials that have not been used for the retention, from the store and from this server's memory.
func (s *Service) SweepCredentials(ctx context.Context) error {
	// A use is noted only once in each interval, so the last use may be that much later than the noted one.
	unusedSince := time.Now().Add(-s.access.retention - s.access.SweepInterval())
	s.connector.DropIdleCredentials(unusedSince)
	for record, err := range s.store.AllCredentials(ctx, "", "") {
		if err != nil {
			return err
		}
		if record.GetUseTime().AsTime().Before(unusedSince) {
			if err := s.deleteUnlessNeeded(ctx, record); err != nil {
				return err
			}
		}
	}
	return nil
}

// makeRoomForCredentials deletes the least recently used of a caller's credentials for a cluster, so that one more fits.
func (s *Service) makeRoomForCredentials(ctx context.Context, cluster kdu.ClusterID, caller string) error {
	var records []*recordv1.ClusterCredentials
	for record, err := range s.store.AllCredentials(ctx, cluster, caller) {
		if err != nil {
			return err
		}
		record.Kubeconfig = ""
		records = append(records, record)
	}
	slices.SortFunc(records, func(a, b *recordv1.ClusterCredentials) int {
		return b.GetUseTime().AsTime().Compare(a.GetUseTime().AsTime())
	})
	for _, record := range records[min(len(records), maxCredentials-1):] {
		if err := s.deleteUnlessNeeded(ctx, record); err != nil {
			return err
		}
	}
	return nil
}

// deleteUnlessNeeded deletes credentials, unless their cluster is monitored with them, or an unfinished operation runs with them.
// An operation that waits sends no request.
func (s *Service) deleteUnlessNeeded(ctx context.Context, record *recordv1.ClusterCredentials) error {
	cluster, err := s.store.Cluster(ctx, kdu.ClusterID(record.GetClusterId()))
	if err != nil && !kdu.Is(err, kdu.ClusterNotFound) {
		return err
	}
	if cluster.GetMonitorCredentials().GetKey() == record.GetKey() {
		return nil
	}
	usesThem := func(op *recordv1.Operation) bool {
		return store.CredentialsKey(kdu.CredentialsID(op.GetCredentialsId())) == record.GetKey()
	}
	for _, state := range []kdumgrv1.OperationState{
		kdumgrv1.OperationState_OPERATION_STATE_PENDING, kdumgrv1.OperationState_OPERATION_STATE_RUNNING,
	} {
		filter := store.OperationFilter{Target: kdu.Target{Cluster: kdu.ClusterID(record.GetClusterId())}, State: state}
		active, err := s.store.AllOperations(ctx, filter)
		if err != nil {
			return err
		}
		if slices.ContainsFunc(active, usesThem) {
			return nil
		}
	}
	return s.store.DeleteCredentials(ctx, record.GetKey(), record.GetUseTime().AsTime())
}

// deleteCredentialsOf deletes all callers' credentials for a cluster that is being unregistered.
func (s *Service) deleteCredentialsOf(ctx context.Context, cluster kdu.ClusterID) error {
	for record, err := range s.store.AllCredentials(ctx, cluster, "") {
		if err != nil {
			return err
		}
		if err := s.store.DeleteCredentials(ctx, record.GetKey(), time.Now().Add(time.Hour)); err != nil {
			return err
		}
	}
	return nil
}
