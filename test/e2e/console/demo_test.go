package console

import (
	"bufio"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	. "github.com/kdumgr/kdumgr/test/harness"
)

func TestSlowDemoKeepsTheConsoleOpenUntilInterrupted(t *testing.T) {
	f := NewFixture(t)
	demo := exec.Command("make", "demo", "DEMO_CONSOLE=1")
	// Ctrl-C goes to a whole process group.
	demo.Dir, demo.SysProcAttr = RepoRoot, &syscall.SysProcAttr{Setpgid: true}
	out, err := demo.StdoutPipe()
	require.NoError(t, err)
	demo.Stderr = demo.Stdout
	require.NoError(t, demo.Start())
	defer func() {
		require.NoError(t, syscall.Kill(-demo.Process.Pid, syscall.SIGINT))
		_, _ = io.Copy(io.Discard, out)
		_ = demo.Wait()
	}()

	// The demo may first have to compile.
	require.NoError(t, out.(*os.File).SetReadDeadline(time.Now().Add(20*time.Minute)))
	var address, printed string
	for lines, found := bufio.NewScanner(out), false; !found; {
		require.True(t, lines.Scan(), printed)
		printed += lines.Text() + "\n"
		address, found = strings.CutPrefix(lines.Text(), "The console is at ")
	}
	b := f.NewBrowser()
	b.AllowOrigin(address)
	b.Open(address + "/")
	b.AwaitText("main", "core")
	b.AwaitText("main", "regions/south")
	b.Screenshot("demo")
	b.Open("about:blank")
}
