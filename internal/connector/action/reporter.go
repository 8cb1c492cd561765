package action

import (
	"context"
	"slices"
	"sync"

	"github.com/kdumgr/kdumgr/internal/connector/release"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Reporter is an operation's events, warnings and errors with the release's secrets masked. Anything
// that may quote a chart or a Kubernetes object must go through it.
type Reporter struct {
	operation Operation
	state     *release.State
}

// ID returns the operation's id.
func (r Reporter) ID() kdu.OperationID { return r.operation.ID() }

// Checkpoint adds an event and saves the operation. If it fails, the caller must stop.
func (r Reporter) Checkpoint(message string, awaited ...*kdumgrv1.Resource) error {
	r.state.MaskResources(awaited)
	return r.operation.Checkpoint(r.state.Masker.Text(message), awaited...)
}

// Warn adds a warning to the operation.
func (r Reporter) Warn(text string) { r.operation.Warn(r.state.Masker.Text(text)) }

// MaskError returns a copy of err that a caller may read.
func (r Reporter) MaskError(err error) *kdu.Error { return r.state.MaskError(err) }

// ReportFailure gives the operation the failure's diagnosis, and returns the failure in the form in
// which it may be stored. ctx is the context of the work that failed.
func (r Reporter) ReportFailure(ctx context.Context, failure error) *kdumgrv1.OperationError {
	masked := r.MaskError(kdu.FromContextError(ctx, failure, ""))
	r.operation.SetDiagnosis(masked.Diagnosis)
	return masked.Proto()
}

// DryRunOperation is the Operation of a change that is only planned. It collects warnings, and saves nothing.
type DryRunOperation struct {
	mu       sync.Mutex
	warnings []string
}

// ID is as long as a real id, so that a planned revision has its real size.
func (*DryRunOperation) ID() kdu.OperationID { return "00000000-0000-0000-0000-000000000000" }

// Checkpoint does nothing.
func (*DryRunOperation) Checkpoint(string, ...*kdumgrv1.Resource) error { return nil }

// SetDiagnosis does nothing, because a dry run waits for no object.
func (*DryRunOperation) SetDiagnosis([]*kdumgrv1.Resource) {}

// ReleaseSlot does nothing, because a dry run has no slot.
func (*DryRunOperation) ReleaseSlot() func() { return func() {} }

// Warn collects warnings.
func (d *DryRunOperation) Warn(warnings ...string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.warnings = append(d.warnings, warnings...)
}

// Warnings returns the warnings, sorted and without duplicates.
func (d *DryRunOperation) Warnings() []string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Compact(slices.Sorted(slices.Values(d.warnings)))
}
