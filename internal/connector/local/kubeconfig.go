package local

import (
	"context"
	"errors"
	"net/http"
	"os"
	"strings"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"
)

// KubeFlags are Helm's flags that say how to reach a cluster. Each may be empty.
type KubeFlags struct {
	Kubeconfig, Context, APIServer, CAFile, TLSServerName, Token, AsUser string
	AsGroups                                                             []string
	Insecure                                                             bool
}

// clientConfig merges the flags with $KUBECONFIG or ~/.kube/config or, in a pod without those, with its service account.
func (f KubeFlags) clientConfig() clientcmd.ClientConfig {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = f.Kubeconfig
	return clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{
		CurrentContext: f.Context,
		ClusterInfo: api.Cluster{
			Server: f.APIServer, CertificateAuthority: f.CAFile, TLSServerName: f.TLSServerName, InsecureSkipTLSVerify: f.Insecure,
		},
		AuthInfo: api.AuthInfo{Token: f.Token, Impersonate: f.AsUser, ImpersonateGroups: f.AsGroups},
	})
}

// DefaultNamespace returns the namespace of the context or of the pod, or else "default".
func (f KubeFlags) DefaultNamespace() string {
	namespace, _, err := f.clientConfig().Namespace()
	if err != nil || namespace == "" {
		return "default"
	}
	return namespace
}

// InlineKubeconfig returns a kubeconfig with one context, which names no file and no program. It reads the credentials' files,
// and runs their program.
func (f KubeFlags) InlineKubeconfig(ctx context.Context) (string, error) {
	config, err := f.clientConfig().ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return "", errors.New("no cluster is configured: set KUBECONFIG, or use --kubeconfig or --kube-apiserver. " +
			"In a kubeconfig, the current context must name one of the file's clusters")
	}
	if err != nil {
		return "", err
	}
	if err := rest.LoadTLSFiles(config); err != nil {
		return "", err
	}
	cluster, err := inlineCluster(config)
	if err != nil {
		return "", err
	}
	user, err := inlineUser(ctx, config)
	if err != nil {
		return "", err
	}
	const name = "helm"
	text, err := clientcmd.Write(api.Config{
		CurrentContext: name,
		Contexts:       map[string]*api.Context{name: {Cluster: name, AuthInfo: name, Namespace: f.DefaultNamespace()}},
		Clusters:       map[string]*api.Cluster{name: cluster},
		AuthInfos:      map[string]*api.AuthInfo{name: user},
	})
	return string(text), err
}

func inlineCluster(config *rest.Config) (*api.Cluster, error) {
	server, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return nil, err
	}
	cluster := &api.Cluster{
		Server: server.String(), TLSServerName: config.ServerName, CertificateAuthorityData: config.CAData,
		InsecureSkipTLSVerify: config.Insecure, DisableCompression: config.DisableCompression,
	}
	if config.Proxy == nil {
		return cluster, nil
	}
	proxy, err := config.Proxy(&http.Request{URL: server})
	if err != nil {
		return nil, err
	}
	cluster.ProxyURL = proxy.String()
	return cluster, nil
}

func inlineUser(ctx context.Context, config *rest.Config) (*api.AuthInfo, error) {
	as := config.Impersonate
	user := &api.AuthInfo{
		Token: config.BearerToken, Username: config.Username, Password: config.Password,
		ClientCertificateData: config.CertData, ClientKeyData: config.KeyData,
		Impersonate: as.UserName, ImpersonateUID: as.UID, ImpersonateGroups: as.Groups, ImpersonateUserExtra: as.Extra,
	}
	if config.BearerTokenFile != "" {
		token, err := os.ReadFile(config.BearerTokenFile)
		if err != nil {
			return nil, err
		}
		user.Token = strings.TrimSpace(string(token))
	}
	switch {
	case user.Token != "" || user.Username != "" || len(user.ClientCertificateData) > 0:
		// As in client-go, credentials that are given win over a program.
		return user, nil
	case config.AuthProvider != nil:
		return nil, errors.New("the kubeconfig's auth-provider is not supported: use an exec program, such as kubelogin, or a token")
	case config.ExecProvider != nil:
		return user, runCredentialProgram(ctx, config, user)
	}
	return user, nil
}
