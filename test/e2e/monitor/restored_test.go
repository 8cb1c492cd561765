package monitor

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
)

func TestHealNamesTheRevisionThatItRestoresEvenIfItsLastCheckFails(t *testing.T) {
	f := NewFixture(t)
	var refusesReads atomic.Bool
	f = f.RegisterCluster(f.Proxy(func(forward http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			if req.Method == http.MethodGet && refusesReads.Load() {
				WriteStatus(w, http.StatusForbidden, "Forbidden")
				return
			}
			// The heal's last write marks the first revision as superseded.
			if req.Method != http.MethodGet && strings.HasSuffix(req.URL.Path, ".v1") && f.Get("Secret", "sh.helm.release.v1."+f.Release+".v2") != nil {
				refusesReads.Store(true)
			}
			forward.ServeHTTP(w, req)
		})
	}))
	f.Install(f.ChartOf(ConfigMap))
	f.Delete("ConfigMap", "config")
	healed, err := f.Server.Heal(f.Ctx, &kdumgrv1.HealRequest{ClusterId: f.ClusterID, Namespace: f.Namespace, Name: f.Release})
	require.NoError(t, err)
	observed := healed.GetInstance().GetObserved()
	require.Equal(t, Unknown, observed.GetCondition())
	require.EqualValues(t, 2, observed.GetRevision())
	require.EqualValues(t, 1, observed.GetRestoredRevision())

	refusesReads.Store(false)
	require.EqualValues(t, 1, f.Status().GetInstance().GetObserved().GetRestoredRevision())
}
