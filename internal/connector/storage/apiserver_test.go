package storage

import (
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/json"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/connector/kube/kubeconfig"
)

// apiServer is a fake API server for the Secrets of one namespace. It checks resource versions on updates.
type apiServer struct {
	url string

	mu      sync.Mutex
	secrets map[string]*kube.Object
	version int
	// writes has the method and the object's name of each write request.
	writes []string
}

func newAPIServer(t *testing.T) *apiServer {
	s := &apiServer{secrets: map[string]*kube.Object{}}
	server := httptest.NewServer(s)
	t.Cleanup(server.Close)
	s.url = server.URL
	return s
}

func (s *apiServer) client(t *testing.T) *kube.Client {
	text := fmt.Sprintf(`{"current-context": "c", "contexts": [{"name": "c", "context": {"cluster": "c"}}],
		"clusters": [{"name": "c", "cluster": {"server": %q}}]}`, s.url)
	source := func(context.Context) (kubeconfig.Access, error) { return kubeconfig.Access{Kubeconfig: text}, nil }
	client := kube.New("test", source, kube.KubeconfigPolicy{})
	require.NoError(t, client.Refresh(t.Context()))
	t.Cleanup(client.Close)
	return client
}

func (s *apiServer) get(name string) *kube.Object {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.secrets[name].DeepCopy()
}

func (s *apiServer) set(secret *kube.Object) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.store(secret.DeepCopy())
}

func (s *apiServer) writeLog() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.writes)
}

func (s *apiServer) store(secret *kube.Object) {
	s.version++
	secret.SetResourceVersion(strconv.Itoa(s.version))
	if secret.GetUID() == "" {
		secret.SetUID(types.UID("uid-" + strconv.Itoa(s.version)))
	}
	s.secrets[secret.GetName()] = secret
}

func (s *apiServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	w.Header().Set("Content-Type", "application/json")
	reply, failure := s.handle(r)
	if failure != nil {
		status := failure.Status()
		status.APIVersion, status.Kind = "v1", "Status"
		w.WriteHeader(int(status.Code))
		reply = status
	}
	_ = json.NewEncoder(w).Encode(reply)
}

func (s *apiServer) handle(r *http.Request) (any, *apierrors.StatusError) {
	if r.Method == http.MethodGet && strings.HasSuffix(r.URL.Path, "/secrets") {
		selector, _ := labels.Parse(r.URL.Query().Get("labelSelector"))
		items := []any{}
		for _, name := range slices.Sorted(maps.Keys(s.secrets)) {
			if selector.Matches(labels.Set(s.secrets[name].GetLabels())) {
				items = append(items, s.secrets[name])
			}
		}
		return map[string]any{"apiVersion": "v1", "kind": "SecretList", "items": items}, nil
	}
	sent, name := &kube.Object{}, path.Base(r.URL.Path)
	body, _ := io.ReadAll(r.Body)
	_ = json.Unmarshal(body, &sent.Object)
	if r.Method == http.MethodPost {
		name = sent.GetName()
	}
	if r.Method != http.MethodGet {
		s.writes = append(s.writes, r.Method+" "+name)
	}
	live, resource := s.secrets[name], schema.GroupResource{Resource: "secrets"}
	switch {
	case r.Method == http.MethodPost && live != nil:
		return nil, apierrors.NewAlreadyExists(resource, name)
	case r.Method != http.MethodPost && live == nil:
		return nil, apierrors.NewNotFound(resource, name)
	case r.Method == http.MethodGet:
		return live, nil
	case r.Method == http.MethodDelete:
		delete(s.secrets, name)
		return live, nil
	case r.Method == http.MethodPut && sent.GetResourceVersion() != live.GetResourceVersion():
		return nil, apierrors.NewConflict(resource, name, nil)
	}
	s.store(sent)
	return sent, nil
}
