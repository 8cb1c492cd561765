package clusters

import (
	"context"
	"time"

	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/fsync"
	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	"github.com/kdumgr/kdumgr/internal/store"
)

// Access reads the kubeconfigs with which calls reach their clusters. It is safe for concurrent use.
type Access struct {
	store *store.Store
	files *fsync.Store
	// retention is how long a caller's own credentials are kept after their last use.
	retention time.Duration
}

// NewAccess returns an Access that keeps a caller's own credentials for the retention after their last use.
func NewAccess(records *store.Store, files *fsync.Store, retention time.Duration) *Access {
	return &Access{store: records, files: files, retention: retention}
}

// SweepInterval is how often to call Service.SweepCredentials. It is also how often a use of credentials is noted.
func (a *Access) SweepInterval() time.Duration { return min(a.retention/8, 10*time.Minute) }

// Read is the connector's AccessSource. It returns a registered cluster's kubeconfig and overrides, or a caller's own kubeconfig.
func (a *Access) Read(ctx context.Context, id kdu.ClusterID, credentials kdu.CredentialsID) (connector.Access, error) {
	if credentials == kdu.MonitorCredentials {
		return a.readForMonitor(ctx, id)
	}
	if credentials != kdu.ClusterCredentials {
		record, err := a.useCredentials(ctx, credentials)
		return connector.Access{Kubeconfig: record.GetKubeconfig()}, err
	}
	record, err := a.store.Cluster(ctx, id)
	if err != nil {
		return connector.Access{}, err
	}
	if record.GetCluster().GetNeedsCredentials() {
		return connector.Access{}, kdu.Errorf(kdu.KubeconfigNotFound,
			"cluster %q is known only from callers that bring their own credentials: call InitCluster with this id", id)
	}
	kubeconfig, err := a.files.Kubeconfig(ctx, id)
	if err != nil {
		return connector.Access{}, err
	}
	return accessOf(record.GetCluster(), string(kubeconfig)), nil
}

// useCredentials returns the record of a caller's credentials, and notes their use.
func (a *Access) useCredentials(ctx context.Context, id kdu.CredentialsID) (*recordv1.ClusterCredentials, error) {
	record, err := a.store.Credentials(ctx, id)
	if err != nil {
		return nil, err
	}
	if time.Since(record.GetUseTime().AsTime()) > a.SweepInterval() {
		// A read goes on even if the store cannot be written.
		_ = a.store.NoteCredentialsUse(ctx, record.GetKey())
	}
	return record, nil
}
