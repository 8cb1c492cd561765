package e2e

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/stretchr/testify/require"
)

// behind returns a kubeconfig that reaches the cluster through a proxy of the test's.
func (s *site) behind(wrap func(forward http.Handler) http.Handler) string {
	s.Helper()
	proxy, err := lab.cluster.NewProxy(wrap)
	require.NoError(s, err)
	s.Cleanup(proxy.Close)
	return s.kubeconfig(withServer(proxy.URL()))
}

// recorder notes the requests that pass a proxy.
type recorder struct {
	kubeconfig string

	mu       sync.Mutex
	requests int
	// writes has those that took effect, as "POST configmaps/name", in the order of their answers.
	writes []string
}

func (s *site) newRecorder() *recorder {
	s.Helper()
	return s.newRecorderBehind(func(forward http.Handler) http.Handler { return forward })
}

// newRecorderBehind records what reaches the cluster after a disturbance.
func (s *site) newRecorderBehind(disturb func(forward http.Handler) http.Handler) *recorder {
	s.Helper()
	r := &recorder{}
	r.kubeconfig = s.behind(func(forward http.Handler) http.Handler {
		return disturb(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			r.mu.Lock()
			r.requests++
			r.mu.Unlock()
			if req.Method != http.MethodGet && !req.URL.Query().Has("dryRun") {
				// A write that has come this far lands and is noted, even if its sender dies.
				req = req.WithContext(context.WithoutCancel(req.Context()))
				write := describeWrite(req)
				w = answerHook{w, func(code int) {
					r.mu.Lock()
					defer r.mu.Unlock()
					if code < http.StatusMultipleChoices {
						r.writes = append(r.writes, write)
					}
				}}
			}
			forward.ServeHTTP(w, req)
		}))
	})
	return r
}

func describeWrite(req *http.Request) string {
	target := req.URL.Path
	if req.Method == http.MethodPost {
		body, _ := io.ReadAll(req.Body)
		req.Body = io.NopCloser(bytes.NewReader(body))
		var object struct{ Metadata struct{ Name string } }
		if json.Unmarshal(body, &object) != nil {
			// Helm sends only its own records in protobuf.
			object.Metadata.Name = recordPrefix
		}
		target += "/" + object.Metadata.Name
	}
	return req.Method + " " + path.Base(path.Dir(target)) + "/" + path.Base(target)
}

// answerHook sees a response's status before the client does.
type answerHook struct {
	http.ResponseWriter
	see func(code int)
}

func (h answerHook) WriteHeader(code int) {
	h.see(code)
	h.ResponseWriter.WriteHeader(code)
}

const recordPrefix = "sh.helm.release.v1."

// take returns the writes since it was last called.
func (r *recorder) take() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	writes := r.writes
	r.writes = nil
	return writes
}

// takeObjectWrites is take without the writes to release records.
func (r *recorder) takeObjectWrites() []string {
	return slices.DeleteFunc(r.take(), func(write string) bool { return strings.Contains(write, recordPrefix) })
}

func (r *recorder) count() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.requests
}
