package harness

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/test/sandbox"
)

// Proxy starts a proxy in front of the API server, and returns a kubeconfig that uses the proxy.
// wrap is given the handler that forwards a request.
func (f *Fixture) Proxy(wrap func(forward http.Handler) http.Handler) string {
	f.Helper()
	proxy, err := Env.Cluster.NewProxy(wrap)
	require.NoError(f, err)
	f.Cleanup(proxy.Close)
	return f.Kubeconfig(WithServer(proxy.URL()))
}

// Recorder records the requests that pass a proxy.
type Recorder struct {
	// Kubeconfig reaches the cluster through the proxy.
	Kubeconfig string

	mu       sync.Mutex
	requests int
	// writes has the writes that took effect, as "POST configmaps/name", in the order of their responses.
	writes []string
}

// NewRecorder starts a proxy that records requests.
func (f *Fixture) NewRecorder() *Recorder {
	f.Helper()
	return f.NewRecorderBehind(func(forward http.Handler) http.Handler { return forward })
}

// NewRecorderBehind is NewRecorder with a handler in front that injects faults. Only what that handler forwards is recorded.
func (f *Fixture) NewRecorderBehind(disturb func(forward http.Handler) http.Handler) *Recorder {
	f.Helper()
	r := &Recorder{}
	r.Kubeconfig = f.Proxy(func(forward http.Handler) http.Handler {
		return disturb(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			r.mu.Lock()
			r.requests++
			r.mu.Unlock()
			if req.Method != http.MethodGet && !req.URL.Query().Has("dryRun") {
				// A write that has come this far is forwarded and recorded, even if its sender dies.
				req = req.WithContext(context.WithoutCancel(req.Context()))
				write := DescribeWrite(req)
				w = statusObserver{w, func(code int) {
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

// DescribeWrite returns a request as "POST configmaps/name".
func DescribeWrite(req *http.Request) string {
	target := req.URL.Path
	if req.Method == http.MethodPost {
		body, _ := io.ReadAll(req.Body)
		req.Body = io.NopCloser(bytes.NewReader(body))
		var object struct{ Metadata struct{ Name string } }
		if json.Unmarshal(body, &object) != nil {
			// Helm sends only its own records in protobuf.
			object.Metadata.Name = RecordPrefix
		}
		target += "/" + object.Metadata.Name
	}
	return req.Method + " " + path.Base(path.Dir(target)) + "/" + path.Base(target)
}

// statusObserver reports a response's status before the client gets the response.
type statusObserver struct {
	http.ResponseWriter
	observe func(code int)
}

func (h statusObserver) WriteHeader(code int) {
	h.observe(code)
	h.ResponseWriter.WriteHeader(code)
}

// RecordPrefix begins the name of each Secret in which Helm stores a revision.
const RecordPrefix = "sh.helm.release.v1."

// TakeWrites returns the writes that took effect since the last call.
func (r *Recorder) TakeWrites() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	writes := r.writes
	r.writes = nil
	return writes
}

// TakeObjectWrites is TakeWrites without the writes to Helm's release Secrets.
func (r *Recorder) TakeObjectWrites() []string {
	return slices.DeleteFunc(r.TakeWrites(), func(write string) bool { return strings.Contains(write, RecordPrefix) })
}

// Count returns the number of requests so far, reads included.
func (r *Recorder) Count() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.requests
}

// WriteStatus answers a request with a Kubernetes Status that reports a failure.
func WriteStatus(w http.ResponseWriter, code int, reason string) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	_, _ = fmt.Fprintf(w, `{"apiVersion":"v1","kind":"Status","status":"Failure","code":%d,"reason":%q,"message":"injected %s"}`, code,
		reason, reason)
}

// Killer sends a server SIGKILL at a chosen write to the cluster. It forwards writes one at a time,
// and counts those that take effect.
type Killer struct {
	mu     sync.Mutex
	victim *sandbox.Server
	// left is how many more writes may succeed before the kill. Arm explains after.
	left  int
	after bool
}

// Arm lets the server make so many successful writes. With after, the server is killed before it gets the response
// to the last of them. Otherwise it is killed at its next write, which is not forwarded.
func (k *Killer) Arm(victim *sandbox.Server, writes int, after bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.victim, k.left, k.after = victim, writes, after
}

// Wrap is the handler for Proxy or NewRecorderBehind.
func (k *Killer) Wrap(forward http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet {
			forward.ServeHTTP(w, r)
			return
		}
		k.mu.Lock()
		defer k.mu.Unlock()
		answer := httptest.NewRecorder()
		if k.victim == nil || k.left > 0 {
			forward.ServeHTTP(answer, r)
			if answer.Code < http.StatusMultipleChoices {
				k.left--
			}
			if k.victim == nil || k.left > 0 || !k.after {
				copyResponse(w, answer)
				return
			}
		}
		_ = k.victim.Signal(syscall.SIGKILL)
		_ = k.victim.Wait()
		k.victim = nil
	})
}

func copyResponse(w http.ResponseWriter, answer *httptest.ResponseRecorder) {
	maps.Copy(w.Header(), answer.Header())
	w.WriteHeader(answer.Code)
	_, _ = answer.Body.WriteTo(w)
}
