package security

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
	"github.com/kdumgr/kdumgr/test/sandbox"
)

// serveOnSecondAddress starts a web server on a second loopback address. It returns the URL and a count of the server's connections.
func serveOnSecondAddress(f *Fixture) (string, *atomic.Int32) {
	f.Helper()
	listener, err := net.Listen("tcp", "127.0.0.2:0")
	require.NoError(f, err)
	var connections atomic.Int32
	server := &httptest.Server{Listener: listener,
		Config: &http.Server{Handler: http.NotFoundHandler(), ConnState: func(net.Conn, http.ConnState) { connections.Add(1) }}}
	server.Start()
	f.Cleanup(server.Close)
	return server.URL, &connections
}

func TestEveryConnectionPassesTheEgressPolicy(t *testing.T) {
	f := NewFixture(t)
	denied, connections := serveOnSecondAddress(f)
	open, proxy := f.NewWebServer(nil), f.NewWebServer(nil)
	open.Intercept(func(w http.ResponseWriter, req *http.Request) bool {
		http.Redirect(w, req, denied+req.URL.Path, http.StatusFound)
		return true
	})
	f = f.OnServer(f.StartServer("--egress-allow=127.0.0.1")).RegisterCluster(string(Env.Cluster.Kubeconfig))
	through := func(proxy, server string) string {
		return f.Kubeconfig(func(c *api.Config) {
			c.Clusters[sandbox.Entry].ProxyURL, c.Clusters[sandbox.Entry].Server = proxy, server
		})
	}
	register := func(kubeconfig string) error {
		return ErrOf(f.Server.InitCluster(f.Ctx, &kdumgrv1.InitClusterRequest{Kubeconfig: kubeconfig}))
	}
	for _, err := range []error{
		f.TryAddRepository("vendor", denied, nil),
		f.TryAddRepository("vendor", open.URL, nil),
		ErrOf(f.TryInspect(Ref(open.URL + "/amf.tgz"))),
		ErrOf(f.TryInspect(Ref(strings.Replace(denied, "http", "oci", 1) + "/amf:1.0.0"))),
		ErrOf(f.TryInstall(f.Pack(nil), ValuesAt(denied, nil))),
		register(through("", denied)),
		register(through(denied, Env.Cluster.Config.Host)),
		register(through(proxy.URL, denied)),
	} {
		f.RequireError(err, codes.PermissionDenied, kdu.AddressDenied, "127.0.0.2", "--egress-allow")
	}
	require.Zero(t, connections.Load())
	require.Empty(t, proxy.TakeRequests())

	require.Error(t, register(through(proxy.URL, open.URL)))
	require.NotEmpty(t, proxy.TakeRequests())
	require.Contains(t, f.ServeFails(nil, "--egress-deny=example"), "--egress-deny")
}

func TestKubeconfigRunsOnlyWhatTheOperatorAllows(t *testing.T) {
	f := NewFixture(t)
	var accepted atomic.Pointer[string]
	accepted.Store(new("Bearer north-lab-1"))
	base := f.Proxy(func(forward http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			if req.Header.Get("Authorization") != *accepted.Load() {
				WriteStatus(w, http.StatusUnauthorized, "Unauthorized")
				return
			}
			req.Header.Del("Authorization")
			forward.ServeHTTP(w, req)
		})
	})
	dir := f.WriteDir(Files{"generation": "1", "login": `#!/bin/sh
read -r generation <"${0%/*}/generation"
echo "$KDUMGR_WORKERS$KUBERNETES_EXEC_INFO" >>"${0%/*}/runs"
[ "$generation" != none ] || { echo hunter2 >&2; exit 7; }
echo "{\"status\": {\"token\": \"$2-$PROFILE-$generation\"}}"`})
	require.NoError(t, os.Chmod(dir+"/login", 0o700))
	f = f.OnServer(f.StartServerWith([]string{"KDUMGR_WORKERS=77"}, "--allow-exec="+f.WriteFile("programs.yaml", fmt.Appendf(nil,
		`programs: [{command: cloud, path: %q, args: [token, "[a-z]+"], env: {PROFILE: "lab|live"}, server: 'https://127\.0\.0\.1:\d+'}]`,
		dir+"/login"))))
	kubeconfig := func(edit func(*api.ExecConfig, *api.Cluster)) string {
		config, err := clientcmd.Load([]byte(base))
		require.NoError(t, err)
		call := &api.ExecConfig{APIVersion: "client.authentication.k8s.io/v1beta1", Command: "cloud", Args: []string{"token", "north"},
			Env: []api.ExecEnvVar{{Name: "PROFILE", Value: "lab"}}}
		edit(call, config.Clusters[sandbox.Entry])
		WithUser(api.AuthInfo{Exec: call})(config)
		text, err := clientcmd.Write(*config)
		require.NoError(t, err)
		return string(text)
	}
	for why, edit := range map[string]func(*api.ExecConfig, *api.Cluster){
		"not in the server's --allow-exec": func(e *api.ExecConfig, _ *api.Cluster) { e.Command = "./cloud" },
		"with arguments that":              func(e *api.ExecConfig, _ *api.Cluster) { e.Args = append(e.Args, "--debug") },
		"with arguments":                   func(e *api.ExecConfig, _ *api.Cluster) { e.Args[1] = "north\n--debug" },
		`"LD_PRELOAD"`:                     func(e *api.ExecConfig, _ *api.Cluster) { e.Env[0].Name = "LD_PRELOAD" },
		`"PROFILE"`:                        func(e *api.ExecConfig, _ *api.Cluster) { e.Env[0].Value = "laboratory" },
		"for a `server`":                   func(_ *api.ExecConfig, c *api.Cluster) { c.Server += "/elsewhere" },
		"for a proxy":                      func(_ *api.ExecConfig, c *api.Cluster) { c.ProxyURL = c.Server },
	} {
		_, err := f.Server.InitCluster(f.Ctx, &kdumgrv1.InitClusterRequest{Kubeconfig: kubeconfig(edit)})
		f.RequireError(err, codes.InvalidArgument, kdu.InvalidKubeconfig, why)
	}
	require.NoFileExists(t, dir+"/runs")

	f = f.RegisterCluster(kubeconfig(func(*api.ExecConfig, *api.Cluster) {}))
	f.Install(f.ExampleChart())
	runs, err := os.ReadFile(dir + "/runs")
	require.NoError(t, err)
	require.Regexp(t, `\A(\{"kind":"ExecCredential".*\n){2}\z`, string(runs), "one run for InitCluster, and one for all else")

	accepted.Store(new("Bearer north-lab-2"))
	require.NoError(t, os.WriteFile(dir+"/generation", []byte("2"), 0o600))
	require.True(t, f.Status().GetReady())

	accepted.Store(new("Bearer north-lab-3"))
	require.NoError(t, os.WriteFile(dir+"/generation", []byte("none"), 0o600))
	failure := f.RequireError(ErrOf(f.TryStatus()), codes.Unavailable, kdu.CredentialsUnavailable, "exit status 7")
	require.NotContains(t, failure.Message+f.Server.Log(), "hunter2")
}
