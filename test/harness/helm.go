package harness

import (
	"bytes"
	"fmt"
	"os/exec"
	"slices"
	"strings"

	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	"github.com/kdumgr/kdumgr/test/sandbox"
)

// Helm runs one of the Helm CLIs on a fixture's release.
type Helm struct {
	*Fixture
	tool           sandbox.Tool
	KubeconfigFile string
}

// Helms has both Helm CLIs, by name.
var Helms = map[string]sandbox.Tool{"helm3": sandbox.Helm3, "helm4": sandbox.Helm4}

// HelmOfEngine has both Helm CLIs, by the engine that stands for each.
var HelmOfEngine = map[kdu.HelmVersion]sandbox.Tool{kdu.Helm3: sandbox.Helm3, kdu.Helm4: sandbox.Helm4}

// Engine sets options.helm_version.
func Engine(helm kdu.HelmVersion) Option {
	return func(r *kdumgrv1.UpgradeRequest) { r.Options.HelmVersion = int32(helm) }
}

// Helm returns one of the Helm CLIs for the fixture's release.
func (f *Fixture) Helm(tool sandbox.Tool) Helm { return Helm{f, tool, Env.Cluster.KubeconfigFile} }

// Helm3 returns the Helm 3 CLI for the fixture's release.
func (f *Fixture) Helm3() Helm { return f.Helm(sandbox.Helm3) }

// Command returns `helm VERB NAME ARGS`. The verb may be two words.
func (h Helm) Command(verb string, args ...string) *exec.Cmd {
	h.Helper()
	path, err := h.tool.Path(h.Ctx)
	require.NoError(h, err)
	cmd := exec.CommandContext(h.Ctx, path, slices.Concat(strings.Fields(verb), []string{h.Release}, args,
		[]string{"--namespace", h.Namespace, "--kubeconfig", h.KubeconfigFile})...)
	cmd.Env = []string{"HOME=" + h.TempDir()}
	return cmd
}

// Try runs Command, and returns its standard output. An error includes the standard error.
func (h Helm) Try(verb string, args ...string) (string, error) {
	h.Helper()
	cmd := h.Command(verb, args...)
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("helm %s: %w: %s", verb, err, &stderr)
	}
	return string(out), nil
}

// Run is Try for a command that must succeed.
func (h Helm) Run(verb string, args ...string) string {
	h.Helper()
	out, err := h.Try(verb, args...)
	require.NoError(h, err)
	return out
}

// Install runs `helm install --create-namespace` with the archive.
func (h Helm) Install(archive []byte, args ...string) {
	h.Helper()
	h.Run("install", append([]string{h.WriteFile("chart.tgz", archive), "--create-namespace"}, args...)...)
}

// Upgrade runs `helm upgrade` with the archive.
func (h Helm) Upgrade(archive []byte, args ...string) {
	h.Helper()
	h.Run("upgrade", append([]string{h.WriteFile("chart.tgz", archive)}, args...)...)
}

// HelmOffline runs a command of Helm 3 that needs no cluster, and returns its output.
func (f *Fixture) HelmOffline(args ...string) string {
	f.Helper()
	path, err := sandbox.Helm3.Path(f.Ctx)
	require.NoError(f, err)
	cmd := exec.CommandContext(f.Ctx, path, args...)
	cmd.Env = []string{"HOME=" + f.TempDir()}
	out, err := cmd.CombinedOutput()
	require.NoError(f, err, string(out))
	return string(out)
}
