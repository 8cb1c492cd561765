package e2e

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
	"github.com/kdumgr/kdumgr/internal/sandbox"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// elsewhere returns the URL of a server of the test's on a second loopback address, and the count of its connections.
func (s *site) elsewhere() (string, *atomic.Int32) {
	s.Helper()
	listener, err := net.Listen("tcp", "127.0.0.2:0")
	require.NoError(s, err)
	var connections atomic.Int32
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: http.NotFoundHandler(), ConnState: func(net.Conn, http.ConnState) { connections.Add(1) }}}
	server.Start()
	s.Cleanup(server.Close)
	return server.URL, &connections
}

func TestEveryConnectionPassesTheEgressPolicy(t *testing.T) {
	s := newSite(t)
	denied, connections := s.elsewhere()
	open, proxy := s.newWeb(nil), s.newWeb(nil)
	open.intercept(func(w http.ResponseWriter, req *http.Request) bool {
		http.Redirect(w, req, denied+req.URL.Path, http.StatusFound)
		return true
	})
	s = s.on(s.startServer("--egress-allow=127.0.0.1")).register(string(lab.cluster.Kubeconfig))
	through := func(proxy, server string) string {
		return s.kubeconfig(func(c *api.Config) {
			c.Clusters[sandbox.Entry].ProxyURL, c.Clusters[sandbox.Entry].Server = proxy, server
		})
	}
	register := func(kubeconfig string) error {
		return errOf(s.server.InitCluster(s.ctx, &kdumgrv1.InitClusterRequest{Kubeconfig: kubeconfig}))
	}
	for _, err := range []error{
		s.tryAdd("vendor", denied, nil),
		s.tryAdd("vendor", open.url, nil),
		errOf(s.tryInspect(ref(open.url + "/amf.tgz"))),
		errOf(s.tryInspect(ref(strings.Replace(denied, "http", "oci", 1) + "/amf:1.0.0"))),
		errOf(s.tryInstall(s.pack(nil), valuesAt(denied, nil))),
		register(through("", denied)),
		register(through(denied, lab.cluster.Config.Host)),
		register(through(proxy.url, denied)),
	} {
		s.refused(err, codes.PermissionDenied, kdu.AddressDenied, "127.0.0.2", "--egress-allow")
	}
	require.Zero(t, connections.Load())
	require.Empty(t, proxy.take())

	require.Error(t, register(through(proxy.url, open.url)))
	require.NotEmpty(t, proxy.take())
	require.Contains(t, s.refusesToStart(nil, "--egress-deny=example"), "--egress-deny")
}

func TestKubeconfigRunsOnlyWhatTheOperatorAllows(t *testing.T) {
	s := newSite(t)
	var accepted atomic.Pointer[string]
	accepted.Store(new("Bearer north-lab-1"))
	base := s.behind(func(forward http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			if req.Header.Get("Authorization") != *accepted.Load() {
				answerStatus(w, http.StatusUnauthorized, "Unauthorized")
				return
			}
			req.Header.Del("Authorization")
			forward.ServeHTTP(w, req)
		})
	})
	dir := s.folder(files{"generation": "1", "login": `#!/bin/sh
read -r generation <"${0%/*}/generation"
echo "$KDUMGR_WORKERS$KUBERNETES_EXEC_INFO" >>"${0%/*}/runs"
[ "$generation" != none ] || { echo hunter2 >&2; exit 7; }
echo "{\"status\": {\"token\": \"$2-$PROFILE-$generation\"}}"`})
	require.NoError(t, os.Chmod(dir+"/login", 0o700))
	s = s.on(s.startServerWith([]string{"KDUMGR_WORKERS=77"}, "--allow-exec="+s.file("programs.yaml", fmt.Appendf(nil,
		`programs: [{command: cloud, path: %q, args: [token, "[a-z]+"], env: {PROFILE: "lab|live"}, server: 'https://127\.0\.0\.1:\d+'}]`, dir+"/login"))))
	kubeconfig := func(edit func(*api.ExecConfig, *api.Cluster)) string {
		config, err := clientcmd.Load([]byte(base))
		require.NoError(t, err)
		call := &api.ExecConfig{APIVersion: "client.authentication.k8s.io/v1beta1", Command: "cloud", Args: []string{"token", "north"}, Env: []api.ExecEnvVar{{Name: "PROFILE", Value: "lab"}}}
		edit(call, config.Clusters[sandbox.Entry])
		withUser(api.AuthInfo{Exec: call})(config)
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
		_, err := s.server.InitCluster(s.ctx, &kdumgrv1.InitClusterRequest{Kubeconfig: kubeconfig(edit)})
		s.refused(err, codes.InvalidArgument, kdu.InvalidKubeconfig, why)
	}
	require.NoFileExists(t, dir+"/runs")

	s = s.register(kubeconfig(func(*api.ExecConfig, *api.Cluster) {}))
	s.install(s.exampleChart())
	runs, err := os.ReadFile(dir + "/runs")
	require.NoError(t, err)
	require.Regexp(t, `\A(\{"kind":"ExecCredential".*\n){2}\z`, string(runs), "one run for InitCluster, and one for all else")

	accepted.Store(new("Bearer north-lab-2"))
	require.NoError(t, os.WriteFile(dir+"/generation", []byte("2"), 0o600))
	require.True(t, s.status().GetReady())

	accepted.Store(new("Bearer north-lab-3"))
	require.NoError(t, os.WriteFile(dir+"/generation", []byte("none"), 0o600))
	told := s.refused(errOf(s.tryStatus()), codes.Unavailable, kdu.CredentialsUnavailable, "exit status 7")
	require.NotContains(t, told.message+s.server.Log(), "hunter2")
}
