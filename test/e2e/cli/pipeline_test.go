package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/auth"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
	"github.com/kdumgr/kdumgr/test/sandbox"
)

// namedBlock matches a code block whose first line is a comment with a file's name.
var namedBlock = regexp.MustCompile("(?s)```\\w+\n# (\\S+)\n(.*?)```")

func TestManualsPipelinePlansAppliesAndFindsDrift(t *testing.T) {
	f := NewFixture(t)
	page, err := os.ReadFile(RepoPath("docs/pipelines.md"))
	require.NoError(t, err)
	ownNames := strings.NewReplacer("-n core", "-n "+f.Namespace,
		"<hash of the plan token>", auth.HashToken("plan"), "<hash of the apply token>", auth.HashToken("apply"))
	files := Files{}
	for _, block := range namedBlock.FindAllStringSubmatch(string(page), -1) {
		files[block[1]] = ownNames.Replace(block[2])
	}
	files["policy.yaml"] += `  - {name: root, token_sha256: "` + auth.HashToken("root") + `", grants: [{role: admin, clusters: ["*"]}]}`
	checkout := f.WriteDir(files)
	require.NoError(t, os.CopyFS(filepath.Join(checkout, "nrf"), os.DirFS(RepoPath("examples/nrf"))))
	f = f.OnServer(f.StartServer("--auth-file=" + filepath.Join(checkout, "policy.yaml"))).WithToken("root")
	f.InitCluster(&kdumgrv1.InitClusterRequest{ClusterId: "edge1", Kubeconfig: string(Env.Cluster.Kubeconfig)})
	programs := t.TempDir()
	require.NoError(t, os.Symlink(Env.Binary, filepath.Join(programs, "kdumgr")))
	require.NoError(t, os.Symlink(f.Tool(sandbox.Jq).Path, filepath.Join(programs, "jq")))

	run := func(exitStatus int, script, token, runID string) string {
		t.Helper()
		require.Contains(t, files[".github/workflows/nrf.yaml"], "sh -e "+script)
		shell := exec.CommandContext(f.Ctx, "sh", "-e", script)
		shell.Dir = checkout
		shell.Env = []string{
			"PATH=" + programs + ":" + os.Getenv("PATH"), "GORACE=atexit_sleep_ms=0",
			"KDUMGR_SERVER=" + f.Server.Address, "KDUMGR_TOKEN=" + token, "COMMIT=4f2a", "RUN_ID=" + runID,
		}
		out, _ := shell.CombinedOutput()
		require.Equal(t, exitStatus, shell.ProcessState.ExitCode(), "%s", out)
		return string(out)
	}
	commit := func(values string) {
		require.NoError(t, os.WriteFile(filepath.Join(checkout, "values.yaml"), []byte(values), 0o600))
	}

	commit("heartbeat: 20")
	require.Regexp(t, `(?s)create Deployment .*Merging makes these changes`, run(0, "ci/plan.sh", "plan", ""))
	require.Contains(t, run(1, "ci/apply.sh", "plan", "1"), "\nFORBIDDEN: ")
	run(0, "ci/apply.sh", "apply", "1")
	run(0, "ci/apply.sh", "apply", "1")
	require.Equal(t, "1 deployed", f.Named("nrf").History())
	require.Contains(t, run(0, "ci/plan.sh", "plan", ""), "Merging changes nothing")
	run(0, "ci/drift.sh", "plan", "")

	commit("replicaCount: -1")
	require.Contains(t, run(1, "ci/plan.sh", "plan", ""), "spec.replicas")
	commit("{}")
	require.Contains(t, run(2, "ci/drift.sh", "plan", ""), "update ConfigMap")

	commit("heartbeat: 20")
	f.Delete("Service", "nrf-nrf")
	require.Contains(t, run(2, "ci/drift.sh", "plan", ""), "drift Service/nrf-nrf is missing")
}

type failureOutput struct {
	Operation struct {
		ID    string
		Error struct{ Reason string }
	}
	Error struct {
		Code            int
		Reason, Message string
		Diagnosis       []struct{ Kind, Reason string }
	}
	ClientVersion string `json:"client_version"`
	Releases      []struct {
		Name, Outcome string
		Error         struct{ Reason string }
	}
}

func failsWithJSON(f *Fixture, args ...string) (printed failureOutput) {
	f.Helper()
	out, log := f.CLIExits(1, append(args, "-o json")...)
	require.NoError(f, json.Unmarshal([]byte(out), &printed), out)
	require.Contains(f, log, "Error: ")
	return printed
}

func TestFailureInJSONHasItsDiagnosis(t *testing.T) {
	f := NewFixture(t)
	install := "install --stuck-after 1s --set tag=missing --request-id 1 -n " + f.Namespace + " " + f.Release + " " +
		f.WriteFile("nf.tgz", f.ChartOf(Deployment))
	// The repeat gets the outcome of the first operation.
	for range 2 {
		printed := failsWithJSON(f, install)
		require.NotEmpty(t, printed.Operation.ID)
		require.Equal(t, "STUCK", printed.Operation.Error.Reason)
		require.Equal(t, "STUCK", printed.Error.Reason)
		require.Equal(t, 9, printed.Error.Code)
		require.Contains(t, printed.Error.Message, "ImagePullBackOff")
		require.Contains(t, fmt.Sprint(printed.Error.Diagnosis), "ImagePullBackOff")
	}
	require.Equal(t, "INVALID_ARGUMENT", failsWithJSON(f, "install --no-such-flag").Error.Reason)
}

func TestVersionNeedsNoServerForTheClients(t *testing.T) {
	f := NewFixture(t)
	require.Regexp(t, `^client: \S+\nserver: \S+\n$`, f.CLI("version"))
	hangsUp := f.ListenTCP(func(conn net.Conn) { _ = conn.Close() })
	printed := failsWithJSON(f, "version --server", hangsUp)
	require.NotEmpty(t, printed.ClientVersion)
	require.Equal(t, "SERVER_UNREACHABLE", printed.Error.Reason)
}

func TestCommandSaysThatItHasReachedTheHTTPPort(t *testing.T) {
	f := NewFixture(t)
	// The client closes the connection, so that no reset can overtake the answer.
	address := f.ListenTCP(func(conn net.Conn) {
		_, _ = io.WriteString(conn, "HTTP/1.1 400 Bad Request\r\n\r\n")
		_, _ = io.Copy(io.Discard, conn)
		_ = conn.Close()
	})
	require.Contains(t, failsWithJSON(f, "version --server", address).Error.Message, "not that of --http-listen")
}

func TestUpgradeNamesTheValuesThatItsFileNoLongerHas(t *testing.T) {
	f := NewFixture(t)
	f.Install(f.ChartOf(ConfigMap), Values("{value: a, debug: true, gone: 1, n3: {address: x, vlan: 7}, mtu: 1400}"),
		Sensitive(Set("password=hunter2")))
	file := f.Release + " -n " + f.Namespace + " -f " + f.WriteFile("values.yaml", []byte("{value: b, gone: null, n3: {address: z}}"))
	warningsOf := func(args ...string) string {
		_, log := f.CLIExits(0, args...)
		return progressLine.ReplaceAllString(log, "")
	}
	const warning = "warning: these earlier values stay, although the values files do not have them: debug, n3.vlan, password. " +
		"To drop them, use --reset-values\n"
	require.Equal(t, warning, warningsOf("diff --set mtu=9000", file))
	require.Equal(t, warning, warningsOf("upgrade --set mtu=9000 -o json", file))
	require.Equal(t, warning, warningsOf("operation watch", f.CLI("upgrade --set mtu=9000 --async", file)))
	require.Empty(t, warningsOf("upgrade --set mtu=1 -n", f.Namespace, f.Release))
	require.Empty(t, warningsOf("upgrade --reuse-values", file))
	require.Empty(t, warningsOf("upgrade --reset-values", file))
	require.NotContains(t, f.CLI("get values -n", f.Namespace, f.Release), "debug")
	require.Empty(t, warningsOf("upgrade", file))
}

func TestAdoptAllGoesOnAfterAFailureAndReportsEachRelease(t *testing.T) {
	f := NewFixture(t).WithOwnClusterID()
	chart := f.ChartOf(`{apiVersion: v1, kind: ConfigMap, metadata: {name: "{{ .Release.Name }}"}}`)
	f.Named("managed").Install(chart)
	for _, name := range []string{"a-locked", "gone", "plain"} {
		f.Named(name).Helm3().Install(chart)
	}
	f.Named("gone").Helm3().Run("uninstall", "--keep-history")
	elsewhere := f.InNamespace(f.Namespace + "-b")
	elsewhere.Helm3().Install(chart)
	locked := RecordPrefix + "a-locked.v1"
	f.Patch("Secret", locked, "metadata: {labels: {status: pending-install}}")

	printed := failsWithJSON(f, "adopt --all -l from=helm -n", f.Namespace)
	require.Equal(t, "[{a-locked failed {RELEASE_PENDING}} {gone skipped {}} {managed skipped {}} {plain adopted {}}]", fmt.Sprint(printed.Releases))
	require.Equal(t, "ADOPT_FAILED", printed.Error.Reason)
	require.Regexp(t, `^CLUSTER .*\n.* plain .*\n$`, f.CLI("list -l from=helm"))

	f.Patch("Secret", locked, "metadata: {labels: {status: deployed}}")
	require.Regexp(t, `^adopted \S+/a-locked: revision 1, .*\nskipped \S+/gone: uninstalled.*\nskipped \S+/managed: .*\n`+
		`skipped \S+/plain: already managed by kdumgr\n1 adopted, 3 skipped, 0 failed\n$`, f.CLI("adopt --all -n", f.Namespace))

	// Without -n, the command covers all that the cluster's credentials can list. Other tests' releases are out of these ones' reach.
	limited := elsewhere.RegisterCluster(elsewhere.NamespacedKubeconfig())
	require.Contains(t, limited.CLI("adopt --all"), "adopted "+elsewhere.Namespace+"/"+elsewhere.Release)
	require.Contains(t, f.CLIFails("adopt --all plain"), "wrong number of arguments")
}
