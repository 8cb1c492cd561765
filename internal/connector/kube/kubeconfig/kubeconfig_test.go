package kubeconfig

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"github.com/kdumgr/kdumgr/internal/connector/kube/execplugin"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

const clean = `apiVersion: v1
kind: Config
current-context: edge
contexts:
- name: edge
  context: {cluster: edge, user: admin, namespace: core}
clusters:
- name: edge
  cluster:
    server: https://127.0.0.1:6443
users:
- name: admin
  user:
    token: hunter2
`

func TestKubeconfigAsPeopleSaveIt(t *testing.T) {
	asJSON, err := yaml.YAMLToJSON([]byte(clean))
	require.NoError(t, err)
	for name, text := range map[string]string{
		"clean":              clean,
		"Windows":            "\uFEFF" + strings.ReplaceAll(clean, "\n", "\r\n"),
		"JSON":               "\uFEFF" + string(asJSON),
		"marked":             "# edge\n---\n" + clean,
		"no current context": strings.Replace(clean, "current-context: edge\n", "", 1),
		"no kind":            strings.TrimPrefix(clean, "apiVersion: v1\nkind: Config\n"),
	} {
		config, err := Parse(Access{Kubeconfig: text}, execplugin.Allowlist{})
		require.NoError(t, err, name)
		require.Equal(t, "https://127.0.0.1:6443 hunter2 core", config.REST.Host+" "+config.REST.BearerToken+" "+config.Namespace, name)
		expires := !config.Expiry.IsZero()
		require.False(t, expires)
	}
}

func TestBadKubeconfigNamesItsMistake(t *testing.T) {
	edit := func(old, replacement string) string { return strings.Replace(clean, old, replacement, 1) }
	for text, want := range map[string]string{
		"/home/me/.kube/config": "not its path",
		edit("    server", "    certificate-authority-data: DATA+OMITTED\n    server"): "--flatten",
		edit("    token", "\ttoken"):                                             "line 14",
		edit("context: edge", "context: core"):                                   `no context "core": choose one of ["edge"]`,
		edit("cluster: edge", "cluster: core"):                                   `the cluster "core"`,
		edit("user: admin", "user: root"):                                        `the user "root"`,
		edit("namespace: core", "namespace: ../core"):                            "namespace",
		edit("https://", ""):                                                     "`server` must be a URL",
		edit("https://", "https://me:hunter2@"):                                  "no user or password",
		edit("token: hunter2", "client-key-data: hunter2!"):                      "`client-key-data` of user \"admin\" is not valid base64",
		edit("    server", "    certificate-authority-data: ca.crt\n    server"): "`certificate-authority-data` of cluster \"edge\"",
		edit("token: hunter2", "token: REDACTED"):                                "--flatten",
		edit("token: hunter2", "client-key-data: YQ=="):                          "go together",
		edit("token: hunter2", "token: {{ hunter2 }}"):                           "is not the text of a kubeconfig",
		edit("token: hunter2", `token: "hunter2\nmore"`):                         "`token`",
		edit("    server", "    proxy-url: ftp://x\n    server"):                 "proxy-url",
		edit("    server", "    certificate-authority-data: YQ==\n    server"):   "certificates",
		clean + strings.Repeat("#", maxBytes):                                    "the limit is 1048576",
	} {
		_, err := Parse(Access{Kubeconfig: text}, execplugin.Allowlist{})
		require.ErrorContains(t, err, want)
		require.True(t, kdu.Is(err, kdu.InvalidKubeconfig))
		require.NotContains(t, err.Error(), "hunter2")
	}
}

func TestCredentialsAreNotSentInTheClear(t *testing.T) {
	config, err := Parse(Access{Kubeconfig: clean, Server: "http://127.0.0.1:8001"}, execplugin.Allowlist{})
	require.NoError(t, err)
	require.Empty(t, config.REST.BearerToken)
}
