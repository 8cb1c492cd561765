package telemetry

import (
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	collectorv1 "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	tracev1 "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

// setOTelEnv sets the given OTEL_ variables, and clears the others that choose an exporter.
func setOTelEnv(t *testing.T, env map[string]string) {
	for _, name := range []string{
		"SDK_DISABLED", "TRACES_EXPORTER", "EXPORTER_OTLP_ENDPOINT", "EXPORTER_OTLP_TRACES_ENDPOINT",
		"EXPORTER_OTLP_PROTOCOL", "EXPORTER_OTLP_TRACES_PROTOCOL",
	} {
		t.Setenv("OTEL_"+name, env[name])
	}
}

func TestTracingIsOffUnlessTheEnvironmentAsksForIt(t *testing.T) {
	for name, env := range map[string]map[string]string{
		"nothing set":  {},
		"SDK disabled": {"EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:4318", "SDK_DISABLED": "TRUE"},
		"no exporter":  {"EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:4318", "TRACES_EXPORTER": "none"},
	} {
		t.Run(name, func(t *testing.T) {
			setOTelEnv(t, env)
			exporter, err := newExporter(t.Context())
			require.NoError(t, err)
			require.Nil(t, exporter)
		})
	}
}

func TestUnsupportedTracingSettingsNameTheirVariable(t *testing.T) {
	for variable, env := range map[string]map[string]string{
		"OTEL_TRACES_EXPORTER":        {"TRACES_EXPORTER": "zipkin"},
		"OTEL_EXPORTER_OTLP_PROTOCOL": {"TRACES_EXPORTER": "otlp", "EXPORTER_OTLP_PROTOCOL": "http/json"},
	} {
		setOTelEnv(t, env)
		_, err := StartTracing(t.Context(), slog.New(slog.DiscardHandler))
		require.ErrorContains(t, err, variable)
	}
}

func TestSpanContinuesTheCallersTraceAndIsExportedAtTheStop(t *testing.T) {
	exports := make(chan *collectorv1.ExportTraceServiceRequest, 1)
	collector := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		assert.NoError(t, err)
		export := &collectorv1.ExportTraceServiceRequest{}
		assert.NoError(t, proto.Unmarshal(body, export))
		exports <- export
	}))
	defer collector.Close()
	setOTelEnv(t, map[string]string{"EXPORTER_OTLP_ENDPOINT": collector.URL})
	stop, err := StartTracing(t.Context(), slog.New(slog.DiscardHandler))
	require.NoError(t, err)

	const traceID = "4bf92f3577b34da6a3ce929d0e0e4736"
	ctx, span := StartSpan(WithTraceParent(t.Context(), "00-"+traceID+"-00f067aa0ba902b7-01"), "install")
	require.Equal(t, "00-"+traceID+"-"+span.SpanContext().SpanID().String()+"-01", TraceParent(ctx))
	EndSpan(span, kdu.HookFailed)
	stop()

	require.Len(t, exports, 1)
	exported := (<-exports).GetResourceSpans()[0].GetScopeSpans()[0].GetSpans()[0]
	require.Equal(t, "install", exported.GetName())
	require.Equal(t, tracev1.Status_STATUS_CODE_ERROR, exported.GetStatus().GetCode())
	require.Equal(t, "HOOK_FAILED", exported.GetStatus().GetMessage())
}
