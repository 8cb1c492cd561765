package e2e

import (
	"bufio"
	"bytes"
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
)

// kdumgr returns a command of the client's for the site's server and cluster. Each argument may be several words.
func (s *site) kdumgr(args ...string) *exec.Cmd {
	cmd := exec.CommandContext(s.ctx, lab.binary, strings.Fields(strings.Join(args, " "))...)
	cmd.Dir, cmd.Env = "../..", []string{"KDUMGR_SERVER=" + s.server.Address, "KDUMGR_CLUSTER=" + s.cluster}
	return cmd
}

// exits runs a command, and returns its output and its log.
func (s *site) exits(code int, args ...string) (out, log string) {
	s.Helper()
	cmd := s.kdumgr(args...)
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	stdout, _ := cmd.Output()
	require.Equal(s, code, cmd.ProcessState.ExitCode(), "%s%s", stdout, &stderr)
	require.NotContains(s, string(stdout)+stderr.String(), "\x1b")
	return string(stdout), stderr.String()
}

func (s *site) says(args ...string) string {
	s.Helper()
	out, _ := s.exits(0, args...)
	return out
}

func (s *site) complains(args ...string) string {
	s.Helper()
	_, log := s.exits(1, args...)
	return log
}

// folder saves files, and returns their directory.
func (s *site) folder(content files) string {
	s.Helper()
	dir := s.TempDir()
	for name, text := range content {
		require.NoError(s, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		require.NoError(s, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	return dir
}

// byPowerShell returns a text as `>` saves it there.
func (s *site) byPowerShell(text string) string {
	s.Helper()
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(text, "\n", "\r\n"))
	require.NoError(s, err)
	return wide
}

func TestCommandLineReachesEveryCall(t *testing.T) {
	s := newStackSite(t)
	s = s.on(s.startServer())
	in := "-n " + s.namespace
	require.Contains(t, s.says("cluster add edge1 -l site=north --kubeconfig", s.file("config", []byte(s.byPowerShell(string(lab.cluster.Kubeconfig))))), "site=north")
	require.Contains(t, s.says("cluster list")+s.says("cluster get edge1"), "edge1")

	out, log := s.exits(0, "install north examples/nrf --set heartbeat=30", in)
	require.Contains(t, out, "north in "+s.namespace+" on edge1: deployed, revision 1, nrf-0.1.0")
	require.Regexp(t, `(?m)^\d\d:\d\d:\d\d applying the objects of revision 1$`, log)
	require.Regexp(t, `(?s)ready: 4 of 4 objects\n├─ ✓ Service/nrf-north  ClusterIP [\d.]+ 8000/TCP\n├─ ✓ Deployment/nrf-north\n│  └─ ✓ nrf-north-\S+  Running [\d.]+ on sandbox\n└─ ✓ 2 more`, s.says("status north"))
	status := &kdumgrv1.StatusResponse{}
	require.NoError(t, protojson.Unmarshal([]byte(s.says("status north -o json")), status))
	require.True(t, status.GetReady())
	require.Contains(t, s.says("status north -o yaml"), "  chart_version: 0.1.0\n")
	require.Contains(t, s.says("diff north --set replicaCount=2"), "-  replicas: 1\n+  replicas: 2\n")
	s.says("upgrade north --set-string plmn.mnc=02,flag=on")
	require.Equal(t, "flag: \"on\"\nheartbeat: 30\nplmn:\n  mnc: \"02\"\n", s.says("get values north"))
	require.Contains(t, s.says("get manifest north"), "password: "+kdu.Mask)
	require.Contains(t, s.says("rollback north"), "Rollback to 1")
	s.says("scale north --replicas 0")
	require.Equal(t, "0\n", s.says("scale north"))
	s.delete("Service", "nrf-north")
	require.Contains(t, s.says("status north --drift"), "drift Service/nrf-north is missing")
	s.says("heal north --restart Deployment/nrf-north")
	require.Regexp(t, `4 .* superseded  nrf-0.1.0  Scaled to 0\n5 .* deployed`, s.says("history north"))
	s.says("test north")
	s.says("logs north --tail 1")
	require.Regexp(t, `edge1 +`+s.namespace+` +north +5 +deployed`, s.says("list --state deployed"))
	require.Equal(t, "north\n:4\n", s.says("__complete status n"))

	s.named("theirs").helm3().install(s.chartOf(configMap))
	require.Regexp(t, `theirs .* helm\n`, s.says("cluster releases edge1", in))
	require.Contains(t, s.says("adopt theirs", in), "revision 1")
	watch := s.kdumgr("status theirs --watch")
	watched, err := watch.StdoutPipe()
	require.NoError(t, errors.Join(err, watch.Start()))
	require.True(t, bufio.NewScanner(watched).Scan())
	id := strings.TrimSpace(s.says("uninstall theirs --async"))
	require.Contains(t, s.says("operation watch", id), "succeeded")
	require.NoError(t, errors.Join(errOf(io.ReadAll(watched)), watch.Wait()))
	require.Contains(t, s.says("operation cancel", id)+s.says("operation get", id)+s.says("operation list theirs --kind uninstall"), id)

	repo := s.newWeb(nil).demand("Bearer t0ken")
	repo.publish("amf", "1.0.0")
	s.says("repo add vendor --repo-token t0ken", repo.url)
	require.Contains(t, s.says("repo update")+s.says("repo list"), repo.url)
	require.Contains(t, s.says("show chart vendor/amf"), "version: 1.0.0")
	s.says("repo remove vendor")
	require.Contains(t, s.says("template", s.says("upload examples/nrf")), "kind: Deployment")

	s.says("stack apply -f examples/onap/stack.yaml", in)
	require.Contains(t, s.says("stack list"), "applied")
	require.Regexp(t, `portal +edge1 +`+s.namespace+`-portal +installed +1`, s.says("stack get onap"))
	require.Equal(t, "Succeeded", s.field("Pod", "config-init", "status", "phase"))
	require.Contains(t, s.of("portal").secret("onap-docker-registry-key", ".dockerconfigjson"), `"password":"change-me"`)
	require.Contains(t, s.of("portal").field("Deployment.apps", "portal", "spec", "template"), s.of("nrf").field("Service", "nrf-nrf", "spec", "clusterIP")+":8000")
	require.Equal(t, 3, strings.Count(s.says("stack apply -f examples/onap/stack.yaml --dry-run"), "would be unchanged"))
	s.says("stack delete onap")
	require.Nil(t, s.get("Namespace", s.of("portal").namespace))
	s.says("cluster reset edge1 --uninstall-instances")

	for _, file := range apiFiles() {
		for i := range file.Services().Len() {
			for j, methods := 0, file.Services().Get(i).Methods(); j < methods.Len(); j++ {
				require.Contains(t, s.server.Log(), "grpc.method="+string(methods.Get(j).Name())+" ")
			}
		}
	}
}

func TestFlagsHaveHelmsPrecedence(t *testing.T) {
	s := newSite(t).noCluster()
	dir := s.folder(files{
		"Chart.yaml": "{apiVersion: v2, name: test, version: 1.0.0}", "templates/values.yaml": "# " + allValues + " {{ len .Files }}\n{kind: List}",
		".helmignore": "*.bak\nnotes/", "templates/old.bak": "{{ broken", "notes/a": "", "kept": "",
	})
	site := s.folder(files{"first.yaml": "{a: 1, b: 1, c: 1, d: 1, e: 1, f: 1, g: 1}", "second.yaml": "{b: 2, c: 2, d: 2}", "text": "a,b\n", "wide.yaml": s.byPowerShell("b: 2\nc: 2\nd: 2\n")})
	flags := strings.ReplaceAll("--set-literal g=x,y --set-file f=@/text,g=@/text --set-string e=5,f=5 --set d=4,e=4 --set-json c=[3],d=3 -f @/first.yaml -f @/second.yaml", "@", site)
	want := s.helm3().run("template", append(strings.Fields(flags), dir)...)
	require.Contains(t, want, `{"a":1,"b":2,"c":[3],"d":4,"e":"5","f":"a,b\n","g":"x,y"} 2`)
	require.Equal(t, want, s.says("template nf", dir, flags))
	require.Equal(t, want, s.says("template nf", dir, strings.Replace(flags, "second", "wide", 1)))

	require.Contains(t, s.complains("template ./none"), "no such file")
	require.Contains(t, s.complains("status nf"), "name the cluster with -c")
	require.Contains(t, s.complains("stack aply"), "aply")
	require.Contains(t, s.complains("template", dir, "-f", s.file("site.yaml", []byte("a: 1\n b: 2"))), "site.yaml: line 2")
}

func TestStackFileFaultsHaveTheirLines(t *testing.T) {
	s := newStackSite(t)
	apply := func(text string) string {
		return "stack apply --dry-run -f " + filepath.Join(s.folder(files{"stack.yaml": text, "chart/a.yaml": configMap, "site.yaml": "value: site"}), "stack.yaml")
	}
	good := "name: " + s.name + `
options: {timeout: 1m, crds: upgrade}
apps:
  - &app {name: a, chart: {path: chart}, values: [{file: site.yaml}]}
  - <<: *app
    name: b
    values: [{yaml: {value: "01"}}]
`
	planned := s.says(apply(s.byPowerShell(good)))
	require.Regexp(t, `(?s)== a .* would be installed.*value: site.*== b .*value: "01"`, planned)
	for _, fault := range [][3]string{
		{"    name: b", "    title: b", `stack.yaml: line 6: unknown key "title"`},
		{"1m", "60", "line 2: time: missing unit"},
		{"upgrade", "always", "line 2: crds must be one of create, skip, upgrade"},
		{"path: chart", "path: chrat", "line 4: stat "},
		{"{file: site.yaml}", "{file: site.yaml, set: a=b}", "line 4: set cannot stand beside yaml"},
		{"    name: b", "    name: b\n    name: c", "line 7"},
		{"    name: b", "    name: b\n    depends_on: a", "line 7: depends_on must be a list"},
		{"apps:", "---\napps:", "only one"},
	} {
		require.Contains(t, s.complains(apply(strings.Replace(good, fault[0], fault[1], 1))), fault[2])
	}
}

func TestCommandOutlivesItsServerAndSaysHowToReattach(t *testing.T) {
	s := newSite(t)
	data := "--data-dir=" + t.TempDir()
	s = s.on(s.startServer(data)).ownCluster()
	install := func(name string) (*exec.Cmd, *bufio.Scanner) {
		cmd := s.kdumgr("install", name, s.folder(files{"gate.yaml": loadBalancer}), "-n", s.namespace)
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
	require.Contains(t, s.says(hint), "cancelled")
	require.Contains(t, s.complains(strings.Replace(hint, "cancel", "watch", 1)), "(CANCELLED)")

	cmd, lines = install("second")
	s.kill()
	s = s.on(s.startServer(data, "--listen="+s.server.Address))
	s.openGate()
	var rest []string
	for lines.Scan() {
		rest = append(rest, lines.Text())
	}
	require.NoError(t, cmd.Wait(), rest)
	require.Equal(t, "1 deployed", s.named("second").history())
	require.Contains(t, s.complains("upgrade second", s.folder(files{"main.yaml": deployment}), "--set tag=missing --stuck-after 1s --atomic=false"), "ImagePullBackOff")
}

func TestCommandLineSendsOnlyWhatAFolderMeans(t *testing.T) {
	s := newSite(t)
	named := func(name string) string { return strings.Replace(configMap, "config", name, 1) }
	dir := s.folder(files{
		"chart/Chart.yaml": "{apiVersion: v2, name: a, version: 1.0.0}", "chart/secret.txt": "hunter2", "chart/.helmignore": s.byPowerShell("secret.txt\n"),
		"chart/templates/a.yaml": s.byPowerShell(named(`a{{ .Files.Get "secret.txt" }}`)),
		"plain/.helmignore":      s.byPowerShell("old.yaml\n"), "plain/old.yaml": named("old"), "plain/NEW.YAML": named("new"), "plain/a.conf": "",
	})
	require.Contains(t, s.noCluster().says("template x", dir+"/chart"), "{name: a}")
	out, log := s.noCluster().exits(0, "template x", dir+"/plain")
	require.Contains(t, out, "{name: new}")
	require.NotContains(t, out, "old")
	require.Contains(t, log, "a.conf is no manifest")
}

func TestStackFileAndFlagsMeanWhatTheySay(t *testing.T) {
	s := newStackSite(t)
	dir := s.folder(files{"config/a.yaml": configMap, "pods/a.yaml": deployment, "bad.yaml": "a: ["})
	apply := func(text string) string {
		require.NoError(t, os.WriteFile(dir+"/stack.yaml", []byte(text), 0o600))
		return "stack apply " + s.name + " -f " + dir + "/stack.yaml"
	}
	for text, why := range map[string]string{
		`apps: [{name: a, chart: ""}]`:                                                             "line 1: the chart is empty",
		`apps: [{name: a, chart: {path: }}]`:                                                       "line 1: the chart is empty",
		`init: {chart: ./config, env: {A: ~}}`:                                                     `must be a value, or ""`,
		`apps: [{name: a, chart: ./config, values: [{file: bad.yaml}]}]`:                           dir + "/bad.yaml",
		"options: {skip_wait: true}\napps: [{name: a, chart: ./config, options: {skip_wait: no}}]": "line 2: an app cannot turn off",
	} {
		require.Contains(t, s.complains(apply(text)), why)
	}
	s.says(apply("apps: [{name: a, chart: ./config}]"))
	require.Regexp(t, `a .* kept`, s.says(apply("prune: true"), "--prune=false"))

	out, log := s.exits(1, apply("apps: [{name: b, chart: ./pods, values: [{set: tag=missing}], options: {stuck_after: 5s}}]"), "-o json")
	require.Regexp(t, `b: waiting for .*ImagePullBackOff`, log)
	require.Contains(t, out, "APP_OUTCOME_FAILED")
}
