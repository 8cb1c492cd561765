package durability

import (
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/kdumgr/kdumgr/internal/kdu"
	. "github.com/kdumgr/kdumgr/test/harness"
)

// TestPassingFaultsAreRetried injects a fault into every second attempt of each request, during an install, an upgrade
// and an uninstall. It expects the same writes as without faults.
func TestPassingFaultsAreRetried(t *testing.T) {
	t.Parallel()
	type fault func(w http.ResponseWriter, r *http.Request, forward http.Handler)
	lifecycle := func(f *Fixture, inject fault, opts ...Option) []string {
		var armed atomic.Bool
		var hit sync.Map
		var faults atomic.Int32
		recorder := f.NewRecorderBehind(func(forward http.Handler) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				key := DescribeWrite(r) + r.URL.RawQuery
				if _, again := hit.LoadAndDelete(key); again || !armed.Load() {
					forward.ServeHTTP(w, r)
					return
				}
				hit.Store(key, true)
				faults.Add(1)
				inject(w, r, forward)
			})
		})
		f = f.RegisterCluster(recorder.Kubeconfig)
		f.CreateNamespaceForPods()
		armed.Store(true)
		f.Install(f.ChartOf(crashChart), append(opts, Set("value=one"))...)
		require.Empty(f, f.Upgrade(Set("value=two")).GetOperation().GetWarnings())
		require.Equal(f, "1 superseded, 2 deployed", f.History())
		f.Uninstall()
		require.Empty(f, f.History())
		require.Greater(f, faults.Load(), int32(30))
		return recorder.TakeObjectWrites()
	}
	noFault := func(w http.ResponseWriter, r *http.Request, forward http.Handler) { forward.ServeHTTP(w, r) }
	undisturbed, undisturbedServerSide := lifecycle(NewSerialFixture(t), noFault), lifecycle(NewSerialFixture(t), noFault, ServerSide)
	for name, inject := range map[string]fault{
		"500": func(w http.ResponseWriter, _ *http.Request, _ http.Handler) { WriteStatus(w, 500, "InternalError") },
		"502": func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
			http.Error(w, "bad gateway", http.StatusBadGateway)
		},
		"429":   func(w http.ResponseWriter, _ *http.Request, _ http.Handler) { WriteStatus(w, 429, "TooManyRequests") },
		"reset": func(http.ResponseWriter, *http.Request, http.Handler) { panic(http.ErrAbortHandler) },
		"lost reply": func(_ http.ResponseWriter, r *http.Request, forward http.Handler) {
			if r.Method != http.MethodGet {
				forward.ServeHTTP(httptest.NewRecorder(), r)
			}
			panic(http.ErrAbortHandler)
		},
		"conflict": func(w http.ResponseWriter, r *http.Request, forward http.Handler) {
			if r.Method == http.MethodGet {
				forward.ServeHTTP(w, r)
				return
			}
			WriteStatus(w, http.StatusConflict, "Conflict")
		},
	} {
		t.Run(name, func(t *testing.T) { require.Equal(t, undisturbed, lifecycle(NewFixture(t), inject)) })
		t.Run(name+" server-side", func(t *testing.T) {
			// After a lost reply, kdumgr does not know whether its apply manages all the fields, and so applies the object again.
			require.Equal(t, undisturbedServerSide, slices.Compact(lifecycle(NewFixture(t), inject, ServerSide)))
		})
	}
}

func TestExpiredWatchIsListedAgain(t *testing.T) {
	f := NewFixture(t)
	var watches atomic.Int32
	f = f.RegisterCluster(f.Proxy(func(forward http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Query().Has("watch") && strings.HasSuffix(r.URL.Path, "/services") && watches.Add(1) <= 2 {
				w.Header().Set("Content-Type", "application/json")
				_, _ = io.WriteString(w,
					`{"type":"ERROR","object":{"apiVersion":"v1","kind":"Status","status":"Failure","code":410,"reason":"Expired"}}`)
				return
			}
			forward.ServeHTTP(w, r)
		})
	}))
	id := f.Install(f.ChartOf(LoadBalancer), Async).GetOperation().GetId()
	f.Eventually("a third watch has begun", func() bool { return watches.Load() == 3 })
	f.ReadyLoadBalancer()
	f.AwaitSuccess(id)
}

func TestRetryAfterIsHonouredAndALastingFaultIsNamed(t *testing.T) {
	f := NewFixture(t)
	attempts := make(chan time.Time, 100)
	f = f.RegisterCluster(f.Proxy(func(forward http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Method != http.MethodPost || !strings.HasSuffix(r.URL.Path, "/configmaps") {
				forward.ServeHTTP(w, r)
				return
			}
			attempts <- time.Now()
			w.Header().Set("Retry-After", "3")
			WriteStatus(w, http.StatusTooManyRequests, "TooManyRequests")
		})
	}))
	f.RequireError(ErrOf(f.TryInstall(f.ChartOf(ConfigMap), Timeout(10*time.Second))), codes.Unavailable, kdu.ClusterError,
		"create ConfigMap", "injected TooManyRequests", "The install was undone")
	require.GreaterOrEqual(t, len(attempts), 2)
	first := <-attempts
	require.GreaterOrEqual(t, (<-attempts).Sub(first), 3*time.Second)
}
