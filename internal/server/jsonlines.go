package server

import (
	"context"
	"fmt"
	"net/http"

	"connectrpc.com/connect/v2"
	"google.golang.org/protobuf/proto"
)

// serveJSONLines answers a plain JSON request with one line for each response, {"result": …}, as grpc-gateway does. Connect's own
// streams put a binary length before each message, which curl cannot write and jq cannot read.
//
// An error before the first line has its HTTP status. A later error is the last line, {"error": …}.
func (h *connectHandler) serveJSONLines(ctx context.Context, spec connect.Spec, stream connect.ServerStream) error {
	ctx, call := startCall(ctx, stream)
	lines := &jsonLinesCall{httpCall: call}
	err := h.api.serve(ctx, h.api.methods[spec.Procedure], lines)
	switch {
	case err == nil:
		_ = lines.sendHeader() // A stream may be empty. The call is over, so nobody can be told of a failure.
	case lines.began:
		_ = lines.writeLine("error", errorJSON(err))
	default:
		setErrorHeaders(call.info.ResponseHeader(), err)
		return toConnectError(err)
	}
	return nil
}

// jsonLinesCall leaves the request to the library, and writes the responses itself.
type jsonLinesCall struct {
	*httpCall
	began bool
}

func (c *jsonLinesCall) begin() {
	if !c.began {
		c.began = true
		c.writer.Header().Set("Content-Type", "application/x-ndjson")
		// nginx would otherwise hold the lines back until its buffer is full.
		c.writer.Header().Set("X-Accel-Buffering", "no")
	}
}

func (c *jsonLinesCall) sendHeader() error {
	c.begin()
	return sendError(http.NewResponseController(c.writer).Flush())
}

func (c *jsonLinesCall) send(response proto.Message) error {
	text, err := jsonCodec.MarshalOptions.Marshal(response)
	if err != nil {
		return err
	}
	return c.writeLine("result", text)
}

func (c *jsonLinesCall) writeLine(key string, value []byte) error {
	c.begin()
	if _, err := fmt.Fprintf(c.writer, "{%q:%s}\n", key, value); err != nil {
		return sendError(err)
	}
	return sendError(http.NewResponseController(c.writer).Flush())
}
