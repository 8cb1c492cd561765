package helmcli

import (
	"bytes"
	"debug/buildinfo"
	"os/exec"
	"runtime/debug"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
)

func TestVersionIsAHelm3Version(t *testing.T) {
	s := kdumgrShell(NewFixture(t))
	short := strings.TrimSpace(s.run(`helm version --client --short`))
	require.Regexp(t, `^v3\.\d\d\.\d+\+kdumgr\.[0-9A-Za-z.-]+$`, short)
	require.Equal(t, short, s.run(`helm version --template '{{.Version}}'`))
	require.Contains(t, s.run(`helm version`), `version.BuildInfo{Version:"`+short+`", `)
}

func TestProgramIsStaticAndHasNoServerCode(t *testing.T) {
	f := NewFixture(t)
	program, err := buildKdumgrHelm()
	require.NoError(t, err)
	info, err := buildinfo.ReadFile(program)
	require.NoError(t, err)
	require.Contains(t, info.Settings, debug.BuildSetting{Key: "CGO_ENABLED", Value: "0"})
	var own []string
	for name := range strings.FieldsSeq(f.MustRun(exec.CommandContext(f.Ctx, "go", "list", "-deps", RepoPath("cmd/kdumgr-helm")))) {
		// Any of Kubernetes' API types would add milliseconds to each start.
		require.NotRegexp(t, `^k8s.io/api/|mongo|bbolt|kustomize|helm/v3/pkg/(engine|chartutil)`, name)
		if name, isOwn := strings.CutPrefix(name, "github.com/kdumgr/kdumgr/internal/"); isOwn {
			own = append(own, name)
		}
	}
	require.ElementsMatch(t, []string{"client", "helmcli", "helmcli/repos", "connector/local", "connector/chart/pack", "kdu", "version"}, own)
}

func TestWhatIsNotSupportedIsAnError(t *testing.T) {
	s := kdumgrShell(NewFixture(t))
	for _, line := range []string{
		`helm lint ./nf`, `helm plugin install x`, `helm search hub x`, `helm install nf ./nf --enable-dns`, `helm status nf --show-resources`,
		`helm uninstall nf --cascade orphan`, `HELM_DRIVER=configmap helm list`,
	} {
		s.fails(line, "kdumgr-helm", "support")
	}
}

func TestServerComesFromTheEnvironmentOrASettingsFile(t *testing.T) {
	f := NewFixture(t)
	s := kdumgrShell(f).with("KDUMGR_SERVER=", "ADDRESS="+f.Server.Address)
	s.run(`mkdir bin && cp "$(command -v helm)" bin/helm3 && printf '\357\273\277server: %s\r\n' $ADDRESS > bin/kdumgr-helm.yaml`)
	require.Equal(t, "[]\n", s.run(`env -i KUBECONFIG=$KUBECONFIG bin/helm3 list -n $NS -o json`))
	require.Equal(t, "[]\n", s.run(`KDUMGR_CONFIG=bin/kdumgr-helm.yaml helm list -n $NS -o json`))
	s.fails(`echo KDUMGR_SERVER=$ADDRESS > wrong; KDUMGR_CONFIG=wrong helm list`, "settings file wrong", "server: host:50051")
	s.fails(`KDUMGR_CONFIG=absent helm list`, "settings file", "absent")
	s.fails(`KDUMGR_SERVER=127.0.0.1:1 bin/helm3 list`, "127.0.0.1:1 does not answer", "KDUMGR_SERVER")
}

func TestWarningsStayInTheOperation(t *testing.T) {
	f := NewFixture(t)
	s := kdumgrShell(f.OnServer(f.StartServer()))
	s.run(`echo 'deprecated: true' >> nf/Chart.yaml; ln -s ../post-renderer nf/link; helm install nf ./nf -n $NS --create-namespace`)
	operations, err := s.Server.ListOperations(f.Ctx, &kdumgrv1.ListOperationsRequest{})
	require.NoError(t, err)
	require.Contains(t, operations.GetOperations()[0].GetWarnings(), "the chart nf is deprecated")
}

func TestLargeChartIsUploaded(t *testing.T) {
	f := NewFixture(t)
	s := kdumgrShell(f).with("CHART=" + f.WriteFile("large.tgz", f.Pack(Files{
		"blob": RandomBytes(2 << 20), "templates/size.yaml": `size: {{ len (.Files.Get "blob") }}`,
	})))
	require.Contains(t, s.run(`helm template $CHART`), "size: 2097152")
}

// startWaitingInstall starts an install that waits until ReadyLoadBalancer is called.
func startWaitingInstall(s *shell, flags string) (cmd *exec.Cmd, stdout, stderr *bytes.Buffer) {
	s.Helper()
	cmd = s.with("CHART=" + s.WriteFile("gate.tgz", s.ChartOf(LoadBalancer))).command(`exec helm install nf $CHART -n $NS --create-namespace ` + flags)
	stdout, stderr = &bytes.Buffer{}, &bytes.Buffer{}
	cmd.Stdout, cmd.Stderr = stdout, stderr
	require.NoError(s, cmd.Start())
	s.Cleanup(func() { _ = cmd.Process.Kill() })
	s.AwaitLoadBalancer()
	return cmd, stdout, stderr
}

func TestInstallOutlastsAKilledServer(t *testing.T) {
	f := NewFixture(t).StartReplica()
	cmd, stdout, stderr := startWaitingInstall(kdumgrShell(f), "--atomic")
	f.KillServer()
	f.StartReplica("--listen=" + f.Server.Address)
	f.ReadyLoadBalancer()
	require.NoError(t, cmd.Wait(), stderr)
	require.Contains(t, stdout.String(), "STATUS: deployed\nREVISION: 1\n")
	require.Empty(t, stderr.String())
}

func TestInstallOutlastsItsKilledCaller(t *testing.T) {
	f := NewFixture(t)
	cmd, _, _ := startWaitingInstall(kdumgrShell(f), "--atomic")
	require.NoError(t, cmd.Process.Kill())
	require.Error(t, cmd.Wait())
	f.ReadyLoadBalancer()
	f.Eventually("the release is deployed", func() bool { return f.History() == "1 deployed" })
}

func TestSignalCancelsAnInstall(t *testing.T) {
	f := NewFixture(t)
	cmd, stdout, stderr := startWaitingInstall(kdumgrShell(f), "--atomic")
	require.NoError(t, cmd.Process.Signal(syscall.SIGTERM))
	require.Error(t, cmd.Wait())
	require.Equal(t, "Release nf has been cancelled.\n", stdout.String())
	require.Contains(t, stderr.String(), "has been uninstalled due to atomic being set: context canceled")
	require.Empty(t, f.History())
}

func TestErrorInValuesNamesItsFileOrFlag(t *testing.T) {
	s := kdumgrShell(NewFixture(t))
	s.run(`echo 'a: 1' > good.yaml; printf 'a:\n\tb: 1\n' > tabs.yaml`)
	s.fails(`helm install nf ./nf -n $NS -f good.yaml -f tabs.yaml`, "failed to parse tabs.yaml: line 2: ")
	s.fails(`helm template nf ./nf -f good.yaml --set-json b=1 --set a`, "failed parsing --set data: ")
	s.fails(`helm upgrade --install nf ./nf -n $NS --set a=1 --set-json 'b={'`, "failed parsing --set-json data: ")
	s.fails(`helm template ./nf --set city=$(printf 'Z\374rich')`, `the flag that sets "city" is not UTF-8 text`)
	s.fails(`helm template ./nf -f secrets://values.yaml`, "a secrets:// URL is not supported")
}

func TestSearchDoesNotTakeBadSettingsForABadRepository(t *testing.T) {
	f := NewFixture(t)
	web := f.NewWebServer(nil)
	web.Publish("amf", "1.0.0")
	s := kdumgrShell(f).with("REPO=" + web.URL)
	s.run(`helm repo add vendor $REPO && rm .cache/helm/repository/vendor-index.yaml`)
	s.fails(`KDUMGR_TLS=yes helm search repo`, "must be true or false")
}
