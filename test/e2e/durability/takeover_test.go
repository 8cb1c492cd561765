package durability

import (
	"bytes"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/kdumgr/kdumgr/internal/kdu"
	. "github.com/kdumgr/kdumgr/test/harness"
	"github.com/kdumgr/kdumgr/test/sandbox"
)

func TestOperationThatKeepsKillingItsServerIsGivenUp(t *testing.T) {
	f := NewFixture(t)
	data := "--data-dir=" + t.TempDir()
	f = f.OnServer(f.StartServer(data)).RegisterCluster(string(Env.Cluster.Kubeconfig))
	f.Install(f.ChartOf(ConfigMap))
	id := f.Upgrade(Chart(f.ChartOf(LoadBalancer)), Async).GetOperation().GetId()
	var last int32
	for range 4 {
		last = f.AwaitEvent(id, last, "no address").GetNumber()
		f.KillServer()
		f = f.OnServer(f.StartServer(data))
	}
	failure := f.AwaitEnd(id).GetError()
	require.Equal(t, string(kdu.Interrupted), failure.GetReason())
	require.Contains(t, failure.GetMessage(), "4 servers died")
	require.Equal(t, "1 deployed, 2 failed", f.History())
	f.Upgrade()
	require.Nil(t, f.Get("Service", "gate"))
}

// TestFrozenOwnerChangesNothing freezes a replica at each kind of write, and lets that write arrive
// only after another replica has finished and upgraded again.
func TestFrozenOwnerChangesNothing(t *testing.T) {
	t.Parallel()
	for name, held := range map[string]string{
		"at a hook":         "POST configmaps/hook",
		"at a patch":        "PATCH configmaps/config",
		"at a delete":       "DELETE secrets/odd",
		"at the record":     "PUT secrets/" + RecordPrefix + "nf.v2",
		"at the new record": "POST secrets/" + RecordPrefix + "nf.v2",
	} {
		t.Run(name, func(t *testing.T) {
			f := NewFixture(t)
			var victim atomic.Pointer[sandbox.Server]
			frozen, arrive, arrived := make(chan struct{}), make(chan struct{}), make(chan struct{})
			recorder := f.NewRecorderBehind(func(forward http.Handler) http.Handler {
				return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					if r.Method != http.MethodGet && DescribeWrite(r) == held {
						if server := victim.Swap(nil); server != nil {
							body, _ := io.ReadAll(r.Body)
							r.Body = io.NopCloser(bytes.NewReader(body))
							_ = server.Signal(syscall.SIGSTOP)
							close(frozen)
							<-arrive
							defer close(arrived)
						}
					}
					forward.ServeHTTP(w, r)
				})
			})
			release := sync.OnceFunc(func() { close(arrive) })
			defer release()
			first := f.StartReplica().RegisterCluster(recorder.Kubeconfig)
			defer func() { _ = first.Server.Signal(syscall.SIGCONT) }()
			first.Install(f.ChartOf(ConfigMap,
				`{apiVersion: v1, kind: ConfigMap, metadata: {name: hook, annotations: {helm.sh/hook: pre-upgrade}}}`,
				`{{ if mod .Release.Revision 2 }}{apiVersion: v1, kind: Secret, metadata: {name: odd}}{{ end }}`), Set("value=1"))
			victim.Store(first.Server)
			caller := InBackground(func() error { return ErrOf(first.TryUpgrade(Set("value=2"), RequestID("frozen"))) })
			<-frozen

			second := first.StartReplica()
			second.Upgrade(Set("value=2"), RequestID("frozen"))
			second.Upgrade(Set("value=3"))
			recorder.TakeWrites()
			before := second.Instances()
			release()
			<-arrived
			require.NoError(t, first.Server.Signal(syscall.SIGCONT))
			require.NoError(t, caller(), "its caller still gets the outcome")
			f.Eventually("the first has noticed", func() bool { return strings.Contains(first.Server.Log(), "operation suspended") })

			require.Empty(t, recorder.TakeWrites())
			require.Equal(t, "1 superseded, 2 superseded, 3 deployed", f.History())
			require.Equal(t, "3", f.ConfigMap("config")["value"])
			RequireProtosEqual(t, before, first.Instances())
			first.Upgrade()
		})
	}
}

func TestOperationOutlastsItsStoreWhileHealthSaysNotServing(t *testing.T) {
	f := NewFixture(t)
	mongod, address, err := Env.Sandbox.StartMongod(f.Ctx)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, mongod.Signal(syscall.SIGKILL)) })
	recorder := f.NewRecorder()
	f = f.StartReplica("--mongo-uri=mongodb://" + address).RegisterCluster(recorder.Kubeconfig)
	id := f.Install(f.ChartOf(LoadBalancer), Async).GetOperation().GetId()
	f.AwaitLoadBalancer()
	require.Equal(t, grpc_health_v1.HealthCheckResponse_SERVING, f.Health(""))

	require.NoError(t, mongod.Signal(syscall.SIGSTOP))
	f.Eventually("health says so", func() bool {
		return f.Health("kdumgr.v1.KDUService") == grpc_health_v1.HealthCheckResponse_NOT_SERVING
	})
	f.Eventually("the lease has run out", func() bool { return strings.Contains(f.Server.Log(), "operation suspended") })
	f.ReadyLoadBalancer()
	require.Equal(t, "1 pending-install", f.History(), "losing a lease neither fails nor undoes")

	require.NoError(t, mongod.Signal(syscall.SIGCONT))
	f.Eventually("health is back", func() bool { return f.Health("") == grpc_health_v1.HealthCheckResponse_SERVING })
	f.AwaitSuccess(id)
}

func TestPendingRevisionThatHelmLeftNeedsForceUnlock(t *testing.T) {
	t.Parallel()
	for _, verb := range []string{"install", "upgrade", "uninstall"} {
		t.Run(verb, func(t *testing.T) {
			f := NewFixture(t)
			archive, killed, want := f.ChartOf(ConfigMap), "upgrade", "1 superseded, 2 failed, 3 deployed"
			call := func(opts ...Option) error { return ErrOf(f.TryUpgrade(append(opts, Chart(archive))...)) }
			f.Create()
			switch verb {
			case "install":
				killed, want, call = "install", "1 failed, 2 deployed", func(opts ...Option) error {
					return ErrOf(f.TryInstall(archive, opts...))
				}
			case "uninstall":
				want, call = "", func(opts ...Option) error { return ErrOf(f.TryUninstall(opts...)) }
				fallthrough
			default:
				f.Install(archive)
			}
			helm := f.Helm3().Command(killed, f.WriteFile("chart.tgz", f.ChartOf(LoadBalancer)), "--wait")
			require.NoError(t, helm.Start())
			f.AwaitLoadBalancer()
			require.NoError(t, helm.Process.Kill())
			require.Error(t, helm.Wait())

			require.Regexp(t, `pending-`+killed+` for \d+s`,
				f.RequireError(call(), codes.FailedPrecondition, kdu.ReleasePending, "force_unlock").Message)
			require.NoError(t, call(ForceUnlock))
			require.Equal(t, want, f.History())
			require.Nil(t, f.Get("Service", "gate"))
		})
	}
}
