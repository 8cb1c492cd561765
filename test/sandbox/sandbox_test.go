package sandbox

import (
	"bufio"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// processesUsing returns the command lines that mention a path.
func processesUsing(t require.TestingT, path string) (lines []string) {
	out, err := exec.Command("ps", "-A", "-ww", "-o", "args=").Output()
	require.NoError(t, err)
	for line := range strings.Lines(string(out)) {
		if strings.Contains(line, path) {
			lines = append(lines, line)
		}
	}
	return lines
}

func buildCommand(t *testing.T) string {
	t.Helper()
	binary := filepath.Join(t.TempDir(), "sandbox")
	_, err := output(exec.CommandContext(t.Context(), "go", "build", "-o", binary, "../../hack/sandbox"))
	require.NoError(t, err)
	return binary
}

func TestNothingOutlivesTheSandboxsOwner(t *testing.T) {
	_, err := etcd.Path(t.Context())
	Require(t, err)
	binary := buildCommand(t)
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGKILL} {
		t.Run(signal.String(), func(t *testing.T) {
			temp := t.TempDir()
			up := exec.CommandContext(t.Context(), binary, "up")
			up.Env, up.Stderr = append(os.Environ(), "TMPDIR="+temp), os.Stderr
			// A terminal sends Ctrl-C to the whole foreground group.
			up.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
			stdout, err := up.StdoutPipe()
			require.NoError(t, err)
			require.NoError(t, up.Start())
			line, err := bufio.NewReader(stdout).ReadString('\n')
			require.NoError(t, err)
			require.Contains(t, line, "kubeconfig: "+temp)
			running := strings.Join(processesUsing(t, temp), "")
			for _, program := range []string{"etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kwok", "mongod"} {
				require.Contains(t, running, "/bin/"+program+" ")
			}

			require.NoError(t, syscall.Kill(-up.Process.Pid, signal))
			require.Equal(t, signal == syscall.SIGINT, up.Wait() == nil)
			require.Eventually(t, func() bool { return len(processesUsing(t, temp)) == 0 }, time.Minute, 100*time.Millisecond)
			left, err := os.ReadDir(temp)
			require.NoError(t, err)
			require.Empty(t, left)
		})
	}
}

func TestMachineWithoutCondaOrDockerIsToldWhatToInstall(t *testing.T) {
	box := ForTest(t)
	t.Setenv("PATH", t.TempDir())
	t.Setenv("KDUMGR_TOOLS", t.TempDir())
	_, mongoErr := box.StartMongo(t.Context())
	_, clusterErr := box.StartCluster(t.Context())
	_, k3sErr := box.StartK3s(t.Context())
	for _, err := range []error{mongoErr, clusterErr, k3sErr} {
		require.ErrorContains(t, err, "micromamba, mamba or conda")
		require.ErrorContains(t, err, "Docker")
	}
}
