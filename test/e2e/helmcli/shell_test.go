package helmcli

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/stretchr/testify/require"

	. "github.com/kdumgr/kdumgr/test/harness"
	"github.com/kdumgr/kdumgr/test/sandbox"
)

var buildKdumgrHelm = sync.OnceValues(func() (string, error) { return Env.Sandbox.BuildKdumgrHelm(context.Background()) })

// shell runs command lines in a directory of its own, in which `helm` is one of the two programs. The directory is also
// $HOME, and starts as a copy of testdata. $NS is the fixture's namespace.
type shell struct {
	*Fixture
	home string
	env  []string
}

func newShell(f *Fixture, program string) *shell {
	f.Helper()
	s := &shell{Fixture: f, home: f.TempDir()}
	require.NoError(f, os.CopyFS(s.home, os.DirFS("testdata")))
	bin := f.TempDir()
	require.NoError(f, os.Symlink(program, filepath.Join(bin, "helm")))
	require.NoError(f, os.Symlink(f.Tool(sandbox.Helm3).Path, filepath.Join(bin, "real-helm")))
	require.NoError(f, os.Symlink(f.Tool(sandbox.Kubectl).Path, filepath.Join(bin, "kubectl")))
	s.env = []string{
		"HOME=" + s.home, "PATH=" + bin + ":/usr/bin:/bin", "NS=" + f.Namespace,
		"KUBECONFIG=" + Env.Cluster.KubeconfigFile, "KDUMGR_SERVER=" + f.Server.Address,
	}
	return s
}

// kdumgrShell returns a shell in which `helm` is kdumgr-helm.
func kdumgrShell(f *Fixture) *shell {
	f.Helper()
	program, err := buildKdumgrHelm()
	require.NoError(f, err)
	return newShell(f, program)
}

// with returns a shell that has more variables, each as NAME=value.
func (s *shell) with(variables ...string) *shell {
	return &shell{Fixture: s.Fixture, home: s.home, env: slices.Concat(s.env, variables)}
}

func (s *shell) command(line string) *exec.Cmd {
	cmd := exec.CommandContext(s.Ctx, "/bin/sh", "-c", line)
	cmd.Dir, cmd.Env = s.home, s.env
	return cmd
}

// outcome is what a command line has printed, and its exit code.
type outcome struct {
	stdout, stderr string
	exitCode       int
}

func (s *shell) try(line string) outcome {
	cmd := s.command(line)
	var stdout, stderr strings.Builder
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	_ = cmd.Run()
	return outcome{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// run requires that a command line succeeds with nothing on its standard error, and returns its output.
func (s *shell) run(line string) string {
	s.Helper()
	got := s.try(line)
	require.Equal(s, outcome{stdout: got.stdout}, got, line)
	return got.stdout
}

// fails requires that a command line exits with 1, and that its error has all the parts.
func (s *shell) fails(line string, parts ...string) {
	s.Helper()
	got := s.try(line)
	require.Equal(s, 1, got.exitCode, "%s\n%+v", line, got)
	for _, part := range parts {
		require.Contains(s, got.stderr, part, line)
	}
}
