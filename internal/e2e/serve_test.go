package e2e

import (
	"bytes"
	"context"
	"debug/elf"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/kdumgr/kdumgr/internal/mongodb"
	"github.com/kdumgr/kdumgr/internal/sandbox"
)

// refusesToStart returns what a `kdumgr serve` printed before it failed.
func (s *site) refusesToStart(env []string, args ...string) string {
	s.Helper()
	ctx, cancel := context.WithTimeout(s.ctx, patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, lab.binary, append([]string{"serve"}, args...)...)
	cmd.Env = append([]string{"HOME=" + s.TempDir()}, env...)
	out, _ := cmd.CombinedOutput()
	require.Equal(s, 1, cmd.ProcessState.ExitCode(), string(out))
	return string(out)
}

func TestServeRefusesBadSettings(t *testing.T) {
	s := newSite(t)
	const free = "--listen=127.0.0.1:0"
	for _, address := range []string{":0", "0.0.0.0:0", "[::]:0"} {
		require.Contains(t, s.refusesToStart(nil, "--listen="+address), "not a loopback address")
	}
	require.Contains(t, s.refusesToStart([]string{"KDUMGR_LISTEN=0.0.0.0:0"}), "not a loopback address")
	require.Contains(t, s.refusesToStart([]string{"KDUMGR_LISTEN=0.0.0.0:0", "KDUMGR_MONGO_URI=postgres://db"}, free), "--mongo-uri")
	require.Contains(t, s.refusesToStart(nil, free, "--files=s3://bucket"), "--files")
	require.Contains(t, s.refusesToStart([]string{"KDUMGR_LEASE_TTL=15"}, free), "KDUMGR_LEASE_TTL")
	require.Contains(t, s.refusesToStart(nil, free, "--workers=0"), "--workers")

	silent := s.listen(func(net.Conn) {})
	out := s.refusesToStart(nil, free, "--mongo-uri=mongodb://user:hunter2@"+silent+"/db?serverSelectionTimeoutMS=200")
	require.Contains(t, out, silent)
	require.NotContains(t, out, "hunter2")

	dir := t.TempDir()
	s.startServer("--data-dir=" + dir)
	require.Contains(t, s.refusesToStart(nil, free, "--data-dir="+dir), "in use by another kdumgr")
}

func (s *site) health(service string) grpc_health_v1.HealthCheckResponse_ServingStatus {
	s.Helper()
	resp, err := grpc_health_v1.NewHealthClient(s.server.Conn).Check(s.ctx, &grpc_health_v1.HealthCheckRequest{Service: service})
	require.NoError(s, err)
	return resp.GetStatus()
}

func TestFilesGoToGridFS(t *testing.T) {
	s := newSite(t)
	for database, flag := range map[string]string{"beside-records": "--mongo-uri=" + lab.mongo + "beside-records", "files": "--files=" + lab.mongo} {
		id := s.on(s.startServer(flag)).register(string(lab.cluster.Kubeconfig)).cluster
		db, err := mongodb.Connect(s.ctx, lab.mongo, database)
		require.NoError(t, err)
		require.NoError(t, db.Collection("fs.files").FindOne(s.ctx, bson.M{"filename": id + "/.kube/config"}).Err())
		require.NoError(t, db.Client().Disconnect(s.ctx))
	}
}

func TestMessagesMayPassGRPCsDefaultLimit(t *testing.T) {
	s := newSite(t)
	// Helm ignores what is in charts/ under such a name, so it does not count towards the release.
	bulk := files{}
	for _, name := range []string{"a", "b", "c"} {
		bulk["charts/_unused/"+name] = noise(4 << 20)
	}
	archive := s.pack(bulk)
	require.Greater(t, len(archive), 12<<20)
	s.install(archive)
	s.upgrade()
}

// TestREADMECallsWork runs the README's own commands, which also takes reflection.
func TestREADMECallsWork(t *testing.T) {
	s := newSite(t)
	readme, err := os.ReadFile("../../README.md")
	require.NoError(t, err)
	var script string
	for block := range strings.SplitSeq(string(readme), "```") {
		if strings.HasPrefix(block, "sh\n") && strings.Contains(block, "InitCluster") {
			script = strings.TrimPrefix(block, "sh\n")
		}
	}
	path := os.Getenv("PATH")
	for _, tool := range []sandbox.Tool{sandbox.Grpcurl, sandbox.Kubectl, sandbox.Jq} {
		program, err := tool.Path(s.ctx)
		require.NoError(t, err)
		path = filepath.Dir(program) + ":" + path
	}

	cmd := exec.CommandContext(s.ctx, "sh", "-e", "-c", strings.ReplaceAll(script, "127.0.0.1:50051", s.startServer().Address))
	cmd.Dir = "../.."
	cmd.Env = []string{"PATH=" + path, "KUBECONFIG=" + lab.cluster.KubeconfigFile, "HOME=" + t.TempDir()}
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, string(out))
	require.Equal(t, 4, bytes.Count(out, []byte("OPERATION_STATE_SUCCEEDED")), string(out))
	require.Contains(t, string(out), `"ready": true`)
}

func TestInstalledBinaryIsStaticAndStandsAlone(t *testing.T) {
	s := newSite(t)
	dir := t.TempDir()
	install := exec.CommandContext(s.ctx, "make", "install")
	install.Dir, install.Env = "../..", append(os.Environ(), "GOBIN="+dir)
	out, err := install.CombinedOutput()
	require.NoError(t, err, string(out))
	binary := filepath.Join(dir, "kdumgr")
	if runtime.GOOS == "linux" {
		file, err := elf.Open(binary)
		require.NoError(t, err)
		defer func() { require.NoError(t, file.Close()) }()
		require.Nil(t, file.Section(".interp"))
	}
	server, err := lab.box.StartKdumgr(s.ctx, binary)
	require.NoError(t, err)
	s.on(server).register(string(lab.cluster.Kubeconfig)).install(s.exampleChart())
	require.NoError(t, stop(server))
}

func TestDemoIgnoresKUBECONFIG(t *testing.T) {
	s := newSite(t)
	ambient := s.newRecorder()
	for _, own := range []string{"", s.file("my cluster's config", lab.cluster.Kubeconfig)} {
		demo := exec.CommandContext(s.ctx, "make", "demo", "DEMO_KUBECONFIG="+own)
		demo.Dir, demo.Env = "../..", append(os.Environ(), "KUBECONFIG="+s.file("ambient", []byte(ambient.kubeconfig)), "KDUMGR_MONGO_URI=ignored")
		out, err := demo.CombinedOutput()
		require.NoError(t, err, string(out))
		require.Regexp(t, `(?s)> InitCluster.*v1\.34.*> Install.*revision 1.*> Status.*ready: true.*> Upgrade.*revision 2.*> Uninstall.*complete`, string(out))
		require.Equal(t, own != "", s.get("Namespace", "kdumgr-demo") != nil)
	}
	require.Zero(t, ambient.count())
}
