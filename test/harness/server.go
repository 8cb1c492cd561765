package harness

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/kdumgr/kdumgr/internal/store/mongodb"
	"github.com/kdumgr/kdumgr/test/sandbox"
)

// StartServer starts a server for this test alone. The test fails if the server logs a data race or an internal error.
func (f *Fixture) StartServer(args ...string) *sandbox.Server {
	f.Helper()
	return f.StartServerWith(nil, args...)
}

// StartServerWith is StartServer with more environment variables.
func (f *Fixture) StartServerWith(env []string, args ...string) *sandbox.Server {
	f.Helper()
	return f.startBinary(Env.Binary, env, args)
}

// StartServerOf is StartServer with another build of kdumgr.
func (f *Fixture) StartServerOf(binary string, args ...string) *sandbox.Server {
	f.Helper()
	return f.startBinary(binary, nil, args)
}

func (f *Fixture) startBinary(binary string, env, args []string) *sandbox.Server {
	f.Helper()
	server, err := startServer(f.Ctx, binary, env, args)
	require.NoError(f, err)
	f.Cleanup(func() { require.NoError(f, StopServer(server)) })
	return server
}

// ShortLease is the lease of the servers that StartReplica starts.
const ShortLease = 3 * time.Second

// StartReplica starts a server on a database that only this test's replicas share, and returns a fixture on that server.
func (f *Fixture) StartReplica(args ...string) *Fixture {
	f.Helper()
	return f.StartReplicaOf(Env.Binary, args...)
}

// StartReplicaOf is StartReplica with another build of kdumgr.
func (f *Fixture) StartReplicaOf(binary string, args ...string) *Fixture {
	f.Helper()
	shared := []string{"--mongo-uri=" + Env.MongoURI + f.Namespace, "--lease-ttl=" + ShortLease.String()}
	return f.OnServer(f.startBinary(binary, nil, append(shared, args...)))
}

// KillServer sends the fixture's server SIGKILL, and waits for it to exit.
func (f *Fixture) KillServer() {
	f.Helper()
	require.NoError(f, f.Server.Signal(syscall.SIGKILL))
	require.Error(f, f.Server.Wait())
}

// ServeFails runs a `kdumgr serve` that must exit with status 1, and returns its output.
func (f *Fixture) ServeFails(env []string, args ...string) string {
	f.Helper()
	ctx, cancel := context.WithTimeout(f.Ctx, WaitTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, Env.Binary, append([]string{"serve"}, args...)...)
	cmd.Env = append([]string{"HOME=" + f.TempDir(), noExitDelay}, env...)
	out, _ := cmd.CombinedOutput()
	require.Equal(f, 1, cmd.ProcessState.ExitCode(), string(out))
	return string(out)
}

// KeyFileFlag saves encryption keys in a file, and returns the --key-file flag that names the file.
func (f *Fixture) KeyFileFlag(keys ...string) string {
	return "--key-file=" + f.WriteFile("keys", []byte(strings.Join(keys, "\n")))
}

// MetricsFlag makes a server serve its metrics and probes on a free port.
const MetricsFlag = "--metrics-listen=127.0.0.1:0"

// Monitor returns the HTTP status and the body of a path on the server's metrics port.
func (f *Fixture) Monitor(path string) (int, string) {
	f.Helper()
	code, body, err := f.Server.Monitor(f.Ctx, path)
	require.NoError(f, err)
	return code, body
}

// Metric returns the value of a series, which is named with its labels as in a scrape.
func (f *Fixture) Metric(series string) int {
	f.Helper()
	value, err := f.Server.Metric(f.Ctx, series)
	require.NoError(f, err)
	return int(value)
}

// Health returns the gRPC health of one of the server's services, or with "" of the whole server.
func (f *Fixture) Health(service string) grpc_health_v1.HealthCheckResponse_ServingStatus {
	f.Helper()
	resp, err := grpc_health_v1.NewHealthClient(f.Server.Conn).Check(f.Ctx, &grpc_health_v1.HealthCheckRequest{Service: service})
	require.NoError(f, err)
	return resp.GetStatus()
}

// DumpDatabase returns the bytes of every document in a MongoDB database, GridFS included.
func (f *Fixture) DumpDatabase(database string) string {
	f.Helper()
	db, err := mongodb.Connect(f.Ctx, Env.MongoURI, database)
	require.NoError(f, err)
	defer func() { require.NoError(f, db.Client().Disconnect(f.Ctx)) }()
	names, err := db.ListCollectionNames(f.Ctx, bson.M{})
	require.NoError(f, err)
	var all strings.Builder
	for _, name := range names {
		cursor, err := db.Collection(name).Find(f.Ctx, bson.M{})
		require.NoError(f, err)
		for cursor.Next(f.Ctx) {
			all.Write(cursor.Current)
		}
		require.NoError(f, cursor.Err())
	}
	return all.String()
}

// StartWithFileStore starts a server whose file store is a new directory.
// It returns a fixture on that server, and the path of the cluster's kubeconfig in the directory.
func (f *Fixture) StartWithFileStore() (*Fixture, string) {
	f.Helper()
	dir := f.TempDir()
	return f.OnServer(f.StartServer("--files=" + dir)), filepath.Join(dir, f.ClusterID, ".kube", "config")
}

// WriteAsOSM overwrites a kubeconfig in place, as OSM does.
func (f *Fixture) WriteAsOSM(path, kubeconfig string) {
	f.Helper()
	require.NoError(f, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(f, os.WriteFile(path, []byte(kubeconfig), 0o600))
}
