package health

import (
	"context"
	"errors"
	"fmt"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// round is the result of evaluating all the objects of a wait once.
type round struct {
	// pending has the objects that do not meet the condition.
	pending []pendingObject
	// detailsRequested is whether the round looked up pods and events, and detailsSynced whether all their lists had ended.
	detailsRequested, detailsSynced bool
	// listErr is the first error in listing a pending object, whose state may therefore be out of date.
	listErr error
}

type pendingObject struct {
	object *ObjectState
	Result
}

// contextError returns the error of a wait whose context ended after this round.
func (r round) contextError(cause error) error {
	switch {
	case !errors.Is(cause, context.DeadlineExceeded):
		return cause
	case r.listErr != nil:
		return r.errorf(kdu.AsError(r.listErr).Reason, "%v; last known state: %s", r.listErr, describePending(r.pending))
	default:
		return r.errorf(kdu.Timeout, "timed out waiting for %s", describePending(r.pending))
	}
}

// errorf returns an error whose diagnosis lists the pending objects.
func (r round) errorf(reason kdu.Reason, format string, args ...any) error {
	err := kdu.Errorf(reason, format, args...)
	err.Diagnosis = r.resources()
	return err
}

func (r round) resources() []*kdumgrv1.Resource {
	resources := make([]*kdumgrv1.Resource, len(r.pending))
	for i, p := range r.pending {
		resources[i] = p.Resource(p.object.Ref)
	}
	return resources
}

func describePending(pending []pendingObject) string {
	descriptions := make([]string, len(pending))
	for i, p := range pending {
		descriptions[i] = fmt.Sprintf("%s (%s)", p.object.Ref, p.Message)
	}
	return kdu.Enumerate(descriptions, ", ")
}
