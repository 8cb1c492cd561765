package kube

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kdumgr/kdumgr/internal/connector/kube/kubeconfig"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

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
