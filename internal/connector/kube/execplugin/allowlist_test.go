package execplugin

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

const testServer = "https://edge.nf.test"

// allowScript writes a shell script, and allows kubeconfigs to run it as "login".
func allowScript(t *testing.T, script string) (allowed Allowlist, path string) {
	t.Helper()
	path = filepath.Join(t.TempDir(), "login")
	require.NoError(t, os.WriteFile(path, []byte("#!/bin/sh\n"+script), 0o700))
	allowed, err := ParseAllowlist([]byte(`programs:
- command: login
  path: ` + path + `
  args: [token, '[a-z]+']
  env: {PROFILE: 'lab|live'}
  server: 'https://\w+\.nf\.test'
  proxy: 'http://proxy\.nf\.test'`))
	require.NoError(t, err)
	return allowed, path
}

func loginConfig() *api.ExecConfig {
	return &api.ExecConfig{
		APIVersion: "client.authentication.k8s.io/v1", Command: "login", Args: []string{"token", "edge"},
		Env: []api.ExecEnvVar{{Name: "PROFILE", Value: "lab"}},
	}
}

func TestInvalidAllowlistIsRefused(t *testing.T) {
	for text, want := range map[string]string{
		"programs: [{command: sh, path: sh, server: x}]":               "absolute `path`",
		"programs: [{command: sh, path: /bin/sh}]":                     "server",
		"programs: [{path: /bin/sh, server: x}]":                       "command",
		"programs: [{command: sh, path: /no/such/program, server: x}]": "/no/such/program",
		"programs: [{command: sh, path: /bin/sh, server: 'a)|(b'}]":    "regexp",
		"programs: [{command: sh, path: /bin/sh, server: x, arg: []}]": "arg",
		"programs: []\n---\nprograms: []":                              "document",
	} {
		_, err := ParseAllowlist([]byte(text))
		require.ErrorContains(t, err, want, text)
	}
}

func TestEmptyAllowlistAllowsNothing(t *testing.T) {
	allowed, err := ParseAllowlist(nil)
	require.NoError(t, err)
	_, err = allowed.Permit(loginConfig(), &api.Cluster{Server: testServer})
	require.ErrorContains(t, err, "--allow-exec")
}

func TestKubeconfigMustMatchTheWholeRule(t *testing.T) {
	allowed, path := allowScript(t, "")
	type request struct {
		*api.ExecConfig
		server, proxy string
	}
	for name, c := range map[string]struct {
		edit func(*request)
		// refusal is part of the error, or empty if the request is allowed.
		refusal string
	}{
		"by command":       {func(*request) {}, ""},
		"by path":          {func(r *request) { r.Command = path }, ""},
		"allowed proxy":    {func(r *request) { r.proxy = "http://proxy.nf.test" }, ""},
		"other program":    {func(r *request) { r.Command = "sh" }, `"sh"`},
		"extra argument":   {func(r *request) { r.Args = append(r.Args, "hunter2") }, "arguments"},
		"partial match":    {func(r *request) { r.Args[1] = "edge\nhunter2" }, "arguments"},
		"other variable":   {func(r *request) { r.Env[0].Name = "PATH" }, `"PATH"`},
		"other value":      {func(r *request) { r.Env[0].Value = "lab-hunter2" }, `"PROFILE"`},
		"other server":     {func(r *request) { r.server += ".example.test" }, "`server`"},
		"other proxy":      {func(r *request) { r.proxy = "http://example.test" }, "proxy"},
		"other apiVersion": {func(r *request) { r.APIVersion += "alpha1" }, "apiVersion"},
	} {
		t.Run(name, func(t *testing.T) {
			r := request{ExecConfig: loginConfig(), server: testServer}
			c.edit(&r)
			_, err := allowed.Permit(r.ExecConfig, &api.Cluster{Server: r.server, ProxyURL: r.proxy})
			if c.refusal == "" {
				require.NoError(t, err)
				return
			}
			require.ErrorContains(t, err, c.refusal)
			require.NotContains(t, err.Error(), "hunter2")
		})
	}
}

func permitScript(t *testing.T, script string) (plugin *Plugin, path string) {
	t.Helper()
	allowed, path := allowScript(t, script)
	plugin, err := allowed.Permit(loginConfig(), &api.Cluster{Server: testServer})
	require.NoError(t, err)
	return plugin, path
}

func TestPluginGetsItsArgumentsButNotTheServersSettings(t *testing.T) {
	t.Setenv("KDUMGR_STORE", "hunter2")
	t.Setenv("OTEL_EXPORTER_OTLP_HEADERS", "hunter2")
	t.Setenv("REGION", "north")
	plugin, _ := permitScript(t, `cat <<END
{"status": {"token": "$2 $PROFILE $REGION$KDUMGR_STORE$OTEL_EXPORTER_OTLP_HEADERS", "expirationTimestamp": "2040-01-01T00:00:00Z"}}
END`)
	credential, err := plugin.Credential()
	require.NoError(t, err)
	require.Equal(t, "edge lab north", credential.Token)
	require.Equal(t, time.Date(2040, 1, 1, 0, 0, 0, 0, time.UTC), credential.expiry.UTC())
}

func TestFailedPluginsOutputIsNotQuoted(t *testing.T) {
	for script, want := range map[string]string{
		"echo hunter2; echo hunter2 >&2; exit 3": "exit status 3",
		"echo hunter2":                           "ExecCredential",
		`echo '{"status": {}}'`:                  "ExecCredential",
	} {
		plugin, _ := permitScript(t, script)
		_, err := plugin.Credential()
		require.ErrorContains(t, err, want)
		require.True(t, kdu.Is(err, kdu.CredentialsUnavailable))
		require.NotContains(t, err.Error(), "hunter2")
	}
}

func TestFailedPluginIsNotRunAgainAtOnce(t *testing.T) {
	plugin, path := permitScript(t, `echo run >>"$0.log"; exit 1`)
	for range 3 {
		_, err := plugin.Credential()
		require.Error(t, err)
	}
	log, err := os.ReadFile(path + ".log")
	require.NoError(t, err)
	require.Equal(t, 1, strings.Count(string(log), "run"))
}
