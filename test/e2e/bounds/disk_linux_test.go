package bounds

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
)

// Mounting a small file system needs privileges. A limit on the size of the server's files makes its writes fail in the same way.
func TestFullDiskFailsReadinessAndChangesUntilThereIsRoom(t *testing.T) {
	f := ownServer(NewFixture(t), MetricsFlag)
	f.Install(f.ChartOf(ConfigMap))
	setLimit := func(bytes uint64, health grpc_health_v1.HealthCheckResponse_ServingStatus, readiness int) {
		require.NoError(t, unix.Prlimit(f.Server.PID(), unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: bytes, Max: unix.RLIM_INFINITY}, nil))
		f.Eventually("the server has noticed", func() bool { return f.Health("") == health })
		code, _ := f.Monitor("/readyz")
		require.Equal(t, readiness, code)
	}

	setLimit(0, grpc_health_v1.HealthCheckResponse_NOT_SERVING, http.StatusServiceUnavailable)
	for _, err := range []error{
		ErrOf(f.TryUpgrade(Set("value=1"))),
		ErrOf(f.Server.InitCluster(f.Ctx, &kdumgrv1.InitClusterRequest{ClusterId: "other", Kubeconfig: string(Env.Cluster.Kubeconfig)})),
		ErrOf(f.TryUpload(f.UniqueChart("other", "1.0.0"))),
		f.TryAddRepository("vendor", f.NewWebServer(nil).URL, nil),
	} {
		require.Empty(t, f.RequireError(err, codes.Unavailable, kdu.StoreUnavailable, "is full").OperationID)
	}
	require.Contains(t, f.CLIFails("uninstall", f.Release, "-n", f.Namespace), "is full")
	require.True(t, f.Status().GetReady())

	setLimit(unix.RLIM_INFINITY, grpc_health_v1.HealthCheckResponse_SERVING, http.StatusOK)
	f.Upgrade(Set("value=1"))
}
