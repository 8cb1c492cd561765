package fleet

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/kdumgr/kdumgr/internal/fleet/rollout"
	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	"github.com/kdumgr/kdumgr/internal/retry"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// maxStartDelay is how long after its decision a change may still start. A server may have died in between, and the site's window
// may have closed since.
const maxStartDelay = time.Minute

// follow runs a change's operation, or joins it, and notes its outcome. site may be nil.
func (w *work) follow(change *recordv1.SiteChange, keys specKeys, site *recordv1.Site) {
	var record *recordv1.Operation
	// Only the store knows whether an operation was accepted, so nothing is concluded while it is down.
	isUncertain := func(err error) bool { return kdu.Is(err, kdu.StoreUnavailable) || kdu.Is(err, kdu.ShuttingDown) }
	err := retry.While(kdu.WithCaller(w.ctx, change.GetCaller()), isUncertain, func(ctx context.Context) error {
		spec, err := w.loadSpec(ctx, keys)
		if err != nil {
			return err
		}
		record, err = w.runOperation(ctx, change, spec, site)
		return err
	})
	if w.ctx.Err() != nil {
		return
	}
	w.note(func() {
		w.found.outcomes[change.GetSerial()] = outcomeOf(record, err)
		if observed := record.GetInstance().GetObserved(); observed != nil && record.GetOperation().GetError() == nil {
			w.found.observed[kdu.ClusterID(change.GetClusterId())] = observed
		}
	})
}

func (w *work) runOperation(ctx context.Context, change *recordv1.SiteChange, spec *rollout.Spec, record *recordv1.Site,
) (*recordv1.Operation, error) {
	fleet, id := spec.Request, kdu.ClusterID(change.GetClusterId())
	cluster, name, requestID := string(id), fleet.GetReleaseName(), fmt.Sprintf("fleet/%s/%d", w.fleetUID, change.GetSerial())
	if time.Since(change.GetTime().AsTime()) > maxStartDelay {
		started, err := w.Operations.FindByRequestID(ctx, requestID, kdu.Target{Cluster: id, Name: name})
		if err != nil {
			return nil, err
		}
		if started == "" {
			return nil, kdu.Errorf(kdu.Busy, "a server stopped before the change had started")
		}
	}
	site, options := siteOf(fleet, id, record), &kdumgrv1.Options{Timeout: fleet.GetOptions().GetTimeout()}
	switch change.GetKind() {
	case recordv1.SiteChangeKind_SITE_CHANGE_KIND_DEPLOY:
		req := upgradeOf(fleet, id, spec.Layers(change.GetInputs()))
		req.RequestId, site.Member.Adopt = requestID, fleet.GetAdopt()
		return w.Lifecycle.ChangeSite(ctx, site, kdumgrv1.OperationKind_OPERATION_KIND_UPGRADE, req, kdu.Digest(fleet.GetChart().GetDigest()))
	case recordv1.SiteChangeKind_SITE_CHANGE_KIND_TEST:
		req := &kdumgrv1.TestRequest{ClusterId: cluster, Name: name, RequestId: requestID, Options: options}
		return w.Lifecycle.ChangeSite(ctx, site, kdumgrv1.OperationKind_OPERATION_KIND_TEST, req, "")
	case recordv1.SiteChangeKind_SITE_CHANGE_KIND_HEAL:
		req := &kdumgrv1.HealRequest{ClusterId: cluster, Name: name, RequestId: requestID, Options: options}
		return w.Lifecycle.ChangeSite(ctx, site, kdumgrv1.OperationKind_OPERATION_KIND_HEAL, req, "")
	case recordv1.SiteChangeKind_SITE_CHANGE_KIND_UNINSTALL:
		options.SkipHooks = fleet.GetOptions().GetSkipHooks()
		req := &kdumgrv1.UninstallRequest{ClusterId: cluster, Name: name, RequestId: requestID, Options: options}
		return w.Lifecycle.ChangeSite(ctx, site, kdumgrv1.OperationKind_OPERATION_KIND_UNINSTALL, req, "")
	default:
		return nil, kdu.Errorf(kdu.Busy, "only a newer server knows this kind of change")
	}
}

// isOffline reports whether an error means that a cluster cannot be reached, or cannot be logged in to.
func isOffline(reason kdu.Reason) bool {
	return slices.Contains([]kdu.Reason{
		kdu.ClusterUnreachable, kdu.AddressDenied, kdu.CredentialsRejected, kdu.CredentialsUnavailable, kdu.KubeconfigNotFound, kdu.InvalidKubeconfig,
	}, reason)
}

// revisionNumber finds the Helm revisions in an operation's error, which a reader could take for revisions of the fleet.
var revisionNumber = regexp.MustCompile(`\brevision \d`)

// outcomeOf classifies the end of an operation, or the error with which it was refused.
func outcomeOf(record *recordv1.Operation, refusal error) rollout.Outcome {
	if refusal != nil {
		refused := kdu.AsError(refusal)
		if isOffline(refused.Reason) {
			return rollout.Outcome{Result: rollout.Offline, Message: refused.Message}
		}
		return rollout.Outcome{Result: rollout.NotStarted, Message: kdu.Shorten(refused.Message, kdu.MaxMessageBytes)}
	}
	op := record.GetOperation()
	outcome := rollout.Outcome{
		Result: rollout.Failed, Wrote: record.GetWrote() || record.GetUnsettled(), Changed: record.GetChangedObjects(),
		Namespace: op.GetNamespace(), OperationID: op.GetId(), Summary: op.GetError().GetReason(),
		Message: revisionNumber.ReplaceAllString(op.GetError().GetMessage(), "Helm $0"),
	}
	if len(op.GetDiagnosis()) > 0 {
		outcome.Summary += ": " + kdu.ListReasons(op.GetDiagnosis())
	}
	switch reason := kdu.Reason(op.GetError().GetReason()); {
	case op.GetError() == nil:
		instance := record.GetInstance()
		outcome.Result, outcome.ReleaseRevision = rollout.Succeeded, cmp.Or(instance.GetObserved().GetRestoredRevision(), instance.GetRevision())
	case record.GetUnsettled() && reason != kdu.Interrupted && reason != kdu.Internal, outcome.Wrote && isOffline(reason):
		outcome.Result = rollout.Dropped
	case isOffline(reason):
		outcome.Result = rollout.Offline
	case !outcome.Wrote && (reason == kdu.Busy || reason == kdu.ClusterNotFound || reason == kdu.StoreUnavailable):
		outcome.Result = rollout.NotStarted
	}
	return outcome
}
