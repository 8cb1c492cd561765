package timing

import (
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	. "github.com/kdumgr/kdumgr/test/harness"
)

// This test is serial, since the server reads the objects again if a render has been slow.
func TestFirstReadsShareOneRoundTrip(t *testing.T) {
	f := NewSerialFixture(t)
	// While awaited has entries, the proxy holds every request, until a request for each entry has arrived.
	var mu sync.Mutex
	var awaited, seen []string
	var asked chan struct{}
	f = f.OnServer(f.StartServer()).RegisterCluster(f.Proxy(func(forward http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			mu.Lock()
			armed, all := len(awaited) > 0, asked
			if awaited = slices.DeleteFunc(awaited, func(kind string) bool { return strings.Contains(req.URL.Path, kind) }); armed &&
				len(awaited) == 0 {
				close(all)
			}
			seen = append(seen, req.Method+" "+req.URL.Path)
			mu.Unlock()
			if armed {
				select {
				case <-all:
				case <-time.After(WaitTimeout / 6):
					t.Errorf("the server waited for the response to %s before it sent its other reads", req.URL)
				}
			}
			forward.ServeHTTP(w, req)
		})
	}))
	f.Install(f.ChartOf(ConfigMap, Deployment))
	// reads returns how many requests a call makes to read the release's objects.
	reads := func(call func(), more ...string) int {
		mu.Lock()
		awaited, seen, asked = slices.Concat(more, []string{"/secrets", "/configmaps", "/deployments"}), nil, make(chan struct{})
		mu.Unlock()
		call()
		mu.Lock()
		defer mu.Unlock()
		return len(slices.DeleteFunc(slices.Clone(seen), func(request string) bool {
			return !strings.HasPrefix(request, "GET") || !strings.Contains(request, "/configmaps") &&
				!strings.Contains(request, "/deployments")
		}))
	}
	require.Equal(t, 2, reads(func() {
		status := f.Status()
		require.True(t, status.GetReady())
		require.Len(t, status.GetPods(), 1)
	}, "/pods"))
	require.Len(t, seen, 4)
	require.Equal(t, 2, reads(func() { f.Upgrade(Set("value=new"), SkipWait) }, "/version"))
	require.Equal(t, 2, reads(func() { f.Uninstall(SkipWait) }, "/version"))
}
