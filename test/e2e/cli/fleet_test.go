package cli

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/tools/clientcmd/api"

	. "github.com/kdumgr/kdumgr/test/harness"
)

// addSite registers the control plane under a cluster id, with a namespace of its own. It returns a fixture in that namespace.
func addSite(f *Fixture, id, labels string) *Fixture {
	f.Helper()
	site := f.InNamespace(f.Namespace + "-" + id)
	kubeconfig := f.Kubeconfig(func(config *api.Config) { config.Contexts[config.CurrentContext].Namespace = site.Namespace })
	f.CLI("cluster add", id, "-l tier=edge,"+labels, "--kubeconfig", f.WriteFile(id, []byte(kubeconfig)))
	return site
}

func TestExampleFleetRollsOutHaltsAndGoesBack(t *testing.T) {
	f := NewFixture(t)
	f = f.OnServer(f.StartServer()).WithoutCluster()
	examples := t.TempDir()
	require.NoError(t, os.CopyFS(examples, os.DirFS(RepoPath("examples"))))
	file := "-f " + filepath.Join(examples, "fleet", "fleet.yaml")
	addSite(f, "edge-1", "region=north,mnc=01,canary=true")
	addSite(f, "edge-2", "region=north,mnc=02")
	south := addSite(f, "edge-3", "region=south,mnc=03")

	require.Regexp(t, `(?s)^== .* install .*\nregions/south +yes .*\nsites: 3 to install\n$`, f.CLI("fleet plan", file))

	out, log := f.CLIExits(2, "fleet apply", file)
	require.Contains(t, log, "revision 1: wave canary: ")
	require.NotContains(t, log, "Error")
	require.Contains(t, out, "To approve the wave: kdumgr fleet approve nrf regions/north --revision 1\n")
	require.Regexp(t, `\ncanary +succeeded +- +1 current\n`, f.CLI("fleet status nrf"))
	require.Contains(t, f.CLIFails("fleet approve nrf regions/north --revision 2"), `--revision: fleet "nrf" is at revision 1, not 2`)
	out, _ = f.CLIExits(2, "fleet approve nrf regions/south --revision 1 --dry-run --detailed-exitcode")
	require.Regexp(t, `(?s)^== 1 site: install \(edge-3\).*\nsites: 1 to install\n$`, out)
	f.CLI("fleet pause nrf")
	require.Contains(t, f.CLI("fleet resume nrf --dry-run"), "sites: 2 to install, 1 unchanged\n")
	require.Regexp(t, `(?s)^fleet nrf: paused.*\nregions/south +\S+ +needed`, f.CLI("fleet status nrf"))
	f.CLI("fleet resume nrf --async")
	f.CLI("fleet approve nrf regions/south --revision 1 --async")
	require.Contains(t, f.CLI("fleet approve nrf regions/north --revision 1"), "fleet nrf: complete, revision 1, nrf-0.1.0\n")
	require.Equal(t, "heartbeat: 60\nplmn:\n  mnc: \"03\"\n", f.CLI("get values nrf -c edge-3"))
	require.Contains(t, f.CLI("fleet plan", file), "sites: 3 unchanged\nThe newest revision has this content")

	require.NoError(t, os.WriteFile(filepath.Join(examples, "fleet", "values.yaml"), []byte("heartbeat: 20\n"), 0o600))
	require.Regexp(t, `(?s)^== 2 sites: upgrade \(edge-1, edge-2\)\n.*checksum.*\nsites: 2 to upgrade, 1 unchanged\n$`, f.CLI("fleet plan", file))

	require.NoError(t, os.WriteFile(filepath.Join(examples, "fleet", "values.yaml"), []byte("replicaCount: -1\n"), 0o600))
	require.Regexp(t, `(?s)would fail \(edge-1, edge-2, edge-3\)\n.*spec.replicas.*\nsites: 3 failing\n$`, f.CLI("fleet plan", file))
	require.Equal(t, "PLAN_FAILED", failsWithJSON(f, "fleet plan --detailed-exitcode", file).Error.Reason)
	out, _ = f.CLIExits(3, "fleet apply --description bad", file)
	require.Regexp(t, `\nedge-1 +canary +failed +1 .*spec.replicas`, out)
	out, _ = f.CLIExits(3, "fleet status nrf --watch -o yaml")
	require.Regexp(t, `(?s)^---\nfleet:\n.*\nerror:\n  code: 10\n  reason: ROLLOUT_HALTED\n`, out)
	require.Contains(t, f.CLI("fleet rollback nrf"), "fleet nrf: complete, revision 3")
	require.Regexp(t, `\n1 .* complete .* regions/north by anonymous .*\n2 .* halted .* bad; .*\n3 .* complete .* Rollback to 1\n$`,
		f.CLI("fleet history nrf"))
	require.Regexp(t, `\nedge-3 +regions/south +current +3 +0.1.0 `, f.CLI("fleet status nrf --sites"))
	require.Regexp(t, `\nnrf +3 +complete +nrf-0.1.0 +3 current `, f.CLI("fleet list"))
	require.Regexp(t, `^TIME .*\n.* fleet.halted +- +fleet nrf .*\n$`, f.CLI("events --fleet nrf --type fleet.halted"))

	require.NotNil(t, south.Get("Service", "nrf-nrf"))
	require.Equal(t, "deleted the fleet nrf\n", f.CLI("fleet delete nrf --uninstall"))
	require.Nil(t, south.Get("Service", "nrf-nrf"))
	require.Contains(t, f.CLIFails("fleet status nrf"), "(FLEET_NOT_FOUND)")
}
