package http

import (
	"bufio"
	"errors"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
	"github.com/kdumgr/kdumgr/test/sandbox"
)

const listClusters = kdumgrv1.ClusterService_ListClusters_FullMethodName

func curlCommand(f *Fixture, args ...string) *exec.Cmd {
	return f.Tool(sandbox.Curl, append([]string{"--disable", "--silent", "--show-error", "--noproxy", "*"}, args...)...)
}

func curl(f *Fixture, args ...string) string {
	f.Helper()
	return f.MustRun(curlCommand(f, args...))
}

// runExamples runs a page's shell blocks that have curl, in one shell and against the fixture's server, and returns their output.
func runExamples(f *Fixture, page string) string {
	var script strings.Builder
	for block := range strings.SplitSeq(f.ReadAll(RepoPath(page)), "```") {
		if code, isShell := strings.CutPrefix(block, "sh\n"); isShell && regexp.MustCompile(`\bcurl `).MatchString(code) {
			script.WriteString(strings.ReplaceAll(code, "http://127.0.0.1:8080", f.Server.HTTPURL))
		}
	}
	path := os.Getenv("PATH")
	for _, tool := range []sandbox.Tool{sandbox.Curl, sandbox.Kubectl, sandbox.Jq} {
		path = filepath.Dir(f.Tool(tool).Path) + ":" + path
	}
	cmd := exec.CommandContext(f.Ctx, "sh", "-e", "-c", strings.ReplaceAll(script.String(), `"core"`, `"`+f.Namespace+`"`))
	cmd.Dir, cmd.Env = RepoRoot, []string{"PATH=" + path, "KUBECONFIG=" + Env.Cluster.KubeconfigFile, "HOME=" + f.TempDir()}
	return f.MustRun(cmd)
}

func TestREADMECallsWorkWithCurl(t *testing.T) {
	f := NewFixture(t)
	out := runExamples(f.OnServer(f.StartServer(httpFlag)), "README.md")
	require.Equal(t, 4, strings.Count(out, "OPERATION_STATE_SUCCEEDED"), out)
	require.Regexp(t, `"ready": *true`, out)
}

func TestManualsCallsWorkWithCurl(t *testing.T) {
	out := runExamples(start(NewFixture(t)), "docs/http.md")
	require.Regexp(t, `(?s)"edge1".*\nINSTANCE_NOT_FOUND\n.*\nOPERATION_STATE_SUCCEEDED\n.*/kdumgr.v1.KDUService/Install`, out)
}

func TestTLSIdentifiesCallersByTokenOrCertificate(t *testing.T) {
	f := NewFixture(t)
	server, client, other := f.NewIdentity(), f.NewIdentity(), f.NewIdentity()
	dir := f.WriteDir(Files{
		"cert": server.Cert, "key": server.Key, "clients": client.Cert, "client": client.Cert + client.Key, "other": other.Cert + other.Key,
	})
	f = f.OnServer(f.StartServer(httpFlag, policyFlag(f), "--tls-cert="+dir+"/cert", "--tls-key="+dir+"/key", "--tls-client-ca="+dir+"/clients"))
	command := func(args ...string) *exec.Cmd {
		return curlCommand(f, append(args, "--cacert", dir+"/cert", "-H", "Content-Type: application/json", "-d", "{}",
			"-w", " %{http_code} HTTP/%{http_version}", f.Server.HTTPURL+listClusters)...)
	}
	for flag, version := range map[string]string{"--http1.1": "HTTP/1.1", "--http2": "HTTP/2"} {
		require.Equal(t, "{} 200 "+version, f.MustRun(command(flag, "-H", as("viewer"))))
		require.Equal(t, "{} 200 "+version, f.MustRun(command(flag, "--cert", dir+"/client")))
		require.Regexp(t, "UNAUTHENTICATED.* 401 "+version, f.MustRun(command(flag)))
		require.Error(t, command(flag, "--cert", dir+"/other").Run())
	}
	require.Contains(t, f.Server.Log(), "caller=holder")
	require.Contains(t, f.MustRun(command("-H", as("viewer"), "-H", "Host: kubernetes")), " 200 ", "the certificate has this name")
	require.Contains(t, f.MustRun(command("-H", as("viewer"), "-H", "Host: other.example")), " 403 ")
	plain := strings.Replace(f.Server.HTTPURL, "https", "http", 1)
	require.Contains(t, curl(f, plain+"/openapi.json"), "HTTP request to an HTTPS server")
}

func TestListensBeyondLoopbackOnlyOnTheSameTerms(t *testing.T) {
	f := NewFixture(t)
	for _, args := range [][]string{nil, {policyFlag(f)}} {
		require.Contains(t, f.ServeFails(nil, append(args, "--listen=127.0.0.1:0", "--http-listen=:0")...),
			"--http-listen: :0 is not a loopback address, so it needs --tls-cert, --tls-key and --auth-file, or else --insecure")
	}
	require.Regexp(t, "--http-listen: .*give a host and a port", f.ServeFails(nil, "--listen=127.0.0.1:0", "--http-listen=8080"))
	require.Contains(t, f.ServeFails(nil, "--http-allow-host=https://kdumgr.example"), "without a scheme")
	require.Empty(t, Env.Server.HTTPURL, "without the flag, nothing is served over HTTP")
}

func TestPagesOfOtherSitesAreRefused(t *testing.T) {
	f := start(NewFixture(t), "--http-allow-host=kdumgr.example")
	const install = kdumgrv1.KDUService_Install_FullMethodName
	request := about(f, archive(f.Pack(nil)))
	post(f, install, request, "Origin: https://other.example").requireError(f, http.StatusForbidden, kdu.Forbidden, "other.example")
	post(f, install, request, "Host: other.example", "Origin: http://other.example").
		requireError(f, http.StatusForbidden, kdu.Forbidden, "--http-allow-host")
	for _, contentType := range []string{"text/plain", "application/x-www-form-urlencoded", "multipart/form-data", "", "application/grpc-web+json"} {
		post(f, install, request, "Content-Type: "+contentType).
			requireError(f, http.StatusUnsupportedMediaType, kdu.InvalidArgument, "set the header Content-Type to application/json")
	}
	require.Regexp(t, `(?s)405 Method Not Allowed.*Allow: POST.*use POST`, curl(f, "-i", f.Server.HTTPURL+install))
	preflight := curl(f, "-i", "-X", "OPTIONS", "-H", "Origin: https://other.example", f.Server.HTTPURL+install)
	require.Contains(t, preflight, "403 Forbidden")
	require.NotContains(t, preflight, "Access-Control")
	post(f, "/kdumgr.v1.KDUService/Instal", request).requireError(f, http.StatusNotFound, kdu.InvalidArgument, "/openapi.json")
	require.Empty(t, f.Instances())

	allowed := post(f, install, request, "Host: kdumgr.example", "Origin: https://kdumgr.example", "Content-Type: application/json; charset=UTF-8")
	require.Equal(t, http.StatusOK, allowed.status, allowed.body)
}

func TestCallsAndStreamsPassNginx(t *testing.T) {
	f := start(NewFixture(t), "--http-allow-host=kdumgr.example")
	location := regexp.MustCompile(`(?s)location / \{\s*proxy_pass.*?\}`).FindString(f.ReadAll(RepoPath("docs/proxies.md")))
	nginx, address, err := Env.Sandbox.StartNginx(f.Ctx, regexp.MustCompile(`https://[^;]+`).ReplaceAllString(location, f.Server.HTTPURL))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, errors.Join(nginx.Signal(syscall.SIGTERM), nginx.Wait())) })
	proxied := f.OnServer(&sandbox.Server{HTTPURL: "http://" + address})

	own := post(proxied, listClusters, "{}", "Host: kdumgr.example:8443", "Origin: https://kdumgr.example:8443")
	require.Equal(t, http.StatusOK, own.status, own.body)
	resp := open(proxied, kdumgrv1.EventService_WatchEvents_FullMethodName, strings.NewReader(`{"heartbeat_interval": "1s"}`))
	defer func() { require.NoError(t, resp.Body.Close()) }()
	line, err := bufio.NewReader(resp.Body).ReadString('\n')
	require.NoError(t, err)
	require.Contains(t, line, `{"result":`)
}
