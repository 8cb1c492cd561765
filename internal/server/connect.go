package server

import (
	"context"
	"mime"
	"net/http"
	"slices"
	"strings"

	"connectrpc.com/connect/v2"
	"connectrpc.com/connect/v2/connecthttp"
	"connectrpc.com/connect/v2/connectproto"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/telemetry"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

const (
	jsonType = "application/json"
	// compressFrom is the size from which a response is worth compressing for a client that accepts gzip.
	compressFrom = kdu.KiB
)

// connectHandler serves each method of the API in the Connect protocol.
type connectHandler struct {
	api *api
	// routes has the library's handlers. jsonLines has those for a stream of responses that is called with plain JSON.
	routes, jsonLines routes
}

// routes collects the library's handlers by their paths.
type routes map[string]http.Handler

func (r routes) Handle(path string, handler http.Handler) { r[path] = handler }

func newConnectHandler(api *api) *connectHandler {
	h := &connectHandler{api: api, routes: routes{}, jsonLines: routes{}}
	standard, jsonLines := connect.NewServer(), connect.NewServer()
	for name, m := range api.methods {
		spec := connect.Spec{Procedure: name}
		if m.IsClientStream {
			spec.StreamType |= connect.StreamTypeClient
		}
		if m.IsServerStream {
			spec.StreamType |= connect.StreamTypeServer
		}
		standard.Register(connect.Method{Spec: spec, Handler: h.serveStandard})
		if spec.StreamType == connect.StreamTypeServer {
			// The library reads the request as that of a unary call.
			jsonLines.Register(connect.Method{Spec: connect.Spec{Procedure: name}, Handler: h.serveJSONLines})
		}
	}
	options := []connecthttp.Option{
		connecthttp.WithCodecs(connectproto.NewBinaryCodec(), jsonCodec),
		connecthttp.WithReadMaxBytes(kdumgrv1.MaxMessageSize),
		connecthttp.WithCompressMinBytes(int(compressFrom)),
	}
	connecthttp.Mount(h.routes, standard, options...)
	connecthttp.Mount(h.jsonLines, jsonLines, options...)
	return h
}

// ServeHTTP refuses what is not a Connect call. The library would refuse it without a message, and would accept gRPC-Web.
func (h *connectHandler) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	w.Header().Set("Cache-Control", "no-store")
	m, ok := h.api.methods[req.URL.Path]
	if !ok {
		refuse(w, http.StatusNotFound, kdu.Errorf(kdu.InvalidArgument,
			"the API has no method %.200q: use a path such as %s. %s lists them all",
			req.URL.Path, kdumgrv1.KDUService_Install_FullMethodName, openAPIPath))
		return
	}
	if req.Method != http.MethodPost {
		w.Header().Set("Allow", http.MethodPost)
		refuse(w, http.StatusMethodNotAllowed, kdu.Errorf(kdu.InvalidArgument,
			"a method cannot be called with %.20s: use POST, with the request as the body, or {} for an empty request", req.Method))
		return
	}
	contentType, _, _ := mime.ParseMediaType(req.Header.Get("Content-Type"))
	if accepted := contentTypes(m); !slices.Contains(accepted, contentType) {
		w.Header().Set("Accept-Post", strings.Join(accepted, ", "))
		refuse(w, http.StatusUnsupportedMediaType, kdu.Errorf(kdu.InvalidArgument,
			"this method does not take the content type %.200q: set the header Content-Type to %s", contentType, strings.Join(accepted, " or ")))
		return
	}
	handler := h.routes[m.FullMethod]
	if m.IsServerStream && contentType == jsonType {
		handler = h.jsonLines[m.FullMethod]
	}
	call := &httpCall{writer: w, body: &meteredBody{ReadCloser: req.Body, control: http.NewResponseController(w)}}
	if !m.IsClientStream {
		call.body.length = kdu.Bytes(max(req.ContentLength, 0))
	}
	req = req.WithContext(context.WithValue(req.Context(), httpCallKey{}, call))
	req.Body = call.body
	// The library takes an unknown parameter, even a charset in other letters, for another content type.
	req.Header.Set("Content-Type", contentType)
	handler.ServeHTTP(w, req)
}

// contentTypes returns the types of body that a method takes. A page of another site cannot send any of them without the server's consent.
func contentTypes(m method) []string {
	enveloped := []string{"application/connect+json", "application/connect+proto"}
	switch {
	case m.IsClientStream:
		return enveloped
	case m.IsServerStream:
		return append([]string{jsonType}, enveloped...)
	}
	return []string{jsonType, "application/proto"}
}

// httpCall is the transport of a call over HTTP.
type httpCall struct {
	writer http.ResponseWriter
	body   *meteredBody
	stream connect.ServerStream
	info   *connect.CallInfo
}

// httpCallKey passes an httpCall through the library, which gives a handler only a context.
type httpCallKey struct{}

func (c *httpCall) sendHeader() error                 { return sendError(c.stream.SendHeaders()) }
func (c *httpCall) send(response proto.Message) error { return sendError(c.stream.Send(response)) }

// startCall returns the call that ServeHTTP has prepared, and a context with the headers that the interceptors read.
func startCall(ctx context.Context, stream connect.ServerStream) (context.Context, *httpCall) {
	call := ctx.Value(httpCallKey{}).(*httpCall)
	call.stream = stream
	call.info, _ = connect.CallInfoForServerContext(ctx)
	headers := metadata.MD{}
	for _, name := range []string{"authorization", telemetry.TraceParentHeader} {
		headers.Set(name, call.info.RequestHeader().Values(name)...)
	}
	return metadata.NewIncomingContext(ctx, headers), call
}

func (h *connectHandler) serveStandard(ctx context.Context, spec connect.Spec, stream connect.ServerStream) error {
	ctx, call := startCall(ctx, stream)
	if err := h.api.serve(ctx, h.api.methods[spec.Procedure], call); err != nil {
		setErrorHeaders(call.info.ResponseHeader(), err)
		return toConnectError(err)
	}
	return nil
}
