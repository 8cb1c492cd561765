package operation

import (
	"context"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/telemetry"
)

// Phase is a stretch of an operation that is timed and traced.
type Phase string

const phaseQueue Phase = "queue"

// measures are a run's spans and clocks. Only its handler's goroutine uses them.
type measures struct {
	kind             string
	whole, phaseSpan trace.Span
	phase            Phase
	entered          time.Time
}

// word returns an enum's value without its type's prefix, in lower case.
func word(name, prefix string) string { return strings.ToLower(strings.TrimPrefix(name, prefix)) }

// beginMeasures returns the context of the run's span, which goes on with the trace of the accepting call.
func (r *Run) beginMeasures(ctx context.Context) context.Context {
	op := r.Record.GetOperation()
	r.measures.kind = word(op.GetKind().String(), "OPERATION_KIND_")
	ctx, r.measures.whole = telemetry.StartSpan(telemetry.WithTraceParent(ctx, r.Record.GetTraceParent()), "operation "+r.measures.kind, trace.WithAttributes(
		attribute.String("kdumgr.operation.id", op.GetId()), attribute.Int64("kdumgr.operation.epoch", int64(r.epoch)),
		attribute.String("kdumgr.cluster", op.GetClusterId()), attribute.String("kdumgr.namespace", op.GetNamespace()), attribute.String("kdumgr.name", op.GetName()),
	))
	r.runner.metrics.Unfinished.Inc()
	return ctx
}

// EnterPhase ends the phase that the run is in, unless it is the given one, and returns the context of that.
func (r *Run) EnterPhase(ctx context.Context, phase Phase) context.Context {
	m := &r.measures
	if phase != m.phase {
		r.leavePhase()
		m.phase, m.entered = phase, time.Now()
		_, m.phaseSpan = telemetry.StartSpan(trace.ContextWithSpan(ctx, m.whole), string(phase))
	}
	return trace.ContextWithSpan(ctx, m.phaseSpan)
}

func (r *Run) leavePhase() {
	if m := &r.measures; m.phase != "" {
		r.runner.metrics.PhaseSeconds.WithLabelValues(m.kind, string(m.phase)).Observe(time.Since(m.entered).Seconds())
		m.phaseSpan.End()
		m.phase = ""
	}
}

func (r *Run) endMeasures(ended bool) {
	r.leavePhase()
	op, metrics, reason := r.Record.GetOperation(), r.runner.metrics, kdu.Interrupted
	if ended {
		reason = kdu.Reason(op.GetError().GetReason())
		metrics.Operations.WithLabelValues(r.measures.kind, word(op.GetState().String(), "OPERATION_STATE_"), string(reason)).Inc()
		metrics.OperationSeconds.WithLabelValues(r.measures.kind).Observe(time.Since(op.GetCreateTime().AsTime()).Seconds())
	}
	metrics.Unfinished.Dec()
	telemetry.EndSpan(r.measures.whole, reason)
}
