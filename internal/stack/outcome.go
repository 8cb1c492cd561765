package stack

import (
	"strings"

	"github.com/kdumgr/kdumgr/internal/operation/group"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Short names for the outcomes of an app.
const (
	pending   = kdumgrv1.AppOutcome_APP_OUTCOME_PENDING
	running   = kdumgrv1.AppOutcome_APP_OUTCOME_RUNNING
	installed = kdumgrv1.AppOutcome_APP_OUTCOME_INSTALLED
	upgraded  = kdumgrv1.AppOutcome_APP_OUTCOME_UPGRADED
	unchanged = kdumgrv1.AppOutcome_APP_OUTCOME_UNCHANGED
	removed   = kdumgrv1.AppOutcome_APP_OUTCOME_REMOVED
	kept      = kdumgrv1.AppOutcome_APP_OUTCOME_KEPT
	failed    = kdumgrv1.AppOutcome_APP_OUTCOME_FAILED
	skipped   = kdumgrv1.AppOutcome_APP_OUTCOME_SKIPPED
	cancelled = kdumgrv1.AppOutcome_APP_OUTCOME_CANCELLED
)

// outcomeName returns an outcome as messages spell it, such as "installed".
func outcomeName(outcome kdumgrv1.AppOutcome) string {
	return strings.ToLower(strings.TrimPrefix(outcome.String(), "APP_OUTCOME_"))
}

// deployOutcome returns the outcome of an app whose deployment has succeeded, or would succeed.
func deployOutcome(isInstall, isUnchanged bool) kdumgrv1.AppOutcome {
	switch {
	case isUnchanged:
		return unchanged
	case isInstall:
		return installed
	default:
		return upgraded
	}
}

// taskState returns the state in which a resumed operation finds the task of an app with this outcome.
func taskState(outcome kdumgrv1.AppOutcome) group.State {
	switch outcome {
	case pending:
		return group.Pending
	case running:
		return group.Running
	case failed:
		return group.Failed
	case cancelled:
		return group.Cancelled
	case skipped:
		return group.Skipped
	default:
		return group.Succeeded
	}
}
