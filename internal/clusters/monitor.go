package clusters

import (
	"context"

	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	"github.com/kdumgr/kdumgr/internal/store"
)

// setMonitoring makes a caller's credentials those with which a cluster is monitored, or ends the monitoring that the same caller has
// asked for. It does nothing for a cluster that has credentials of its own.
func (s *Service) setMonitoring(ctx context.Context, known *recordv1.Cluster, id kdu.CredentialsID, monitor bool) error {
	caller := kdu.CallerOf(ctx)
	wanted := func(record *recordv1.Cluster) (_ *recordv1.MonitorCredentials, differs bool) {
		current := record.GetMonitorCredentials()
		if !monitor || !record.GetCluster().GetNeedsCredentials() {
			return nil, current != nil && current.GetCaller() == caller
		}
		return &recordv1.MonitorCredentials{Caller: caller, Key: store.CredentialsKey(id)}, current.GetKey() != store.CredentialsKey(id)
	}
	if _, differs := wanted(known); !differs {
		return nil
	}
	err := s.store.UpdateCluster(ctx, idOf(known), func(record *recordv1.Cluster) (*recordv1.Cluster, error) {
		credentials, differs := wanted(record)
		if !differs {
			return nil, nil
		}
		record.MonitorCredentials = credentials
		return record, nil
	})
	if err != nil || monitor {
		return err
	}
	// Nothing would bring the last connection up to date.
	return s.store.DeleteCheck(ctx, idOf(known))
}

// readForMonitor returns the kubeconfig that a caller has brought for the monitoring of a cluster.
func (a *Access) readForMonitor(ctx context.Context, id kdu.ClusterID) (connector.Access, error) {
	cluster, err := a.store.Cluster(ctx, id)
	if err != nil {
		return connector.Access{}, err
	}
	record, err := a.store.CredentialsByKey(ctx, cluster.GetMonitorCredentials().GetKey())
	if kdu.Is(err, kdu.CredentialsNotFound) {
		err = kdu.Errorf(kdu.CredentialsNotFound, "the credentials for monitoring cluster %q are gone: call ConnectCluster with monitor", id)
	}
	return connector.Access{Kubeconfig: record.GetKubeconfig()}, err
}
