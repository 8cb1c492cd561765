// Package kubeconfig turns a caller's kubeconfig into a client configuration.
//
// A kubeconfig can name a program to run, or a local file to send to its API server. So client-go only parses
// the text, and this package builds the configuration itself from a fixed list of inline fields.
package kubeconfig

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"
	"unicode"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/kdumgr/kdumgr/internal/connector/kube/execplugin"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

const maxBytes = 1 << 20

// Access is a kubeconfig with InitCluster's overrides.
type Access struct {
	Kubeconfig    string
	Context       string
	Server        string
	TLSServerName string
}

// Config is the chosen context of a kubeconfig.
type Config struct {
	REST *rest.Config
	// ExecPlugin provides bearer tokens or client certificates. It is nil if the context has no plugin, or its server has no TLS.
	ExecPlugin *execplugin.Plugin
	// Namespace is the context's namespace, or "default".
	Namespace string
	// Expiry is when the credentials expire, or zero if that is unknown.
	Expiry time.Time

	access  Access
	parsed  *api.Config
	context string
}

func invalid(format string, args ...any) error {
	return kdu.FieldErrorf(kdu.InvalidKubeconfig, "kubeconfig", format, args...)
}

// CheckSize refuses a kubeconfig that is too large.
func CheckSize(text string) error {
	if len(text) > maxBytes {
		return invalid("has %d bytes, and the limit is %d: keep only one context, with `kubectl config view --flatten --minify`",
			len(text), maxBytes)
	}
	return nil
}

// Parse checks and reads the chosen context. It ignores the other contexts.
func Parse(access Access, plugins execplugin.Allowlist) (*Config, error) {
	if err := CheckSize(access.Kubeconfig); err != nil {
		return nil, err
	}
	parsed, err := load(access.Kubeconfig)
	if err != nil {
		return nil, err
	}
	name, err := chooseContext(parsed, access.Context)
	if err != nil {
		return nil, err
	}
	context := parsed.Contexts[name]
	cluster, user := parsed.Clusters[context.Cluster], parsed.AuthInfos[context.AuthInfo]
	switch {
	case cluster == nil:
		return nil, invalid("context %q names the cluster %q, which is not under `clusters`", name, context.Cluster)
	case user == nil && context.AuthInfo != "":
		return nil, invalid("context %q names the user %q, which is not under `users`", name, context.AuthInfo)
	case user == nil:
		user = &api.AuthInfo{}
	}
	if err := checkInline(context, cluster, user); err != nil {
		return nil, err
	}
	if err := kdu.CheckNamespace(context.Namespace); err != nil {
		return nil, invalid("context %q has the invalid namespace %q: use lower-case letters, digits and \"-\"", name, context.Namespace)
	}
	restConfig, err := newRESTConfig(access, cluster, user)
	if err != nil {
		return nil, err
	}
	config := &Config{
		REST: restConfig, Namespace: cmp.Or(context.Namespace, "default"), Expiry: expiry(restConfig),
		access: access, parsed: parsed, context: name,
	}
	if user.Exec == nil {
		return config, nil
	}
	plugin, err := plugins.Permit(user.Exec, withOverrides(*cluster, access))
	if err != nil {
		return nil, invalid("`exec` of user %q %v%s", context.AuthInfo, err, useToken)
	}
	// Like kubectl, never send credentials without TLS.
	if rest.IsConfigTransportTLS(*restConfig) {
		config.ExecPlugin = plugin
	}
	return config, nil
}

func withOverrides(cluster api.Cluster, access Access) *api.Cluster {
	cluster.Server, cluster.TLSServerName = cmp.Or(access.Server, cluster.Server), cmp.Or(access.TLSServerName, cluster.TLSServerName)
	return &cluster
}

// Parts of error messages.
const (
	flatten  = "`kubectl config view --flatten`"
	useFile  = "names a file, which kdumgr does not read: inline the file with " + flatten
	useToken = ": replace it with a `token` (`kubectl create token` makes one), and inline any other files with " + flatten
)

func chooseContext(parsed *api.Config, wanted string) (string, error) {
	names := slices.Sorted(maps.Keys(parsed.Contexts))
	name := cmp.Or(wanted, parsed.CurrentContext)
	switch {
	case len(names) == 0:
		return "", invalid("has no contexts")
	case name == "" && len(names) == 1:
		return names[0], nil
	case name == "":
		return "", kdu.FieldErrorf(kdu.InvalidKubeconfig, "context", "the kubeconfig has no current-context: choose one of %q", names)
	case parsed.Contexts[name] == nil && wanted != "":
		return "", kdu.FieldErrorf(kdu.InvalidKubeconfig, "context",
			`the kubeconfig lacks the chosen context %q: call InitCluster with one of %q, or with "" for the current context`,
			name, names)
	case parsed.Contexts[name] == nil:
		return "", kdu.FieldErrorf(kdu.InvalidKubeconfig, "context", "the kubeconfig has no context %q: choose one of %q", name, names)
	}
	return name, nil
}

// checkInline refuses the fields that refer to a file or to an auth provider.
func checkInline(context *api.Context, cluster *api.Cluster, user *api.AuthInfo) error {
	ofUser := fmt.Sprintf("user %q", context.AuthInfo)
	for _, field := range []struct {
		set                  bool
		name, owner, problem string
	}{
		{user.AuthProvider != nil, "auth-provider", ofUser, "is not supported" + useToken},
		{user.TokenFile != "", "tokenFile", ofUser, "names a file, which kdumgr does not read" + useToken},
		{user.ClientCertificate != "", "client-certificate", ofUser, useFile},
		{user.ClientKey != "", "client-key", ofUser, useFile},
		{cluster.CertificateAuthority != "", "certificate-authority", fmt.Sprintf("cluster %q", context.Cluster), useFile},
	} {
		if field.set {
			return invalid("`%s` of %s %s", field.name, field.owner, field.problem)
		}
	}
	return nil
}

func newRESTConfig(access Access, cluster *api.Cluster, user *api.AuthInfo) (*rest.Config, error) {
	host := cmp.Or(access.Server, cluster.Server)
	server, err := url.Parse(host)
	if err != nil || server.Host == "" || server.User != nil || server.Scheme != "https" && server.Scheme != "http" {
		const problem = "must be a URL such as https://10.0.0.1:6443, with no user or password in it"
		if access.Server != "" {
			return nil, kdu.FieldErrorf(kdu.InvalidArgument, "server", problem)
		}
		return nil, invalid("`server` " + problem)
	}
	config := &rest.Config{
		Host:               host,
		DisableCompression: cluster.DisableCompression,
		Impersonate: rest.ImpersonationConfig{
			UserName: user.Impersonate, UID: user.ImpersonateUID, Groups: user.ImpersonateGroups, Extra: user.ImpersonateUserExtra,
		},
	}
	if cluster.ProxyURL != "" {
		proxy, err := url.Parse(cluster.ProxyURL)
		if err != nil || !slices.Contains([]string{"http", "https", "socks5"}, proxy.Scheme) {
			return nil, invalid("`proxy-url` must be an http, https or socks5 URL")
		}
		config.Proxy = http.ProxyURL(proxy)
	}
	// Like kubectl, never send credentials without TLS.
	if server.Scheme == "http" {
		return config, nil
	}
	config.BearerToken, config.Username, config.Password = strings.TrimSpace(user.Token), user.Username, user.Password
	config.TLSClientConfig = rest.TLSClientConfig{
		Insecure:   cluster.InsecureSkipTLSVerify,
		ServerName: cmp.Or(access.TLSServerName, cluster.TLSServerName),
		CAData:     cluster.CertificateAuthorityData,
		CertData:   user.ClientCertificateData,
		KeyData:    user.ClientKeyData,
	}
	switch {
	case (len(config.CertData) == 0) != (len(config.KeyData) == 0):
		return nil, invalid("`client-certificate-data` and `client-key-data` go together, and one is missing")
	case user.Token != "" && user.Username != "":
		return nil, invalid("the user has both `token` and `username`: keep one")
	case strings.ContainsFunc(config.BearerToken, unicode.IsControl):
		return nil, invalid("`token` has a line break or another control character in it")
	case user.Token == "REDACTED", isOmitted(config.CAData), isOmitted(config.KeyData):
		return nil, invalid("has REDACTED or DATA+OMITTED in place of its credentials: print the kubeconfig with " + flatten)
	}
	if _, err := rest.TLSConfigFor(config); err != nil {
		return nil, invalid("has unusable certificates: %v", err)
	}
	return config, nil
}

// isOmitted reports whether data is the placeholder that `kubectl config view` prints without --flatten or --raw.
func isOmitted(data []byte) bool { return base64.StdEncoding.EncodeToString(data) == "DATA+OMITTED" }

// ForFileStore returns the kubeconfig to save in the file store. That is the caller's text, unless the chosen context
// is not the current one. OSM reads the same file, so current-context is then rewritten.
func (c *Config) ForFileStore() ([]byte, error) {
	if c.context == c.parsed.CurrentContext {
		return []byte(c.access.Kubeconfig), nil
	}
	shared := *c.parsed
	shared.CurrentContext = c.context
	return clientcmd.Write(shared)
}
