package e2e

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/sandbox"
)

// helm runs one of the Helm CLIs on a site's release.
type helm struct {
	*site
	tool           sandbox.Tool
	kubeconfigFile string
}

var helms = map[string]sandbox.Tool{"helm3": sandbox.Helm3, "helm4": sandbox.Helm4}

func (s *site) helm(tool sandbox.Tool) helm { return helm{s, tool, lab.cluster.KubeconfigFile} }
func (s *site) helm3() helm                 { return s.helm(sandbox.Helm3) }

// file saves content for a program to read.
func (s *site) file(name string, content []byte) string {
	s.Helper()
	path := filepath.Join(s.TempDir(), name)
	require.NoError(s, os.WriteFile(path, content, 0o600))
	return path
}

// command returns `helm VERB NAME ARGS`; verb may be two words.
func (h helm) command(verb string, args ...string) *exec.Cmd {
	h.Helper()
	path, err := h.tool.Path(h.ctx)
	require.NoError(h, err)
	cmd := exec.CommandContext(h.ctx, path, slices.Concat(strings.Fields(verb), []string{h.name}, args,
		[]string{"--namespace", h.namespace, "--kubeconfig", h.kubeconfigFile})...)
	cmd.Env = []string{"HOME=" + h.TempDir()}
	return cmd
}

func (h helm) try(verb string, args ...string) (string, error) {
	h.Helper()
	cmd := h.command(verb, args...)
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("helm %s: %w: %s", verb, err, &stderr)
	}
	return string(out), nil
}

func (h helm) run(verb string, args ...string) string {
	h.Helper()
	out, err := h.try(verb, args...)
	require.NoError(h, err)
	return out
}

func (h helm) install(archive []byte, args ...string) {
	h.Helper()
	h.run("install", append([]string{h.file("chart.tgz", archive), "--create-namespace"}, args...)...)
}

func (h helm) upgrade(archive []byte, args ...string) {
	h.Helper()
	h.run("upgrade", append([]string{h.file("chart.tgz", archive)}, args...)...)
}
