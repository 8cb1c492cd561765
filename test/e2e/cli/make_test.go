package cli

import (
	"debug/elf"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	. "github.com/kdumgr/kdumgr/test/harness"
)

func TestInstalledBinaryIsStaticAndStandsAlone(t *testing.T) {
	f := NewFixture(t)
	dir := t.TempDir()
	install := exec.CommandContext(f.Ctx, "make", "install")
	install.Dir, install.Env = RepoRoot, append(os.Environ(), "GOBIN="+dir)
	out, err := install.CombinedOutput()
	require.NoError(t, err, string(out))
	binary := filepath.Join(dir, "kdumgr")
	if runtime.GOOS == "linux" {
		for _, program := range []string{binary, binary + "-helm"} {
			file, err := elf.Open(program)
			require.NoError(t, err)
			require.Nil(t, file.Section(".interp"))
			require.NoError(t, file.Close())
		}
	}
	server, err := Env.Sandbox.StartKdumgr(f.Ctx, binary)
	require.NoError(t, err)
	f.OnServer(server).RegisterCluster(string(Env.Cluster.Kubeconfig)).Install(f.ExampleChart())
	require.NoError(t, StopServer(server))
}

func TestDemoIgnoresKUBECONFIG(t *testing.T) {
	f := NewFixture(t)
	ambient := f.NewRecorder()
	for _, own := range []string{"", f.WriteFile("my cluster's config", Env.Cluster.Kubeconfig)} {
		demo := exec.CommandContext(f.Ctx, "make", "demo", "DEMO_KUBECONFIG="+own)
		demo.Dir, demo.Env = RepoRoot,
			append(os.Environ(), "KUBECONFIG="+f.WriteFile("ambient", []byte(ambient.Kubeconfig)), "KDUMGR_MONGO_URI=ignored")
		out, err := demo.CombinedOutput()
		require.NoError(t, err, string(out))
		require.Regexp(t, `(?s)> InitCluster.*v1\.34.*> Install.*revision 1.*> Status.*ready: true.*> Upgrade.*revision 2.*> `+
			`kdumgr list.* degraded .*> Heal.*> kdumgr events.*instance.degraded.*instance.healthy.*> Uninstall.*complete.*> `+
			`kdumgr fleet apply.*awaiting-approval.*fleet nrf: complete.*3 current.*deleted the fleet`, string(out))
		require.Equal(t, own != "", f.Get("Namespace", "kdumgr-demo") != nil)
	}
	require.Zero(t, ambient.Count())
}
