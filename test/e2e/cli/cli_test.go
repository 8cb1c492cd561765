package cli

import (
	"bufio"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
)

// asPowerShellSaves returns a text as PowerShell's `>` saves it: in UTF-16, with a byte-order mark and CRLF.
func asPowerShellSaves(f *Fixture, text string) string {
	f.Helper()
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(text, "\n", "\r\n"))
	require.NoError(f, err)
	return wide
}

func TestCommandLineReachesEveryCall(t *testing.T) {
	f := NewStackFixture(t)
	f = f.OnServer(f.StartServer())
	in := "-n " + f.Namespace
	require.Contains(t, f.CLI("cluster add edge1 -l site=north --kubeconfig",
		f.WriteFile("config", []byte(asPowerShellSaves(f, string(Env.Cluster.Kubeconfig))))), "site=north")
	require.Contains(t, f.CLI("cluster label edge1 tier=edge"), "site=north,tier=edge")
	require.NotContains(t, f.CLI("cluster list -l tier!=edge"), "edge1")
	require.Contains(t, f.CLI("cluster list")+f.CLI("cluster get edge1"), "edge1")

	out, log := f.CLIExits(0, "install north examples/nrf --set heartbeat=30", in)
	require.Contains(t, out, "north in "+f.Namespace+" on edge1: deployed, revision 1, nrf-0.1.0")
	require.Regexp(t, `(?m)^\d\d:\d\d:\d\d applying the objects of revision 1$`, log)
	require.Regexp(t, `(?s)ready: 4 of 4 objects\n├─ ✓ Service/nrf-north  ClusterIP [\d.]+ 8000/TCP\n├─ ✓ Deployment/nrf-north\n│  └─ `+
		`✓ nrf-north-\S+  Running [\d.]+ on sandbox\n└─ ✓ 2 more`, f.CLI("status north"))
	status := &kdumgrv1.StatusResponse{}
	require.NoError(t, protojson.Unmarshal([]byte(f.CLI("status north -o json")), status))
	require.True(t, status.GetReady())
	require.Contains(t, f.CLI("status north -o yaml"), "  chart_version: 0.1.0\n")
	require.Contains(t, f.CLI("diff north --set replicaCount=2"), "-  replicas: 1\n+  replicas: 2\n")
	f.CLI("upgrade north --set-string plmn.mnc=02,flag=on")
	require.Equal(t, "flag: \"on\"\nheartbeat: 30\nplmn:\n  mnc: \"02\"\n", f.CLI("get values north"))
	require.Contains(t, f.CLI("get manifest north"), "password: "+kdu.Mask)
	require.Contains(t, f.CLI("rollback north"), "Rollback to 1")
	f.CLI("scale north --replicas 0")
	require.Equal(t, "0\n", f.CLI("scale north"))
	f.Delete("Service", "nrf-north")
	require.Contains(t, f.CLI("status north --drift"), "drift Service/nrf-north is missing")
	f.CLI("heal north --restart Deployment/nrf-north")
	require.Regexp(t, `4 .* superseded  nrf-0.1.0  anonymous  Scaled to 0\n5 .* deployed`, f.CLI("history north"))
	f.CLI("test north")
	require.Contains(t, f.CLI("get hooks north"), "helm.sh/hook")
	require.Contains(t, f.CLI("cluster connect", Env.Cluster.KubeconfigFile), "edge1")
	f.CLI("logs north --tail 1")
	require.Regexp(t, `edge1 +`+f.Namespace+` +north +5 +deployed`, f.CLI("list --state deployed"))
	require.Equal(t, "north\n:4\n", f.CLI("__complete status n"))

	f.Named("theirs").Helm3().Install(f.ChartOf(ConfigMap))
	require.Regexp(t, `theirs .* helm\n`, f.CLI("cluster releases edge1", in))
	require.Contains(t, f.CLI("adopt theirs", in), "revision 1")
	watch := f.CLICommand("status theirs --watch")
	watched, err := watch.StdoutPipe()
	require.NoError(t, errors.Join(err, watch.Start()))
	require.True(t, bufio.NewScanner(watched).Scan())
	id := strings.TrimSpace(f.CLI("uninstall theirs --async"))
	require.Contains(t, f.CLI("operation watch", id), "succeeded")
	require.NoError(t, errors.Join(ErrOf(io.ReadAll(watched)), watch.Wait()))
	require.Contains(t, f.CLI("operation cancel", id)+f.CLI("operation get", id)+f.CLI("operation list theirs --kind uninstall"), id)

	require.Contains(t, f.CLI("events theirs"), "operation.succeeded")
	require.Contains(t, f.CLIFails("events --follow --after 1000000"), "--after: no event has had the cursor")
	f.CLI("subscription add noc", f.NewWebServer(nil).URL)
	require.Contains(t, f.CLI("subscription list"), "noc")
	f.CLI("subscription delete noc")

	repo := f.NewWebServer(nil).RequireAuth("Bearer t0ken")
	repo.Publish("amf", "1.0.0")
	f.CLI("repo add vendor --repo-token t0ken", repo.URL)
	require.Contains(t, f.CLI("repo update")+f.CLI("repo list"), repo.URL)
	require.Contains(t, f.CLI("show chart vendor/amf"), "version: 1.0.0")
	f.CLI("repo remove vendor")
	require.Regexp(t, `amf +1.0.0`, f.CLI("repo charts --repo-token t0ken", repo.URL))
	pulled := f.WriteFile("pulled.tgz", nil)
	f.CLI("pull amf", pulled, "--repo-token t0ken --repo", repo.URL)
	require.Contains(t, f.CLI("show chart", pulled), "name: amf")
	require.Contains(t, f.CLI("template", f.CLI("upload examples/nrf")), "kind: Deployment")

	f.CLI("stack apply -f examples/onap/stack.yaml", in)
	require.Contains(t, f.CLI("stack list"), "applied")
	require.Regexp(t, `portal +edge1 +`+f.Namespace+`-portal +installed +1`, f.CLI("stack get onap"))
	require.Equal(t, "Succeeded", f.Field("Pod", "config-init", "status", "phase"))
	require.Contains(t, f.OfApp("portal").Secret("onap-docker-registry-key", ".dockerconfigjson"), `"password":"change-me"`)
	require.Contains(t, f.OfApp("portal").Field("Deployment.apps", "portal", "spec", "template"),
		f.OfApp("nrf").Field("Service", "nrf-nrf", "spec", "clusterIP")+":8000")
	require.Equal(t, 3, strings.Count(f.CLI("stack apply -f examples/onap/stack.yaml --dry-run"), "would be unchanged"))
	f.CLI("stack delete onap")
	require.Nil(t, f.Get("Namespace", f.OfApp("portal").Namespace))

	// The example's `clusters` do not allow edge1, so the fleet has no site and is complete at once.
	f.CLI("fleet apply -f examples/fleet/fleet.yaml")
	f.CLI("fleet approve nrf regions/north --revision 1")
	require.Contains(t, f.CLI("fleet pause nrf"), "fleet nrf: paused")
	require.Contains(t, f.CLI("fleet resume nrf"), "fleet nrf: complete")
	require.Contains(t, f.CLIFails("fleet hold nrf edge1"), "(CLUSTER_NOT_FOUND)")
	require.Contains(t, f.CLIFails("fleet rollback nrf"), "(REVISION_NOT_FOUND)")
	require.Contains(t, f.CLI("fleet status nrf"), "sites: none")
	require.Contains(t, f.CLI("fleet history nrf"), "regions/north by anonymous")
	require.Contains(t, f.CLI("fleet list"), "nrf-0.1.0")
	f.CLI("fleet delete nrf")

	require.Contains(t, f.CLI("version"), "\nserver: ")
	require.Contains(t, f.CLI("whoami"), "caller: anonymous\n")
	f.CLI("cluster reset edge1 --uninstall-instances")

	for _, file := range APIFiles() {
		for i := range file.Services().Len() {
			for j, methods := 0, file.Services().Get(i).Methods(); j < methods.Len(); j++ {
				require.Contains(t, f.Server.Log(), "grpc.method="+string(methods.Get(j).Name())+" ")
			}
		}
	}
}

func TestFlagsHaveHelmsPrecedence(t *testing.T) {
	f := NewFixture(t).WithoutCluster()
	dir := f.WriteDir(Files{
		"Chart.yaml":            "{apiVersion: v2, name: test, version: 1.0.0}",
		"templates/values.yaml": "# " + AllValues + " {{ len .Files }}\n{kind: List}",
		".helmignore":           "*.bak\nnotes/", "templates/old.bak": "{{ broken", "notes/a": "", "kept": "",
	})
	valuesDir := f.WriteDir(Files{"first.yaml": "{a: 1, b: 1, c: 1, d: 1, e: 1, f: 1, g: 1}", "second.yaml": "{b: 2, c: 2, d: 2}",
		"text": "a,b\n", "wide.yaml": asPowerShellSaves(f, "b: 2\nc: 2\nd: 2\n")})
	flags := strings.ReplaceAll("--set-literal g=x,y --set-file f=@/text,g=@/text --set-string e=5,f=5 --set d=4,e=4 --set-json "+
		"c=[3],d=3 -f @/first.yaml -f @/second.yaml", "@", valuesDir)
	want := f.Helm3().Run("template", append(strings.Fields(flags), dir)...)
	require.Contains(t, want, `{"a":1,"b":2,"c":[3],"d":4,"e":"5","f":"a,b\n","g":"x,y"} 2`)
	require.Equal(t, want, f.CLI("template nf", dir, flags))
	require.Equal(t, want, f.CLI("template nf", dir, strings.Replace(flags, "second", "wide", 1)))

	require.Contains(t, f.CLIFails("template ./none"), "no such file")
	require.Contains(t, f.CLIFails("status nf"), "name the cluster with -c")
	require.Contains(t, f.CLIFails("stack aply"), "aply")
	require.Contains(t, f.CLIFails("template", dir, "-f", f.WriteFile("site.yaml", []byte("a: 1\n b: 2"))), "site.yaml: line 2")
}

func TestStackFileFaultsHaveTheirLines(t *testing.T) {
	f := NewStackFixture(t)
	apply := func(text string) string {
		return "stack apply --dry-run -f " +
			filepath.Join(f.WriteDir(Files{"stack.yaml": text, "chart/a.yaml": ConfigMap, "site.yaml": "value: site"}), "stack.yaml")
	}
	good := "name: " + f.Release + `
options: {timeout: 1m, crds: upgrade}
apps:
  - &app {name: a, chart: {path: chart}, values: [{file: site.yaml}]}
  - <<: *app
    name: b
    values: [{yaml: {value: "01"}}]
`
	planned := f.CLI(apply(asPowerShellSaves(f, good)))
	require.Regexp(t, `(?s)== a .* would be installed.*value: site.*== b .*value: "01"`, planned)
	for _, fault := range [][3]string{
		{"    name: b", "    title: b", `stack.yaml: line 6: unknown key "title"`},
		{"1m", "60", `line 2: invalid duration "60": use a duration with a unit`},
		{"upgrade", "always", "line 2: crds must be one of create, skip, upgrade"},
		{"path: chart", "path: chrat", "line 4: cannot read "},
		{"{file: site.yaml}", "{file: site.yaml, set: a=b}", "line 4: set cannot be combined with yaml"},
		{"    name: b", "    name: b\n    name: c", "line 7"},
		{"    name: b", "    name: b\n    depends_on: a", "line 7: depends_on must be a list"},
		{"apps:", "---\napps:", "only one"},
	} {
		require.Contains(t, f.CLIFails(apply(strings.Replace(good, fault[0], fault[1], 1))), fault[2])
	}
}

func TestCommandOutlivesItsServerAndSaysHowToReattach(t *testing.T) {
	f := NewFixture(t)
	data := "--data-dir=" + t.TempDir()
	f = f.OnServer(f.StartServer(data)).WithOwnClusterID()
	install := func(name string) (*exec.Cmd, *bufio.Scanner) {
		cmd := f.CLICommand("install", name, f.WriteDir(Files{"gate.yaml": LoadBalancer}), "-n", f.Namespace)
		pipe, err := cmd.StderrPipe()
		require.NoError(t, errors.Join(err, cmd.Start()))
		lines := bufio.NewScanner(pipe)
		for !strings.Contains(lines.Text(), "no address") {
			require.True(t, lines.Scan())
		}
		return cmd, lines
	}

	cmd, lines := install("first")
	require.NoError(t, cmd.Process.Signal(os.Interrupt))
	for !strings.Contains(lines.Text(), "operation cancel") {
		require.True(t, lines.Scan())
	}
	_, hint, _ := strings.Cut(lines.Text(), "kdumgr ")
	require.ErrorContains(t, cmd.Wait(), "exit status 130")
	require.Contains(t, f.CLI(hint), "cancelled")
	require.Contains(t, f.CLIFails(strings.Replace(hint, "cancel", "watch", 1)), "(CANCELLED)")

	cmd, lines = install("second")
	f.KillServer()
	f = f.OnServer(f.StartServer(data, "--listen="+f.Server.Address))
	f.ReadyLoadBalancer()
	var rest []string
	for lines.Scan() {
		rest = append(rest, lines.Text())
	}
	require.NoError(t, cmd.Wait(), rest)
	require.Equal(t, "1 deployed", f.Named("second").History())
	require.Contains(t, f.CLIFails("upgrade second", f.WriteDir(Files{"main.yaml": Deployment}),
		"--set tag=missing --stuck-after 1s --atomic=false"), "ImagePullBackOff")
}

func TestCommandLineSendsOnlyWhatAFolderMeans(t *testing.T) {
	f := NewFixture(t)
	named := func(name string) string { return strings.Replace(ConfigMap, "config", name, 1) }
	dir := f.WriteDir(Files{
		"chart/Chart.yaml": "{apiVersion: v2, name: a, version: 1.0.0}", "chart/secret.txt": "hunter2",
		"chart/.helmignore":      asPowerShellSaves(f, "secret.txt\n"),
		"chart/templates/a.yaml": asPowerShellSaves(f, named(`a{{ .Files.Get "secret.txt" }}`)),
		"plain/.helmignore":      asPowerShellSaves(f, "old.yaml\n"), "plain/old.yaml": named("old"),
		"plain/NEW.YAML": named("new"), "plain/a.conf": "",
	})
	require.Contains(t, f.WithoutCluster().CLI("template x", dir+"/chart"), "{name: a}")
	out, log := f.WithoutCluster().CLIExits(0, "template x", dir+"/plain")
	require.Contains(t, out, "{name: new}")
	require.NotContains(t, out, "old")
	require.Contains(t, log, "a.conf is left out")
}

func TestStackFileAndFlagsMeanWhatTheySay(t *testing.T) {
	f := NewStackFixture(t)
	dir := f.WriteDir(Files{"config/a.yaml": ConfigMap, "pods/a.yaml": Deployment, "bad.yaml": "a: ["})
	apply := func(text string) string {
		require.NoError(t, os.WriteFile(dir+"/stack.yaml", []byte(text), 0o600))
		return "stack apply " + f.Release + " -f " + dir + "/stack.yaml"
	}
	for text, why := range map[string]string{
		`apps: [{name: a, chart: ""}]`:                                                             "line 1: the chart is empty",
		`apps: [{name: a, chart: {path: }}]`:                                                       "line 1: the chart is empty",
		`init: {chart: ./config, env: {A: ~}}`:                                                     `must be a value, or ""`,
		`apps: [{name: a, chart: ./config, values: [{file: bad.yaml}]}]`:                           dir + "/bad.yaml",
		"options: {skip_wait: true}\napps: [{name: a, chart: ./config, options: {skip_wait: no}}]": "line 2: an app cannot turn off",
	} {
		require.Contains(t, f.CLIFails(apply(text)), why)
	}
	f.CLI(apply("apps: [{name: a, chart: ./config}]"))
	require.Regexp(t, `a .* kept`, f.CLI(apply("prune: true"), "--prune=false"))

	out, log := f.CLIExits(1, apply("apps: [{name: b, chart: ./pods, values: [{set: tag=missing}], options: {stuck_after: 5s}}]"),
		"-o json")
	require.Regexp(t, `b: waiting for .*ImagePullBackOff`, log)
	require.Contains(t, out, "APP_OUTCOME_FAILED")
}
