package local

import (
	"os"
	"path/filepath"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/tools/clientcmd"
)

func writeTree(t *testing.T, files map[string]string) string {
	tree := fstest.MapFS{}
	for name, text := range files {
		tree[name] = &fstest.MapFile{Data: []byte(text)}
	}
	directory := t.TempDir()
	require.NoError(t, os.CopyFS(directory, tree))
	return directory
}

func TestInlineKubeconfigHasOnlyTheChosenContextAndNamesNoFile(t *testing.T) {
	directory := writeTree(t, map[string]string{"ca.pem": "the CA", "token": "the-token\n", "users": `
users: [{name: edge, user: {tokenFile: token}}, {name: other, user: {token: not-for-the-server}}]`, "clusters": `
current-context: other
contexts: [{name: edge, context: {cluster: edge, user: edge, namespace: core}}, {name: other, context: {cluster: edge, user: other}}]
clusters: [{name: edge, cluster: {server: "https://edge.example", certificate-authority: ca.pem, proxy-url: "http://proxy.example"}}]`})
	t.Setenv("KUBECONFIG", filepath.Join(directory, "clusters")+string(filepath.ListSeparator)+filepath.Join(directory, "users"))
	text, err := KubeFlags{Context: "edge", AsUser: "somebody"}.InlineKubeconfig(t.Context())
	require.NoError(t, err)
	require.NotContains(t, text, "not-for-the-server")
	require.NotContains(t, text, directory)

	parsed, err := clientcmd.Load([]byte(text))
	require.NoError(t, err)
	context := parsed.Contexts[parsed.CurrentContext]
	cluster, user := parsed.Clusters[context.Cluster], parsed.AuthInfos[context.AuthInfo]
	require.Equal(t, []string{"core", "the CA", "http://proxy.example", "the-token", "somebody"},
		[]string{context.Namespace, string(cluster.CertificateAuthorityData), cluster.ProxyURL, user.Token, user.Impersonate})
}

func TestFailedCredentialProgramIsQuoted(t *testing.T) {
	directory := writeTree(t, map[string]string{"config": `
current-context: edge
contexts: [{name: edge, context: {cluster: edge, user: edge}}]
clusters: [{name: edge, cluster: {server: "https://edge.example"}}]
users:
- name: edge
  user: {exec: {apiVersion: client.authentication.k8s.io/v1, interactiveMode: Never, command: sh, args: [-c, "echo log in first >&2; exit 1"]}}`})
	flags := KubeFlags{Kubeconfig: filepath.Join(directory, "config")}
	_, err := flags.InlineKubeconfig(t.Context())
	require.ErrorContains(t, err, "log in first")
	flags.Token = "given"
	_, err = flags.InlineKubeconfig(t.Context())
	require.NoError(t, err, "a given token wins over the program")
}

func TestLockFileIsNotWrittenThroughALink(t *testing.T) {
	directory := writeTree(t, map[string]string{"Chart.yaml": "{apiVersion: v2, name: nf, version: 1.0.0}", "other": "kept"})
	chart, err := LoadChart(directory)
	require.NoError(t, err)
	require.NoError(t, os.Symlink("other", filepath.Join(directory, "Chart.lock")))
	require.ErrorContains(t, chart.Lock(nil).Write(directory, nil), "not a regular file")
}
