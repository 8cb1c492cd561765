package kube

import (
	"context"
	"encoding/json"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"

	"github.com/kdumgr/kdumgr/internal/connector/kube/kubeconfig"
)

func TestMain(m *testing.M) {
	// client-go's default handlers log a reflector's errors, and rate-limit them on a global clock, which synctest turns back.
	utilruntime.ErrorHandlers = nil
	goleak.VerifyTestMain(m)
}

// requestLog records the requests that a fake API server has received.
type requestLog struct {
	mu   sync.Mutex
	uris []string
}

func (l *requestLog) record(next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		l.mu.Lock()
		l.uris = append(l.uris, r.URL.RequestURI())
		l.mu.Unlock()
		next(w, r)
	}
}

// take returns the URIs that were requested since the last call.
func (l *requestLog) take() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	uris := slices.Clone(l.uris)
	l.uris = nil
	return uris
}

// newTestClient returns a client of the cluster "edge", whose API server is the handler.
func newTestClient(t *testing.T, handler http.HandlerFunc) (*Client, *requestLog) {
	t.Helper()
	log := &requestLog{}
	server := httptest.NewServer(log.record(handler))
	t.Cleanup(server.Close)
	client := clientFor(t, server.URL)
	t.Cleanup(client.Close)
	return client, log
}

func clientFor(t *testing.T, url string) *Client {
	t.Helper()
	text := `{contexts: [{name: edge, context: {cluster: edge}}], clusters: [{name: edge, cluster: {server: "` + url + `"}}]}`
	source := func(context.Context) (kubeconfig.Access, error) {
		return kubeconfig.Access{Kubeconfig: "---\n" + text}, nil
	}
	client := New("edge", source, KubeconfigPolicy{})
	require.NoError(t, client.Refresh(t.Context()))
	return client
}

func writeJSON(w http.ResponseWriter, code int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(body)
}

func writeStatus(w http.ResponseWriter, err *apierrors.StatusError) {
	status := err.Status()
	status.Kind, status.APIVersion = "Status", "v1"
	writeJSON(w, int(status.Code), status)
}

func statusError(code int32, message string) *apierrors.StatusError {
	return &apierrors.StatusError{ErrStatus: metav1.Status{Status: metav1.StatusFailure, Code: code, Message: message}}
}

// pipeServer is an httptest server on in-memory connections, which work under synctest's clock.
type pipeServer struct {
	client *Client
	log    *requestLog
	// refuse makes new connections fail, as if the server were down.
	refuse atomic.Bool

	conns     chan net.Conn
	closed    chan struct{}
	closeOnce sync.Once
}

func newPipeServer(t *testing.T, handler http.HandlerFunc) *pipeServer {
	t.Helper()
	s := &pipeServer{client: clientFor(t, "http://127.0.0.1"), log: &requestLog{}, conns: make(chan net.Conn), closed: make(chan struct{})}
	server := &httptest.Server{Listener: s, Config: &http.Server{Handler: s.log.record(handler)}}
	server.Start()
	t.Cleanup(server.Close)
	s.client.session.Load().http.Transport = newTransport(&http.Transport{DialContext: s.dial, DisableKeepAlives: true})
	return s
}

// newTransport returns the transport of a client that has its connection already.
func newTransport(next http.RoundTripper) http.RoundTripper {
	return (&link{dialGate: dialGate{open: 1}}).newTransport(next)
}

func (s *pipeServer) dial(context.Context, string, string) (net.Conn, error) {
	if s.refuse.Load() {
		return nil, &net.OpError{Op: "dial", Err: os.NewSyscallError("connect", syscall.ECONNREFUSED)}
	}
	client, server := net.Pipe()
	select {
	case s.conns <- server:
		return client, nil
	case <-s.closed:
		return nil, net.ErrClosed
	}
}

func (s *pipeServer) Accept() (net.Conn, error) {
	select {
	case conn := <-s.conns:
		return conn, nil
	case <-s.closed:
		return nil, net.ErrClosed
	}
}

func (s *pipeServer) Addr() net.Addr { return &net.TCPAddr{} }

func (s *pipeServer) Close() error {
	s.closeOnce.Do(func() { close(s.closed) })
	return nil
}
