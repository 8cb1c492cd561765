package operation

import (
	"context"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/telemetry"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Phase names a part of an operation that has its own span and its own duration metric.
type Phase string

const phaseQueue Phase = "queue"

// runTelemetry is the state of a run's spans and timers. Only the handler's goroutine uses it.
type runTelemetry struct {
	// kind is the operation's kind as a metric label.
	kind       string
	runSpan    trace.Span
	phase      Phase
	phaseSpan  trace.Span
	phaseStart time.Time
}

// enumLabel turns the name of an enum value into a metric label: OPERATION_KIND_INSTALL becomes "install".
func enumLabel(name, prefix string) string { return strings.ToLower(strings.TrimPrefix(name, prefix)) }

// startTelemetry starts the run's span, in the trace of the call that the operation was accepted in.
func (r *Run) startTelemetry(ctx context.Context) context.Context {
	op := r.Record.GetOperation()
	r.telemetry.kind = enumLabel(op.GetKind().String(), "OPERATION_KIND_")
	ctx = telemetry.WithTraceParent(ctx, r.Record.GetTraceParent())
	ctx, r.telemetry.runSpan = telemetry.StartSpan(ctx, "operation "+r.telemetry.kind, trace.WithAttributes(
		attribute.String("kdumgr.operation.id", op.GetId()),
		attribute.Int64("kdumgr.operation.epoch", int64(r.epoch)),
		attribute.String("kdumgr.cluster", op.GetClusterId()),
		attribute.String("kdumgr.namespace", op.GetNamespace()),
		attribute.String("kdumgr.name", op.GetName()),
	))
	r.runner.metrics.Unfinished.Inc()
	return ctx
}

// EnterPhase ends the current phase and starts the given one, unless they are the same. It returns a context
// with the phase's span.
func (r *Run) EnterPhase(ctx context.Context, phase Phase) context.Context {
	state := &r.telemetry
	if phase != state.phase {
		r.leavePhase()
		state.phase, state.phaseStart = phase, time.Now()
		_, state.phaseSpan = telemetry.StartSpan(trace.ContextWithSpan(ctx, state.runSpan), string(phase))
	}
	return trace.ContextWithSpan(ctx, state.phaseSpan)
}

func (r *Run) leavePhase() {
	state := &r.telemetry
	if state.phase == "" {
		return
	}
	r.runner.metrics.PhaseSeconds.WithLabelValues(state.kind, string(state.phase)).Observe(time.Since(state.phaseStart).Seconds())
	state.phaseSpan.End()
	state.phase = ""
}

// endTelemetry ends the run's span. Only the run that ended the operation counts the operation in the metrics.
func (r *Run) endTelemetry(ended bool) {
	r.leavePhase()
	op, metrics, kind := r.Record.GetOperation(), r.runner.metrics, r.telemetry.kind
	reason := kdu.Interrupted
	if ended {
		reason = kdu.Reason(op.GetError().GetReason())
		metrics.Operations.WithLabelValues(kind, enumLabel(op.GetState().String(), "OPERATION_STATE_"), string(reason)).Inc()
		metrics.OperationSeconds.WithLabelValues(kind).Observe(time.Since(op.GetCreateTime().AsTime()).Seconds())
	}
	metrics.Unfinished.Dec()
	telemetry.EndSpan(r.telemetry.runSpan, reason)
}

// ReportRecoveryFailure counts a failed attempt to clean up after an ended operation. It logs each reason once for an operation.
func (r *Runner) ReportRecoveryFailure(op *kdumgrv1.Operation, err error) {
	reason := string(kdu.AsError(err).Reason)
	r.metrics.RecoveryFailures.WithLabelValues(reason).Inc()
	key := op.GetId() + reason
	if _, logged := r.loggedFailures.Get(key); !logged {
		r.loggedFailures.Put(key, true, kdu.Bytes(len(key)))
		r.log.Warn("a pending revision cannot be marked failed yet", "operation", op.GetId(),
			"cluster", op.GetClusterId(), "namespace", op.GetNamespace(), "name", op.GetName(), "reason", reason)
	}
}
