package lifecycle

import (
	"github.com/kdumgr/kdumgr/internal/catalog"
	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/fsync"
	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/lru"
	"github.com/kdumgr/kdumgr/internal/monitor"
	"github.com/kdumgr/kdumgr/internal/operation"
	"github.com/kdumgr/kdumgr/internal/store"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Service manages instances. It is safe for concurrent use.
type Service struct {
	store       *store.Store
	files       *fsync.Store
	connector   *connector.Connector
	catalog     *catalog.Catalog
	operations  *operation.Runner
	monitor     *monitor.Monitor
	watches     sharedWatches
	newReleases *lru.Cache[kdu.OperationID, *kdumgrv1.Release]
}

// New returns a service that submits its operations to the runner. The runner must be given its Handlers.
func New(records *store.Store, files *fsync.Store, clusters *connector.Connector, charts *catalog.Catalog, runner *operation.Runner,
	checks *monitor.Monitor,
) *Service {
	return &Service{
		store: records, files: files, connector: clusters, catalog: charts, operations: runner, monitor: checks,
		watches:     sharedWatches{byTarget: map[kdu.Target]*sharedWatch{}},
		newReleases: lru.New[kdu.OperationID, *kdumgrv1.Release](newReleaseBytes),
	}
}

// Handlers returns the functions that carry out the service's operations.
func (s *Service) Handlers() operation.Handlers {
	return operation.Handlers{
		kdumgrv1.OperationKind_OPERATION_KIND_INSTALL:   handler(s, (*change).install),
		kdumgrv1.OperationKind_OPERATION_KIND_UPGRADE:   handler(s, (*change).upgrade),
		kdumgrv1.OperationKind_OPERATION_KIND_UNINSTALL: handler(s, (*change).uninstall),
		kdumgrv1.OperationKind_OPERATION_KIND_ROLLBACK:  handler(s, (*change).rollback),
		kdumgrv1.OperationKind_OPERATION_KIND_SCALE:     handler(s, (*change).scale),
		kdumgrv1.OperationKind_OPERATION_KIND_HEAL:      handler(s, (*change).heal),
		kdumgrv1.OperationKind_OPERATION_KIND_TEST:      handler(s, (*change).test),
		kdumgrv1.OperationKind_OPERATION_KIND_ADOPT:     handler(s, (*change).adopt),
	}
}
