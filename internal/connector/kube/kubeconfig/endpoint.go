package kubeconfig

import (
	"bytes"
	"cmp"
	"encoding/pem"
	"net"
	"net/url"
	"slices"
	"strings"

	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"
)

// Endpoint is the part of a kubeconfig that says where the API server is, and how its certificate is checked.
type Endpoint struct {
	// Server is a URL in lower case, with a port and without a trailing slash.
	Server        string
	TLSServerName string
	Proxy         string
	CA            []byte
	Insecure      bool
}

// EndpointOf returns the endpoint of the chosen context. It does not check the context's user.
func EndpointOf(access Access) (Endpoint, error) {
	parsed, context, err := loadContext(access)
	if err != nil {
		return Endpoint{}, err
	}
	cluster := parsed.Clusters[context.Cluster]
	if cluster == nil {
		return Endpoint{}, invalid("the context names the cluster %q, which is not under `clusters`", context.Cluster)
	}
	server, err := url.Parse(cmp.Or(access.Server, cluster.Server))
	if err != nil {
		return Endpoint{}, invalid("`server` must be a URL such as https://10.0.0.1:6443")
	}
	port := cmp.Or(server.Port(), map[string]string{"https": "443", "http": "80"}[server.Scheme])
	address := url.URL{
		Scheme: server.Scheme, Host: net.JoinHostPort(strings.ToLower(server.Hostname()), port), Path: strings.TrimRight(server.Path, "/"),
	}
	return Endpoint{
		Server: address.String(), TLSServerName: cmp.Or(access.TLSServerName, cluster.TLSServerName), Proxy: cluster.ProxyURL,
		CA: cluster.CertificateAuthorityData, Insecure: cluster.InsecureSkipTLSVerify,
	}, nil
}

func loadContext(access Access) (*api.Config, *api.Context, error) {
	parsed, err := load(access.Kubeconfig)
	if err != nil {
		return nil, nil, err
	}
	name, err := chooseContext(parsed, access.Context)
	if err != nil {
		return nil, nil, err
	}
	return parsed, parsed.Contexts[name], nil
}

// WithUserOf returns a kubeconfig for this endpoint that has the user and the namespace of another kubeconfig's current context.
func (e Endpoint) WithUserOf(kubeconfig string) (string, error) {
	parsed, context, err := loadContext(Access{Kubeconfig: kubeconfig})
	if err != nil {
		return "", err
	}
	const name = "caller"
	text, err := clientcmd.Write(api.Config{
		CurrentContext: name,
		Contexts:       map[string]*api.Context{name: {Cluster: name, AuthInfo: name, Namespace: context.Namespace}},
		AuthInfos:      map[string]*api.AuthInfo{name: cmp.Or(parsed.AuthInfos[context.AuthInfo], &api.AuthInfo{})},
		Clusters: map[string]*api.Cluster{name: {
			Server: e.Server, TLSServerName: e.TLSServerName, ProxyURL: e.Proxy, CertificateAuthorityData: e.CA, InsecureSkipTLSVerify: e.Insecure,
		}},
	})
	return string(text), err
}

// ProxyWithoutLogin returns the proxy's URL in a form that is not secret.
func (e Endpoint) ProxyWithoutLogin() string {
	proxy, err := url.Parse(e.Proxy)
	if err != nil {
		return ""
	}
	proxy.User = nil
	return proxy.String()
}

// SameAddress reports whether connections to both endpoints arrive at the same server.
func (e Endpoint) SameAddress(other Endpoint) bool {
	return e.Server == other.Server && e.TLSServerName == other.TLSServerName && e.ProxyWithoutLogin() == other.ProxyWithoutLogin()
}

// SameCA reports whether both endpoints accept only the certificates of the same CAs of their own. The system's CAs do not
// count, because anybody can get a certificate from those.
func (e Endpoint) SameCA(other Endpoint) bool {
	usesOwnCA := func(e Endpoint) bool { return len(e.CA) > 0 && !e.Insecure && strings.HasPrefix(e.Server, "https://") }
	return usesOwnCA(e) && usesOwnCA(other) && slices.EqualFunc(certificates(e.CA), certificates(other.CA), bytes.Equal)
}

// certificates returns the blocks of PEM text, sorted.
func certificates(text []byte) (all [][]byte) {
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		all = append(all, block.Bytes)
	}
	slices.SortFunc(all, bytes.Compare)
	return all
}

// ServerName returns the name that the API server's certificate must have.
func (e Endpoint) ServerName() string {
	server, err := url.Parse(e.Server)
	if err != nil {
		return e.TLSServerName
	}
	return cmp.Or(e.TLSServerName, server.Hostname())
}

// CheckNoExec refuses a kubeconfig whose current context would run a program.
func CheckNoExec(kubeconfig string) error {
	parsed, context, err := loadContext(Access{Kubeconfig: kubeconfig})
	if err != nil {
		return err
	}
	if user := parsed.AuthInfos[context.AuthInfo]; user != nil && user.Exec != nil {
		return invalid("has an `exec`, and the server runs no program for a caller's own credentials: run the program, and send its token")
	}
	return nil
}
