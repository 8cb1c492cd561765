package server

import (
	"context"
	"crypto/tls"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"time"

	"golang.org/x/net/netutil"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/peer"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

const (
	// headerTimeout is how long a client may take for the TLS handshake, and then for a request's headers.
	headerTimeout = 10 * time.Second
	idleTimeout   = 2 * time.Minute
	// sendTimeout is how long one write may wait for a client that does not read.
	sendTimeout = 2 * time.Minute
	// maxHeaderBytes has room for an OIDC token with many groups.
	maxHeaderBytes = 64 * kdu.KiB
	// maxStreams is how many requests one HTTP/2 connection may have open. It is the least that clients expect.
	maxStreams = 100

	apiPathPrefix = "/kdumgr."
	openAPIPath   = "/openapi.json"
)

// httpServer serves the API, its OpenAPI document and the console on Settings.HTTPListener.
type httpServer struct {
	server   *http.Server
	listener net.Listener
	url      string
}

func newHTTPServer(settings Settings, api *api, log *slog.Logger) *httpServer {
	listener, scheme := netutil.LimitListener(settings.HTTPListener, settings.HTTPConnections), "http"
	if settings.TLS != nil {
		listener, scheme = tls.NewListener(listener, withHTTP2(settings.TLS)), "https"
	}
	return &httpServer{listener: listener, url: scheme + "://" + listener.Addr().String(), server: &http.Server{
		Handler:           newHTTPHandler(settings, api),
		ReadHeaderTimeout: headerTimeout,
		IdleTimeout:       idleTimeout,
		MaxHeaderBytes:    int(maxHeaderBytes),
		ErrorLog:          slog.NewLogLogger(log.Handler(), slog.LevelWarn),
		HTTP2: &http.HTTP2Config{
			MaxConcurrentStreams: maxStreams, MaxReceiveBufferPerStream: int(streamWindow), WriteByteTimeout: sendTimeout,
			// Go frees a part of the connection's window only when a handler reads it. With a smaller window, the calls
			// that wait for memory would fill it, and the call that has the memory could not receive its body. Go accepts more than the
			// 4 MiB that it documents, and a test relies on that.
			MaxReceiveBufferPerConnection: int(maxStreams * streamWindow),
		},
	}}
}

// withHTTP2 offers HTTP/2 in each handshake. Over HTTP/1.1, a browser has at most six connections for all its live pages.
func withHTTP2(reloading *tls.Config) *tls.Config {
	return &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		current, err := reloading.GetConfigForClient(hello)
		if err != nil {
			return nil, err
		}
		current = current.Clone()
		current.NextProtos = []string{"h2", "http/1.1"}
		return current, nil
	}}
}

func (s *httpServer) serve() error { return s.server.Serve(s.listener) }

// stop lets the open requests finish until ctx ends, and then closes their connections.
func (s *httpServer) stop(ctx context.Context) {
	if err := s.server.Shutdown(ctx); err != nil {
		_ = s.server.Close() // Its only error is from closing the listener, which Shutdown has closed.
	}
}

func newHTTPHandler(settings Settings, api *api) http.Handler {
	sites := siteCheck{hosts: settings.HTTPHosts, tls: settings.TLS}
	methods := newConnectHandler(api)
	console := http.NotFoundHandler()
	if settings.Console != nil {
		console = settings.Console(inProcessConn{api})
	}
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		timed := newTimedWriter(w, req)
		defer timed.startSend()
		w, req = timed, req.WithContext(peer.NewContext(req.Context(), peerOf(req)))
		w.Header().Set("X-Content-Type-Options", "nosniff")
		switch err := sites.check(req); {
		case err != nil:
			refuse(w, http.StatusForbidden, err)
		case req.URL.Path == openAPIPath:
			serveOpenAPI(w, req)
		case isForAPI(req):
			methods.ServeHTTP(w, req)
		default:
			console.ServeHTTP(w, req)
		}
	})
}

// isForAPI is also true of JSON that is posted to a mistyped path. The console would answer that with a page about its forms.
func isForAPI(req *http.Request) bool {
	postsJSON := req.Method == http.MethodPost && strings.HasPrefix(req.Header.Get("Content-Type"), jsonType)
	return postsJSON || strings.HasPrefix(req.URL.Path, apiPathPrefix)
}

// peerOf describes a request's connection as gRPC would.
func peerOf(req *http.Request) *peer.Peer {
	// The address of a TCP connection always parses.
	address, _ := netip.ParseAddrPort(req.RemoteAddr)
	client := &peer.Peer{Addr: net.TCPAddrFromAddrPort(address)}
	if req.TLS != nil {
		client.AuthInfo = credentials.TLSInfo{State: *req.TLS}
	}
	return client
}

// serveOpenAPI needs no credentials: the document is the same on every server, and tools fetch it before they sign in.
func serveOpenAPI(w http.ResponseWriter, req *http.Request) {
	if req.Method != http.MethodGet && req.Method != http.MethodHead {
		w.Header().Set("Allow", "GET, HEAD")
		refuse(w, http.StatusMethodNotAllowed, kdu.Errorf(kdu.InvalidArgument, "%s can only be read: use GET", openAPIPath))
		return
	}
	http.ServeContent(w, req, openAPIPath, time.Time{}, strings.NewReader(kdumgrv1.OpenAPI))
}

// timedWriter gives up on a client that stops sending its body, or stops reading. The timeouts of http.Server cannot do so,
// because they would also end a stream, or a call that waits for its operation.
//
// Setting a deadline fails only on a connection that is closed, which the next read or write reports.
type timedWriter struct {
	http.ResponseWriter
	control *http.ResponseController
}

func newTimedWriter(w http.ResponseWriter, req *http.Request) timedWriter {
	timed := timedWriter{w, http.NewResponseController(w)}
	// Go clears the deadline at the body's end. Without a body, the deadline would cancel the request.
	if req.ContentLength != 0 {
		_ = timed.control.SetReadDeadline(time.Now().Add(receiveTimeout))
	}
	return timed
}

func (w timedWriter) startSend() { _ = w.control.SetWriteDeadline(time.Now().Add(sendTimeout)) }
func (w timedWriter) endSend()   { _ = w.control.SetWriteDeadline(time.Time{}) }

func (w timedWriter) Write(data []byte) (int, error) {
	w.startSend()
	defer w.endSend()
	return w.ResponseWriter.Write(data)
}

func (w timedWriter) FlushError() error {
	w.startSend()
	defer w.endSend()
	return w.control.Flush()
}

func (w timedWriter) Flush()                      { _ = w.FlushError() }
func (w timedWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
