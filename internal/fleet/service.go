// Package fleet keeps one release on every cluster that a selector matches. Package rollout decides what happens next; this package
// reads what those decisions need, stores them, and runs their operations.
//
// Start reading at apply.go, which records a revision, and go on to controller.go, which rolls it out. A fleet holds no worker and no
// operation of its own. All its state is in the store, so any server can take it over at any moment.
package fleet

import (
	"context"
	"log/slog"

	"github.com/kdumgr/kdumgr/internal/auth"
	"github.com/kdumgr/kdumgr/internal/catalog"
	"github.com/kdumgr/kdumgr/internal/fleet/rollout"
	"github.com/kdumgr/kdumgr/internal/fsync"
	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/lifecycle"
	"github.com/kdumgr/kdumgr/internal/lru"
	"github.com/kdumgr/kdumgr/internal/monitor"
	"github.com/kdumgr/kdumgr/internal/operation"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	"github.com/kdumgr/kdumgr/internal/replica"
	"github.com/kdumgr/kdumgr/internal/store"
	"github.com/kdumgr/kdumgr/internal/wakeup"
)

// Task is the work that servers divide among themselves, fleet by fleet.
const Task replica.Task = "fleet"

// Parts are what a Service works with.
type Parts struct {
	Store      *store.Store
	Files      *fsync.Store
	Catalog    *catalog.Catalog
	Lifecycle  *lifecycle.Service
	Operations *operation.Runner
	Monitor    *monitor.Monitor
	Replicas   *replica.Set
	Directory  auth.Directory
	Log        *slog.Logger
}

// Service manages fleets. It is safe for concurrent use.
type Service struct {
	Parts
	specs, specsWithoutValues *lru.Cache[specKeys, *rollout.Spec]
	// commanded gets a signal when a caller has changed a fleet through this server.
	commanded wakeup.Signal
}

// New returns a service. Its fleets move only while Run is running on some server.
func New(parts Parts) *Service {
	return &Service{
		Parts: parts, commanded: wakeup.New(),
		specs: lru.New[specKeys, *rollout.Spec](specCacheBytes), specsWithoutValues: lru.New[specKeys, *rollout.Spec](specCacheBytes),
	}
}

func checkName(name string) error {
	if name == "" {
		return kdu.FieldErrorf(kdu.InvalidArgument, "name", "is required")
	}
	return kdu.CheckName(name)
}

// Clusters returns the patterns of the cluster ids on which a caller needs a role to use a fleet.
func Clusters(record *recordv1.Fleet) []kdu.ClusterID {
	return kdu.ConvertStrings[kdu.ClusterID](rollout.Scope(record))
}

// authorize requires a role on all of a fleet's clusters. A fleet that the caller may not see is reported as absent.
func authorize(caller auth.Caller, role auth.Role, name string, record *recordv1.Fleet) error {
	if record == nil || !caller.CanView(Clusters(record)...) {
		return store.ErrNoFleet(name)
	}
	return caller.RequireRole(role, Clusters(record)...)
}

// visibleFleet returns the record of a fleet that the caller may see.
func (s *Service) visibleFleet(ctx context.Context, caller auth.Caller, name string) (*recordv1.Fleet, error) {
	if err := checkName(name); err != nil {
		return nil, err
	}
	record, err := s.Store.Fleet(ctx, name)
	if err != nil {
		return nil, err
	}
	return record, authorize(caller, auth.Viewer, name, record)
}
