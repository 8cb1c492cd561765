package bounds

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
	"github.com/kdumgr/kdumgr/test/sandbox"
)

func TestStalledClustersUseUpNeitherTheWorkersNorTheQueue(t *testing.T) {
	f := NewFixture(t)
	healthy := ownServer(f, MetricsFlag, "--workers=2", "--max-operations=12")
	var outage sandbox.Outage
	kubeconfig, chart := f.Proxy(outage.Wrap), f.Pack(nil)
	dead := []*Fixture{healthy.RegisterCluster(kubeconfig), healthy.RegisterCluster(kubeconfig), healthy.RegisterCluster(kubeconfig)}
	f.Create()
	outage.Writes.Store(true)
	for i := range 12 {
		dead[i%len(dead)].Named(fmt.Sprint("nf", i)).Install(chart, Async)
	}
	f.RequireError(ErrOf(dead[0].Named("more").TryInstall(chart, Async)), codes.ResourceExhausted, kdu.QueueFull)
	f.Eventually("each dead cluster has as many writes under way as the server has workers", func() bool { return outage.Held.Load() == 6 })

	healthy.Install(f.ChartOf(Deployment))
	require.EqualValues(t, 6, outage.Held.Load())
	for _, cluster := range dead {
		listed, err := cluster.Server.ListOperations(f.Ctx,
			&kdumgrv1.ListOperationsRequest{ClusterId: cluster.ClusterID, State: kdumgrv1.OperationState_OPERATION_STATE_PENDING})
		require.NoError(t, err)
		require.Len(t, listed.GetOperations(), 2, "no write has timed out, which would have let another operation start")
	}
}

func TestClusterThatRefusesConnectionsStartsFewOperations(t *testing.T) {
	f := NewFixture(t)
	proxy, err := Env.Cluster.NewProxy(func(forward http.Handler) http.Handler { return forward })
	require.NoError(t, err)
	healthy := ownServer(f, "--workers=2")
	dead, chart := healthy.RegisterCluster(f.Kubeconfig(WithServer(proxy.URL()))), f.Pack(nil)
	proxy.Close()
	var ids []string
	for i := range 3 {
		ids = append(ids, dead.Named(fmt.Sprint("nf", i)).Install(chart, Async).GetOperation().GetId())
	}
	healthy.Install(chart)

	var ends []time.Time
	for _, id := range ids[:2] {
		op := dead.AwaitEnd(id)
		require.Equal(t, string(kdu.ClusterUnreachable), op.GetError().GetReason())
		require.Equal(t, 1, strings.Count(fmt.Sprint(dead.Events(id, 0)), "trying again"), "requests that fail together share an event")
		ends = append(ends, op.GetEndTime().AsTime())
	}
	third := dead.AwaitEvent(ids[2], 0, "started").GetTime().AsTime()
	require.Greater(t, third, slices.MinFunc(ends, time.Time.Compare), "the third operation waits until one of the first two has ended")
}

func TestSlowLookupKeepsNoRenderWaiting(t *testing.T) {
	f := NewFixture(t)
	asked, answer := make(chan struct{}, 10), make(chan struct{})
	f = f.OnServer(f.StartServer("--renderers=1")).RegisterCluster(f.Proxy(func(forward http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			if strings.HasSuffix(req.URL.Path, "/configmaps/slow") {
				asked <- struct{}{}
				select {
				case <-answer:
				case <-req.Context().Done():
				}
			}
			forward.ServeHTTP(w, req)
		})
	}))
	f.Create(`{apiVersion: v1, kind: ConfigMap, metadata: {name: slow}, data: {key: found}}`)
	id := f.Install(f.Pack(Files{"templates/NOTES.txt": `{{ (lookup "v1" "ConfigMap" .Release.Namespace "slow").data.key }}`}), Async).
		GetOperation().GetId()
	<-asked
	require.Equal(t, "plain", f.WithoutCluster().RenderText("plain"))
	close(answer)
	f.AwaitSuccess(id)
	require.Equal(t, "found", f.Status().GetNotes())
	require.Empty(t, asked, "the lookup was sent once")
}

func TestStackAndResetHoldNoPlaceThatTheirChildrenNeed(t *testing.T) {
	f := ownServer(NewStackFixture(t), "--max-operations=1", "--max-operations-per-cluster=1", "--workers=1")
	req := f.StackRequest(f.App("a", nil), f.App("b", nil), f.App("c", After("a")))
	require.Equal(t, "a installed, b installed, c installed", Outcomes(f.ApplyStack(req).GetStack()))
	f.DeleteStack()

	f = f.ForStack()
	for _, name := range []string{"a", "b", "c"} {
		// An operation gives its place back a moment after its caller has the answer.
		f.Eventually("the install is accepted", func() bool { return ErrOf(f.Named(name).TryInstall(f.Pack(nil))) == nil })
	}
	require.NoError(t, ErrOf(f.TryReset(&kdumgrv1.ResetClusterRequest{UninstallInstances: true})))
	require.Empty(t, f.Named("c").History())
}

func TestStalledLookupKeepsNoMemoryThatOtherLookupsNeed(t *testing.T) {
	f := ownServer(NewFixture(t))
	var stalled atomic.Int32
	slow := f.RegisterCluster(f.Proxy(func(forward http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			if strings.HasSuffix(req.URL.Path, "/limitranges") {
				// A body that does not come has no timeout.
				stalled.Add(1)
				w.Header().Set("Content-Type", "application/json")
				_ = http.NewResponseController(w).Flush()
				<-req.Context().Done()
				return
			}
			forward.ServeHTTP(w, req)
		})
	}))
	f.Create(`{apiVersion: v1, kind: Secret, metadata: {name: large}, stringData: {key: ` + strings.Repeat("x", 900_000) + `}}`)
	chart := f.Pack(Files{"templates/NOTES.txt": `{{ range list "Secret" "LimitRange" }}` +
		`{{ len (lookup "v1" . $.Release.Namespace "").items }}{{ end }}`})
	id := slow.Named("slow").Install(chart, Async).GetOperation().GetId()
	f.Eventually("the second lookup has stalled", func() bool { return stalled.Load() == 1 })
	f.Install(chart, Timeout(WaitTimeout/2))
	require.Equal(t, "10", f.Status().GetNotes())
	require.Nil(t, f.Cancel(id, true).GetEndTime())
}
