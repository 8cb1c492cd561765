package cli

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	. "github.com/kdumgr/kdumgr/test/harness"
	"github.com/kdumgr/kdumgr/test/sandbox"
)

// TestManualsCallsWorkWithGrpcurl runs the manual's own commands. grpcurl needs gRPC reflection, so this tests that too.
func TestManualsCallsWorkWithGrpcurl(t *testing.T) {
	f := NewFixture(t)
	page, err := os.ReadFile(RepoPath("docs/api.md"))
	require.NoError(t, err)
	var script string
	for block := range strings.SplitSeq(string(page), "```") {
		if strings.HasPrefix(block, "sh\n") && strings.Contains(block, "grpcurl") {
			script = strings.TrimPrefix(block, "sh\n")
		}
	}
	path := os.Getenv("PATH")
	for _, tool := range []sandbox.Tool{sandbox.Grpcurl, sandbox.Kubectl, sandbox.Jq} {
		program, err := tool.Path(f.Ctx)
		require.NoError(t, err)
		path = filepath.Dir(program) + ":" + path
	}

	cmd := exec.CommandContext(f.Ctx, "sh", "-e", "-c", strings.ReplaceAll(script, "127.0.0.1:50051", f.StartServer().Address))
	cmd.Dir = RepoRoot
	cmd.Env = []string{"PATH=" + path, "KUBECONFIG=" + Env.Cluster.KubeconfigFile, "HOME=" + t.TempDir()}
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, string(out))
	require.Equal(t, 4, bytes.Count(out, []byte("OPERATION_STATE_SUCCEEDED")), string(out))
	require.Contains(t, string(out), `"ready": true`)
}
