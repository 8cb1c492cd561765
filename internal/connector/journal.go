package connector

import (
	"context"
	"slices"

	"github.com/kdumgr/kdumgr/internal/connector/apply"
	"github.com/kdumgr/kdumgr/internal/connector/health"
	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/connector/mask"
	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Operation is what a change to a release needs of the operation that it belongs to.
type Operation interface {
	ID() kdu.OperationID
	Journal() *recordv1.Journal
	// Checkpoint adds an event and saves the journal. If it fails, nothing more may be done.
	Checkpoint(message string, awaited ...*kdumgrv1.Resource) error
	Warn(warnings ...string)
	SetDiagnosis([]*kdumgrv1.Resource)
	// ReleaseSlot says that the operation is only waiting, until the returned function is called.
	ReleaseSlot() (resume func())
}

// Persist returns a context under which requests to a cluster outlast passing faults.
func Persist(ctx context.Context, op Operation) context.Context {
	persistence := &kube.RetryPolicy{OnRetry: func(fault error) func() {
		// The cluster's own message may quote secrets that the operation has yet to learn of.
		what := "the cluster is overloaded or reports a fault"
		if kdu.Is(fault, kdu.ClusterUnreachable) {
			what = "the cluster does not answer"
		}
		// If this cannot be saved, the lease is lost, and the request with it.
		_ = op.Checkpoint(what + "; trying again")
		return op.ReleaseSlot()
	}}
	persistence.Wrote.Store(op.Journal().GetChange().GetPhase() != recordv1.Phase_PHASE_UNSPECIFIED)
	return kube.WithPersistence(ctx, persistence)
}

// join makes the release an operation's.
func (r *Release) join(op Operation, options kdu.Options) {
	r.operation, r.journal, r.options = op, op.Journal(), options
	r.applier = &apply.Applier{
		Client:        r.client,
		Owner:         r.owner(),
		TakeOwnership: options.GetTakeOwnership(), RecreateImmutable: options.GetRecreateImmutable(),
		Validation: kube.ValidationWarn,
		Waiter:     health.Waiter{Client: r.client, StuckAfter: options.StuckAfter(), Report: r.Say, ReleaseSlot: op.ReleaseSlot},
		Warn:       r.Warn,
	}
	if options.GetStrict() {
		r.applier.Validation = kube.ValidationStrict
	}
}

// Checkpoint is the operation's, with the release's secrets masked.
func (r *Release) Say(message string, awaited ...*kdumgrv1.Resource) error {
	return r.operation.Checkpoint(r.masker.Text(message), r.maskResources(awaited)...)
}

// Warn is the operation's, with the release's secrets masked.
func (r *Release) Warn(text string) { r.operation.Warn(r.masker.Text(text)) }

// Mask returns an error of this release's with its secrets masked. Kubernetes' messages quote objects.
func (r *Release) Mask(err error) *kdu.Error {
	masked := maskError(&r.masker, err)
	masked.Diagnosis = r.maskResources(masked.Diagnosis)
	return masked
}

func maskError(masker *mask.Masker, err error) *kdu.Error {
	masked := kdu.AsError(err)
	masked.Message = masker.Text(masked.Message)
	return masked
}

func (r *Release) maskResources(resources []*kdumgrv1.Resource) []*kdumgrv1.Resource {
	for _, resource := range resources {
		resource.Message = r.masker.Text(resource.Message)
	}
	return resources
}

// Explain returns a failure for the journal, and gives the operation its diagnosis. ctx is the one
// that the failed work ran under.
func (r *Release) Explain(ctx context.Context, failure error) *kdumgrv1.OperationError {
	masked := r.Mask(kdu.FromContextError(ctx, failure, ""))
	r.operation.SetDiagnosis(masked.Diagnosis)
	return masked.Proto()
}

// leave notes that the undo leaves an object in place.
func (r *Release) leave(ref kube.Ref) {
	if name := ref.String(); !slices.Contains(r.journal.Leftovers, name) {
		r.journal.Leftovers = append(r.journal.Leftovers, name)
		slices.Sort(r.journal.Leftovers)
	}
}
