package harness

import (
	"bytes"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/test/sandbox"
)

// WriteFile saves content in a new temporary directory, and returns the file's path.
func (f *Fixture) WriteFile(name string, content []byte) string {
	f.Helper()
	path := filepath.Join(f.TempDir(), name)
	require.NoError(f, os.WriteFile(path, content, 0o600))
	return path
}

// WriteDir saves the files in a new temporary directory, and returns the directory's path.
func (f *Fixture) WriteDir(content Files) string {
	f.Helper()
	dir := f.TempDir()
	for name, text := range content {
		require.NoError(f, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		require.NoError(f, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	return dir
}

// ReadAll returns the bytes of a file, or of every file below a directory. Those of a bbolt file include its free pages.
func (f *Fixture) ReadAll(dir string) string {
	f.Helper()
	var all strings.Builder
	require.NoError(f, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := os.ReadFile(path)
		all.Write(content)
		return err
	}))
	return all.String()
}

// Tool returns a command that runs one of the sandbox's pinned programs.
func (f *Fixture) Tool(tool sandbox.Tool, args ...string) *exec.Cmd {
	f.Helper()
	path, err := tool.Path(f.Ctx)
	require.NoError(f, err)
	return exec.CommandContext(f.Ctx, path, args...)
}

// MustRun runs a command that must succeed, and returns its standard output and standard error.
func (f *Fixture) MustRun(cmd *exec.Cmd) string {
	f.Helper()
	out, err := cmd.CombinedOutput()
	require.NoError(f, err, string(out))
	return string(out)
}

// CLICommand returns a kdumgr command for the fixture's server and cluster. Each argument is split at spaces.
// The command runs in the repository's root.
func (f *Fixture) CLICommand(args ...string) *exec.Cmd {
	cmd := exec.CommandContext(f.Ctx, Env.Binary, strings.Fields(strings.Join(args, " "))...)
	cmd.Dir, cmd.Env = RepoRoot, []string{"KDUMGR_SERVER=" + f.Server.Address, "KDUMGR_CLUSTER=" + f.ClusterID, noExitDelay}
	return cmd
}

// CLIExits runs a kdumgr command that must exit with the code, and returns its standard output and standard error.
func (f *Fixture) CLIExits(code int, args ...string) (out, log string) {
	f.Helper()
	cmd := f.CLICommand(args...)
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	stdout, _ := cmd.Output()
	require.Equal(f, code, cmd.ProcessState.ExitCode(), "%s%s", stdout, &stderr)
	require.NotContains(f, string(stdout)+stderr.String(), "\x1b")
	return string(stdout), stderr.String()
}

// CLI runs a kdumgr command that must succeed, and returns its standard output.
func (f *Fixture) CLI(args ...string) string {
	f.Helper()
	out, _ := f.CLIExits(0, args...)
	return out
}

// CLIFails runs a kdumgr command that must exit with status 1, and returns its standard error.
func (f *Fixture) CLIFails(args ...string) string {
	f.Helper()
	_, log := f.CLIExits(1, args...)
	return log
}
