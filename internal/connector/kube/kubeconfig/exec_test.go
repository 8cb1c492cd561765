package kubeconfig

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/connector/kube/execplugin"
)

func TestPluginGetsTheClusterInfoThatItsRuleAllows(t *testing.T) {
	const kubeconfig = `
contexts: [{name: edge, context: {cluster: edge, user: edge}}]
users: [{name: edge, user: {exec: {apiVersion: client.authentication.k8s.io/v1, command: login, provideClusterInfo: true}}}]
clusters:
- name: edge
  cluster:
    server: https://old.nf.test
    proxy-url: http://proxy.nf.test
    insecure-skip-tls-verify: true
    disable-compression: true
    extensions: [{name: client.authentication.k8s.io/exec, extension: {site: north, audience: lab}}]`
	path := filepath.Join(t.TempDir(), "login")
	require.NoError(t, os.WriteFile(path, []byte("#!/bin/sh\n"+`printf %s "$KUBERNETES_EXEC_INFO" >"$0.info"`), 0o700))
	parse := func(rule string) (*Config, error) {
		allowed, err := execplugin.ParseAllowlist([]byte(`programs: [{command: login, path: ` + path + `, server: '.*', proxy: '.*', ` + rule + `}]`))
		require.NoError(t, err)
		return Parse(Access{Kubeconfig: kubeconfig, Server: "https://edge.nf.test", TLSServerName: "kubernetes"}, allowed)
	}
	// requireInfo returns the error of the plugin, which prints nothing.
	requireInfo := func(rule, settings string) error {
		config, err := parse(rule)
		require.NoError(t, err)
		_, runErr := config.ExecPlugin.Credential()
		info, err := os.ReadFile(path + ".info")
		require.NoError(t, err)
		require.JSONEq(t, `{"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "spec": {"interactive": false,
			"cluster": {"server": "https://edge.nf.test", "tls-server-name": "kubernetes", "proxy-url": "http://proxy.nf.test",
			"insecure-skip-tls-verify": true, "disable-compression": true, "config": `+settings+`}}}`, string(info))
		return runErr
	}
	require.NotContains(t, requireInfo(`config: '\{"audience":"lab","site":"\w+"\}'`, `{"audience": "lab", "site": "north"}`).Error(), "`config`")
	require.ErrorContains(t, requireInfo("", "null"), "has no `config`")
	_, err := parse(`config: '\{"audience":"live".*'`)
	require.ErrorContains(t, err, "with settings in the cluster's extension")
}
