package lifecycle

import (
	"github.com/kdumgr/kdumgr/internal/catalog"
	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/fsync"
	"github.com/kdumgr/kdumgr/internal/operation"
	"github.com/kdumgr/kdumgr/internal/store"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Service manages instances. It is safe for concurrent use.
type Service struct {
	store      *store.Store
	files      *fsync.Store
	connector  *connector.Connector
	catalog    *catalog.Catalog
	operations *operation.Runner
}

// New returns the service, and registers its handlers with the runner, which must not have started yet.
func New(records *store.Store, files *fsync.Store, clusters *connector.Connector, charts *catalog.Catalog, runner *operation.Runner,
) *Service {
	s := &Service{store: records, files: files, connector: clusters, catalog: charts, operations: runner}
	runner.Handle(kdumgrv1.OperationKind_OPERATION_KIND_INSTALL, handler(s, (*change).install))
	runner.Handle(kdumgrv1.OperationKind_OPERATION_KIND_UPGRADE, handler(s, (*change).upgrade))
	runner.Handle(kdumgrv1.OperationKind_OPERATION_KIND_UNINSTALL, handler(s, (*change).uninstall))
	runner.Handle(kdumgrv1.OperationKind_OPERATION_KIND_ROLLBACK, handler(s, (*change).rollback))
	runner.Handle(kdumgrv1.OperationKind_OPERATION_KIND_SCALE, handler(s, (*change).scale))
	runner.Handle(kdumgrv1.OperationKind_OPERATION_KIND_HEAL, handler(s, (*change).heal))
	runner.Handle(kdumgrv1.OperationKind_OPERATION_KIND_TEST, handler(s, (*change).test))
	runner.Handle(kdumgrv1.OperationKind_OPERATION_KIND_ADOPT, handler(s, (*change).adopt))
	return s
}
