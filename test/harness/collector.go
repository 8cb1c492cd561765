package harness

import (
	"encoding/hex"
	"io"
	"net/http"
	"slices"
	"sync"

	"github.com/stretchr/testify/assert"
	collectorv1 "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	tracev1 "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"
)

// Collector receives spans over OTLP.
type Collector struct {
	Env []string

	mu    sync.Mutex
	spans []*tracev1.Span
}

// NewCollector starts a collector. A server that is started with the collector's Env sends its spans there.
func (f *Fixture) NewCollector() *Collector {
	c := &Collector{}
	c.Env = []string{"OTEL_BSP_SCHEDULE_DELAY=50",
		"OTEL_EXPORTER_OTLP_ENDPOINT=" + f.StartHTTPServer(nil, http.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) {
			body, _ := io.ReadAll(req.Body)
			batch := &collectorv1.ExportTraceServiceRequest{}
			assert.NoError(f, proto.Unmarshal(body, batch))
			c.mu.Lock()
			defer c.mu.Unlock()
			for _, resource := range batch.GetResourceSpans() {
				for _, scope := range resource.GetScopeSpans() {
					c.spans = append(c.spans, scope.GetSpans()...)
				}
			}
		}))}
	return c
}

// Spans returns the spans that have arrived.
func (c *Collector) Spans() []*tracev1.Span {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.spans)
}

// Paths returns a line for each span of a trace: the names from the root down to the span, joined with " > ".
func (c *Collector) Paths(trace string) (lines []string) {
	byID := map[string]*tracev1.Span{}
	for _, span := range c.Spans() {
		if hex.EncodeToString(span.GetTraceId()) == trace {
			byID[string(span.GetSpanId())] = span
		}
	}
	for _, span := range byID {
		line := span.GetName()
		for up := byID[string(span.GetParentSpanId())]; up != nil; up = byID[string(up.GetParentSpanId())] {
			line = up.GetName() + " > " + line
		}
		lines = append(lines, line)
	}
	return lines
}
