package lifecycle

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/retry"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
)

func TestSlowListOverAllNamespacesIsAwaitedAndPaged(t *testing.T) {
	f := NewFixture(t)
	f = f.Named(f.Namespace)
	f.Install(f.ChartOf(ConfigMap))
	f.Upgrade(Set("value=second"))
	slow := f.RegisterCluster(f.Proxy(func(forward http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if query := r.URL.Query(); r.URL.Path == "/api/v1/secrets" {
				assert.Equal(t, "500", query.Get("limit"))
				if !query.Has("continue") {
					retry.Sleep(r.Context(), 9*time.Second)
				}
				// The two revisions come in separate pages, and the other tests' releases not at all.
				query.Set("limit", "1")
				query.Set("labelSelector", query.Get("labelSelector")+",name="+f.Release)
				r.URL.RawQuery = query.Encode()
			}
			forward.ServeHTTP(w, r)
		})
	}))

	adopted := InBackground(func() error { return ErrOf(slow.InNamespace("").TryAdopt()) })
	listed, err := f.Server.ListReleases(f.Ctx, &kdumgrv1.ListReleasesRequest{ClusterId: slow.ClusterID})
	require.NoError(t, err)
	require.Len(t, listed.GetReleases(), 1)
	require.EqualValues(t, 2, listed.GetReleases()[0].GetRevision())
	require.NoError(t, adopted())
}
