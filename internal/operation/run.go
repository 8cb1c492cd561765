package operation

import (
	"context"
	"fmt"
	"log/slog"
	"runtime/debug"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	"github.com/kdumgr/kdumgr/internal/store"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// These keep a record small.
const (
	maxNoteBytes = 1000
	maxNotes     = 100
)

// Run is an operation in the hands of its handler, which may change the record.
type Run struct {
	Record *recordv1.Operation

	store *store.Store
	log   *slog.Logger
}

// ID returns the operation's id.
func (r *Run) ID() kdu.OperationID { return kdu.OperationID(r.Record.GetOperation().GetId()) }

// Target returns what the operation changes.
func (r *Run) Target() kdu.Target { return kdu.TargetOf(r.Record.GetOperation()) }

// Warn adds the warnings that the operation does not have yet.
func (r *Run) Warn(warnings ...string) {
	op := r.Record.GetOperation()
	for _, warning := range warnings {
		warning = kdu.Shorten(warning, maxNoteBytes)
		if len(op.Warnings) == maxNotes {
			warning = "there are more warnings"
		}
		if len(op.Warnings) <= maxNotes && !slices.Contains(op.Warnings, warning) {
			op.Warnings = append(op.Warnings, warning)
		}
	}
}

// Diagnose notes what was not ready, unless an earlier failure has.
func (r *Run) Diagnose(diagnosis []*kdumgrv1.Resource) {
	op := r.Record.GetOperation()
	if len(op.Diagnosis) > 0 {
		return
	}
	op.Diagnosis = diagnosis[:min(len(diagnosis), maxNotes)]
	for _, resource := range op.Diagnosis {
		resource.Message = kdu.Shorten(resource.Message, maxNoteBytes)
	}
}

// Save writes the record as it stands.
func (r *Run) Save(ctx context.Context) error { return r.store.UpdateOperation(ctx, r.Record) }

// execute runs the handler, records the end, and returns the operation's error.
func (r *Run) execute(ctx context.Context, handler Handler) error {
	r.log.InfoContext(ctx, "operation started")
	ctx, cancel := context.WithDeadline(ctx, r.Record.GetExpireTime().AsTime())
	defer cancel()
	failure := r.handle(ctx, handler)
	for {
		// The target stays locked until this write lands, so it outlasts a fault of the store's.
		err := r.end(ctx, failure)
		if err == nil {
			return kdu.Failure(r.Record.GetOperation())
		}
		if !kdu.Is(err, kdu.StoreUnavailable) || ctx.Err() != nil {
			unrecorded := kdu.AsError(fmt.Errorf("record the end of operation %s: %w", r.ID(), err))
			unrecorded.OperationID = r.ID()
			return unrecorded
		}
		time.Sleep(time.Second)
	}
}

func (r *Run) handle(ctx context.Context, handler Handler) (err error) {
	defer func() {
		if recovered := recover(); recovered != nil {
			err = fmt.Errorf("panic: %v\n%s", recovered, debug.Stack())
		}
	}()
	return handler(ctx, r)
}

// end records the outcome and frees the target. The request goes, as it may hold secrets.
func (r *Run) end(ctx context.Context, failure error) error {
	op := r.Record.GetOperation()
	r.Record.Request, r.Record.ExpireTime = nil, nil
	op.State, op.EndTime = kdumgrv1.OperationState_OPERATION_STATE_SUCCEEDED, timestamppb.Now()
	if failure != nil {
		told := kdu.AsError(failure)
		if told.Reason == kdu.Internal {
			r.log.ErrorContext(ctx, "internal error", "error", failure)
			told.Message = fmt.Sprintf("internal error: see the server's log for operation %s", r.ID())
		}
		told.Message = kdu.Shorten(told.Message, kdu.MaxMessageBytes)
		op.State, op.Error = kdumgrv1.OperationState_OPERATION_STATE_FAILED, told.Proto()
		r.Diagnose(told.Diagnosis)
	}
	if err := r.Save(ctx); err != nil {
		r.log.ErrorContext(ctx, "cannot record the operation's end", "error", err)
		return err
	}
	r.log.InfoContext(ctx, "operation ended", "state", op.GetState().String(), "reason", op.GetError().GetReason())
	return nil
}
