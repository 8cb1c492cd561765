package bounds

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
)

func TestStackGoesOnAfterTheReplyToItsAppsFirstRevisionWasLost(t *testing.T) {
	f := NewStackFixture(t)
	var lost, mended atomic.Bool
	f = f.StartReplica(MetricsFlag).RegisterCluster(f.Proxy(func(forward http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			switch {
			case mended.Load() || !strings.Contains(req.URL.Path, "/secrets"):
				forward.ServeHTTP(w, req)
			case lost.Load():
				WriteStatus(w, http.StatusForbidden, "Forbidden")
			case req.Method == http.MethodPost:
				forward.ServeHTTP(httptest.NewRecorder(), req)
				<-req.Context().Done()
				lost.Store(true)
			default:
				forward.ServeHTTP(w, req)
			}
		})
	}))
	req := f.StackRequest(f.App("app", nil))
	req.Options.Timeout = durationpb.New(8 * time.Second)
	require.Error(t, f.TryApplyStack(req))
	require.Equal(t, "1 pending-install", f.OfApp("app").History())
	f.Eventually("a failed recovery is in the log", func() bool { return strings.Contains(f.Server.Log(), "cannot be marked failed yet") })
	require.Positive(t, f.Metric(`kdumgr_recovery_failures_total{reason="CLUSTER_FORBIDDEN"}`))

	mended.Store(true)
	f.Eventually("the instance is recorded", func() bool { return len(f.OfApp("app").Instances()) == 1 })
	f.ApplyStack(f.StackRequest(f.App("app", nil)))
	require.Equal(t, kdumgrv1.InstanceState_INSTANCE_STATE_DEPLOYED, f.OfApp("app").Status().GetInstance().GetState())
}

func TestStackReportsAnInstallOverKeptHistoryAsInstalled(t *testing.T) {
	f := NewStackFixture(t)
	f.ApplyStack(f.StackRequest(f.App("app", nil)))
	_, err := f.Server.Uninstall(f.Ctx,
		&kdumgrv1.UninstallRequest{ClusterId: f.ClusterID, Namespace: f.OfApp("app").Namespace, Name: "app", KeepHistory: true})
	require.NoError(t, err)
	stack := f.ApplyStack(f.StackRequest(f.App("app", nil))).GetStack()
	require.Equal(t, "app installed", Outcomes(stack))
	require.EqualValues(t, 2, stack.GetApps()[0].GetRevision())
}
