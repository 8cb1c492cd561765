// Package kubetest has a fake API server for the unit tests of the connector's packages.
package kubetest

import (
	"context"
	"errors"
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

// Server stores objects by name alone, so a test should use one kind in one namespace. It lists only Secrets. It checks the
// resource version of an update. It accepts a patch without applying it, and does not know dry runs.
//
// To use it with testing/synctest, create the Server outside the bubble and its Client inside.
type Server struct {
	url string

	mu      sync.Mutex
	objects map[string]*kube.Object
	version int
	writes  []string
	// The next refusals writes fail with refusal.
	refusals int
	refusal  *apierrors.StatusError
}

// NewServer starts a server that stops when the test ends.
func NewServer(t *testing.T) *Server {
	s := &Server{objects: map[string]*kube.Object{}}
	server := httptest.NewUnstartedServer(http.HandlerFunc(s.serve))
	// An idle connection would keep synctest's clock from advancing.
	server.Config.SetKeepAlivesEnabled(false)
	server.Start()
	t.Cleanup(server.Close)
	s.url = server.URL
	return s
}

// Conflict returns the error for a write with a stale resource version.
func Conflict() *apierrors.StatusError {
	return apierrors.NewConflict(schema.GroupResource{}, "", errors.New("the object has been modified"))
}

// RefuseWrites makes the next count writes fail with err.
func (s *Server) RefuseWrites(count int, err *apierrors.StatusError) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.refusals, s.refusal = count, err
}

// Client returns a client of the server.
func (s *Server) Client(t *testing.T) *kube.Client {
	text := fmt.Sprintf(`{"current-context": "c", "contexts": [{"name": "c", "context": {"cluster": "c"}}],
		"clusters": [{"name": "c", "cluster": {"server": %q}}]}`, s.url)
	source := func(context.Context) (kubeconfig.Access, error) { return kubeconfig.Access{Kubeconfig: text}, nil }
	client := kube.New("test", source, kube.KubeconfigPolicy{})
	require.NoError(t, client.Refresh(t.Context()))
	t.Cleanup(client.Close)
	return client
}

// Get returns a copy of an object, or nil.
func (s *Server) Get(name string) *kube.Object {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.objects[name].DeepCopy()
}

// Set stores a copy of an object, with a new resource version.
func (s *Server) Set(object *kube.Object) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.store(object.DeepCopy())
}

// Writes returns the write requests so far, each as a method and an object's name, such as "PUT web".
func (s *Server) Writes() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.writes)
}

func (s *Server) store(object *kube.Object) {
	s.version++
	object.SetResourceVersion(strconv.Itoa(s.version))
	if object.GetUID() == "" {
		object.SetUID(types.UID("uid-" + strconv.Itoa(s.version)))
	}
	s.objects[object.GetName()] = object
}

func (s *Server) serve(w http.ResponseWriter, r *http.Request) {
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

func (s *Server) handle(r *http.Request) (any, *apierrors.StatusError) {
	if r.Method == http.MethodGet && strings.HasSuffix(r.URL.Path, "/secrets") {
		selector, _ := labels.Parse(r.URL.Query().Get("labelSelector"))
		items := []any{}
		for _, name := range slices.Sorted(maps.Keys(s.objects)) {
			if selector.Matches(labels.Set(s.objects[name].GetLabels())) {
				items = append(items, s.objects[name])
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
		if s.refusals > 0 {
			s.refusals--
			return nil, s.refusal
		}
	}
	live, resource := s.objects[name], schema.GroupResource{}
	switch {
	case r.Method == http.MethodPost && live != nil:
		return nil, apierrors.NewAlreadyExists(resource, name)
	case r.Method != http.MethodPost && live == nil:
		return nil, apierrors.NewNotFound(resource, name)
	case r.Method == http.MethodGet, r.Method == http.MethodPatch:
		return live, nil
	case r.Method == http.MethodDelete:
		delete(s.objects, name)
		return live, nil
	case r.Method == http.MethodPut && sent.GetResourceVersion() != live.GetResourceVersion():
		return nil, Conflict()
	}
	s.store(sent)
	return sent, nil
}
