// Package action plans changes to a release and carries out their steps. A Planner takes a Spec and
// returns a DeployPlan or an UninstallPlan. Their methods are the steps, each of which can be repeated.
// The caller puts the steps in order, and saves their Result.
package action

import (
	"context"

	"github.com/kdumgr/kdumgr/internal/connector/apply"
	"github.com/kdumgr/kdumgr/internal/connector/health"
	"github.com/kdumgr/kdumgr/internal/connector/hooks"
	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/connector/release"
	"github.com/kdumgr/kdumgr/internal/connector/storage"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Operation is what changing a release needs from the operation that asks for the change.
type Operation interface {
	ID() kdu.OperationID
	// Checkpoint adds an event and saves the operation. If it fails, the caller must stop.
	Checkpoint(message string, awaited ...*kdumgrv1.Resource) error
	Warn(warnings ...string)
	// SetDiagnosis records the objects that were not ready when the operation failed.
	SetDiagnosis([]*kdumgrv1.Resource)
	// ReleaseSlot lets another operation work while this one only waits, until reacquire is called.
	ReleaseSlot() (reacquire func())
}

// Request says for which operation a release is opened, and with which options.
type Request struct {
	Target    kdu.Target
	Operation Operation
	HookLog   hooks.Log
	Options   kdu.Options
	Prefetch  PrefetchOptions
}

// Release is a Helm release that one operation may change. The release need not exist yet. It is for
// one goroutine.
type Release struct {
	// History follows the revisions that are written through this Release.
	release.History
	// Reporter passes events and warnings on to the operation.
	Reporter Reporter

	state      *release.State
	hookLog    hooks.Log
	options    kdu.Options
	prefetched prefetched
}

// Open reads a release's revisions, and what its cluster serves.
func Open(ctx context.Context, c release.Cluster, req Request) (*Release, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	prefetch := startPrefetch(ctx, c, req.Target, req.Prefetch)
	state, err := c.Load(ctx, req.Target, nil)
	if err != nil {
		cancel()
		prefetch.running.Wait()
		return nil, err
	}
	r := newRelease(state, req)
	r.prefetched = prefetch.resultFor(state.Storage)
	return r, nil
}

func newRelease(state *release.State, req Request) *Release {
	return &Release{
		History:  state.History(),
		Reporter: Reporter{operation: req.Operation, state: state},
		state:    state,
		hookLog:  req.HookLog,
		options:  req.Options,
	}
}

// Reload reads the revisions again after another tool has changed them. Earlier plans must not be used afterwards.
func (r *Release) Reload(ctx context.Context) error {
	r.prefetched = prefetched{}
	return r.state.Reload(ctx)
}

// OwnRevision returns the revision with a number if this operation wrote it, and else the zero id. The
// operation's earlier server may have died between writing the revision and saving that it had.
func (r *Release) OwnRevision(number int32) release.RevisionID {
	return release.IDOf(r.findOwnRevision(number))
}

func (r *Release) findOwnRevision(number int32) *storage.Revision {
	for _, revision := range r.state.Storage.Revisions {
		if revision.Number == int(number) && revision.OperationID() == r.Reporter.ID() {
			return revision
		}
	}
	return nil
}

func errRevisionRemoved(number int32) error {
	return kdu.Errorf(kdu.ReleaseChanged, "another tool removed revision %d of the release during this operation", number)
}

// newApplier returns an applier that follows the request's options.
func (r *Release) newApplier() *apply.Applier {
	validation := kube.ValidationWarn
	if r.options.GetStrict() {
		validation = kube.ValidationStrict
		r.warnIfClusterIsOld()
	}
	return &apply.Applier{
		Client:            r.state.Client,
		Owner:             r.state.Owner(),
		Validation:        validation,
		TakeOwnership:     r.options.GetTakeOwnership(),
		RecreateImmutable: r.options.GetRecreateImmutable(),
		Warn:              r.Reporter.Warn,
		Waiter: health.Waiter{
			Client:      r.state.Client,
			StuckAfter:  r.options.StuckAfter(),
			Timeout:     r.options.GetWaitTimeout().AsDuration(),
			Report:      r.Reporter.Checkpoint,
			ReleaseSlot: r.Reporter.operation.ReleaseSlot,
			Warn:        r.Reporter.Warn,
		},
	}
}

// warnIfClusterIsOld tells a caller who relies on the cluster's validation if the cluster is too old to refuse unknown fields.
func (r *Release) warnIfClusterIsOld() {
	if warning := r.state.APIs.VersionWarning(); warning != "" {
		r.Reporter.Warn(warning)
	}
}
