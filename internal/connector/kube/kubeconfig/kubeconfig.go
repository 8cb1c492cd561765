// Package kubeconfig turns a caller's kubeconfig into a client configuration.
//
// A kubeconfig can run a program, or send a local file to its server. So it is only parsed here,
// and the configuration is built from a list of inline fields.
package kubeconfig

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"regexp"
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

// Config is the one context of a kubeconfig that is used.
type Config struct {
	REST *rest.Config
	// ExecPlugin gives the tokens, unless it is nil.
	ExecPlugin *execplugin.Plugin
	// Namespace is the context's, else "default".
	Namespace string
	// Expiry is zero if the credentials do not say when they expire.
	Expiry time.Time

	access  Access
	parsed  *api.Config
	context string
}

func invalid(format string, args ...any) error {
	return kdu.FieldErrorf(kdu.InvalidKubeconfig, "kubeconfig", format, args...)
}

// CheckSize refuses a kubeconfig that is past the limit.
func CheckSize(text string) error {
	if len(text) > maxBytes {
		return invalid("has %d bytes, and the limit is %d: keep one context with `kubectl config view --flatten --minify`", len(text), maxBytes)
	}
	return nil
}

// quotedKey is where the parser prints a key that is no text, which may be a token in braces.
var quotedKey = regexp.MustCompile(`(?s)map key.*`)

// Parse checks and reads the chosen context. The other contexts are not looked at.
func Parse(access Access, programs execplugin.Allowlist) (*Config, error) {
	if err := CheckSize(access.Kubeconfig); err != nil {
		return nil, err
	}
	parsed, err := clientcmd.Load(bytes.TrimPrefix([]byte(access.Kubeconfig), []byte("\uFEFF")))
	if err != nil && strings.Contains(err.Error(), "cannot unmarshal string into Go value") {
		return nil, invalid("is not the text of a kubeconfig: send the file's content, not its path and not in base64")
	}
	if err != nil {
		return nil, invalid("is not the text of a kubeconfig: %s", quotedKey.ReplaceAllString(err.Error(), "map key"))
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
	if kdu.CheckNamespace(context.Namespace) != nil {
		return nil, invalid("context %q has %q for a namespace, which is no valid name", name, context.Namespace)
	}
	config, err := restConfig(access, cluster, user)
	if err != nil {
		return nil, err
	}
	c := &Config{REST: config, Namespace: cmp.Or(context.Namespace, "default"), Expiry: expiry(config), access: access, parsed: parsed, context: name}
	if user.Exec != nil {
		if c.ExecPlugin, err = programs.Permit(user.Exec, cluster, config.Host); err != nil {
			return nil, invalid("`exec` of user %q %v%s", context.AuthInfo, err, useToken)
		}
		if !rest.IsConfigTransportTLS(*config) {
			c.ExecPlugin = nil
		}
	}
	return c, nil
}

const (
	flatten  = "`kubectl config view --flatten`"
	useFile  = "names a file, and the server reads none: inline it with " + flatten
	useToken = ": put a `token` in its place (`kubectl create token` makes one), and inline the rest with " + flatten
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
			`the kubeconfig has no context %q, which InitCluster was given: call that with one of %q, or with "" for the current one`, name, names)
	case parsed.Contexts[name] == nil:
		return "", kdu.FieldErrorf(kdu.InvalidKubeconfig, "context", "the kubeconfig has no context %q: choose one of %q", name, names)
	}
	return name, nil
}

func checkInline(context *api.Context, cluster *api.Cluster, user *api.AuthInfo) error {
	ofUser := fmt.Sprintf("user %q", context.AuthInfo)
	for _, field := range []struct {
		set                bool
		name, owner, fault string
	}{
		{user.AuthProvider != nil, "auth-provider", ofUser, "needs a plugin, and the server has none" + useToken},
		{user.TokenFile != "", "tokenFile", ofUser, "names a file, and the server reads none" + useToken},
		{user.ClientCertificate != "", "client-certificate", ofUser, useFile},
		{user.ClientKey != "", "client-key", ofUser, useFile},
		{cluster.CertificateAuthority != "", "certificate-authority", fmt.Sprintf("cluster %q", context.Cluster), useFile},
	} {
		if field.set {
			return invalid("`%s` of %s %s", field.name, field.owner, field.fault)
		}
	}
	return nil
}

func restConfig(access Access, cluster *api.Cluster, user *api.AuthInfo) (*rest.Config, error) {
	host := cmp.Or(access.Server, cluster.Server)
	server, err := url.Parse(host)
	if err != nil || server.Host == "" || server.User != nil || server.Scheme != "https" && server.Scheme != "http" {
		const fault = "must be a URL such as https://10.0.0.1:6443, with no user or password in it"
		if access.Server != "" {
			return nil, kdu.FieldErrorf(kdu.InvalidArgument, "server", fault)
		}
		return nil, invalid("`server` " + fault)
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
	// Like kubectl, send no credentials in the clear.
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
	case user.Token == "REDACTED", base64.StdEncoding.EncodeToString(config.CAData) == "DATA+OMITTED", base64.StdEncoding.EncodeToString(config.KeyData) == "DATA+OMITTED":
		return nil, invalid("its credentials were left out, as REDACTED or DATA+OMITTED: print the kubeconfig with `kubectl config view --flatten`")
	}
	if _, err := rest.TLSConfigFor(config); err != nil {
		return nil, invalid("its certificates cannot be used: %v", err)
	}
	return config, nil
}

// ForFileStore returns the kubeconfig for the file store. It is the caller's text, unless that would lead
// OSM, which reads the same file, to another context.
func (c *Config) ForFileStore() ([]byte, error) {
	if c.context == c.parsed.CurrentContext {
		return []byte(c.access.Kubeconfig), nil
	}
	shared := *c.parsed
	shared.CurrentContext = c.context
	return clientcmd.Write(shared)
}
