package cli

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/kdumgr/kdumgr/test/harness"
	"github.com/kdumgr/kdumgr/test/sandbox"
)

func TestTutorialShowsTheRealOutput(t *testing.T) { checkTranscript(NewFixture(t), "docs/tutorial.md") }

func TestREADMEShowsTheRealOutput(t *testing.T) { checkTranscript(NewFixture(t), "README.md") }

// step is a command of a page's console blocks, and the output that the page shows for it.
type step struct{ command, output string }

// readTranscript returns the steps of all the console blocks of a page. A command's line starts with "$ ".
func readTranscript(f *Fixture, page string) []step {
	f.Helper()
	text, err := os.ReadFile(RepoPath(page))
	require.NoError(f, err)
	var steps []step
	for block := range strings.SplitSeq(string(text), "```") {
		body, isConsole := strings.CutPrefix(block, "console\n")
		if !isConsole {
			continue
		}
		require.True(f, strings.HasPrefix(body, "$ "), "a console block of %s must start with a command:\n%s", page, body)
		for line := range strings.Lines(body) {
			if command, isCommand := strings.CutPrefix(line, "$ "); isCommand {
				steps = append(steps, step{command: strings.TrimSpace(command)})
			} else {
				steps[len(steps)-1].output += line
			}
		}
	}
	require.NotEmpty(f, steps, "%s has no console block", page)
	return steps
}

// progressLine matches what a terminal shows only while a command runs. The pages leave those lines out.
var progressLine = regexp.MustCompile(`(?m)^\d\d:\d\d:\d\d .*\n`)

// varyingText matches what differs from run to run: dates with times, IP addresses, the generated endings of pods' names, and
// the age of a check with its column's padding.
var varyingText = regexp.MustCompile(`\d{4}-\d\d-\d\d \d\d:\d\d:\d\d|\b\d+\.\d+\.\d+\.\d+\b|-[b-z2-9]{6,10}-[b-z2-9]{5}\b|\b\d+s {2,}`)

func withoutVaryingText(output string) string {
	return varyingText.ReplaceAllString(strings.TrimSpace(output), "…")
}

// checkTranscript runs a page's commands in one shell, against a new server, and compares their output with the page's.
// A command must fail if, and only if, the page shows an error for it.
func checkTranscript(f *Fixture, page string) {
	f.Helper()
	const endOfStep = "\x1e"
	steps := readTranscript(f, page)
	var script strings.Builder
	for _, step := range steps {
		fmt.Fprintf(&script, "%s\nprintf '%s%%s%[2]s' $?\n", step.command, endOfStep)
	}
	programs := f.TempDir()
	require.NoError(f, os.Symlink(Env.Binary, filepath.Join(programs, "kdumgr")))
	require.NoError(f, os.Symlink(f.Tool(sandbox.Kubectl).Path, filepath.Join(programs, "kubectl")))
	shell := exec.CommandContext(f.Ctx, "sh", "-c", script.String())
	shell.Dir = RepoRoot
	shell.Env = []string{
		"PATH=" + programs, "HOME=" + f.TempDir(), "GORACE=atexit_sleep_ms=0",
		"KUBECONFIG=" + Env.Cluster.KubeconfigFile, "KDUMGR_SERVER=" + f.StartServer().Address,
	}
	// The parts are each step's output and then its exit status.
	parts := strings.Split(f.MustRun(shell), endOfStep)
	require.Len(f, parts, 2*len(steps)+1)

	for i, step := range steps {
		output, exitStatus := progressLine.ReplaceAllString(parts[2*i], ""), parts[2*i+1]
		if withoutVaryingText(output) != withoutVaryingText(step.output) {
			f.Errorf("%s shows other output for this command. Paste the real output:\n$ %s\n%s", page, step.command, output)
		}
		assert.Equal(f, strings.Contains(step.output, "Error: "), exitStatus != "0", "`%s` exits with %s", step.command, exitStatus)
	}
}
