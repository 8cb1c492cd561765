package timing

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
)

// The 200 operations must all begin within their timeout, so the test holds all cores until they have begun.
// It reserves the cores before it calls t.Parallel, and so runs first. The other tests then run during its long waits.
func TestDeadClusterDelaysOnlyItself(t *testing.T) {
	releaseCores := reserveCores(t, allCores)
	f := NewFixture(t)
	const operations, allowed = 200, 40 * time.Second
	var silent atomic.Bool
	server := f.OnServer(f.StartServer("--mongo-uri=" + Env.MongoURI + f.Namespace))
	dead := server.RegisterCluster(f.Proxy(func(forward http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			for silent.Load() && r.Context().Err() == nil {
				time.Sleep(100 * time.Millisecond)
			}
			if r.Context().Err() == nil {
				forward.ServeHTTP(w, r)
			}
		})
	}))
	defer silent.Store(false)
	healthy := server.RegisterCluster(string(Env.Cluster.Kubeconfig))
	revisions := func(status string) int {
		list, err := f.Resource("Secret").List(f.Ctx, metav1.ListOptions{LabelSelector: "name!=nf,status=" + status})
		require.NoError(t, err)
		return len(list.Items)
	}
	inState := func(state kdumgrv1.OperationState) []*kdumgrv1.Operation {
		resp, err := server.Server.ListOperations(f.Ctx,
			&kdumgrv1.ListOperationsRequest{ClusterId: dead.ClusterID, State: state, PageSize: 1000})
		require.NoError(t, err)
		return resp.GetOperations()
	}
	f.Create()
	waits := f.ChartOf(strings.Replace(LoadBalancer, "name: gate", "name: {{ .Release.Name }}", 1))
	start := time.Now()
	_, errs := Concurrently(operations, func(i int) (*kdumgrv1.InstallResponse, error) {
		return dead.Named(fmt.Sprint("nf", i)).TryInstall(waits, Timeout(allowed), Async)
	})
	require.NoError(t, errors.Join(errs...))
	// Each poll lists 200 items. Frequent polls would take processor time from the operations.
	const pollInterval = time.Second
	// An operation writes its Service after its revision. If the cluster went silent between the two, it would have nothing to wait for.
	require.Eventually(t, func() bool {
		services, err := f.Resource("Service").List(f.Ctx, metav1.ListOptions{})
		return err == nil && len(services.Items) == operations
	}, allowed, pollInterval)
	require.Equal(t, operations, revisions("pending-install"))
	t.Logf("all have begun after %s", time.Since(start).Round(time.Second))

	silent.Store(true)
	healthy.Install(f.ChartOf(Deployment))
	require.Len(t, inState(kdumgrv1.OperationState_OPERATION_STATE_RUNNING), operations)
	releaseCores()

	// Once their timeouts have passed, all the operations try to write their undo at once.
	require.Eventually(t, func() bool {
		return !slices.ContainsFunc(inState(kdumgrv1.OperationState_OPERATION_STATE_RUNNING),
			func(op *kdumgrv1.Operation) bool { return len(op.GetDiagnosis()) == 0 })
	}, WaitTimeout, pollInterval)
	healthy.Upgrade(Set("tag=2"))
	require.Len(t, inState(kdumgrv1.OperationState_OPERATION_STATE_RUNNING), operations)

	require.Eventually(t, func() bool {
		return len(inState(kdumgrv1.OperationState_OPERATION_STATE_FAILED)) == operations
	}, 2*allowed+WaitTimeout, pollInterval)
	for _, op := range inState(kdumgrv1.OperationState_OPERATION_STATE_FAILED) {
		require.Equal(t, kdumgrv1.UndoState_UNDO_STATE_FAILED, op.GetUndo(), op.GetError())
	}
	require.Equal(t, operations, revisions("pending-install"))

	reserveCores(t, allCores)
	silent.Store(false)
	dead.Named("nf0").Upgrade(SkipWait)
	dead.Named("nf1").Uninstall()
	require.Eventually(t, func() bool {
		resp, err := server.Server.ListInstances(f.Ctx,
			&kdumgrv1.ListInstancesRequest{State: kdumgrv1.InstanceState_INSTANCE_STATE_PENDING_INSTALL})
		require.NoError(t, err)
		return len(resp.GetInstances()) == 0 && revisions("pending-install") == 0
	}, WaitTimeout, pollInterval, "no revision is pending, in the cluster or the store")
	require.Equal(t, operations-1, revisions("failed"))
	dead.Named("nf2").Upgrade(SkipWait)
}
